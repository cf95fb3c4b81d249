"""The four methods. Each finds a machine, and may then tie it to a limit. Each says in a line what it did."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from extractor.errors import TimedOut, TooLarge, UnsupportedModel
from extractor.hardening.harden import harden
from extractor.learning.cells import with_cells
from extractor.learning.reduction import reduce_limit
from extractor.learning.selection import Observation, observe
from extractor.machines.counter import CounterMachine
from extractor.machines.unreduced import ExactCounterMachine
from extractor.querying.agreement import measure_agreement
from extractor.querying.evidence import Evidence
from extractor.querying.faults import long_words
from extractor.querying.fidelity import Fidelity, measure_fidelity, verdict_words
from extractor.querying.limit_machine import Small, counter_machine, exact_limit, machine_vs_limit
from extractor.querying.task import Task
from extractor.routes.answer import Answer
from extractor.verifying.verdict import Verdict
from extractor.words import counted, show_word

SIDE_TRIP_STATES = 50_000  # of a limit that "auto" explores only to prove what it has observed
FEW_STATES = 4  # "auto" tries only one recipe on a larger counter machine, since that seldom hardens
MOST_DATA_LENGTH = 200


@dataclass(frozen=True)
class Method:
    """`find` gives the machine. `refine` keeps it, and comes after the verdicts because it can take far longer."""

    find: Callable[[Task], Answer]
    refine: Callable[[Task, Answer, Fidelity], Answer] | None = None
    refining: str = ""  # what a report calls that stage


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
    answer = Answer(machine, "limit", "every state that the limit can reach was listed, with exact signs.", length)
    if isinstance(machine, ExactCounterMachine):
        answer = replace(answer, reason="the limit has unbounded cells, and no small machine was found for it.")
        with task.budget.attempt("reducing the limit"):
            if reduced := reduce_limit(task, machine):
                reason = f"the limit has {counted(machine.n_counters, 'cell')} that can count, and was reduced."
                answer = Answer(reduced[0], "limit", reason, length, machine_vs_limit=reduced[1])
    agreement = None
    with task.budget.attempt("testing whether the machine explains the network"):
        agreement = measure_agreement(task, answer.machine, task.first_length)
    return replace(answer, explained=agreement is not None and agreement.high, agreement=agreement)


def by_observing(task: Task) -> Answer:
    seen = observe(task)
    length = _believed(task, max(seen.agreement.length, task.first_length))
    return Answer(
        seen.machine, "observed", _reason(seen), length, seen.explained, seen.agreement, None, seen.candidates
    )


def _for_hardening(task: Task) -> Answer:
    _ = task.network.graph.limit_circuit  # with no limit there is nothing to harden
    return replace(by_observing(task), hardened=False)


def _by_choice(task: Task) -> Answer:
    """A limit that agrees with the network is no overfit, however large it is. It can also have a stack."""
    answer = by_observing(task)
    if isinstance(task.network.traced, UnsupportedModel):
        return answer
    if not answer.explained or (task.network.graph.circuit.having("stack") and answer.machine.n_counters):
        with task.budget.attempt("trying the limit as the machine"):
            answer = _faithful_limit(task, answer) or answer
    return answer


def _tied_to_limit(task: Task, answer: Answer, fidelity: Fidelity) -> Answer:
    """The observed machine as a limit, wherever the limit is that machine or can be hardened into it."""
    if fidelity.verdict is None:
        lacking = "no discrete limit"
        if isinstance(task.network.traced, UnsupportedModel):
            lacking = "no finite graph of steps, and so no limit"
        return replace(answer, reason=f"{answer.reason} The model has {lacking} to take.")
    if not answer.explained or answer.method == "limit":
        return answer
    verdict = _limit_as(task, answer.machine) if fidelity.faithful else None  # type: ignore[arg-type]
    if verdict:
        reason = "the limit agrees with the network, and no simpler machine does."
        return replace(_with_limit_cells(task, answer), method="limit", reason=reason, machine_vs_limit=verdict)
    if isinstance(answer.machine, CounterMachine) and _can_count(task) and task.network.framing.head.kind != "next":
        persistent = answer.machine.n_counters == 1 and answer.machine.n_states <= FEW_STATES
        return _hardened(task, answer, persistent)
    why = "agrees on short words, but is not as simple" if fidelity.faithful else "is not faithful to it"
    return replace(answer, reason=f"{answer.reason} Its limit {why}.")


METHODS = {
    "auto": Method(_by_choice, _tied_to_limit, "proving or hardening the limit"),
    "limit": Method(by_limit),
    "observed": Method(by_observing),
    "hardened": Method(_for_hardening, lambda task, answer, _: _hardened(task, answer), "hardening"),
}


def _believed(task: Task, learned_to: int) -> int:
    length = task.max_length or max(learned_to, min(max(map(len, task.data), default=0), MOST_DATA_LENGTH))
    return task.network.longest_within(length)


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
    side_trip = replace(task, budget=task.budget.with_states(SIDE_TRIP_STATES))
    try:
        evidence = Evidence(replace(side_trip, of_limit=True))
        evidence.add(long_words(task, machine))
        return None if evidence.counterexamples(machine) else machine_vs_limit(side_trip, machine)
    except TimedOut:
        raise
    except (TooLarge, UnsupportedModel):
        return None


def _faithful_limit(task: Task, answer: Answer) -> Answer | None:
    """The limit is tested on the words that the observed machine got wrong too, before it is explored."""
    mistakes = answer.agreement.mistakes if answer.agreement else ()
    if not measure_fidelity(task, verdict_words(task, answer.machine, answer.length).plus(mistakes)).faithful:
        return None
    try:
        found = by_limit(task)
    except TimedOut:
        raise
    except (TooLarge, UnsupportedModel):
        return None
    if not found.explained:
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
    return replace(answer, machine=with_cells(replace(task, of_limit=True), answer.machine, 40))
