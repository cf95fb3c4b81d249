"""The `extractor` command."""

import io
import sys
from typing import Annotated, Any

import typer

from extractor.cli import (
    lab_commands as lab,
    machine_commands as machines,
    model_commands as models,
    proof_commands as proofs,
)
from extractor.cli.compare_command import compare
from extractor.cli.console import flushed
from extractor.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
PANELS: dict[str, list[Any]] = {
    "Networks": [models.extract, models.harden, models.sweep, models.inspect, models.attend, models.demo],
    "Proofs about networks": [proofs.certify, proofs.check, proofs.repair],
    "Machines": [compare, machines.run, machines.classify, machines.convert, machines.languages],
    "The laboratory": [lab.train, lab.compile, lab.example, lab.complexity, lab.scale, lab.reproduce],
}
for panel, commands in PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


def _version(asked: bool) -> None:
    if asked:
        print(f"extractor {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_version, is_eager=True)
    ] = False,
) -> None:
    """Read a trained PyTorch sequence model and say which automaton it is."""


def main() -> None:
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()  # None if they were closed
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for consoles that cannot show ε
    with flushed():
        # On Windows, click would take the regex a* for a glob, and expand ~, $NAME and %NAME%.
        app(prog_name="extractor", windows_expand_args=False)
