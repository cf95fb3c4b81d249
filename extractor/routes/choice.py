"""The four methods. Each says in a line how it came by its machine."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from extractor.errors import TimedOut, TooLarge, UnsupportedModel
from extractor.machines.counter import CounterMachine
from extractor.machines.exact_counter import ExactCounterMachine
from extractor.machines.verdict import Verdict
from extractor.networks.limit_view import LimitView
from extractor.routes.answer import Answer
from extractor.routes.cells import with_cells
from extractor.routes.evidence import Evidence
from extractor.routes.faults import long_words, percent
from extractor.routes.fidelity import measure_fidelity, verdict_words
from extractor.routes.hardened import harden
from extractor.routes.limit import counter_machine, exact_limit, machine_vs_limit
from extractor.routes.observed import observe
from extractor.routes.observer import Observation
from extractor.routes.reduction import Small, reduce_limit
from extractor.routes.task import Task
from extractor.words import counted, show_word

SIDE_TRIP_STATES = 50_000  # of a limit that "auto" explores only to prove what it has observed
FEW_STATES = 4  # "auto" tries only one recipe on a larger counter machine, since that seldom hardens
MOST_DATA_LENGTH = 200


def by_limit(task: Task) -> Answer:
    graph, length = task.network.graph, _believed(task, task.first_length)
    try:
        machine = exact_limit(task, graph)
    except TimedOut:
        raise
    except TooLarge as error:
        witness = measure_fidelity(task, verdict_words(task, None, length)).witness
        if witness is None:
            raise
        raise TooLarge(f"{error} This limit is not the network: they part on {show_word(witness)}.") from None
    if not isinstance(machine, ExactCounterMachine):
        return Answer(machine, "limit", "every state that the limit can reach was listed, with exact signs.", length)
    reduced = reduce_limit(task, machine)
    if reduced is None:
        return Answer(machine, "limit", "the limit has unbounded cells, and no small machine was found for it.", length)
    reason = f"the limit has {counted(machine.n_counters, 'cell')} that can count, and was reduced."
    return Answer(reduced[0], "limit", reason, length, machine_vs_limit=reduced[1])


def by_observing(task: Task) -> Answer:
    return _observed(task, observe(task))


def by_hardening(task: Task) -> Answer:
    _ = task.network.graph.limit_circuit  # with no limit there is nothing to harden
    return _hardened(task, by_observing(task))


def by_choice(task: Task) -> Answer:
    """The simplest machine that explains the network, as the limit wherever the limit can be that machine."""
    answer = by_observing(task)
    fidelity = measure_fidelity(task, verdict_words(task, answer.machine, answer.length))
    answer = replace(answer, fidelity=fidelity)
    if fidelity.verdict is None:
        lacking = (
            "no finite graph of steps, and so no limit"
            if isinstance(task.network.traced, UnsupportedModel)
            else "no discrete limit"
        )
        return replace(answer, reason=f"{answer.reason} The model has {lacking} to take.")
    if not answer.explained or (task.network.graph.circuit.having("stack") and answer.machine.n_counters):
        return (_faithful_limit(task, answer) if fidelity.faithful else None) or answer
    verdict = _limit_as(task, answer.machine) if fidelity.faithful else None  # type: ignore[arg-type]
    if verdict:
        reason = "the limit agrees with the network, and no simpler machine does."
        return replace(_with_limit_cells(task, answer), method="limit", reason=reason, machine_vs_limit=verdict)
    if isinstance(answer.machine, CounterMachine) and _can_count(task) and task.network.framing.head.kind != "next":
        return _hardened(
            task, answer, persistent=answer.machine.n_counters == 1 and answer.machine.n_states <= FEW_STATES
        )
    why = "agrees on short words, but is not as simple" if fidelity.faithful else "is not faithful to it"
    return replace(answer, reason=f"{answer.reason} Its limit {why}.")


METHODS: dict[str, Callable[[Task], Answer]] = {
    "auto": by_choice,
    "limit": by_limit,
    "observed": by_observing,
    "hardened": by_hardening,
}


def _believed(task: Task, learned_to: int) -> int:
    length = task.max_length or max(learned_to, min(max(map(len, task.data), default=0), MOST_DATA_LENGTH))
    return min(length, task.network.longest_word)


def _observed(task: Task, seen: Observation) -> Answer:
    if not seen.explained:
        shown = next(c for c in seen.candidates if c.machine is seen.machine)
        growth = " The states needed keep growing with the length, as when a network counts." * seen.grows
        reason = (
            f"no small machine explains this network.{growth} The one given is only the nearest small one, right "
            f"on {percent(1 - shown.wrong / shown.tested)} of test words."
        )
    elif seen.machine.n_counters:
        reason = f"the network counts: no finite machine explains it as simply, up to length {seen.length}."
    else:
        reason = f"this is the simplest machine that explains the network up to length {seen.length}."
    return Answer(
        seen.machine,
        "observed",
        reason,
        _believed(task, seen.length),
        seen.explained,
        candidates=seen.candidates,
    )


def _hardened(task: Task, answer: Answer, persistent: bool = True) -> Answer:
    def failed(why: str) -> Answer:
        return replace(answer, hardened=False, reason=f"{answer.reason} {why}")

    if not answer.explained:
        return failed("So there is nothing to harden it into.")
    if task.network.framing.head.kind == "next" and any(len(o) > 1 for o in answer.machine.labels):  # type: ignore[attr-defined]
        return failed("It cannot be hardened: in the limit, a softmax allows only its likeliest symbol.")
    if not task.network.graph.steps:
        return failed("It cannot be hardened: that is not supported for attention, stacks or reading backwards.")
    if answer.machine.n_counters and not _can_count(task):
        return failed("It cannot be hardened: this architecture's limit has no cell that can count.")
    found = harden(task, answer.machine, persistent)  # type: ignore[arg-type]
    if found is None:
        return failed("Hardening did not make the limit into this machine.")
    how = f"After {counted(found.steps, 'step')} of tuning, a copy has" if found.steps else "With no tuning, it has"
    answer = _with_limit_cells(replace(task, network=found.network), answer)
    reason = f"{answer.reason} {how} this machine as its limit."
    return replace(
        answer,
        method="hardened",
        reason=reason,
        hardened=True,
        network=found.network,
        machine_vs_limit=found.verdict,
    )


def _limit_as(task: Task, machine: Small) -> Verdict | None:
    """The machine against the limit, unless long words or the limit's size rule that out cheaply."""
    view = replace(task, network=LimitView(task.network), budget=task.budget.with_states(SIDE_TRIP_STATES), hunts={})
    try:
        evidence = Evidence(view)
        evidence.add(long_words(task, machine))
        return None if evidence.count_wrong(machine) else machine_vs_limit(replace(view, network=task.network), machine)
    except TimedOut:
        raise
    except (TooLarge, UnsupportedModel):
        return None


def _faithful_limit(task: Task, answer: Answer) -> Answer | None:
    """A limit that agrees with the network is no overfit, however large it is."""
    try:
        found = by_limit(task)
    except TimedOut:
        raise
    except (TooLarge, UnsupportedModel):
        return None
    reason = f"no small machine explains the network, but its limit agrees with it; {found.reason}"
    return replace(found, reason=reason, candidates=answer.candidates)


def _can_count(task: Task) -> bool:
    try:
        return task.network.graph.steps and counter_machine(task, task.network.graph, growth=1.5) is not None
    except UnsupportedModel:
        return False


def _with_limit_cells(task: Task, answer: Answer) -> Answer:
    if not isinstance(answer.machine, CounterMachine):
        return answer
    return replace(answer, machine=with_cells(replace(task, network=LimitView(task.network)), answer.machine, 40))
