"""All that an extraction found, as plain data. `Result` adds the ways to show, save and explain it."""

from __future__ import annotations

from dataclasses import dataclass

from extractor.judging.suggestions import Suggestion
from extractor.learning.score import Candidate
from extractor.machines.base import Machine
from extractor.networks.network import Network
from extractor.querying.agreement import Agreement
from extractor.querying.faults import Faults
from extractor.querying.fidelity import Fidelity
from extractor.verifying.verdict import Verdict


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    machine: Machine
    method: str  # "limit", "observed" or "hardened"
    reason: str
    explained: bool  # whether the machine passed the test in `agreement`, and did not merely fit it
    hardened: bool | None  # whether hardening got there; None where it was not tried
    machine_vs_network: Verdict | None  # None only if it was cut short
    machine_vs_target: Verdict | None
    network_vs_target: Verdict | None
    machine_vs_limit: Verdict | None  # the limit of `model`; None where they were not compared
    fidelity: Fidelity  # of the original network's limit
    faults: Faults
    candidates: tuple[Candidate, ...]
    target: str | None
    assumed: tuple[str, ...]
    suggestion: Suggestion | None  # another reading of the weights that would match the target
    min_length: int
    max_length: int
    seed: int
    seconds: float
    _network: Network  # behind the answer: after hardening, the tuned copy
    _original: Network
    agreement: Agreement | None = None  # with the network, output by output, on fresh words
    notes: tuple[str, ...] = ()
    cut_short: tuple[str, ...] = ()  # each stage that a timeout or a failure ended, and why
    _machine_errs: bool = False  # where the machine and the network part, it is not the network that is wrong
