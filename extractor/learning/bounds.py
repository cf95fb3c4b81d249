"""Tells a network that was trained to count to a bound from one that counts without bound, and fades.

To the depth that they reach, a finite machine describes both. They differ just past it: the first is as sure there
as anywhere, and the second is in doubt, or goes either way.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from extractor.machines import FiniteMachine, Machine
from extractor.querying.evidence import Evidence, coded_along
from extractor.querying.firmness import FIRM_MARGIN, Firmness
from extractor.querying.task import Task

LEAST_DEPTH = 3  # two rungs are found in many a language that has nothing to do with counting
MOST_LADDERS = 2**21  # pairs of short words times states, that are tried. It bounds time
# These were chosen on trained networks with known languages.
GUIDED_WORDS, LEAST_LENGTH = 600, 18
SHARP_SHARE, FADING_SHARE = 0.9, 0.7  # of the words past the bound, on which the network firmly keeps to it


@dataclass(frozen=True)
class Bound:
    """Of the shallowest words on which a finite machine and one with a memory part: their depth, how many were
    tried, and on how many the network firmly sides with the finite one."""

    depth: int
    words: int
    kept: int

    @property
    def is_sharp(self) -> bool:
        return self.kept >= SHARP_SHARE * self.words

    @property
    def fades(self) -> bool:
        return self.kept <= FADING_SHARE * self.words


def has_ladder(machine: FiniteMachine) -> bool:
    """Whether it looks like a count that was cut off: for some short u and v, uⁿvⁿ leads from some state to the
    same one for n = 1, 2 and 3, though not with a v less, and not for every n."""
    steps = machine.transitions.T
    if len(steps) ** 4 * machine.n_states <= MOST_LADDERS:
        steps = np.concatenate([steps, steps[:, steps].reshape(-1, machine.n_states)])
    if len(steps) ** 2 * machine.n_states > MOST_LADDERS:
        return False
    up, down, start = np.indices((len(steps), *steps.shape)).reshape(3, -1)
    top, goal = steps[up, start], steps[down, steps[up, start]]
    for n in range(2, machine.n_states + 2):
        top = nearly = steps[up, top]
        for _ in range(n - 1):
            nearly = steps[down, nearly]
        holds = (steps[down, nearly] == goal) & (nearly != goal)
        if n > LEAST_DEPTH and not holds.all():
            return True
        up, down, top, goal = up[holds], down[holds], top[holds], goal[holds]
        if not len(up):
            break
    return False


def bound_between(task: Task, finite: Machine, memory: Machine, firmness: Firmness) -> Bound | None:
    """None if no word that the network can be asked about tells the two apart."""
    length = task.network.longest_within(task.max_length or max(LEAST_LENGTH, min(2 * finite.n_states, 64)))
    words = memory.sample(GUIDED_WORDS, length, task.rng("bound"))
    parted = coded_along(task, finite, words) != coded_along(task, memory, words)
    parted[:, : task.min_length] = False
    rows = np.flatnonzero(parted.any(1))
    disputed = {tuple(word[:end]) for word, end in zip(words[rows].tolist(), parted[rows].argmax(1).tolist())}
    depths = {word: max(map(memory.height, itertools.accumulate(word, memory.advance, initial=memory.start))) for word in disputed}
    if not depths:
        return None
    depth = min(depths.values())
    evidence = Evidence(task)
    evidence.add_words(sorted(word for word in disputed if depths[word] == depth))
    # Words that are refused for a small reason are less firm than most, so the measure is the least sure output.
    least, kept, tried = FIRM_MARGIN * min(firmness.medians.values()), 0, 0
    for batch, wrong in zip(evidence.batches, evidence.wrong(finite)):
        ends = np.arange(len(batch.words)), batch.asked.shape[1] - 1 - batch.asked[:, ::-1].argmax(1)
        kept += int((~wrong[ends] & (task.oracle.margins_along(batch.words)[ends] >= least)).sum())
        tried += len(batch.words)
    return Bound(depth, tried, kept)
