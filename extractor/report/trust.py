"""How far the machine can be trusted to be the network."""

from dataclasses import dataclass
from typing import Any, Literal

from extractor.judging.judge import Findings
from extractor.verifying.verdict import from_length
from extractor.words import Word, show_word


@dataclass(frozen=True)
class Trust:
    """`length` is that of the first fault found, or of the longest words tested. A proof has none."""

    status: Literal["proved", "fault", "tested", "approximate"]
    length: int | None
    text: str

    def __str__(self) -> str:
        return self.text

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def trust_in(found: Findings) -> Trust:
    """Always of the network as it was trained, and not of a tuned copy."""
    moved = found.movement is not None and found.movement.steps > 0
    is_proved = found.certified is not None and found.certified.status == "equal"
    if is_proved and not moved:
        words = from_length(found.min_length)
        return Trust("proved", None, f"proved for every length: the network is this machine on all {words}.")
    trust = _tested(found)
    if is_proved:
        return Trust(trust.status, trust.length, f"the repaired copy is proved for every length. As trained: {trust}")
    return trust


def first_fault(found: Findings) -> Word | None:
    """The shortest that any stage found. After a repair, `certified` is about the copy."""
    verdicts = [found.machine_vs_network, None if found.repaired else found.certified]
    words = [found.faults.shortest, *(verdict.witness for verdict in verdicts if verdict is not None)]
    return min((word for word in words if word is not None), key=len, default=None)


def _tested(found: Findings) -> Trust:
    fault, faults, nearness = first_fault(found), found.faults, found.nearness
    if nearness and nearness.is_divergence:
        if found.explained:
            return Trust("tested", nearness.length, f"tested to length {nearness.length:,}, by its divergence alone.")
        return Trust("approximate", None, "only an approximation: the machine's probabilities are not the network's.")
    where = "" if fault is None else f"at length {len(fault):,}, on {show_word(fault)}"
    if not found.explained and (found.agreement or nearness):
        parting = f" They first part {where}." if where else ""
        text = f"only an approximation: the machine does not explain the network.{parting}"
        return Trust("approximate", None if fault is None else len(fault), text)
    if fault is not None:
        blame = (
            "There the target sides with the network."
            if found._machine_errs
            else "There the network leaves the machine."
        )
        is_shortest = found.machine_vs_network is not None and found.machine_vs_network.shortest
        rank = "" if is_shortest else " A shorter one may exist."
        return Trust("fault", len(fault), f"first fault {where}. {blame}{rank}")
    if not faults.length:
        length = found.agreement.length if found.agreement else 0
        return Trust("tested", length, f"tested to length {length:,} only, as the search for faults was cut short.")
    pumped = f", and on cycles to {faults.pumped_to:,}" if faults.pumped_to else ""
    return Trust(
        "tested", faults.length, f"tested to length {faults.length:,}{pumped}, with no fault. That is no proof."
    )
