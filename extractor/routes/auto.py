"""The method "auto": observe the network, and tie the machine to a limit where that can be done."""

from dataclasses import replace

from extractor.errors import TooLarge, UnsupportedModel, tolerating
from extractor.learning.cells import has_cells, with_limit_cells
from extractor.machines import Machine
from extractor.querying.evidence import Evidence
from extractor.querying.faults import long_words
from extractor.querying.fidelity import Fidelity, measure_fidelity, verdict_words
from extractor.querying.limit_machine import machine_vs_limit
from extractor.querying.task import Task
from extractor.routes.answer import Answer
from extractor.routes.hardened import hardened, limit_can_count
from extractor.routes.limit import by_limit
from extractor.routes.observed import by_observing
from extractor.verifying.verdict import Verdict

PROOF_STATES = 50_000  # of a limit that is explored only to prove what was observed. It bounds time


def by_choice(task: Task) -> Answer:
    """Where no small machine explains the network, its limit may. A stack network's own stack comes first."""
    answer = by_observing(task)
    if (answer.explained and task.network.steps) or isinstance(task.network.traced, UnsupportedModel):
        return answer
    if not answer.explained or (task.network.graph.circuit.having("stack") and not answer.machine.is_finite):
        with task.budget.attempt("trying the limit as the machine"):
            answer = _faithful_limit(task, answer) or answer
    return answer


def tied_to_limit(task: Task, answer: Answer, fidelity: Fidelity) -> Answer:
    """The observed machine as a limit, wherever the limit is that machine or can be hardened into it.

    Counters keep the cells that were found in the network itself, and only otherwise get those of the limit.
    """
    machine = answer.machine
    if fidelity.verdict is None:
        lacking = "no discrete limit"
        if isinstance(task.network.traced, UnsupportedModel):
            lacking = "no finite graph of steps, and so no limit"
        return replace(answer, reason=f"{answer.reason} The model has {lacking} to take.")
    if not answer.explained or answer.method == "limit":
        return answer
    if fidelity.faithful and (verdict := _against_limit(task, machine)):
        reason = "the limit agrees with the network, and no simpler machine does."
        named = machine if has_cells(machine) else with_limit_cells(task, machine)
        return replace(answer, machine=named, method="limit", reason=reason, machine_vs_limit=verdict)
    if machine.n_counters and limit_can_count(task) and task.head.kind != "next":
        tuned = hardened(task, answer, fidelity, persistent=False)
        return replace(tuned, machine=machine) if has_cells(machine) else tuned
    why = "agrees on short words, but is not as simple" if fidelity.faithful else "is not faithful to it"
    return replace(answer, reason=f"{answer.reason} Its limit {why}.")


def _against_limit(task: Task, machine: Machine) -> Verdict | None:
    """None where long words, or the limit's size, rule out a proof cheaply."""
    small_task = replace(task, budget=task.budget.with_states(PROOF_STATES))
    with tolerating(TooLarge, UnsupportedModel):
        evidence = Evidence(task, task.limit)
        evidence.add(long_words(task, machine))
        if not evidence.counterexamples(machine):
            return machine_vs_limit(small_task, machine)
    return None


def _faithful_limit(task: Task, answer: Answer) -> Answer | None:
    """Before the limit is explored, it is tested on words, those that the observed machine got wrong among them."""
    words = verdict_words(task, answer.machine, answer.length).plus(answer.mistakes)
    if not measure_fidelity(task, words).faithful:
        return None
    with tolerating(TooLarge, UnsupportedModel):
        found = by_limit(task)
        if found.explained:
            reason = f"no small machine explains the network, but its limit agrees with it; {found.reason}"
            return replace(found, reason=reason, candidates=answer.candidates)
    return None
