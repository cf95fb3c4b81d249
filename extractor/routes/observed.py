"""The method "observed": the simplest machine that explains the network as it is."""

from extractor.learning.bounds import Bound
from extractor.learning.selection import Selection, select_machine
from extractor.machines import Machine
from extractor.querying.task import Task
from extractor.routes.answer import Answer, believed_length


def by_observing(task: Task) -> Answer:
    selected = select_machine(task)
    length = believed_length(task, max(selected.agreement.length, task.first_length))
    return Answer(
        selected.machine,
        "observed",
        _reason(selected),
        length,
        explained=selected.explained,
        agreement=selected.agreement,
        candidates=selected.candidates,
        beyond=selected.beyond,
    )


def _reason(selected: Selection) -> str:
    if not selected.explained:
        return _why_not(selected)
    length, machine = selected.agreement.length, selected.machine
    sentences = [f"this is the simplest machine that explains the network up to length {length}."]
    if machine.n_counters:
        sentences = [f"the network counts: no finite machine explains it as simply, up to length {length}."]
    elif not machine.is_finite:
        sentences = [f"the network nests: no machine without a stack explains it as simply, up to length {length}."]
    if selected.beyond:
        output, share = min(selected.beyond.by_output.items(), key=lambda item: item[1].share)
        sentences.append(f"Past that it slips: up to length {selected.beyond.length}, the worst is {output}, {share}.")
    if selected.rival:
        sentences.append(_on_rival(selected.rival, selected.bound))
    return " ".join(sentences)


def _on_rival(rival: Machine, bound: Bound | None) -> str:
    """One of the two machines is the other, cut off at a depth."""
    if bound and bound.is_sharp:
        return f"It is sharp about a bound at depth {bound.depth}, so it has not learned the {rival.summary()}."
    if bound and bound.fades:
        return f"It fades past depth {bound.depth}, with no sharp bound, so that is taken as a fault."
    where = f" at depth {bound.depth}" if bound else ""
    return (
        f"The evidence cannot tell whether it keeps to a bound{where} or only fades. The simpler machine is given, "
        f"and the other, a {rival.summary()}, is among the candidates."
    )


def _why_not(selected: Selection) -> str:
    sentences = ["no small machine was found that explains this network."]
    if selected.grows:
        sentences.append("The states needed keep growing with the length, as when a network counts or nests.")
    elif selected.agreement.high:
        sentences.append("Each larger machine mends some more of the errors, and none settles them.")
    if selected.limit:
        sentences.append(f"The search stopped at {selected.limit}.")
    return " ".join([*sentences, "The one given is only the nearest small one."])
