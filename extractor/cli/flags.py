"""The options that several commands share, and how their texts are read."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from extractor.errors import InputError

MODEL, LIMITS = "The model", "Lengths and limits"


def _option(help: str, panel: str | None, metavar: str | None = None) -> Any:
    return Option(help=help, rich_help_panel=panel, metavar=metavar, show_default=False)


Checkpoint = Annotated[Path, Argument(help="A checkpoint that torch.save wrote.", show_default=False)]
Alphabet = Annotated[str | None, _option("The tokens in id order: 01, or open,close, or 0=4,1=5.", None, "TOKENS")]
Target = Annotated[str | None, _option("A built-in name, a file or a regex to compare with.", None, "LANGUAGE")]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]
Outputs = Annotated[
    list[Path] | None,
    Option(
        "--output",
        "-o",
        help="Write the machine: .json, .dot, .svg, .png or .pdf. Can be repeated.",
        show_default=False,
    ),
]
Module = Annotated[
    str | None, _option("The class that the weights belong to. Its file is run.", MODEL, "FILE.py:CLASS")
]
Bos = Annotated[int | None, _option("An id that is fed before each word.", MODEL, "ID")]
Eos = Annotated[int | None, _option("An id that is fed, or predicted, after each word.", MODEL, "ID")]
Inputs = Annotated[str | None, _option("What each token is fed as: 0=0,1=1, or 'a=1 0,b=0 1'.", MODEL, "VECTORS")]
Nonlinearity = Annotated[str | None, _option("Of a plain RNN: tanh (default), relu or sigmoid.", MODEL, "NAME")]
AcceptClass = Annotated[int | None, _option("The output class that accepts. Default 1.", MODEL, "N")]
Classes = Annotated[str | None, _option("A label for each output class, for a Moore machine.", MODEL, "A,B,C")]
Head = Annotated[str | None, _option("accept, classes, next or next-set.", MODEL, "KIND")]
Threshold = Annotated[
    float | None,
    _option("With --head next: the least probability, as a share of the highest. Default 0.1.", MODEL),
]
Data = Annotated[Path | None, _option("Words like those of training, one on each line.", MODEL, "FILE")]
MinLength = Annotated[int | None, _option("Leave shorter words out of every comparison.", LIMITS, "N")]
MaxLength = Annotated[int | None, _option("The length up to which the network is believed and tested.", LIMITS, "N")]
Device = Annotated[str, _option("auto (CUDA where there is one), cpu or cuda.", LIMITS, "NAME")]
Seed = Annotated[int, _option("The same seed gives the same result. Default 0.", LIMITS, "N")]
MaxStates = Annotated[int | None, _option("Stop at this many states. Default 2,000,000.", LIMITS, "N")]
Timeout = Annotated[float | None, _option("Stop after this long.", LIMITS, "SECONDS")]


def parse_inputs(text: str | None) -> dict[str, list[float]] | None:
    if text is None:
        return None
    try:
        pairs = [part.rsplit("=", 1) for part in text.split(",")]
        return {token.strip(): [float(number) for number in vector.split()] for token, vector in pairs}
    except ValueError:
        raise InputError(f"--inputs takes token=numbers, as in 0=0,1=1 or 'a=1 0,b=0 1', not {text!r}.") from None
