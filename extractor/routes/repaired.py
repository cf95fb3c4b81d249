"""The method "repaired": the observed machine, and a retrained copy of the network that is proved to be it."""

from dataclasses import replace

from extractor.certifying.certify import provable
from extractor.errors import TimedOut, TooLarge, UnsupportedModel
from extractor.hardening.repair import Repair, repair
from extractor.querying.fidelity import Fidelity
from extractor.querying.task import Task
from extractor.routes.answer import Answer
from extractor.routes.observed import by_observing


def for_repairing(task: Task) -> Answer:
    _ = task.network.graph  # this raises at once if there is no step to prove anything of
    return replace(by_observing(task), repaired=False)


def repaired(task: Task, answer: Answer, fidelity: Fidelity) -> Answer:
    found = _repair(task, answer)
    if isinstance(found, str):
        return replace(answer, reason=f"{answer.reason} It was not repaired. {found}")
    copy = "A retrained copy" if found.movement.steps else "With no training, it"
    reason = f"{answer.reason} {copy} is proved to be this machine."
    return replace(answer, method="repaired", reason=reason, repaired=True, network=found.network, repair=found)


def _repair(task: Task, answer: Answer) -> Repair | str:
    if not answer.explained:
        return "There is no machine to teach it."
    try:
        return repair(task, provable(task, answer.machine))
    except TimedOut:
        raise
    except UnsupportedModel as error:
        return f"{error.reason}."
    except TooLarge as error:
        return str(error)
