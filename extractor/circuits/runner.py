"""A circuit as a reader of words: start and end symbols are fed, and scores become output codes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from extractor.circuits.backends import Array
from extractor.circuits.circuit import SWITCHES
from extractor.circuits.evaluate import Evaluator
from extractor.circuits.heads import Head


@dataclass(frozen=True)
class Framing:
    """The circuit's first symbols are the alphabet. `bos` and `eos` are places after those."""

    alphabet: tuple[str, ...]
    head: Head
    bos: int | None = None
    eos: int | None = None

    @cached_property
    def token_bits(self) -> np.ndarray:
        """For a next-symbol head, the bit of an output code that allows each token."""
        return np.array([self.head.code(frozenset({token})) for token in self.alphabet])


class Runner:
    def __init__(self, evaluator: Evaluator, framing: Framing) -> None:
        self.evaluator, self.framing, self.xp = evaluator, framing, evaluator.xp
        self.circuit = evaluator.circuit
        self.step = evaluator.step

    def start(self, count: int = 1) -> Array:
        state = self._feed(self.evaluator.initial()[None], self.framing.bos)
        return self.evaluator.spread(state, (count,))

    def step_all(self, states: Array) -> Array:
        return self.evaluator.step_all(states)[:, : len(self.framing.alphabet)]

    def scores(self, states: Array) -> Array:
        return self.evaluator.read(self._feed(states, self.framing.eos))

    def codes(self, states: Array) -> Array:
        decided = self.circuit.nodes[self.circuit.output].op in SWITCHES
        return self.framing.head.codes(self.xp, self.scores(states), decided)

    def after(self, words: Sequence[Sequence[int]]) -> Array:
        """The state after each word. The words may differ in length."""
        order = sorted(range(len(words)), key=lambda i: -len(words[i]))
        lengths = np.array([len(words[i]) for i in order], dtype=np.int64)
        padded = np.zeros((lengths.max(initial=0), len(words)), dtype=np.int64)
        for column, i in enumerate(order):
            padded[: lengths[column], column] = words[i]
        states = self.start(len(words)) + 0
        for t, symbols in enumerate(self.xp.indices(padded)):
            running = int((lengths > t).sum())
            states[:running] = self.step(states[:running], symbols[:running])
        return states[self.xp.indices(np.argsort(order))]

    def along(self, words: np.ndarray, states: Array = None) -> np.ndarray:
        """(n, length) symbols give (n, length + 1) output codes: one for every prefix."""
        states = self.start(len(words)) if states is None else states
        codes = [self.codes(states)[:, None]]
        for symbols in self.xp.indices(words.T):
            states = self.step(states, symbols)
            codes.append(self.codes(states)[:, None])
        return self.xp.to_numpy(self.xp.join(codes))

    def _feed(self, states: Array, symbol: int | None) -> Array:
        return states if symbol is None else self.step(states, self.xp.indices(np.full(len(states), symbol)))
