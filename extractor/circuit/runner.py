"""A circuit as a reader of words: start and end symbols are fed, and scores become output codes."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from extractor.circuit.backends import Array
from extractor.circuit.circuit import SWITCHES
from extractor.circuit.evaluate import Evaluator
from extractor.circuit.heads import Head
from extractor.word_arrays import padded, prefix_levels

READ_AT_ONCE = 2**15  # values of state to read out at once; bounds memory


@dataclass(frozen=True)
class Framing:
    """The circuit's first symbols are the alphabet. `bos` and `eos` are places after those."""

    alphabet: tuple[str, ...]
    head: Head
    bos: int | None = None
    eos: int | None = None

    def framed(self, words: np.ndarray) -> np.ndarray:
        """With the start and end symbols put around each word."""
        before, after = (np.full((len(words), int(s is not None)), s or 0) for s in (self.bos, self.eos))
        return np.concatenate([before, words, after], 1)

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
        state = self.feed(self.evaluator.initial()[None], self.framing.bos)
        return self.evaluator.spread(state, (count,))

    def step_all(self, states: Array) -> Array:
        return self.evaluator.step_all(states)[:, : len(self.framing.alphabet)]

    def scores(self, states: Array) -> Array:
        return self.evaluator.read(self.feed(states, self.framing.eos))

    def codes(self, states: Array) -> Array:
        decided = self.circuit.nodes[self.circuit.output].op in SWITCHES
        return self.framing.head.codes(self.xp, self.scores(states), decided)

    def after(self, words: Sequence[Sequence[int]], starts: Array = None) -> Array:
        """The state after each word, from the start or from its own state. The words may differ in length."""
        xp, (table, lengths) = self.xp, padded(words)
        order = np.argsort(-lengths, kind="stable")
        states = self.start(len(words)) + 0 if starts is None else xp.rows(starts, xp.indices(order))
        for t, symbols in enumerate(xp.indices(table[order].T)):
            running = int((lengths > t).sum())
            states[:running] = self.step(states[:running], symbols[:running])
        return xp.rows(states, xp.indices(np.argsort(order)))

    def last(self, words: np.ndarray) -> Array:
        """The state after each of (n, length) symbols."""
        ((states, rows),) = deque(self._levels(words), maxlen=1)
        return self.xp.rows(states, self.xp.indices(rows))

    def along(self, words: np.ndarray, read: Callable[[Array], Array] | None = None) -> np.ndarray:
        """(n, length) symbols give the output code, or `read` of the state, after each of length + 1 prefixes."""
        read, xp = read or self.codes, self.xp
        unread, values, places = [], [], []
        count, done = 0, 0  # states that have been made, and read
        for length, (states, rows) in enumerate(self._levels(words)):
            unread.append(states)
            places.append(rows + count)
            count += len(states)
            if (count - done) * states.shape[1] > READ_AT_ONCE or length == words.shape[1]:
                values.append(xp.to_numpy(read(xp.join(unread, 0) if len(unread) > 1 else states)))
                unread, done = [], count
        return np.concatenate(values).take(np.array(places).T, 0)

    def _levels(self, words: np.ndarray) -> Iterator[tuple[Array, np.ndarray]]:
        """For each length from 0: the states of the distinct prefixes, and each word's row among those."""
        xp, states = self.xp, self.start()
        yield states, np.zeros(len(words), dtype=np.int64)
        for parents, symbols, rows in prefix_levels(words, len(self.framing.alphabet)):
            if parents is not None:
                states = xp.rows(states, xp.indices(parents))
            states = self.step(states, xp.indices(symbols))
            yield states, rows

    def states_along(self, words: np.ndarray) -> np.ndarray:
        return self.along(words, lambda states: states)

    def feed(self, states: Array, symbol: int | None) -> Array:
        return states if symbol is None else self.step(states, self.xp.indices(np.full(len(states), symbol)))
