"""The commands about the network itself at every length. torch is imported only once one of them runs."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import extractor
from extractor.cli import flags as f
from extractor.cli.console import note, show_json, show_result, show_rows
from extractor.cli.model_commands import EVERY_FLAG
from extractor.cli.outputs import WEIGHTS, check_outputs, write_all, write_plot, write_weights
from extractor.display.pictures import IMAGES

PROOF_ENDINGS = (".json", *IMAGES, ".html")
PROOF_FILES = "the certificate as .json, a plot of its sets as .svg, .png or .pdf, or an .html report. Can be repeated."


@f.command(*EVERY_FLAG)
def certify(
    checkpoint: f.Checkpoint,
    output: Annotated[list[Path] | None, f.output(f"Write {PROOF_FILES}")] = None,
    as_json: f.Json = False,
    verbose: f.Verbose = False,
    **options: Any,
) -> None:
    """Prove that a network, as it is, is its automaton at every length, or find a word on which it is not."""
    check_outputs(output, PROOF_ENDINGS, [checkpoint, *options.values()], "matplotlib")
    result = extractor.extract(checkpoint, certify=True, **options)
    show_result(result, as_json, verbose)
    _write_proof(result, output)
    raise typer.Exit(result.exit_status)


@f.command(f.MODEL_FLAGS, {"device": f.Device})
def check(
    certificate: Annotated[Path, f.argument("What certify or repair wrote.")],
    checkpoint: f.Checkpoint,
    as_json: f.Json = False,
    **options: Any,
) -> None:
    """Verify a certificate against the weights themselves, with no search."""
    from extractor.api import certificate_and_network
    from extractor.certifying.checking import checker
    from extractor.circuit.devices import falling_back
    from extractor.networks.torch_modes import own_torch_modes

    @falling_back
    def checked(**options: Any) -> tuple[Any, ...]:
        with own_torch_modes():
            read, network = certificate_and_network(certificate, checkpoint, options)
            return read, network, checker.check(read, network)

    read, network, verdict = checked(**options)
    if as_json:
        show_json(verdict.to_dict())
        return
    rows = [("network", network.name), ("assumed", "; ".join(network.assumed)), ("machine", read.machine.summary())]
    show_rows([*rows, ("certified", str(verdict)), ("rests on", verdict.proof)])


@f.command(*EVERY_FLAG)
def repair(
    checkpoint: f.Checkpoint,
    output: Annotated[Path, f.output("Where to write the repaired state dict.")],
    certificate: Annotated[list[Path] | None, f.option(f"Also write {PROOF_FILES}", "FILE")] = None,
    as_json: f.Json = False,
    verbose: f.Verbose = False,
    **options: Any,
) -> None:
    """Retrain a copy of the weights until, as they are written, they are proved to be the network's machine."""
    check_outputs([output], WEIGHTS, [checkpoint, *options.values()])
    check_outputs(certificate, PROOF_ENDINGS, [checkpoint, *options.values()], "matplotlib")
    result = extractor.extract(checkpoint, method="repaired", **options)
    show_result(result, as_json, verbose)
    if result.repaired:
        write_weights(result.model, output)
    else:
        note(f"The repair did not get there, so {output} was not written.")
    _write_proof(result, certificate)
    raise typer.Exit(result.exit_status)


def _write_proof(result: Any, paths: list[Path] | None) -> None:
    for path in paths or ():
        if path.suffix.lower() == ".html":
            write_all(result, [path])
        elif result.certificate is None:
            note(f"There is no proof, so {path} was not written.")
        elif path.suffix.lower() in IMAGES:
            write_plot(partial(extractor.plots.certificate, result), path)
        else:
            write_all(result.certificate, [path])
