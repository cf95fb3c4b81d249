"""What would help next, with its command. Only a step that can work on this network is named."""

from pathlib import Path
from typing import NamedTuple

from extractor.certifying.checking.checker import require_provable
from extractor.errors import ExtractorError, tolerating
from extractor.judging.judge import Findings
from extractor.machines import FiniteMachine
from extractor.report.trust import Trust

GROWTH, LEAST_LARGER = 4, 128  # of a larger machine to try, against this one and in states
MOST_LARGER = 100_000  # past which a fit is no quick next step


class Step(NamedTuple):
    purpose: str
    command: str

    def __str__(self) -> str:
        return f"{self.purpose}:\n{self.command}"


def next_steps(found: Findings, trust: Trust) -> list[Step]:
    again, machine = found._call.again, found.machine
    if found.suggestion:
        flags, words = found.suggestion.flags, found.suggestion.words
        purpose = f"Read with {flags}, the network agrees with the target on {words:,} test words"
        return [Step(purpose, again("extract", {}, found.suggestion.options))]
    if trust.status == "approximate" and found.method == "limit":
        return [
            Step(
                "For the machine that the network learned, in place of its limit",
                again("extract", {}, {"method": "auto"}),
            )
        ]
    if trust.status == "approximate":
        larger = max(GROWTH * (found.states or machine.n_states), LEAST_LARGER)
        if larger > MOST_LARGER:
            return []
        return [Step("A larger machine may come nearer", again("extract", {}, {"states": larger}))]
    if trust.status == "fault" and found._machine_errs and trust.length and trust.length > found.max_length:
        if not found.network_vs_target:  # then a machine that is nearer to the network is not the target either
            return []
        purpose = f"The machine was learned on words of up to {found.max_length:,} symbols. For a larger one"
        return [Step(purpose, again("extract", {}, {"max_length": 2 * trust.length}))]
    is_not_target = found.machine_vs_target is not None and not found.machine_vs_target
    if trust.status == "proved" or is_not_target or found.repaired is not None or not _can_be_proved(found):
        return []
    if trust.status == "tested" and found.certified is None:
        purpose = "To prove it at every length, or find a later fault"
        return [Step(purpose, again("certify", {"certify": True}, {}))]
    if not found._original.n_weights:
        return []
    file = Path(found._call.file or "model")
    output = str(file.parent / f"{file.stem}-repaired.pt")
    purpose = "To retrain a copy until it is proved to be this machine"
    return [Step(purpose, again("repair", {"method": "repaired"}, {"output": output}))]


def _can_be_proved(found: Findings) -> bool:
    if isinstance(found.machine, FiniteMachine) and found.states is None:
        with tolerating(ExtractorError):
            require_provable(found._original)
            return True
    return False
