"""Reduces an unreduced counter machine: propose a small machine from its outputs, then prove or check it."""

from __future__ import annotations

import math
from dataclasses import replace

from extractor.learning.candidates import Observer
from extractor.learning.cells import with_cells
from extractor.learning.counter_learner import CounterLearner
from extractor.machines.counter import CounterMachine
from extractor.machines.unreduced import ExactCounterMachine
from extractor.querying.limit_machine import Small, versus_limit
from extractor.querying.task import Task
from extractor.verifying.verdict import Verdict
from extractor.words import symbols_of

MOST_FINITE_STATES = 300
FEW_STATES = 24  # a finite machine with more may be a counter, cut off where the tests end
MOST_PROPOSALS = 5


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
