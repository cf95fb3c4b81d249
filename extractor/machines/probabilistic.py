"""Deterministic probabilistic automata: each state gives a probability to each next token, and to the end."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from extractor.display.machines import Sketch
from extractor.display.transitions import Cell, Row
from extractor.errors import MAX_SEED, InputError, TooLarge, require_whole
from extractor.labels import Distribution, show_output
from extractor.machines.base import Machine
from extractor.machines.checks import checked_alphabet, checked_table
from extractor.machines.finite import FiniteMachine
from extractor.machines.sampling import draw
from extractor.words import END, Word, show_word, symbols_of

SUM_TOLERANCE = 1e-6  # how far from 1 a state's probabilities may add up
LONGEST_SAMPLE, MOST_SAMPLED = 1000, 10**7  # symbols in a word by default, and words
MOST_ENTRIES = 2**27  # of all the matrices together: 1 GB


class Matrices(NamedTuple):
    """A weighted automaton. The word ab has the weight `initial @ transitions["a"] @ transitions["b"] @ final`."""

    initial: np.ndarray
    transitions: dict[str, np.ndarray]
    final: np.ndarray


class ProbabilisticMachine(Machine):
    """State 0 starts. In q, the a-th token has the probability `probabilities[q][a]`, and leads to `transitions[q][a]`.

    A last column holds the probability of ending. In its support, a token counts as impossible unless its probability
    is above `threshold` times the highest, since a network never gives quite 0.

    >>> coin = ProbabilisticMachine("ht", [[0, 0]], [[0.45, 0.45, 0.1]])
    """

    kind, saved_kinds = "probabilistic", ("probabilistic",)
    start = 0

    def __init__(self, alphabet: Iterable[str], transitions: Any, probabilities: Any, threshold: float = 0.0) -> None:
        self.alphabet = checked_alphabet(alphabet)
        if END in self.alphabet:
            raise InputError(f"{END} stands for the end of a word, and cannot be a token.")
        if not (isinstance(threshold, Real) and 0 <= threshold < 1):
            raise InputError(f"threshold is a share of the highest probability, from 0 to below 1, not {threshold!r}.")
        self.threshold: float = float(threshold)
        self.probabilities: np.ndarray = _checked_probabilities(probabilities, len(self.alphabet))
        self.transitions: np.ndarray = checked_table(transitions, len(self.probabilities), len(self.alphabet))

    @property
    def n_states(self) -> int:
        return len(self.transitions)

    @cached_property
    def ends(self) -> bool:
        """Whether a word can end. If not, the machine is a source of endless streams."""
        return bool(self.probabilities[:, -1].any())

    def advance(self, config: int, symbol: int) -> int:
        return self.transitions.item(config, symbol)

    def output(self, config: int) -> Distribution:
        return Distribution(zip((*self.alphabet, END), self.probabilities[config].tolist()))

    def probability(self, word: Iterable[str], prefix: bool = False) -> float:
        """Of just this word. With `prefix`, or if no word ends, it is the probability of beginning so."""
        return math.exp(self.log_probability(word, prefix))

    def log_probability(self, word: Iterable[str], prefix: bool = False) -> float:
        """The natural logarithm of `probability`, which does not round to nothing on a long word."""
        state, factors = 0, []
        for symbol in symbols_of(word, self.alphabet):
            factors.append(self.probabilities.item(state, symbol))
            state = self.advance(state, symbol)
        if self.ends and not prefix:
            factors.append(self.probabilities.item(state, -1))
        return math.fsum(map(math.log, factors)) if all(factors) else -math.inf

    def sample(self, n: int, seed: int = 0, max_length: int = LONGEST_SAMPLE) -> list[Word]:
        """Words drawn by their probabilities. One that has not ended by `max_length` is cut off there."""
        require_whole(n=(n, 0, MOST_SAMPLED), seed=(seed, 0, MAX_SEED), max_length=(max_length, 0, MOST_SAMPLED))
        rng, words = np.random.default_rng(seed), [list[str]() for _ in range(n)]
        going, states = np.arange(n), np.zeros(n, dtype=np.int64)
        for _ in range(max_length):
            symbols = draw(self.probabilities[states], rng)
            goes_on = symbols < len(self.alphabet)
            going, states = going[goes_on], self.transitions[states[goes_on], symbols[goes_on]]
            if not len(going):
                break
            for i, symbol in zip(going.tolist(), symbols[goes_on].tolist()):
                words[i].append(self.alphabet[symbol])
        return [tuple(word) for word in words]

    def matrices(self) -> Matrices:
        """The weighted automaton that gives each word its `probability`."""
        n = self.n_states
        if n * n * len(self.alphabet) > MOST_ENTRIES:
            raise TooLarge(
                f"The matrices of {n:,} states would take more than 1 GB. The tables machine.transitions and "
                "machine.probabilities hold the same."
            )
        moves = {token: np.zeros((n, n)) for token in self.alphabet}
        for symbol, matrix in enumerate(moves.values()):
            matrix[np.arange(n), self.transitions[:, symbol]] = self.probabilities[:, symbol]
        return Matrices(np.eye(1, n)[0], moves, self.probabilities[:, -1].copy() if self.ends else np.ones(n))

    def support(self, threshold: float | None = None) -> FiniteMachine:
        """The minimal DFA of the words that it can give, or if no word ends, of those that it can begin with."""
        own = self if threshold is None else self.with_threshold(threshold)
        return own.next_symbols().as_acceptor(self.ends)

    def with_threshold(self, threshold: float) -> ProbabilisticMachine:
        return ProbabilisticMachine(self.alphabet, self.transitions, self.probabilities, threshold)

    @cached_property
    def possible(self) -> np.ndarray:
        """Where `probabilities` are above the threshold."""
        return self.probabilities > self.threshold * self.probabilities.max(1, keepdims=True)

    def next_symbols(self) -> FiniteMachine:
        """The minimal machine whose output is the set of the symbols that are possible."""
        symbols = np.array([*self.alphabet, END], dtype=object)
        machine = FiniteMachine(self.alphabet, self.transitions, [frozenset(symbols[row]) for row in self.possible])
        return machine.following_predictions(None)

    def as_acceptor(self, ends: bool) -> FiniteMachine:
        return self.support()

    def guided_words(self, count: int, length: int, rng: np.random.Generator) -> np.ndarray:
        """By their probabilities, but they do not end."""
        words, states = np.zeros((count, length), dtype=np.int64), np.zeros(count, dtype=np.int64)
        for symbols in words.T:
            symbols[:] = draw(self.probabilities[states, :-1], rng)
            states = self.transitions[states, symbols]
        return words

    def successors(self, configs: Sequence[int]) -> list[list[int]]:
        return self.transitions[list(configs)].tolist()

    def state_of(self, config: int) -> int:
        return config

    def show_config(self, config: int) -> str:
        return f"s{config}"

    def sketch(self, state: int) -> Sketch:
        """Only what is possible is drawn, and on each edge the likeliest token comes first."""
        row, possible = self.probabilities[state], self.possible[state]
        edges: dict[int, list[str]] = {}
        for symbol in np.argsort(-row[:-1], kind="stable").tolist():
            if possible[symbol]:
                text = f"{show_word((self.alphabet[symbol],))}: {row[symbol]:.3g}"
                edges.setdefault(self.advance(state, symbol), []).append(text)
        return Sketch([f"s{state}", *([f"ends: {row[-1]:.3g}"] if possible[-1] else [])], None, edges, False)

    def table_rows(self, state: int) -> list[Row]:
        *chances, ending = self.probabilities[state].tolist()
        cells = [Cell(to, after=f" ({p:.3g})") for to, p in zip(self.transitions[state].tolist(), chances)]
        return [Row(cells, {"ends": f"{ending:.3g}"} if self.ends else {})]

    def details(self) -> list[tuple[str, str]]:
        if self.possible.all() or (not self.ends and self.possible[:, :-1].all()):
            return []
        return [("support", f"a symbol with at most {self.threshold:g} of the highest probability is left out")]

    def page_tables(self) -> dict[str, Any]:
        outputs = [show_output(self.output(state)) for state in range(self.n_states)]
        return {"kind": "finite", "next": self.transitions.tolist(), "outputs": outputs}

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "alphabet": list(self.alphabet),
            "threshold": self.threshold,
            "probabilities": self.probabilities.tolist(),
            "transitions": self.transitions.tolist(),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> ProbabilisticMachine:
        return cls(fields["alphabet"], fields["transitions"], fields["probabilities"], fields["threshold"])


def _checked_probabilities(probabilities: Any, n_tokens: int) -> np.ndarray:
    problem = InputError(
        f"The probabilities need a row for each state, with a number for each of the {n_tokens} tokens and one for "
        "the end. None may be negative, and each row must add up to 1."
    )
    try:
        table = np.array(probabilities, dtype=np.float64)
    except (TypeError, ValueError):
        raise problem from None
    if table.ndim != 2 or table.shape[1] != n_tokens + 1:
        raise problem
    if not ((table >= 0).all() and (np.abs(table.sum(1) - 1) <= SUM_TOLERANCE).all()):
        raise problem
    table.setflags(write=False)
    return table
