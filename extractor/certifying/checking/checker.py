"""Verifies a certificate against a network, with no search.

The start lies in set 0. Each token takes each set into a set of the machine's next state. All the hidden states of a
set give that state's output. By induction, the network gives the machine's output on every word.
"""

import numpy as np
import torch

from extractor.budget import keep_time
from extractor.certifying.checking.certificate import Certificate
from extractor.certifying.checking.claim import ANY_OUTPUT, Claim, claim_of
from extractor.certifying.checking.images import Images, chosen
from extractor.certifying.checking.sets import Sets, enclosing, holds
from extractor.circuit.devices import device_for
from extractor.errors import CertificateError, UnsupportedModel
from extractor.networks.network import Network
from extractor.networks.oracles import GraphOracle, ModuleOracle
from extractor.verifying.verdict import Verdict, proved
from extractor.words import counted, show_word

ELEMENTS_AT_ONCE = 2**18  # sets times tokens times units squared, so that a batch stays in a CPU's cache
GPU_BATCHES = 64  # so many of those make one on a GPU
USUAL_SETS = 32  # that are stepped at once
OPERATIONS_PER_PRODUCT = 20  # in the step of a set, for each product of matrices, roughly
TIE_LENGTHS, TIE_WORDS = (129, 1030, 4099), 16  # on which a user's module is held to its trace


def check(certificate: Certificate, network: Network) -> Verdict:
    """ "Equal", or an error that names the step that fails."""
    images, machine = images_of(network), certificate.machine
    claim = claim_of(machine, network.framing, certificate.min_length)
    device = images.xp.device
    sets, units = certificate.sets.to(device), len(images.circuit.units)
    if sets.centre.shape[1] != units:
        raise CertificateError(f"its sets have {counted(sets.centre.shape[1], 'unit')}, and the model has {units}")
    _check_transitions(sets, claim)

    first = torch.zeros(1, dtype=torch.int64, device=device)
    if not (sets.loose[0].all() and sets.boxes_hold(images.start(), first).all()):
        raise CertificateError("the model's first hidden state is not in set 0")

    def name(row: int) -> str:
        return f"set {row} (of state {machine.show_config(int(claim.states[int(sets.stage[row])]))})"

    codes = images.xp.indices(claim.codes)[sets.stage]
    for rows in torch.arange(len(sets), device=device).split(batch_size(images)):
        keep_time("checking the certificate")
        states = sets.form(rows)
        decided = images.decides(states, codes[rows]) | (codes[rows] == ANY_OUTPUT)
        if not decided.all():
            raise CertificateError(f"{name(int(rows[~decided][0]))} is not shown to give that state's output")

        going = sets.following[rows] >= 0
        image, targets = chosen(images.step(states), going), sets.following[rows][going]
        around = enclosing(*sets.parts(image, targets), sets.shares[rows][going])
        inside = sets.boxes_hold(image, targets) & holds(sets.shape(targets), around)
        if not inside.all():
            row, symbol = going.nonzero()[~inside][0].tolist()
            token, target = show_word(machine.alphabet[symbol : symbol + 1]), name(int(targets[~inside][0]))
            raise CertificateError(f"on {token}, {name(int(rows[row]))} is not shown to go into {target}")
    return _equal(certificate, network, _tie_to_module(network))


def require_provable(network: Network) -> None:
    """An error says why no proof can be about this network."""
    if not network.graph.steps:
        raise UnsupportedModel("The model's state has no fixed size: it has attention or a stack, or reads backwards")
    if network.graph.scanned:
        why = "The model scans all positions at once, so its rounding grows with the length, and no proof can hold"
        raise UnsupportedModel(why, advice="Write its recurrence as a loop for a proof about that.")
    if network.was_16_bit:
        advice = "Convert it with .float() for a proof about that."
        raise UnsupportedModel(
            "The model's weights have 16 bits, and a proof holds for float32 or finer", advice=advice
        )


def images_of(network: Network) -> Images:
    require_provable(network)
    # A set is a matrix, so a proof repays a GPU at fewer units than words do.
    products = USUAL_SETS * len(network.alphabet) * len(network.graph.circuit.units) ** 3 / OPERATIONS_PER_PRODUCT
    device = device_for(network.options.device, products)
    return Images(network.graph.circuit, network.framing, device, not network.has_float64)


def batch_size(images: Images) -> int:
    """How many sets, or Jacobians of points, to work on at once."""
    elements = ELEMENTS_AT_ONCE * (1 if images.xp.device.type == "cpu" else GPU_BATCHES)
    return max(elements // (len(images.framing.alphabet) * len(images.circuit.units) ** 2), 1)


def _check_transitions(sets: Sets, claim: Claim) -> None:
    stage, following = sets.stage.cpu().numpy(), sets.following.cpu().numpy()
    if stage[0] != 0 or not ((stage >= 0) & (stage < len(claim.codes))).all() or (following >= len(sets)).any():
        raise CertificateError("it names a state or a set that is not there")
    wrong = np.where(following >= 0, stage[following], -1) != claim.following[stage]
    if wrong.any():
        raise CertificateError(f"set {wrong.any(1).argmax()} does not follow the machine's transitions")
    if not (sets.shares > 0).all():
        raise CertificateError("it has a share that is not positive")


def _tie_to_module(network: Network) -> str:
    """No trace can show what a module's own code does at a length that was not traced, so that much is tested."""
    if network.is_ours:
        return "The model is built of stock layers, which take the traced step at every length."
    rng, module, graph = np.random.default_rng(0), ModuleOracle(network), GraphOracle(network)
    for length in TIE_LENGTHS:
        words = rng.integers(len(network.alphabet), size=(TIE_WORDS, length))
        if (module.codes_of(module.last_scores(words)) != graph.codes_of(graph.last_scores(words))).any():
            raise UnsupportedModel(f"On words of length {length:,} the module does not take the step that was traced")
    return (
        f"The step is traced from the module, and gave its outputs at each length tried, up to {TIE_LENGTHS[-1]:,}. "
        "That its code takes the same step at every length is assumed."
    )


def _equal(certificate: Certificate, network: Network, tie: str) -> Verdict:
    floats = "float64" if network.has_float64 else "float32"
    method = f"{counted(len(certificate.sets), 'set')} of hidden states that no token leads out of, in {floats}"
    allowed = " Words are followed as far as the machine allows them." if network.framing.head.predicts else ""
    return proved(certificate.min_length, method, tie + allowed)
