"""Selects the simplest machine that explains the network itself, at N = 1: finite, or else with counters."""

import math
import statistics
from contextlib import nullcontext
from dataclasses import dataclass, replace

from extractor.errors import TimedOut
from extractor.learning.candidates import CHAIN_STATES, CandidatePool
from extractor.learning.cells import with_cells
from extractor.learning.memory_learner import MemoryLearner
from extractor.learning.score import Candidate
from extractor.machines import CounterMachine, FiniteMachine, Machine
from extractor.querying.agreement import Agreement, Share, is_high, measure_agreement
from extractor.querying.task import Task
from extractor.words import Symbols

# These were chosen on trained networks with known languages.
MOST_NEAREST_STATES = 32  # of a machine that is given although it does not explain the network
FAULTLESS_GROWTH = 4  # how many times the states of the best machine a faultless one is looked for with
BOUNDED_COUNT_STATES = 200  # the most that a network which counts to a fixed depth is looked for with
# A counter machine that has this share of each output right is not given up for one of over twice its score. That
# one has only memorized the network's outliers.
NEAR_FIT_SHARE, NEAR_FIT_PENALTY = 0.6, 2
# A machine that fails the fresh test is learned again with its mistakes, and faces other words.
FINITE_ATTEMPTS, COUNTER_ATTEMPTS = 6, 3


@dataclass(frozen=True)
class Selection:
    machine: Machine
    explained: bool
    agreement: Agreement
    candidates: tuple[Candidate, ...]
    grows: bool = False  # some finite machine fits the test words, but longer ones call for more states
    limit: str = ""  # the limit on size at which the search stopped, if it did


def select_machine(task: Task) -> Selection:
    pool = CandidatePool(task)
    try:
        if pool.is_clearly_finite(pool.learn_finite()):
            return _select_finite(pool)
        return _select_counter(pool) or _select_finite(pool)
    except TimedOut as error:
        raise error.carrying(pool.best_so_far()) from None


def _select_finite(first: CandidatePool) -> Selection:
    pool, most_states = first, 0
    for attempt in range(FINITE_ATTEMPTS):
        best = pool.learn_finite()
        while pool.beats_simpler(best) and pool.is_too_deep(best) and (longer := pool.lengthened()):
            pool, best = longer, longer.learn_finite()
        most_states = most_states or FAULTLESS_GROWTH * best.n_states + CHAIN_STATES
        passed, mistakes = _test_finite(pool, best, most_states, attempt)
        if passed:
            return passed
        if not mistakes:
            break
        pool.evidence.add_words(mistakes)
    return _nearest(first, pool)


def _test_finite(
    pool: CandidatePool, best: FiniteMachine, most_states: int, attempt: int
) -> tuple[Selection | None, list[Symbols]]:
    """Test the best hypothesis on fresh words, and then any larger one with no fault. Gives their mistakes too."""
    cheaper = (pool.score(other).score < pool.score(best).score for other in pool.counter_machines)
    is_tested = pool.has_converged(best) and not any(cheaper)
    passed, mistakes = None, list[Symbols]()
    if is_tested:
        agreement = measure_agreement(pool.task, best, pool.length, attempt, pool.lstar.depths[best])
        mistakes += agreement.mistakes
        if agreement.high:
            passed = Selection(best, True, agreement, pool.candidates())
    # Once a machine has passed, the search for a better one is a stage that may be cut short.
    with pool.task.budget.attempt("looking for a machine with no fault") if passed else nullcontext():
        may_be_exact = pool.fits(best) or best.n_states <= MOST_NEAREST_STATES
        faultless = pool.faultless(best, most_states) if may_be_exact else None
        if faultless and not (is_tested and faultless is best):
            agreement = _agreement_in_depth(pool, faultless, attempt)
            mistakes += agreement.mistakes
            if agreement.high and not agreement.mistakes:  # it is here only for having no fault
                passed = Selection(faultless, True, agreement, pool.candidates())
            elif attempt + 1 < FINITE_ATTEMPTS:  # the next attempt may find one that has none
                passed = None
    return passed, mistakes


