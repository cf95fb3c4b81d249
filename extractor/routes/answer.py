"""What a route gives back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from extractor.machines.base import Machine
from extractor.machines.verdict import Verdict
from extractor.networks.network import Network

if TYPE_CHECKING:
    from extractor.routes.fidelity import Fidelity


@dataclass(frozen=True)
class Candidate:
    """A machine that the learner went through. The one with the least `score` is the usual choice."""

    machine: Machine
    wrong: int  # outputs on the test words that are not the network's
    tested: int
    score: float

    def to_dict(self) -> dict[str, object]:
        size = {"n_states": self.machine.n_states, "n_counters": self.machine.n_counters}
        return {**size, "wrong": self.wrong, "tested": self.tested, "score": self.score}

    def __repr__(self) -> str:
        return f"<{self.machine.summary()}: {self.wrong:,} of {self.tested:,} outputs wrong, score {self.score:g}>"


@dataclass(frozen=True)
class Answer:
    machine: Machine
    method: str
    reason: str
    length: int  # up to which the network is believed
    explained: bool = True  # False: the machine is only the nearest small one
    network: Network | None = None  # a hardened copy
    candidates: tuple[Candidate, ...] = ()
    hardened: bool | None = None
    machine_vs_limit: Verdict | None = None
    fidelity: Fidelity | None = None
