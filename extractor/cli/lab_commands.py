"""The commands of the laboratory: train, construct, measure, and reproduce the paper's tables."""

from pathlib import Path
from typing import Annotated, Any

import extractor
from extractor.cli import flags as f
from extractor.cli.console import note, show, show_json, show_result, show_rows
from extractor.cli.outputs import WEIGHTS, check_outputs, write_plot, write_weights
from extractor.display.pictures import IMAGES
from extractor.errors import InputError, TooLarge
from extractor.words import percent

Weights = Annotated[Path, f.output("Where to write the checkpoint.")]
Taught = Annotated[str, f.option("A built-in name, a file or a regex.", "LANGUAGE", None, "--language", "--target")]
Trials = Annotated[Path | None, f.output("Where trials are kept, to resume from. Default: TABLE-trials.jsonl.")]
TRAINING_FLAGS = {
    "alphabet": f.MoreTokens,
    "head": f.flag(str, "accept (default); or next or next-set, for a language model.", "KIND"),
    "units": f.flag(int, "Hidden units, or filters.", "N"),
    "width": f.flag(int, "Of a CNN's filters, or a stack's vectors. Default 3.", "N"),
    "length": f.flag(int, "Of the longest training words. Default 16.", "N"),
    "steps": f.flag(int, "The most steps of one attempt. Default 2,000.", "N"),
    "attempts": f.flag(int, "Fresh starts, until one makes no mistake. Default 3.", "N"),
    "noise": f.flag(float, "Gaussian noise on h, or on an LSTM's c. The paper has 0.1.", "SD"),
    "seed": f.Seed,
    "device": f.Device,
}


@f.command(TRAINING_FLAGS)
def train(
    language: Taught,
    output: Weights,
    arch: Annotated[str, f.option("srn, gru (default), lstm, cnn, attention or stack.", "NAME")] = "gru",
    saturate: Annotated[bool, f.switch("--saturate", "Train toward a limit that is faithful.")] = False,
    **options: Any,
) -> None:
    """Train one of the paper's architectures on a language. `extract` reads the checkpoint with no flag."""
    check_outputs([output], WEIGHTS, [language])
    model: Any = extractor.train(language, arch, saturate=saturate, **options)
    shares = [("the network", model.accuracy), ("its limit", model.limit_accuracy)]
    show_rows([(who, f"right on {percent(share)} of held-out words") for who, share in shares if share is not None])
    write_weights(model, output)


@f.command({"alphabet": f.MoreTokens})
def compile(
    language: f.Language,
    output: Weights,
    arch: Annotated[str, f.option("srn (default), gru, cnn or lstm.", "NAME")] = "srn",
    **options: Any,
) -> None:
    """Construct a network whose limit is a given machine: the inverse of `extract`."""
    check_outputs([output], WEIGHTS, [language])
    write_weights(extractor.compile(language, arch, **options), output)


@f.command()
def example(
    name: Annotated[str | None, f.argument("With none, they are listed.")] = None,
    output: Annotated[Path | None, f.output("Where to write the checkpoint.")] = None,
) -> None:
    """One of the small networks that the paper and the parity tutorial work out by hand."""
    from extractor.experiments.examples import EXAMPLES

    if name is None:
        print("\n".join(EXAMPLES))
    elif output:
        check_outputs([output], WEIGHTS, [])
        write_weights(extractor.example(name), output)
    else:
        show_result(extractor.extract(extractor.example(name)), as_json=False, verbose=True)


@f.command(f.MODEL_FLAGS, f.LIMIT_FLAGS, {"seed": f.Seed})
def complexity(
    checkpoint: f.Checkpoint,
    node: Annotated[str, f.option("state (default), or a node such as c, values, summary or stack.", "NAME")] = "state",
    length: Annotated[int, f.option("Count up to this length. Default 24.", "N")] = 24,
    search: Annotated[int, f.option("Try this many other weights, for general complexity.", "N")] = 0,
    output: Annotated[Path | None, f.output("Plot it: .svg, .png or .pdf.")] = None,
    as_json: f.Json = False,
    **options: Any,
) -> None:
    """Count the configurations of the limit for each length, and say how they grow."""
    check_outputs([output] if output else [], IMAGES, [checkpoint], "matplotlib")
    found = extractor.complexity(checkpoint, node=node, length=length, search=search, **options)
    show(found, as_json)
    if output:
        write_plot(found.plot, output)


@f.command(f.MODEL_FLAGS, f.LIMIT_FLAGS)
def scale(
    checkpoint: f.Checkpoint,
    length: Annotated[int | None, f.option("Run all words up to this length. Default 12, or fewer.", "N")] = None,
    output: Annotated[list[Path] | None, f.output("A plot (.svg, .png, .pdf), or the proved weights (.pt).")] = None,
    as_json: f.Json = False,
    **options: Any,
) -> None:
    """Find how large N must be for the network to decide words as its limit does."""
    check_outputs(output, (*IMAGES, *WEIGHTS), [checkpoint], "matplotlib")
    found = extractor.find_scale(checkpoint, length=length, **options)
    show(found, as_json)
    plots_first = sorted(output or (), key=lambda path: path.suffix.lower() in WEIGHTS)  # in case no N is proved
    for path in plots_first:
        if path.suffix.lower() in IMAGES:
            write_plot(found.plot, path)
        elif found.model is None:
            error = TooLarge if found.too_large else InputError
            raise error(f"{path} was not written: an N for every length was {found.why_unproved}")
        else:
            write_weights(found.model, path)


@f.command()
def reproduce(
    table: Annotated[str, f.argument("counting (Table 1) or reversal (Table 2).")],
    quick: Annotated[bool, f.switch("--quick", "Barely train, only to see that it runs.")] = False,
    output: Trials = None,
    workers: Annotated[int | None, f.option("Processes. Default: one for each core.", "N")] = None,
    as_json: f.Json = False,
) -> None:
    """Run one of the paper's experiments, and set our figures beside the paper's."""
    journal = output or (None if quick else Path(f"{table}-trials.jsonl"))
    found = extractor.reproduce(table, quick=quick, journal=journal, workers=workers)
    note("These models were barely trained: the figures mean nothing." if quick else f"The trials are in {journal}")
    if as_json:
        show_json({"rows": found.rows, "trials": found.trials})
    else:
        print(found)
