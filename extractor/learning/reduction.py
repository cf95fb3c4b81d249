"""Reduces an unreduced counter machine: propose a small machine from its outputs, then prove or check it."""

import math
from collections.abc import Callable
from dataclasses import replace

from extractor.learning.candidates import CandidatePool
from extractor.learning.cells import with_limit_cells
from extractor.learning.memory_learner import MemoryLearner
from extractor.machines import CounterMachine, ExactCounterMachine, Machine
from extractor.querying.firmness import Firmness
from extractor.querying.limit_machine import SmallMachine, versus_unreduced
from extractor.querying.task import Task
from extractor.verifying.verdict import Verdict
from extractor.words import symbols_of

# These were chosen by trial.
MOST_REDUCED_STATES = 300
SURELY_FINITE_STATES = 24  # a finite machine with more may be a counter, cut off where the tests end
MOST_PROPOSALS = 5  # of each kind
GUIDED_LENGTH = 24  # of the words that a proposed counter machine adds to the evidence


def reduce_limit(task: Task, exact: ExactCounterMachine) -> tuple[Machine, Verdict] | None:
    """None if no small machine was found that no test can tell from the limit."""
    view = replace(task, of_limit=True, min_length=0, max_length=None)
    pool = CandidatePool(view)
    pool.learn_finite()
    proposers: list[Callable[[], SmallMachine | None]] = [
        lambda: pool.learn_exactly([], SURELY_FINITE_STATES),
        lambda: _counter_proposal(pool),
        lambda: pool.learn_exactly([], MOST_REDUCED_STATES),
    ]
    for propose in proposers:
        for _ in range(MOST_PROPOSALS):
            proposal = propose()
            if proposal is None:
                break
            verdict = versus_unreduced(view, exact, proposal)
            if verdict.witness is None:
                return with_limit_cells(view, proposal), verdict
            pool.evidence.add_words([tuple(symbols_of(verdict.witness, exact.alphabet))])
    return None


def _counter_proposal(pool: CandidatePool) -> SmallMachine | None:
    def is_exact(machine: Machine) -> bool:
        return not pool.score(machine).wrong

    def cost(machine: Machine) -> float:
        return pool.score(machine).score if is_exact(machine) else math.inf

    found = MemoryLearner(pool, Firmness(pool.evidence), GUIDED_LENGTH, cost, is_exact, stacks=False).learn()
    return found if isinstance(found, CounterMachine) and is_exact(found) else None
