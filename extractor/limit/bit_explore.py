"""Exploration on a CPU, for a limit whose units are all −1, 0 or 1: two bits a unit, in numpy.

It gives the same machine as the search on tensors in `explore.py`, several times as fast.
"""

from collections.abc import Callable

import numpy as np

from extractor.budget import Budget
from extractor.circuit import NUMPY, EverFiner, ExactEvaluator, Runner
from extractor.circuit.rounding import error_bounds
from extractor.circuit.ternary import TILE, NotTernary, TernaryEvaluator

CACHE_SIZED = 2**19  # values of the widest node to work out at once
TABLE_BATCH = 2**15  # successors to look up at once
MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, as in Fibonacci hashing


class BitSearch:
    """Raises NotTernary, at once or on the way, where it does not apply."""

    def __init__(self, runner: Runner, budget: Budget) -> None:
        circuit, self.framing, self.xp = runner.circuit, runner.framing, NUMPY
        if self.framing.head.predicts:
            raise NotTernary
        self.exact, self.units = Runner(ExactEvaluator(circuit), self.framing), len(circuit.units)
        errors = error_bounds(circuit, 1, np.zeros(self.units))
        self.next = TernaryEvaluator(self.exact.evaluator, errors, circuit.nexts)
        self.read = TernaryEvaluator(self.exact.evaluator, errors, (circuit.output,))
        widest = max([self.units, *(len(form.size) for form in self.next.forms.values() if form.varies)])
        self.chunk = TILE * max(1, CACHE_SIZED // (TILE * widest * max(circuit.n_symbols, 2)))
        self.at_once = max(self.chunk, TABLE_BATCH // len(self.framing.alphabet))
        first = _packed(_as_bytes(self.exact.start()))
        self.states = KeySet(first.shape[1], budget.max_states)
        self.states.add(first)

    def vectors(self) -> np.ndarray:
        return _unpacked(self.states.keys[: self.states.size], self.units)

    def expand(self, first: int, end: int, tick: Callable[[], None]) -> tuple[np.ndarray, np.ndarray]:
        """The output codes of these states, and the numbers of their successors."""
        keys, eos, doubts = self.states.keys[first:end], self.framing.eos, []
        codes = np.empty(len(keys), dtype=np.int64)
        successors = np.empty((len(keys), len(self.framing.alphabet), keys.shape[1]), dtype=np.uint64)
        for at in range(0, len(keys), self.chunk):
            tick()
            states = _unpacked(keys[at : at + self.chunk], self.units)
            following, in_step = self.next(states)
            if self.next.may_grow and np.abs(following).max() > 1:
                raise NotTernary
            decisions, in_output = self.read(states if eos is None else following[eos % len(following)])
            codes[at : at + self.chunk] = self.framing.head.codes(NUMPY, decisions[0], decided=True)
            successors[at : at + self.chunk] = _packed(following[: successors.shape[1]]).swapaxes(0, 1)
            doubts += [at + in_step, at + in_output]
        rows = np.unique(np.concatenate(doubts))
        if len(rows):
            states = _unpacked(keys[rows], self.units).astype(np.float64)
            try:
                successors[rows] = _packed(_as_bytes(self.exact.step_all(states)))
                codes[rows] = self.exact.codes(states)
            except EverFiner:
                raise NotTernary from None
        return codes, self.states.add(successors.reshape(-1, keys.shape[1]))


def _as_bytes(states: np.ndarray) -> np.ndarray:
    if (np.sign(states) != states).any():
        raise NotTernary
    return states.astype(np.int8)


def _packed(states: np.ndarray) -> np.ndarray:
    """Which units are 1, and which are −1, each padded to 32 bits."""
    *leading, units = states.shape
    if units % 32:
        states = np.concatenate([states, np.zeros((*leading, -units % 32), np.int8)], -1)
    words = np.empty((states.size // 32, 2), dtype=np.uint32)
    words[:, 0], words[:, 1] = (np.packbits(plane).view(np.uint32) for plane in (states > 0, states < 0))
    return words.view(np.uint64).reshape(*leading, -1)


def _unpacked(keys: np.ndarray, units: int) -> np.ndarray:
    planes = keys.view(np.uint32).reshape(-1, 2).T
    ones, minus = (np.unpackbits(np.ascontiguousarray(words).view(np.uint8)) for words in planes)
    return (ones - minus).view(np.int8).reshape(len(keys), -1)[:, :units]


class KeySet:
    """A hash table that numbers rows in the order of their first appearance. Rows are compared whole."""

    def __init__(self, width: int, most: int = 0) -> None:
        """A large table grows in long strides toward room for `most` rows, since to grow is to insert them all."""
        self.most, self.size = most, 0
        self.keys, self.slots = np.empty((1024, width), dtype=np.uint64), np.zeros(4096, dtype=np.int32)

    def add(self, keys: np.ndarray) -> np.ndarray:
        size, count = self.size, len(keys)
        self._reserve(size + count)
        self.keys[size : size + count] = keys  # for now, each under a number of its own
        drafts = np.arange(size + 1, size + count + 1, dtype=np.int32)
        owners, slots = self._insert(keys, drafts, distinct=False)
        new = np.flatnonzero(owners == drafts)
        self.size += len(new)
        if len(new) < count:
            final = np.empty(count, dtype=np.int32)
            self.slots[slots.take(new)] = final[new] = drafts[: len(new)]
            self.keys[size : self.size] = keys.take(new, 0)
            recent = np.flatnonzero(owners > size)
            owners[recent] = final.take(owners.take(recent) - (size + 1))
        return owners - 1

    def _insert(self, keys: np.ndarray, numbers: np.ndarray, distinct: bool) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the first equal row's number plus one, and its slot. Equal rows probe in step."""
        mixed = keys[:, 0] * MIXER
        for column in keys.T[1:]:
            mixed = (mixed ^ (mixed >> np.uint64(32)) ^ column) * MIXER
        mask = len(self.slots) - 1
        probe = ((mixed ^ (mixed >> np.uint64(32))) * MIXER >> np.uint64(64 - mask.bit_length())).view(np.int64)
        owners = slots = waiting = None
        while len(probe):
            found = self.slots.take(probe)
            self.slots[probe[::-1]] = (found + (found == 0) * numbers)[::-1]  # the last write, so the first row, wins
            found = self.slots.take(probe)
            other = np.flatnonzero(found != numbers)
            if waiting is None or owners is None or slots is None:
                owners, slots, waiting = found, probe, other
            else:
                owners[waiting], slots[waiting], waiting = found, probe, waiting.take(other)
            if not distinct:
                differences = self.keys.take(found.take(other) - 1, 0) ^ keys.take(waiting, 0)
                unequal = np.flatnonzero(np.bitwise_or.reduce(list(differences.T)))
                other, waiting = other.take(unequal), waiting.take(unequal)
            numbers, probe = numbers.take(other), (probe.take(other) + 1) & mask
        return owners, slots  # type: ignore[return-value]

    def _reserve(self, size: int) -> None:
        if size > len(self.keys):
            keys = np.empty((4 * size, self.keys.shape[1]), dtype=np.uint64)
            keys[: self.size], self.keys = self.keys[: self.size], keys
        if 5 * size > 2 * len(self.slots):  # these ratios only trade memory for speed
            room = max(6 * size, min(3 * self.most, 40 * size)) if size > 8 * TABLE_BATCH else 6 * size
            self.slots = np.zeros(1 << room.bit_length(), dtype=np.int32)
            for at in range(0, self.size, TABLE_BATCH):
                keys = self.keys[at : min(at + TABLE_BATCH, self.size)]
                self._insert(keys, np.arange(at + 1, at + len(keys) + 1, dtype=np.int32), distinct=True)
