"""Test words, as arrays of symbols with a word in each row."""

from __future__ import annotations

import numpy as np

from extractor.machines.finite import FiniteMachine

MOST_GUIDING_STATES = 20_000


def exhaustive_length(n_tokens: int, most_words: int, most_length: int) -> int:
    """The greatest length at which all words can be listed."""
    length = 0
    while length < most_length and n_tokens ** (length + 1) <= most_words:
        length += 1
    return length


def all_words(n_tokens: int, length: int) -> np.ndarray:
    return np.arange(n_tokens**length)[:, None] // n_tokens ** np.arange(length - 1, -1, -1) % n_tokens


def distinct(words: np.ndarray) -> np.ndarray:
    return words[list({row.tobytes(): i for i, row in enumerate(words)}.values())]


def leading_words(machine: object, count: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """Words that exercise the machine, as far as its kind lets them be found."""
    if isinstance(machine, FiniteMachine) and machine.n_states <= MOST_GUIDING_STATES:
        return guided_words(machine, count, length, rng)
    return random_words(len(machine.alphabet), count, length, rng)  # type: ignore[attr-defined]


def draw(odds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A column for each row of `odds`, chosen in proportion to it."""
    ends = odds.cumsum(-1)
    return (ends < rng.random((*odds.shape[:-1], 1)) * ends[..., -1:]).sum(-1)


def random_words(n_tokens: int, count: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """Uniform words, words with skewed odds, words of long runs, and words that repeat a short pattern."""
    words = rng.integers(n_tokens, size=(count, length))
    positions = np.arange(length)
    skewed, runs, periodic = words[1::4], words[2::4], words[3::8]
    palette = rng.integers(n_tokens, size=(len(skewed), 8))
    skewed[:] = np.take_along_axis(palette, (8 * rng.random(skewed.shape) ** 3).astype(int), 1)
    changes = rng.random(runs.shape) < rng.uniform(0.05, 0.6, (len(runs), 1)) ** 1.5
    runs[:] = np.take_along_axis(runs, np.maximum.accumulate(changes * positions, 1), 1)
    periodic[:] = np.take_along_axis(periodic, positions % rng.integers(1, 6, (len(periodic), 1)), 1)
    return words


def guided_words(machine: FiniteMachine, count: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """Words that go straight to a state picked at random, and then walk on, seldom into a dead end."""
    table = machine.transitions
    stuck = (table == np.arange(len(table))[:, None]).all(1)
    odds = np.where(stuck[table], 1 / max(length, 2), 1.0)
    access = list(machine.access.values())
    live = [word for state, word in machine.access.items() if not stuck[state] and len(word) < length] or access
    routes = np.full((len(live), length), -1)
    for route, word in zip(routes, live):
        route[: len(word)] = word[:length]
    words, states = routes[rng.integers(len(live), size=count)], np.zeros(count, dtype=np.int64)
    for symbols in words.T:
        symbols[:] = np.where(symbols < 0, draw(odds[states], rng), symbols)
        states = table[states, symbols]
    return words
