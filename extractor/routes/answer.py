"""What a route gives back."""

from __future__ import annotations

from dataclasses import dataclass

from extractor.learning.score import Candidate
from extractor.machines.base import Machine
from extractor.networks.network import Network
from extractor.querying.agreement import Agreement
from extractor.verifying.verdict import Verdict


@dataclass(frozen=True)
class Answer:
    machine: Machine
    method: str
    reason: str
    length: int  # up to which the network is believed
    explained: bool = False  # True only if `agreement` is high
    agreement: Agreement | None = None
    network: Network | None = None  # a hardened copy
    candidates: tuple[Candidate, ...] = ()
    hardened: bool | None = None
    machine_vs_limit: Verdict | None = None
