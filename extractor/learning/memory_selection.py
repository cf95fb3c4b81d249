"""Selects a machine with counters or a stack, and finds the length up to which it explains the network."""

import math
from dataclasses import dataclass

from extractor.learning.candidates import CandidatePool
from extractor.learning.control import MOST_CONTROL_STATES
from extractor.learning.memory_learner import MemoryLearner
from extractor.machines import Machine
from extractor.querying.agreement import Agreement, is_high, measure_agreement, own_shares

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


def select_memory(short: CandidatePool, longer: CandidatePool, most_states: int = MOST_CONTROL_STATES) -> Tested | None:
    """The best that was found, whether or not it explains the network.

    `longer` has words past the first ones, since any count that short words reach fits into a few states.
    """
    machine = None
    for attempt in range(ATTEMPTS):
        before, machine = machine, _best(short, longer, most_states)
        if machine is None or not short.is_near(machine, NEAR_FIT_SHARE):
            break
        if before is not None and before.to_dict() == machine.to_dict():
            break  # to test it again would be to test until it passes
        tested, mistakes = _tested(short, longer, machine, attempt)
        if tested.agreement:
            return tested
        for pool in dict.fromkeys([short, longer]):
            pool.evidence.add_words(mistakes)
    return machine and Tested(machine)


def _best(short: CandidatePool, longer: CandidatePool, most_states: int) -> Machine | None:
    def cost(machine: Machine) -> float:
        """The first words count twice, as the network is likelier to have been trained on their lengths."""
        penalty = NEAR_FIT_PENALTY if short.is_near(machine, NEAR_FIT_SHARE) else math.inf
        fits = short.fits(machine) or longer.fits(machine)
        return (1 if fits else penalty) * (short.score(machine).score + longer.score(machine).score)

    def will_do(machine: Machine) -> bool:
        """Its mistakes on the first words look like the network's slips."""
        near = short.is_near(machine, NEAR_FIT_SHARE)
        return near and short.firmness.missing_rule(short.evidence.counterexamples(machine)) is None

    learner = MemoryLearner(longer, longer.length, cost, will_do)
    machine = learner.learn(most_states)
    # The same machine may have been found before. The one that is given stays, so that it is among the candidates.
    found = {str(other.to_dict()): other for other in [*longer.memory_machines, *learner.leaders, machine] if other}
    longer.memory_machines[:] = found.values()
    return machine


def _tested(short: CandidatePool, longer: CandidatePool, machine: Machine, attempt: int) -> tuple[Tested, list]:
    """A network that slips early has still learned to count or nest, and is explained on the shorter words."""
    task = short.task

    def agreement_to(length: int) -> Agreement:
        return measure_agreement(task, machine, length, attempt, 0)

    # Words must be long enough to go through the states and back, or the machine may only have memorized them.
    least = max(2 * (machine.n_states - len(machine.sinks)), task.min_length)
    if short.beats_all_simpler(machine) or longer.beats_all_simpler(machine):
        least = min(least, short.length)
    first = None
    for length in dict.fromkeys([longer.length, *range(short.length, 0, -1)]):
        if length < least:
            break
        agreement = agreement_to(length)
        if agreement.high:
            return Tested(machine, agreement, first), []
        if length == short.length:
            first = agreement
            if first.sure_of is not None or not is_high(own_shares(first.by_output, machine, task.head), SHARE_WITH_SLIPS):
                break
    return Tested(machine), list(first.mistakes) if first else []
