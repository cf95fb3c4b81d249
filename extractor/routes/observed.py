"""The method "observed": the simplest machine that explains the network as it is."""

from __future__ import annotations

from extractor.learning.selection import Observation, observe
from extractor.querying.task import Task
from extractor.routes.answer import Answer, believed_length


def by_observing(task: Task) -> Answer:
    seen = observe(task)
    length = believed_length(task, max(seen.agreement.length, task.first_length))
    return Answer(
        seen.machine, "observed", _reason(seen), length, seen.explained, seen.agreement, None, seen.candidates
    )


def _reason(seen: Observation) -> str:
    length = seen.agreement.length
    if seen.explained and seen.machine.n_counters:
        return f"the network counts: no finite machine explains it as simply, up to length {length}."
    if seen.explained:
        return f"this is the simplest machine that explains the network up to length {length}."
    sentences = ["no small machine was found that explains this network."]
    if seen.grows:
        sentences.append("The states needed keep growing with the length, as when a network counts or nests.")
    elif seen.agreement.high:
        sentences.append("Each larger machine mends some more of the errors, and none settles them.")
    if seen.limit:
        sentences.append(f"The search stopped at {seen.limit}.")
    return " ".join([*sentences, "The one given is only the nearest small one."])
