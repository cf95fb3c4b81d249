"""The method "observed": the simplest machine that explains the network as it is."""

from extractor.learning.selection import Selection, select_machine
from extractor.querying.task import Task
from extractor.routes.answer import Answer, believed_length


def by_observing(task: Task) -> Answer:
    selected = select_machine(task)
    length = believed_length(task, max(selected.agreement.length, task.first_length))
    reason, candidates = _reason(selected), selected.candidates
    return Answer(selected.machine, "observed", reason, length, selected.explained, selected.agreement, candidates)


def _reason(selected: Selection) -> str:
    length = selected.agreement.length
    if selected.explained and selected.machine.n_counters:
        return f"the network counts: no finite machine explains it as simply, up to length {length}."
    if selected.explained:
        return f"this is the simplest machine that explains the network up to length {length}."
    sentences = ["no small machine was found that explains this network."]
    if selected.grows:
        sentences.append("The states needed keep growing with the length, as when a network counts or nests.")
    elif selected.agreement.high:
        sentences.append("Each larger machine mends some more of the errors, and none settles them.")
    if selected.limit:
        sentences.append(f"The search stopped at {selected.limit}.")
    return " ".join([*sentences, "The one given is only the nearest small one."])
