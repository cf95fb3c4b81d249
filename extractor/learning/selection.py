"""The simplest machine that explains the network itself, at N = 1: finite, or else with counters."""

from __future__ import annotations

import math
import statistics
from contextlib import nullcontext
from dataclasses import dataclass, replace

from extractor.errors import TimedOut
from extractor.learning.candidates import CHAIN_STATES, Observer
from extractor.learning.cells import with_cells
from extractor.learning.counter_learner import CounterLearner
from extractor.learning.score import Candidate
from extractor.machines.base import Machine
from extractor.machines.counter import CounterMachine
from extractor.machines.finite import FiniteMachine
from extractor.querying.agreement import Agreement, Share, is_high, measure_agreement
from extractor.querying.task import Task
from extractor.words import Symbols

SMALL = 32  # the most states of a machine that is given although it does not explain the network
MENDED_GROWTH = 4  # how many times the states of the best machine a faultless one is looked for with
BOUNDED_COUNT_STATES = 200  # the most that a network which counts to a fixed depth is looked for with
# A counter machine that has most words of each output right is not given up for one of over twice its score. That
# one has only learned the network's stray words by heart.
MOSTLY, HANDICAP = 0.6, 2
# A machine that fails the fresh test is learned again with its mistakes, and faces other words.
ATTEMPTS, COUNTER_ATTEMPTS = 6, 3


@dataclass(frozen=True)
class Observation:
    machine: Machine
    explained: bool
    agreement: Agreement
    candidates: tuple[Candidate, ...]
    grows: bool = False  # some finite machine fits the test words, but longer ones call for more states
    limit: str = ""  # the limit on size at which the search stopped, if it did


def observe(task: Task) -> Observation:
    observer = Observer(task)
    try:
        best = observer.learn_finite()
        if not observer.is_clearly_finite(best) and (counting := _counting(observer)):
            return counting
        return _finite(observer)
    except TimedOut as error:
        raise error.carrying(observer.best_so_far()) from None


def _finite(observer: Observer) -> Observation:
    task, first, most_states = observer.task, observer, 0
    for attempt in range(ATTEMPTS):
        best = observer.learn_finite()
        while observer.stands_out(best) and observer.is_deep(best) and (longer := observer.lengthened()):
            observer, best = longer, longer.learn_finite()
        most_states = most_states or MENDED_GROWTH * best.n_states + CHAIN_STATES
        cheaper = (observer.score(other).score < observer.score(best).score for other in observer.counting)
        settled = observer.is_settled(best) and not any(cheaper)
        passed, mistakes = None, list[Symbols]()
        if settled:
            agreement = measure_agreement(task, best, observer.length, attempt, observer.depth(best))
            mistakes += agreement.mistakes
            passed = Observation(best, True, agreement, observer.candidates()) if agreement.high else None
        # Once a machine has passed, the search for a better one is a stage that may be cut short.
        with task.budget.attempt("looking for a machine with no fault") if passed else nullcontext():
            may_be_exact = observer.fits(best) or best.n_states <= SMALL
            faultless = observer.faultless(best, most_states) if may_be_exact else None
            if faultless and not (settled and faultless is best):
                agreement = _agreement_in_depth(observer, faultless, attempt)
                mistakes += agreement.mistakes
                if agreement.high and not agreement.mistakes:  # it is here only for having no fault
                    return Observation(faultless, True, agreement, observer.candidates())
                if attempt + 1 < ATTEMPTS:
                    passed = None
        if passed:
            return passed
        if not mistakes:
            break
        observer.evidence.add_words(mistakes)
    return _nearest(first, observer)


def _agreement_in_depth(observer: Observer, machine: FiniteMachine, attempt: int) -> Agreement:
    """On words long enough to go through the machine, which may have grown past the evidence."""
    task, depth = observer.task, observer.depth(machine)
    length = task.network.longest_within(max(observer.length, min(depth, task.max_length or depth)))
    return measure_agreement(task, machine, length, ATTEMPTS + 1 + attempt, depth)


