"""Selects a machine with counters or a stack, and finds the length up to which it explains the network."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from extractor.learning.bounds import LEAST_DEPTH
from extractor.learning.candidates import CandidatePool
from extractor.learning.memory_learner import MemoryLearner
from extractor.machines import Machine
from extractor.querying.agreement import Agreement, is_high, measure_agreement, own_shares
from extractor.querying.firmness import Firmness
from extractor.words import Symbols

# These were chosen on trained networks with known languages.
# A machine that has this share of each output right is not given up for one of over twice its score. That one has
# only memorized the network's slips.
NEAR_FIT_SHARE, NEAR_FIT_PENALTY = 0.6, 2
SHARE_WITH_SLIPS = 0.8  # on the first test words, of a machine that explains only the shorter ones
ATTEMPTS = 3  # a machine that fails the fresh test is learned again with its mistakes, and faces other words


@dataclass(frozen=True)
class Tested:
    machine: Machine
    agreement: Agreement | None = None  # only if it explains the network
    beyond: Agreement | None = None  # on the first test words, if it explains only shorter ones


def memory_attempts(short: CandidatePool, longer: CandidatePool, most_states: int) -> Iterator[Tested]:
    """Ever better machines, until one explains the network. No finite machine may have guided the pools.

    `longer` has words past the first ones, since any count that short words reach fits into a few states.
    """
    learner, machine = _learner(short, longer), None
    for attempt in range(ATTEMPTS):
        found = learner.learn(most_states)
        if found is None or (machine and learner.rank(found) >= learner.rank(machine)):
            return  # to test the same machine again would be to test until it passes
        machine = found
        # The same machine may have been found before. The one that is given stays, so that it is among the candidates.
        known = {str(other.to_dict()): other for other in [*longer.others, *learner.leaders, machine]}
        longer.others[:] = known.values()
        if not short.is_near(machine, NEAR_FIT_SHARE):
            yield Tested(machine)
            return
        tested, mistakes = _tested(short, longer, machine, attempt)
        yield tested
        if tested.agreement:
            return
        for pool in dict.fromkeys([short, longer]):
            pool.evidence.add_words(mistakes)


def _learner(short: CandidatePool, longer: CandidatePool) -> MemoryLearner:
    firmness = Firmness(longer.evidence)

    def cost(machine: Machine) -> float:
        """The first words count twice, as the network is likelier to have been trained on their lengths."""
        penalty = NEAR_FIT_PENALTY if short.is_near(machine, NEAR_FIT_SHARE) else math.inf
        fits = short.fits(machine) or longer.fits(machine)
        return (1 if fits else penalty) * (short.score(machine).score + longer.score(machine).score)

    def will_do(machine: Machine) -> bool:
        """Its mistakes on the first words look like the network's slips."""
        near = short.is_near(machine, NEAR_FIT_SHARE)
        return near and firmness.missing_rule(short.evidence.counterexamples(machine)) is None

    return MemoryLearner(longer, firmness, longer.length, cost, will_do)


def _tested(
    short: CandidatePool, longer: CandidatePool, machine: Machine, attempt: int
) -> tuple[Tested, list[Symbols]]:
    """A network that slips early has still learned to count or nest, and is explained on the shorter words."""
    task = short.task
    # Words must be long enough to go through the states and back, or the machine may only have memorized them.
    # They must also fill the memory and empty it: on very short ones, two counters pass for a stack.
    least = max(2 * (machine.n_states - len(machine.sinks)), min(2 * LEAST_DEPTH, short.length), task.min_length)
    if short.beats_all_simpler(machine) or longer.beats_all_simpler(machine):
        least = min(least, short.length)
    if least > longer.length:
        return Tested(machine), []
    if longer is not short and (agreement := measure_agreement(task, machine, longer.length, attempt)).high:
        return Tested(machine, agreement), []
    first = agreement = measure_agreement(task, machine, short.length, attempt)
    may_slip = is_high(own_shares(first.by_output, machine, task.head), SHARE_WITH_SLIPS)
    if first.sure_of is not None:  # a mistake on which the network is firm passes for a slip only if it comes late
        least = max(least, short.length // 2 + 1)
    while not agreement.high:
        length = (agreement.length if agreement.sure_of is None else len(agreement.sure_of)) - 1
        if not may_slip or length < least:
            break
        agreement = measure_agreement(task, machine, length, attempt)
    if agreement.high and agreement.length >= least:
        return Tested(machine, agreement, None if agreement is first else first), []
    return Tested(machine), list(first.mistakes)
