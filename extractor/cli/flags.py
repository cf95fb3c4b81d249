"""The options that several commands share, and how their texts are read."""

import functools
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from extractor.cli.console import handled
from extractor.networks.options import parse_inputs
from extractor.networks.special_ids import parse_id
from extractor.words import explaining_commas

MODEL, LIMITS = "The model", "Lengths and limits"


def option(help: str, metavar: str | None = None, panel: str | None = None, *names: str) -> Any:
    return Option(*names, help=help, rich_help_panel=panel, metavar=metavar, show_default=False)


def flag(kind: type, help: str, metavar: str, panel: str | None = None) -> Any:
    """The annotation of an option in a group, which may be left out."""
    return Annotated[kind | None, option(help, metavar, panel)]


def argument(help: str) -> Any:
    return Argument(help=help, show_default=False)


def switch(name: str, help: str, panel: str | None = None) -> Any:
    return option(help, None, panel, name)


def output(help: str) -> Any:
    return option(help, "FILE", None, "--output", "-o")


Checkpoint = Annotated[Path, argument("What torch.save wrote, safetensors, .npz, or a Hugging Face folder.")]
Language = Annotated[str, argument("A file, a built-in name or a regex.")]
Alphabet = Annotated[
    str | None, option("The tokens in id order, or by a tokenizer's text: 01, or yes,no, or 0=4,1=5.", "TOKENS")
]
MoreTokens = Annotated[str | None, option("More tokens, for regexes.", "TOKENS")]
Target = Annotated[str | None, option("A built-in name, a file or a regex to compare with.", "LANGUAGE")]
Symbols = Annotated[Path | None, option("The symbol table of an .att file.", "FILE")]
Format = Annotated[str | None, option("How to read a file, where it does not say: csv, mealy, aalpy, …", "NAME")]
Json = Annotated[bool, switch("--json", "Print the report as JSON.")]
Verbose = Annotated[bool, option("Print every verdict in full, the limit's too.", None, None, "--verbose", "-v")]
Trust = Annotated[bool, switch("--trust", "Run the code in a pickled module, TorchScript or a model's folder.", MODEL)]
Outputs = Annotated[
    list[Path] | None,
    output("Write .json, .dot, .att, .jff, .svg, .png, .pdf, .tex (TikZ), .md (table) or .html (report). Repeatable."),
]
States = Annotated[int | None, option("Give the nearest machine of at most this many states.", "N")]
Mealy = Annotated[bool, switch("--mealy", "Give the minimal Mealy machine, whose outputs are on its edges.")]
MinLength = Annotated[int | None, option("Leave shorter words out of every comparison.", "N", LIMITS)]
Device = Annotated[str | None, option("auto (CUDA for large work), cpu or cuda.", "NAME", LIMITS)]
Seed = Annotated[int | None, option("The same seed gives the same result. Default 0.", "N", LIMITS)]
MaxStates = Annotated[int | None, option("Stop at this many states.", "N", LIMITS)]
Timeout = Annotated[float | None, option("Stop after this long.", "SECONDS", LIMITS)]

MODEL_FLAGS = {
    "alphabet": Alphabet,
    "module": flag(str, "The class, or a function, with any arguments. Its file is run.", "FILE.py:CLASS", MODEL),
    "key": flag(str, "Which model, where the file holds several.", "NAME", MODEL),
    "trust": Trust,
    "bos": flag(str, "An id that is fed before each word, or none.", "ID", MODEL),
    "eos": flag(str, "An id that is fed, or predicted, after each word, or none.", "ID", MODEL),
    "inputs": flag(str, "What each token is fed as: 0=0,1=1, or 'a=1 0,b=0 1'.", "VECTORS", MODEL),
    "nonlinearity": flag(str, "Of a plain RNN or a CNN: tanh (default), relu or sigmoid.", "NAME", MODEL),
    "activation": flag(str, "Inside an MLP head: relu (default), tanh, sigmoid, gelu or none.", "NAME", MODEL),
    "padding": flag(int, "Of a Conv1d, at each end. Default: half its width.", "N", MODEL),
    "pooling": flag(str, "What the head reads: last, final, max or mean.", "NAME", MODEL),
    "layer_order": flag(str, "The layers' names as they run, where more than one order fits.", "A,B,C", MODEL),
    "element": flag(str, "Which of a module's results holds the scores: a place or a key.", "KEY", MODEL),
    "scores": flag(str, "What they are: logits, probabilities, log-probabilities or numbers.", "KIND", MODEL),
    "output_ids": flag(str, "Of a language model: the output for each token, as in 'a=0,b=1,<end>=2'.", "IDS", MODEL),
    "accept_class": flag(int, "The output class that accepts. Default 1.", "N", MODEL),
    "classes": flag(str, "A label for each output class, for a Moore machine.", "A,B,C", MODEL),
    "head": flag(str, "accept, classes, next, next-set or probabilities.", "KIND", MODEL),
    "threshold": flag(
        float, "The least share of the top probability that is allowed. Default 0.1 for next.", "X", MODEL
    ),
}
LIMIT_FLAGS = {"device": Device, "max_states": MaxStates, "timeout": Timeout}
EXTRACTION_FLAGS = {
    "target": Target,
    "symbols": Symbols,
    "data": flag(Path, "Words like those of training.", "FILE"),
    "format": Format,
    "hidden": flag(str, "The layer whose states the HTML report draws.", "NAME"),
    "min_length": MinLength,
    "max_length": flag(int, "The length up to which the network is believed and tested.", "N", LIMITS),
    "seed": Seed,
}


def command(*groups: dict[str, Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds groups of flags to a command, which gets those that were given as `**options`. Errors are handled."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        shared = {name: kind for group in groups for name, kind in group.items()}
        own = [p for p in signature(function).parameters.values() if p.kind != p.VAR_KEYWORD]
        added = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=False if name == "trust" else None, annotation=kind)
            for name, kind in shared.items()
        ]

        @functools.wraps(function)
        def run(**given: Any) -> None:
            with handled(), explaining_commas(given.get("alphabet")):
                given = {name: value for name, value in given.items() if name not in shared or value is not None}
                given |= {name: parse_id(given[name]) for name in ("bos", "eos") if name in shared and name in given}
                if "inputs" in given:
                    given["inputs"] = parse_inputs(given["inputs"])
                function(**given)

        vars(run)["__signature__"] = Signature([*own, *added])
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return run

    return decorate
