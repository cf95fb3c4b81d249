"""The commands that read a checkpoint. torch is imported only once one of them runs."""

from pathlib import Path
from typing import Annotated, Any

import typer

import extractor
from extractor.cli import flags as f
from extractor.cli.console import UNFINISHED, note, show, show_json, show_result, show_rows
from extractor.cli.outputs import MACHINE_ENDINGS, WEIGHTS, check_outputs, write_all, write_weights
from extractor.demo import ALPHABET, CHECKPOINT, TARGET
from extractor.networks.options import ModelOptions

Method = Annotated[str, f.option("auto (default), limit, observed, fitted, hardened or repaired.", "NAME")]
EVERY_FLAG = f.MODEL_FLAGS, f.EXTRACTION_FLAGS, f.LIMIT_FLAGS


@f.command(*EVERY_FLAG)
def extract(
    checkpoint: f.Checkpoint,
    method: Method = "auto",
    states: f.States = None,
    mealy: f.Mealy = False,
    certify: Annotated[bool, f.switch("--certify", "Also try to prove the network right at every length.")] = False,
    output: f.Outputs = None,
    as_json: f.Json = False,
    verbose: f.Verbose = False,
    **options: Any,
) -> None:
    """Say which automaton a checkpoint is, and compare it with a target."""
    check_outputs(output, (*MACHINE_ENDINGS, ".html"), [checkpoint, *options.values()])
    try:
        result = extractor.extract(checkpoint, method=method, states=states, certify=certify, **options)
    except extractor.TooLarge as error:
        if error.machine is not None:
            write_all(error.machine, [path for path in output or () if path.suffix.lower() != ".html"])
        raise
    if mealy:
        result = result.mealy()
    show_result(result, as_json, verbose)
    write_all(result, output)
    if method == "hardened" and not result.hardened:
        raise typer.Exit(result.exit_status or UNFINISHED)
    raise typer.Exit(result.exit_status)


@f.command(*EVERY_FLAG)
def harden(
    checkpoint: f.Checkpoint,
    output: Annotated[Path, f.output("Where to write the hardened state dict.")],
    as_json: f.Json = False,
    verbose: f.Verbose = False,
    **options: Any,
) -> None:
    """Tune a copy of the weights until their own limit is the machine that the network learned.

    That promises nothing of the weights as they are written. For that, use repair.
    """
    check_outputs([output], WEIGHTS, [checkpoint, *options.values()])
    result = extractor.extract(checkpoint, method="hardened", **options)
    show_result(result, as_json, verbose)
    if not result.hardened:
        note(f"Hardening did not get there, so {output} was not written. Another --seed may.")
        raise typer.Exit(UNFINISHED)
    write_weights(result.model, output)
    raise typer.Exit(result.exit_status)


@f.command(f.MODEL_FLAGS)
def inspect(checkpoint: f.Checkpoint, as_json: f.Json = False, **options: Any) -> None:
    """Describe a checkpoint: its tensors, its architecture and its graph."""
    from extractor.networks.opening import describe_checkpoint

    facts = describe_checkpoint(checkpoint, ModelOptions(**options, device="cpu"))
    if as_json:
        show_json(facts)
        return
    shapes = facts["tensors"]
    width = max(map(len, shapes), default=0)
    facts["tensors"] = "\n".join(f"{key:{width}}  {'×'.join(map(str, shape))}" for key, shape in shapes.items())
    show_rows([(key, f"{text:,}" if isinstance(text, int) else text) for key, text in facts.items()])


@f.command(f.MODEL_FLAGS)
def attend(
    checkpoint: f.Checkpoint,
    word: Annotated[str, f.argument('Such as 0110, or "open close".')],
    scale: Annotated[float | None, f.option("Multiply the scores by this N. Default: the limit.", "N")] = None,
    as_json: f.Json = False,
    **options: Any,
) -> None:
    """Run a model on a word with saturated attention, and show which positions each head attends to."""
    show(extractor.attend(checkpoint, word, scale=scale, **options), as_json)


@f.command(*EVERY_FLAG)
def sweep(
    sources: Annotated[list[str], f.argument("Checkpoints, folders, globs, or a .csv or .jsonl manifest.")],
    output: Annotated[Path, f.output("A .csv or .jsonl file for the rows. Rows that are in it are not redone.")],
    method: Method = "auto",
    states: f.States = None,
    machines: Annotated[Path | None, f.option("Save each group's machine in this folder.", "FOLDER")] = None,
    workers: Annotated[int | None, f.option("Local processes. Default: one for each core.", "N")] = None,
    scheduler: Annotated[str | None, f.option("Use the Dask cluster at this address.", "ADDRESS")] = None,
    retry: Annotated[bool, f.switch("--retry", "Run those again that failed or were cut short.")] = False,
    certify: Annotated[bool, f.switch("--certify", "Also try to prove each network right at every length.")] = False,
    plot: Annotated[
        Path | None, f.option("Plot states, agreement and the first fault by epoch: .svg, .png or .pdf.", "FILE")
    ] = None,
    **options: Any,
) -> None:
    """Extract from many checkpoints, write a row for each, and group those that are the same machine."""
    check_outputs([output], (".csv", ".jsonl"), options.values())
    options |= {"method": method, "machines": machines, "workers": workers, "scheduler": scheduler, "retry": retry}
    print(extractor.sweep(sources, output, states=states, certify=certify, plot=plot, **options))
    if plot:
        note(f"Wrote {plot}")


def demo(output: f.Outputs = None, as_json: f.Json = False, verbose: f.Verbose = False) -> None:
    """Run the whole pipeline on a small network that ships with extractor."""
    note('A GRU that was trained on "no 000":')
    note(f"  extractor extract {CHECKPOINT} --alphabet {ALPHABET} --target {TARGET}\n")
    extract(checkpoint=CHECKPOINT, alphabet=ALPHABET, target=TARGET, output=output, as_json=as_json, verbose=verbose)
