"""Guided sampling: random walks through a machine, whose odds depend on where each token would lead."""

import itertools
from typing import Any

import numpy as np

from extractor.budget import keep_time, paced
from extractor.machines.arrays import ArrayMachine
from extractor.machines.base import Machine
from extractor.machines.sampling import draw

# These shape the words and were chosen by trial. No verdict rests on their values.
CLIMB_SKEW = 0.6  # below 1, it favours high climbs over a log-uniform choice
MOST_EAGERNESS = 6  # the log odds in favour of a token that moves the memory the way that a walk is going


class Walks:
    """Many walks at once, a token at a time: `look`, and then `take`. `heights` is how full each one's memory is."""

    def __init__(self, machine: Machine, count: int) -> None:
        self.machine, self.rows = machine, np.arange(count)
        self.configs: Any = [machine.start] * count
        self.heights = np.zeros(count, dtype=np.int64)
        self.taken: list[np.ndarray] = []
        if isinstance(machine, ArrayMachine):
            self.configs = machine.starts(count)

    def look(self) -> tuple[np.ndarray, np.ndarray]:
        """For each walk and token: whether the memory would rise (1) or fall (−1), now or next, and whether it leads
        to a sink."""
        keep_time()
        machine = self.machine
        if isinstance(machine, ArrayMachine):
            self._following: Any = machine.branch(self.configs)
            states, self._heights = self._following[..., 0], np.abs(self._following[..., 1:]).sum(-1)
        else:
            self._following = machine.successors(self.configs)
            states = np.array([list(map(machine.state_of, row)) for row in self._following])
            self._heights = np.array([list(map(machine.height, row)) for row in self._following])
        rise = np.sign(self._heights - self.heights[:, None])
        return np.where(rise, rise, machine.leanings[states]), machine.is_sink[states]

    def take(self, symbols: np.ndarray) -> None:
        if isinstance(self._following, np.ndarray):
            self.configs = self._following[self.rows, symbols]
        else:
            self.configs = [row[symbol] for row, symbol in zip(self._following, symbols.tolist())]
        self.heights = self._heights[self.rows, symbols]
        self.taken.append(symbols)

    def outputs(self) -> np.ndarray:
        """The place of each walk's output in the machine's `labels`."""
        if isinstance(self.machine, ArrayMachine):
            return self.machine.codes_of(self.configs)
        return np.array([self.machine.labels.index(label) for label in self.machine.outputs(self.configs)])

    @property
    def words(self) -> np.ndarray:
        return np.array(self.taken, dtype=np.int64).reshape(len(self.taken), len(self.rows)).T.copy()


def heights_along(machine: Machine, words: np.ndarray) -> np.ndarray:
    """How full the memory is after each of length + 1 prefixes."""
    configs = (itertools.accumulate(word, machine.advance, initial=machine.start) for word in paced(words.tolist()))
    return np.array([list(map(machine.height, row)) for row in configs]).reshape(len(words), words.shape[1] + 1)


def climbing_words(
    machine: Machine, count: int, length: int, rng: np.random.Generator, most_stickiness: float, caution: int
) -> np.ndarray:
    """Walks that fill the memory and empty it again, over and over.

    A walk favours its last token by up to `most_stickiness`. A token that leads to a sink is taken about once in
    `caution` walks.
    """
    walks, tokens = Walks(machine, count), np.arange(len(machine.alphabet))
    climb = ((length / 2 + 1) ** rng.random(count) ** CLIMB_SKEW).astype(int)  # steps up, before each way down
    eagerness = MOST_EAGERNESS * rng.random((count, 1))
    stickiness = most_stickiness ** rng.random((count, 1))
    left, symbols = climb, np.full(count, -1)
    for _ in range(length):
        rise, dead = walks.look()
        odds = np.exp(eagerness * rise * np.where(left > 0, 1, -1)[:, None])
        odds *= np.where((tokens == symbols[:, None]) & (left != 0)[:, None], stickiness, 1)
        slip = (odds * ~dead).sum(1, keepdims=True) / (caution * length) + 1e-12  # never 0, as all may be dead
        symbols = draw(np.where(dead, slip, odds), rng)
        walks.take(symbols)
        left = np.where((left <= 0) & (walks.heights == 0), climb, left - 1)
    return walks.words
