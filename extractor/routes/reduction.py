"""Reduces an unreduced counter machine: propose a small machine from its outputs, then prove or check it."""

from __future__ import annotations

from dataclasses import replace

from extractor.machines.compare import compare_machines
from extractor.machines.counter import CounterMachine
from extractor.machines.enclosure import prove_limit
from extractor.machines.exact_counter import ExactCounterMachine
from extractor.machines.finite import FiniteMachine
from extractor.machines.sampling import leading_words, random_words
from extractor.machines.verdict import Verdict, different, from_length
from extractor.networks.limit_view import LimitView
from extractor.routes.cells import counters_in_cells, with_cells
from extractor.routes.counter_learner import CounterLearner
from extractor.routes.evidence import Evidence
from extractor.routes.hunt import hunted
from extractor.routes.observer import Observer
from extractor.routes.task import Task
from extractor.words import counted, symbols_of

Small = FiniteMachine | CounterMachine
MOST_FINITE_STATES = 300
FEW_STATES = 24  # a finite machine with more may be a counter, cut off where the tests end
MOST_PROPOSALS = 5
CHECKS = ((20, 3000), (60, 1500), (250, 300))  # lengths, and how many words of each
NAMES = ("the machine", "the limit")


def reduce_limit(task: Task, exact: ExactCounterMachine) -> tuple[Small, Verdict] | None:
    """None if no small machine was found that no test can tell from the limit."""
    view = replace(task, network=LimitView(task.network), min_length=0, max_length=None, hunts={})
    observer = Observer(view)
    observer.first_look()
    for counting, most in ((False, FEW_STATES), (True, 0), (False, MOST_FINITE_STATES)):
        for _ in range(MOST_PROPOSALS):
            proposal = _counter_proposal(view, observer) if counting else _finite_proposal(observer, most)
            if proposal is None:
                break
            verdict = versus_limit(view, exact, proposal)
            if verdict.witness is None:
                return with_cells(view, proposal, 40) if isinstance(proposal, CounterMachine) else proposal, verdict
            observer.evidence.add_words([tuple(symbols_of(verdict.witness, exact.alphabet))])
    return None


def _finite_proposal(observer: Observer, most: int) -> Small | None:
    found = observer.mend([], most)
    return None if found is None else observer.machines[found]


def _counter_proposal(view: Task, observer: Observer) -> Small | None:
    found = CounterLearner(observer.evidence, 24, counters_in_cells(view), exact=True).learn(10**3)
    return found.machine if found else None  # type: ignore[return-value]


def versus_limit(task: Task, exact: ExactCounterMachine, machine: Small) -> Verdict:
    """A proof if one is found, and otherwise a search and long tests."""
    return proved_limit(task, exact, machine) or _checked(task, exact, machine)


def proved_limit(task: Task, exact: ExactCounterMachine, machine: Small) -> Verdict | None:
    boxes = prove_limit(exact.runner, machine, task.min_length, task.budget)
    if boxes is None:
        return None
    scope = from_length(task.min_length)
    return Verdict("equal", None, f"Proved for all {scope}, by enclosing the limit's units in {counted(boxes, 'box')}.")


def _checked(task: Task, exact: ExactCounterMachine, machine: Small) -> Verdict:
    view = task if isinstance(task.network, LimitView) else replace(task, network=LimitView(task.network), hunts={})
    evidence, rng = Evidence(view), task.rng("reduction")
    for length, count in CHECKS:
        evidence.add(random_words(task.n_tokens, count, length, rng))
        evidence.add(leading_words(machine, count, length, rng))
        if found := evidence.counterexamples(machine) or hunted(view, machine, min(length, 60)):
            word = tuple(machine.alphabet[s] for s in found[0])
            return different(word, NAMES, (machine.run(word), view.network.run(word)), False)
    verdict = compare_machines(machine, exact, NAMES, task.min_length, task.budget, task.seed)
    tested = sum(len(words) for words, _ in evidence.batches)
    more = f" A further {tested:,} words up to length {CHECKS[-1][0]} showed no difference either."
    return replace(verdict, evidence=verdict.evidence + more) if verdict.status == "agrees" else verdict