def _nearest(first: Observer, last: Observer) -> Observation:
    """The least score among the small machines that do not give up on rare outputs, as the cheapest often does."""
    small = [c for c in first.candidates() if c.machine.n_states <= SMALL]
    means = [statistics.fmean(s.share for s in first.shares(c.machine).values() or [Share(1, 1)]) for c in small]
    halfway = (means[0] + max(means)) / 2  # from the constant machine to the best
    machine = min((c for c, mean in zip(small, means) if mean >= halfway), key=lambda c: c.score).machine
    agreement, best = measure_agreement(first.task, machine, first.length, ATTEMPTS), last.best_finite()
    grows = (last.fits(best) or last is not first) and not last.is_settled(best)
    return Observation(machine, False, agreement, first.candidates(), grows, last.finite.limit)


def _counting(short: Observer) -> Observation | None:
    """A counter machine, unless a finite one settles the same words at a lower score.

    The words are longer than the first ones, since any count that short words reach fits into a few states.
    """
    task, longer = short.task, short.lengthened() or short
    if _holds_further(longer.learn_finite(), short, longer):
        return None
    for attempt in range(COUNTER_ATTEMPTS):
        machine = _best_counter(short, longer)
        if machine is None:
            return None
        faults = longer.faults(machine)
        if faults and longer.is_sharp(machine, faults) and longer.mend(faults, BOUNDED_COUNT_STATES):
            return _finite(longer)  # it was trained to count to a fixed depth
        # A network that loses count early has still learned to count, and is explained on the shorter words.
        agreement = measure_agreement(task, machine, longer.length, attempt, short.length)
        if not agreement.high and longer is not short:
            agreement = measure_agreement(task, machine, short.length, attempt, short.length)
        if not agreement.high:
            for observer in dict.fromkeys([short, longer]):
                observer.evidence.add_words(list(agreement.mistakes))
            if stray := short.first_stray(machine):
                agreement = measure_agreement(task, machine, len(stray) - 1, attempt, short.length)
        if agreement.high:
            named = with_cells(task, machine, longer.length)
            candidates = (replace(c, machine=named) if c.machine is machine else c for c in longer.candidates())
            return Observation(named, True, agreement, tuple(candidates))
    return None


def _holds_further(finite: FiniteMachine, short: Observer, longer: Observer) -> bool:
    """Whether it is right on more of the longer words, for each output, than it could have memorized."""
    further = longer.evidence.output_counts()
    further.subtract(short.evidence.output_counts())
    return longer.is_settled(finite) and not longer.score(finite).wrong and min(further.values()) > finite.n_states


def _best_counter(short: Observer, longer: Observer) -> CounterMachine | None:
    """None unless it fits, and stands out among all the candidates."""

    def handicap(machine: Machine) -> float:
        if short.fits(machine) or longer.fits(machine) or short.first_stray(machine):
            return 1
        return HANDICAP if is_high(short.shares(machine), MOSTLY) else math.inf

    def cost(machine: Machine) -> float:
        """The first words count twice, as the network is likelier to have been trained on their lengths."""
        return handicap(machine) * (short.score(machine).score + longer.score(machine).score)

    first, learner = (
        short.best_finite(),
        CounterLearner(longer, longer.length, cost, lambda machine: handicap(machine) == 1),
    )
    machine = learner.learn(first.n_states - 1) if short.is_settled(first) else learner.learn()
    known = [other.to_dict() for other in longer.counting]
    longer.counting += [other for other in learner.leaders if other is machine or other.to_dict() not in known]
    if machine is None or handicap(machine) > 1:
        return None
    finite = longer.learn_finite()
    if longer.is_settled(finite) and longer.score(finite).score <= longer.score(machine).score:
        return None
    return machine if longer.counter_stands_out(machine) or short.counter_stands_out(machine) else None