def _agreement_in_depth(pool: CandidatePool, machine: FiniteMachine, attempt: int) -> Agreement:
    """On words long enough to go through the machine, which may have grown past the evidence."""
    task, depth = pool.task, pool.lstar.depths[machine]
    length = task.network.longest_within(max(pool.length, min(depth, task.max_length or depth)))
    return measure_agreement(task, machine, length, FINITE_ATTEMPTS + 1 + attempt, depth)


def _nearest(first: CandidatePool, last: CandidatePool) -> Selection:
    """The least score among the small machines that do not give up on rare outputs, as the cheapest often does."""
    small = [c for c in first.candidates() if c.machine.n_states <= MOST_NEAREST_STATES]
    means = [statistics.fmean(s.share for s in first.shares(c.machine).values() or [Share(1, 1)]) for c in small]
    halfway = (means[0] + max(means)) / 2  # from the constant machine to the best
    machine = min((c for c, mean in zip(small, means) if mean >= halfway), key=lambda c: c.score).machine
    agreement = measure_agreement(first.task, machine, first.length, FINITE_ATTEMPTS)
    best = last.best_finite()
    grows = (last.fits(best) or last is not first) and not last.has_converged(best)
    return Selection(machine, False, agreement, first.candidates(), grows, last.lstar.limit)


def _select_counter(short: CandidatePool) -> Selection | None:
    """A counter machine, unless a finite one has converged on the same words at a lower score.

    The words are longer than the first ones, since any count that short words reach fits into a few states.
    """
    task = short.task
    longer = short.lengthened() or short
    if _generalizes(longer.learn_finite(), short, longer):
        return None
    for attempt in range(COUNTER_ATTEMPTS):
        machine = _best_counter(short, longer)
        if machine is None:
            return None
        faults = longer.faults(machine)
        if faults and longer.is_firm_near(machine, faults) and longer.learn_exactly(faults, BOUNDED_COUNT_STATES):
            return _select_finite(longer)  # it was trained to count to a fixed depth
        # A network that loses count early has still learned to count, and is explained on the shorter words.
        agreement = measure_agreement(task, machine, longer.length, attempt, short.length)
        if not agreement.high and longer is not short:
            agreement = measure_agreement(task, machine, short.length, attempt, short.length)
        if not agreement.high:
            for pool in dict.fromkeys([short, longer]):
                pool.evidence.add_words(list(agreement.mistakes))
            if outlier := short.first_outlier(machine):
                agreement = measure_agreement(task, machine, len(outlier) - 1, attempt, short.length)
        if agreement.high:
            named = with_cells(task, machine, longer.length) if isinstance(machine, CounterMachine) else machine
            candidates = (replace(c, machine=named) if c.machine is machine else c for c in longer.candidates())
            return Selection(named, True, agreement, tuple(candidates))
    return None


def _generalizes(finite: FiniteMachine, short: CandidatePool, longer: CandidatePool) -> bool:
    """Whether it is right on more of the longer words, for each output, than it could have memorized."""
    further = longer.evidence.output_counts()
    further.subtract(short.evidence.output_counts())
    return longer.has_converged(finite) and not longer.score(finite).wrong and min(further.values()) > finite.n_states


def _best_counter(short: CandidatePool, longer: CandidatePool) -> CounterMachine | None:
    """None unless it fits, and beats all the simpler candidates."""

    def fits(machine: Machine) -> bool:
        return short.fits(machine) or longer.fits(machine) or bool(short.first_outlier(machine))

    def cost(machine: Machine) -> float:
        """The first words count twice, as the network is likelier to have been trained on their lengths."""
        penalty = NEAR_FIT_PENALTY if is_high(short.shares(machine), NEAR_FIT_SHARE) else math.inf
        return (1 if fits(machine) else penalty) * (short.score(machine).score + longer.score(machine).score)

    first = short.best_finite()
    learner = MemoryLearner(longer, longer.length, cost, fits)
    machine = learner.learn(first.n_states - 1) if short.has_converged(first) else learner.learn()
    known = [other.to_dict() for other in longer.counter_machines]
    longer.counter_machines += [other for other in learner.leaders if other is machine or other.to_dict() not in known]
    if machine is None or not fits(machine):
        return None
    finite = longer.learn_finite()
    if longer.has_converged(finite) and longer.score(finite).score <= longer.score(machine).score:
        return None
    return machine if longer.counter_beats_simpler(machine) or short.counter_beats_simpler(machine) else None
