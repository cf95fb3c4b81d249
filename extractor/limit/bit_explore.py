"""Exploration on a CPU, for a limit whose units are all −1, 0 or 1: two bits a unit, in numpy.

It numbers the states just as `explore.py` does, and is several times as fast.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from extractor.budget import Budget
from extractor.circuit.backends import NUMPY
from extractor.circuit.exact import EverFiner, ExactEvaluator
from extractor.circuit.rounding import error_bounds
from extractor.circuit.runner import Runner
from extractor.circuit.ternary import TILE, NotTernary, TernaryEvaluator
from extractor.machines.finite import FiniteMachine

CACHE_SIZED = 2**19  # values of the widest node to work out at once
TABLE_BATCH = 2**15  # successors to look up at once
MIXER = np.uint64(0x9E3779B97F4A7C15)


def explore_bits(runner: Runner, budget: Budget) -> tuple[FiniteMachine, Callable[[], np.ndarray]]:
    """Raises NotTernary where it does not apply."""
    stepper = _Stepper(runner)
    n_tokens, units = len(runner.framing.alphabet), len(runner.circuit.units)
    widest = max([units, *(len(form.size) for form in stepper.next.forms.values() if form.varies)])
    chunk = TILE * max(1, CACHE_SIZED // (TILE * widest * max(runner.circuit.n_symbols, 2)))
    first = _packed(_as_bytes(stepper.exact.start()))
    states, transitions, done, level_end, depth = KeySet(first.shape[1], budget.max_states), [], 0, 0, 0
    codes: list[np.ndarray] = []
    states.add(first)
    while done < states.size:
        if done >= level_end:
            level_end, depth = states.size, depth + 1
        end = min(done + max(chunk, TABLE_BATCH // n_tokens), level_end)
        successors = np.empty((end - done, n_tokens, first.shape[1]), dtype=np.uint64)
        for at in range(done, end, chunk):
            budget.tick(f"exploring the limit: {states.size:,} states found, words of length {depth}")
            stepper.step(states.keys[at : min(at + chunk, end)], successors[at - done : at - done + chunk], codes)
        stepper.settle()
        transitions.append(states.add(successors.reshape(-1, first.shape[1])))
        done = end
        if states.size > budget.max_states:
            budget.tick(f"exploring the limit: {states.size:,} states found, words of length {depth}")
            raise budget.too_many_states('Raise --max-states, or use the method "auto".')
    table, framing = np.concatenate(transitions).reshape(-1, n_tokens), runner.framing
    machine = FiniteMachine(framing.alphabet, table, np.concatenate(codes), framing.head.label)
    return machine, lambda: _unpacked(states.keys[: states.size], units)


class _Stepper:
    def __init__(self, runner: Runner) -> None:
        circuit, self.framing = runner.circuit, runner.framing
        if self.framing.head.predicts:
            raise NotTernary
        evaluator, self.units = ExactEvaluator(circuit), len(circuit.units)
        errors = error_bounds(circuit, 1, np.zeros(self.units))
        self.next = TernaryEvaluator(evaluator, errors, circuit.nexts)
        self.read = TernaryEvaluator(evaluator, errors, (circuit.output,))
        self.exact = Runner(evaluator, self.framing)
        self.doubtful: list[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]] = []

    def step(self, keys: np.ndarray, successors: np.ndarray, codes: list[np.ndarray]) -> None:
        """Fills in `successors` and adds to `codes`. They are right once `settle` has been called."""
        states, eos = _unpacked(keys, self.units), self.framing.eos
        following, doubts = self.next(states)
        if self.next.may_grow and np.abs(following).max() > 1:
            raise NotTernary
        decisions, more = self.read(states if eos is None else following[eos % len(following)])
        codes.append(self.framing.head.codes(NUMPY, decisions[0], decided=True))
        successors[:] = _packed(following[: successors.shape[1]]).swapaxes(0, 1)
        rows = np.union1d(doubts, more) if len(more) else doubts
        self.doubtful += [(states[rows], rows, successors, codes[-1])] * bool(len(rows))

    def settle(self) -> None:
        if not self.doubtful:
            return
        states, at = np.concatenate([entry[0] for entry in self.doubtful]).astype(np.float64), 0
        try:
            keys, codes = _packed(_as_bytes(self.exact.step_all(states))), self.exact.codes(states)
        except EverFiner:
            raise NotTernary from None
        for _, rows, successors, own_codes in self.doubtful:
            successors[rows], own_codes[rows], at = (
                keys[at : at + len(rows)],
                codes[at : at + len(rows)],
                at + len(rows),
            )
        self.doubtful = []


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
    ones, minus = (
        np.unpackbits(np.ascontiguousarray(words).view(np.uint8)) for words in keys.view(np.uint32).reshape(-1, 2).T
    )
    return (ones - minus).view(np.int8).reshape(len(keys), -1)[:, :units]


class KeySet:
    """A hash table that numbers rows in the order of their first appearance. Rows are compared whole."""

    def __init__(self, width: int, most: int = 0) -> None:
        """A large table grows in long strides toward room for `most` rows, since to grow is to insert them all."""
        self.most = most
        self.size, self.keys, self.slots = 0, np.empty((1024, width), dtype=np.uint64), np.zeros(4096, dtype=np.int32)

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
        if 5 * size > 2 * len(self.slots):
            room = max(6 * size, min(3 * self.most, 40 * size) * (size > 8 * TABLE_BATCH))
            self.slots = np.zeros(1 << room.bit_length(), dtype=np.int32)
            for at in range(0, self.size, TABLE_BATCH):
                keys = self.keys[at : min(at + TABLE_BATCH, self.size)]
                self._insert(keys, np.arange(at + 1, at + len(keys) + 1, dtype=np.int32), distinct=True)
