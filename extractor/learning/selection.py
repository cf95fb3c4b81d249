"""Selects the simplest machine that explains the network itself, at N = 1: finite, or else with counters."""

import statistics
from contextlib import nullcontext
from dataclasses import dataclass, replace

from extractor.errors import TimedOut
from extractor.learning.bounds import LEAST_DEPTH, Bound, bound_between, has_ladder
from extractor.learning.candidates import CHAIN_STATES, CandidatePool
from extractor.learning.cells import with_cells
from extractor.learning.control import MOST_CONTROL_STATES
from extractor.learning.memory_learner import FEW_STATES
from extractor.learning.memory_selection import Tested, select_memory
from extractor.learning.score import Candidate
from extractor.machines import CounterMachine, FiniteMachine, Machine
from extractor.querying.agreement import Agreement, Share, measure_agreement
from extractor.querying.firmness import Firmness
from extractor.querying.task import Task
from extractor.words import Symbols

# These were chosen on trained networks with known languages.
MOST_NEAREST_STATES = 32  # of a machine that is given although it does not explain the network
FAULTLESS_GROWTH = 4  # how many times the states of the best machine a faultless one is looked for with
BOUNDED_COUNT_STATES = 200  # the most that a network which counts to a fixed depth is looked for with
# A machine that fails the fresh test is learned again with its mistakes, and faces other words.
FINITE_ATTEMPTS = 6


@dataclass(frozen=True)
class Selection:
    machine: Machine
    explained: bool
    agreement: Agreement
    candidates: tuple[Candidate, ...]
    grows: bool = False  # some finite machine fits the test words, but longer ones call for more states
    limit: str = ""  # the limit on size at which the search stopped, if it did
    beyond: Agreement | None = None  # on the first test words, if it explains only shorter ones
    rival: Machine | None = None  # of the other kind, where one is the other cut off at a depth
    bound: Bound | None = None  # between the two. None if no word that could be tried tells them apart


def select_machine(task: Task) -> Selection:
    pool = CandidatePool(task)
    try:
        return _select_any(pool)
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
    cheaper = (pool.score(other).score < pool.score(best).score for other in pool.memory_machines)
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


def _select_any(pool: CandidatePool) -> Selection:
    first = pool.learn_finite()
    most_states = first.n_states - 1 if pool.has_converged(first) else MOST_CONTROL_STATES
    short = pool.unguided()
    if pool.is_clearly_finite(first):
        finite = _select_finite(pool)
        if not (finite.explained and _has_ladder(finite.machine)):
            return finite
        with pool.task.budget.attempt("looking for a counter or a stack that fades"):
            longer = short.lengthened() or short
            finite = _bounded_or_not(pool, finite, select_memory(short, longer, min(FEW_STATES, most_states)))
        return finite
    if (pool.has_converged(first) or first.n_states <= MOST_NEAREST_STATES and pool.fits(first)) and _generalizes(pool):
        return _select_finite(pool)
    longer = short.lengthened() or short
    memory = select_memory(short, longer, most_states)
    if memory is None or memory.agreement is None:
        return _bounded_or_not(pool, _select_finite(pool), memory)
    faults = longer.faults(memory.machine)
    if faults and longer.is_firm_near(memory.machine, faults) and longer.learn_exactly(faults, BOUNDED_COUNT_STATES):
        return _bounded_or_not(longer, _select_finite(longer), memory)
    best = longer.learn_finite(memory.machine)
    if longer.has_converged(best) and longer.score(best).score <= longer.score(memory.machine).score:
        return _bounded_or_not(longer, _select_finite(pool), memory)
    return _with_memory(longer, memory)


def _bounded_or_not(pool: CandidatePool, finite: Selection, memory: Tested | None) -> Selection:
    """The finite machine, unless the network fades where the two part, and the other explains it too."""
    finite = replace(finite, candidates=pool.candidates())
    if memory is None or not finite.explained:
        return _with_memory(pool, memory) if memory and memory.agreement else finite
    bound = bound_between(pool.task, finite.machine, memory.machine, Firmness(pool.evidence))
    if bound and bound.depth <= LEAST_DEPTH - 1:
        return finite
    if bound and bound.fades and memory.agreement:
        return replace(_with_memory(pool, memory), rival=finite.machine, bound=bound)
    return replace(finite, rival=memory.machine, bound=bound)


def _with_memory(pool: CandidatePool, memory: Tested) -> Selection:
    assert memory.agreement
    machine = memory.machine
    named = with_cells(pool.task, machine, pool.length) if isinstance(machine, CounterMachine) else machine
    candidates = tuple(replace(c, machine=named) if c.machine is machine else c for c in pool.candidates())
    return Selection(named, True, memory.agreement, candidates, beyond=memory.beyond)


def _has_ladder(machine: Machine) -> bool:
    return isinstance(machine, FiniteMachine) and has_ladder(machine)


def _generalizes(short: CandidatePool) -> bool:
    """Whether a finite machine is right on more longer words, for each output, than it could have memorized."""
    longer = short.lengthened() or short
    finite = longer.learn_finite()
    if has_ladder(finite):
        return False
    further = longer.evidence.output_counts()
    further.subtract(short.evidence.output_counts())
    return longer.has_converged(finite) and not longer.score(finite).wrong and min(further.values()) > finite.n_states
