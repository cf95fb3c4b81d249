"""A circuit as a reader of words: start and end symbols are fed, and scores become output codes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from extractor.circuit.backends import Array
from extractor.circuit.circuit import SWITCHES
from extractor.circuit.evaluate import Evaluator
from extractor.circuit.heads import Head

READ_AT_ONCE = 2**16  # values of state to read out at once; bounds memory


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
        order = sorted(range(len(words)), key=lambda i: -len(words[i]))
        lengths = np.array([len(words[i]) for i in order], dtype=np.int64)
        padded = np.zeros((lengths.max(initial=0), len(words)), dtype=np.int64)
        for column, i in enumerate(order):
            padded[: lengths[column], column] = words[i]
        states = self.start(len(words)) + 0 if starts is None else starts[self.xp.indices(order)]
        for t, symbols in enumerate(self.xp.indices(padded)):
            running = int((lengths > t).sum())
            states[:running] = self.step(states[:running], symbols[:running])
        return states[self.xp.indices(np.argsort(order))]

    def along(self, words: np.ndarray, read: Callable[[Array], Array] | None = None) -> np.ndarray:
        """(n, length) symbols give the output code, or `read` of the state, after each of length + 1 prefixes.

        A prefix that words share is run once.
        """
        read, n_tokens, xp = read or self.codes, len(self.framing.alphabet), self.xp
        states, group = self.start(), np.zeros(len(words), dtype=np.int64)  # each word's row of `states`
        unread, values, places = [states], [], [group]
        count, done = 1, 0  # states that have been made, and read
        for symbols in words.T:
            if states.shape[0] < len(words):
                taken, steps = np.zeros(states.shape[0] * n_tokens, dtype=bool), group * n_tokens + symbols
                taken[steps] = True
                keys, group = np.flatnonzero(taken), taken.cumsum()[steps] - 1
                states, fed = xp.rows(states, xp.indices(keys // n_tokens)), keys % n_tokens
            else:
                fed = np.empty_like(group)
                fed[group] = symbols
            states = self.step(states, xp.indices(fed))
            if (count - done) * states.shape[1] > READ_AT_ONCE:
                values.append(xp.to_numpy(read(xp.join(unread, 0))))
                unread, done = [], count
            unread.append(states)
            places.append(group + count)
            count += states.shape[0]
        return np.concatenate([*values, xp.to_numpy(read(xp.join(unread, 0)))])[np.stack(places, 1)]

    def states_along(self, words: np.ndarray) -> np.ndarray:
        return self.along(words, lambda states: states)

    def feed(self, states: Array, symbol: int | None) -> Array:
        return states if symbol is None else self.step(states, self.xp.indices(np.full(len(states), symbol)))
