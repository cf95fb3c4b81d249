"""The `extractor` command."""

from __future__ import annotations

import io
import sys
from typing import Annotated

import typer

from extractor.cli import machine_commands, model_commands
from extractor.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(model_commands.extract)
app.command()(machine_commands.compare)
app.command()(machine_commands.run)
app.command()(model_commands.harden)
app.command()(model_commands.inspect)
app.command()(machine_commands.languages)
app.command()(model_commands.demo)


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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for consoles that cannot show ε
    app(prog_name="extractor")
