"""Reduces an unreduced counter machine: propose a small machine from its outputs, then prove or check it."""

from __future__ import annotations

import math
from dataclasses import replace

from extractor.machines.compare import compare_machines
from extractor.machines.counter import CounterMachine
from extractor.machines.enclosure import prove_limit
from extractor.machines.exact_counter import ExactCounterMachine
from extractor.machines.finite import FiniteMachine
from extractor.machines.sampling import leading_words, random_words
from extractor.machines.verdict import Verdict, different, from_length
from extractor.routes.cells import with_cells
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
    view = replace(task, of_limit=True, min_length=0, max_length=None)
    observer = Observer(view)
    observer.learn_finite()
    for counting, most in ((False, FEW_STATES), (True, 0), (False, MOST_FINITE_STATES)):
        for _ in range(MOST_PROPOSALS):
            proposal = _counter_proposal(observer) if counting else _finite_proposal(observer, most)
            if proposal is None:
                break
            verdict = versus_limit(view, exact, proposal)
            if verdict.witness is None:
                return with_cells(view, proposal, 40) if isinstance(proposal, CounterMachine) else proposal, verdict
            observer.evidence.add_words([tuple(symbols_of(verdict.witness, exact.alphabet))])
    return None


def _finite_proposal(observer: Observer, most: int) -> Small | None:
    return observer.mend([], most)


def _counter_proposal(observer: Observer) -> Small | None:
    def is_exact(machine: CounterMachine) -> bool:
        return not observer.score(machine).wrong

    def cost(machine: CounterMachine) -> float:
        return observer.score(machine).score if is_exact(machine) else math.inf

    found = CounterLearner(observer, 24, cost, is_exact).learn()
    return found if found and is_exact(found) else None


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
    view = task if task.of_limit else replace(task, of_limit=True)
    evidence, rng = Evidence(view), task.rng("reduction")
    for length, count in CHECKS:
        evidence.add(random_words(task.n_tokens, count, length, rng))
        evidence.add(leading_words(machine, count, length, rng))
        if found := evidence.counterexamples(machine) or hunted(view, machine, min(length, 60)):
            word = tuple(machine.alphabet[s] for s in found[0])
            return different(word, NAMES, (machine.run(word), view.oracle.run(word)), False)
    verdict = compare_machines(machine, exact, NAMES, task.min_length, task.budget, task.seed)
    tested = sum(len(batch.words) for batch in evidence.batches)
    more = f" A further {tested:,} words up to length {CHECKS[-1][0]} showed no difference either."
    return replace(verdict, evidence=verdict.evidence + more) if verdict.status == "agrees" else verdict
