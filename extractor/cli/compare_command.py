"""`extractor compare`. torch is imported only if a side is a checkpoint."""

from pathlib import Path
from typing import Annotated, Any

import typer

import extractor
from extractor.cli import flags as f
from extractor.cli.console import show_json, show_rows
from extractor.cli.dialects import noting_dialects
from extractor.cli.model_commands import Method
from extractor.cli.outputs import check_outputs, write_all
from extractor.display.pictures import IMAGES

Side = Annotated[str, f.argument("A checkpoint, a file of a machine, a built-in name or a regex.")]
Pictures = Annotated[
    list[Path] | None, f.output("Draw the two machines as .svg, .png, .pdf or .dot, or write an .html report.")
]
OWN_FLAGS = {
    "alphabet": f.flag(
        str, "A checkpoint's tokens in id order. With no checkpoint, more tokens for regexes.", "TOKENS"
    ),
    "symbols": f.Symbols,
    "format": f.Format,
    "data": f.EXTRACTION_FLAGS["data"],
    "min_length": f.MinLength,
    "max_length": f.flag(int, "The length up to which words are counted, and a network is tested.", "N", f.LIMITS),
    "seed": f.Seed,
}


@f.command(f.MODEL_FLAGS, OWN_FLAGS, f.LIMIT_FLAGS)
def compare(
    a: Side,
    b: Side,
    details: Annotated[bool, f.switch("--details", "Show more witnesses, and the share of words by length.")] = False,
    output: Pictures = None,
    as_json: f.Json = False,
    method: Method = "auto",
    states: f.States = None,
    **options: Any,
) -> None:
    """Compare two checkpoints, machines or targets. A difference comes with a shortest witness."""
    check_outputs(output, (*IMAGES, ".dot", ".html"), [a, b, *options.values()])
    with noting_dialects():
        found = extractor.compare(a, b, method=method, states=states, **options)
    details = details or found.of_models
    if as_json:
        show_json(found.to_dict(details))
    elif details:
        show_rows(found.rows())
    else:
        print(f"{found}\n{found.proof}".strip())
    write_all(found, output)
    raise typer.Exit(found.exit_status)
