"""The commands that read a checkpoint. torch is imported only once one of them runs."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Annotated, Any

import typer

from extractor.cli import flags as f
from extractor.cli.console import handled, note, show_json, show_rows
from extractor.files import require_writable, write_atomically


def extract(
    checkpoint: f.Checkpoint,
    alphabet: f.Alphabet = None,
    target: f.Target = None,
    method: Annotated[str, typer.Option(help="auto, limit, observed or hardened.", metavar="NAME")] = "auto",
    output: f.Outputs = None,
    as_json: f.Json = False,
    module: f.Module = None,
    bos: f.Bos = None,
    eos: f.Eos = None,
    inputs: f.Inputs = None,
    nonlinearity: f.Nonlinearity = None,
    accept_class: f.AcceptClass = None,
    classes: f.Classes = None,
    head: f.Head = None,
    threshold: f.Threshold = None,
    data: f.Data = None,
    min_length: f.MinLength = None,
    max_length: f.MaxLength = None,
    device: f.Device = "auto",
    seed: f.Seed = 0,
    max_states: f.MaxStates = None,
    timeout: f.Timeout = None,
) -> None:
    """Say which automaton a checkpoint is, and compare it with a target."""
    given = dict(locals())
    with handled():
        from extractor.render.export import check_outputs, export

        check_outputs(output or [], [checkpoint, target, data])
        result = _extracted(given)
        for path in output or []:
            export(result.machine, path)
            note(f"Wrote {path}")
        raise typer.Exit(result.exit_status or 3 * (method == "hardened" and not result.hardened))


def harden(
    checkpoint: f.Checkpoint,
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write the hardened state dict.")],
    alphabet: f.Alphabet = None,
    target: f.Target = None,
    as_json: f.Json = False,
    module: f.Module = None,
    bos: f.Bos = None,
    eos: f.Eos = None,
    inputs: f.Inputs = None,
    nonlinearity: f.Nonlinearity = None,
    accept_class: f.AcceptClass = None,
    classes: f.Classes = None,
    head: f.Head = None,
    threshold: f.Threshold = None,
    data: f.Data = None,
    min_length: f.MinLength = None,
    max_length: f.MaxLength = None,
    device: f.Device = "auto",
    seed: f.Seed = 0,
    max_states: f.MaxStates = None,
    timeout: f.Timeout = None,
) -> None:
    """Tune a copy of the weights until their own limit is the machine that the network learned."""
    given = dict(locals())
    with handled():
        require_writable(output, [checkpoint, target, data, module and module.rpartition(":")[0]])
        result = _extracted({**given, "method": "hardened"})
        if not result.hardened:
            note(f"Hardening did not get there, so {output} was not written. Another --seed may.")
            raise typer.Exit(3)
        import torch

        content = io.BytesIO()
        torch.save(result.model.state_dict(), content)
        write_atomically(output, content.getvalue())
        note(f"Wrote {output}")
        raise typer.Exit(result.exit_status)


def inspect(
    checkpoint: f.Checkpoint,
    alphabet: f.Alphabet = None,
    as_json: f.Json = False,
    module: f.Module = None,
    bos: f.Bos = None,
    eos: f.Eos = None,
    inputs: f.Inputs = None,
    nonlinearity: f.Nonlinearity = None,
) -> None:
    """Describe a checkpoint: its tensors, its architecture and its graph."""
    with handled():
        from extractor.networks.inspection import describe_checkpoint
        from extractor.networks.options import ModelOptions

        options = ModelOptions(alphabet, module, bos, eos, f.parse_inputs(inputs), nonlinearity, device="cpu")
        facts = describe_checkpoint(checkpoint, options)
        if as_json:
            return show_json(facts)
        width = max(map(len, facts["tensors"]))
        facts["tensors"] = "\n".join(
            f"{key:{width}}  {'×'.join(map(str, shape))}" for key, shape in facts["tensors"].items()
        )
        return show_rows([(key, f"{text:,}" if isinstance(text, int) else text) for key, text in facts.items()])


def demo(output: f.Outputs = None, as_json: f.Json = False) -> None:
    """Run the whole pipeline on a small network that ships with extractor."""
    from extractor.demo import ALPHABET, CHECKPOINT, TARGET

    note('A GRU that was trained on "no 000":')
    note(f"  extractor extract {CHECKPOINT} --alphabet {ALPHABET} --target {TARGET}\n")
    extract(CHECKPOINT, ALPHABET, TARGET, output=output, as_json=as_json)


def _extracted(given: dict[str, Any]) -> Any:
    from extractor.api import extract

    keywords = {key: value for key, value in given.items() if key not in ("checkpoint", "output", "as_json")}
    keywords["inputs"] = f.parse_inputs(given["inputs"])
    result = extract(given["checkpoint"], **keywords)
    if given["as_json"]:
        show_json(result.to_dict())
    else:
        show_rows(result.rows())
    return result
