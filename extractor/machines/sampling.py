"""Test words, as arrays of symbols with a word in each row."""

from __future__ import annotations

import bisect
import itertools

import numpy as np

from extractor.budget import keep_time
from extractor.machines.base import Machine
from extractor.machines.counter import CounterMachine
from extractor.machines.finite import FiniteMachine
from extractor.machines.pushdown import PushdownMachine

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


def leading_words(machine: Machine, count: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """Words that exercise the machine, as far as its kind lets them be found."""
    if isinstance(machine, FiniteMachine) and machine.n_states <= MOST_GUIDING_STATES:
        return guided_words(machine, count, length, rng)
    if isinstance(machine, CounterMachine):
        return counting_words(machine, count, length, rng)
    if isinstance(machine, PushdownMachine):
        return np.array([_nesting_word(machine, length, rng) for _ in range(count)], dtype=np.int64)
    return random_words(len(machine.alphabet), count, length, rng)


def _nesting_word(machine: PushdownMachine, length: int, rng: np.random.Generator) -> list[int]:
    """A walk that fills the stack and empties it again, seldom into a dead end."""
    keep_time()
    config, word = machine.start, []
    climb, eagerness = int((length / 2 + 1) ** rng.random() ** 0.6), 1 + 30 * rng.random() ** 2
    left = climb
    for chance in rng.random(length).tolist():
        (following,) = machine.successors([config])
        rises = [(len(stack) - len(config[1])) * (1 if left > 0 else -1) for _, stack in following]
        odds = [eagerness**rise for rise in rises]
        alive = sum(o for o, (state, _) in zip(odds, following) if state not in machine.sinks) or 1
        ends = list(
            itertools.accumulate(
                alive / (4 * length) if q in machine.sinks else o for o, (q, _) in zip(odds, following)
            )
        )
        word.append(bisect.bisect(ends, chance * ends[-1]))
        config = following[word[-1]]
        left = climb if left <= 0 and not config[1] else left - 1
    return word


def counting_words(machine: CounterMachine, count: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """Walks that wind the counters up and bring them back to zero, seldom into a dead end."""
    n_tokens, rows = len(machine.alphabet), np.arange(count)
    stuck = np.isin(np.arange(machine.n_states), list(machine.sinks))
    climb = ((length / 2 + 1) ** rng.random(count) ** 0.6).astype(int)  # steps up, before each way down
    eagerness, stickiness = 6 * rng.random((count, 1)), 50.0 ** rng.random((count, 1))
    words, configs = (
        np.zeros((count, length), dtype=np.int64),
        np.zeros((count, 1 + machine.n_counters), dtype=np.int64),
    )
    left, symbols = climb.copy(), np.full(count, -1)
    for t in range(length):
        keep_time()
        following = machine.advance_all(configs.repeat(n_tokens, 0), np.tile(np.arange(n_tokens), count))
        following = following.reshape(count, n_tokens, -1)
        rise = np.sign(np.abs(following[..., 1:]).sum(-1) - np.abs(configs[:, None, 1:]).sum(-1))
        odds = np.exp(eagerness * rise * np.where(left > 0, 1, -1)[:, None])
        odds *= np.where((np.arange(n_tokens) == symbols[:, None]) & (left != 0)[:, None], stickiness, 1)
        dead = stuck[following[..., 0]]
        odds = np.where(dead, (odds * ~dead).sum(1, keepdims=True) / (2 * length) + 1e-12, odds)
        words[:, t] = symbols = draw(odds, rng)
        configs = following[rows, symbols]
        left = np.where((left <= 0) & ~configs[:, 1:].any(1), climb, left - 1)
    return words


def block_words(n_tokens: int, run: int, most: int = 64) -> np.ndarray:
    """Runs of one length, such as aⁿbⁿcⁿ, and then a few symbols more of the last token."""
    blocks = max(min(n_tokens, 4), 2)
    orders = itertools.product(range(n_tokens), repeat=blocks)
    changing = (order for order in orders if n_tokens == 1 or all(a != b for a, b in itertools.pairwise(order)))
    chosen = sorted(itertools.islice(changing, 4096), key=lambda order: -len(set(order)))[:most]
    return np.pad(np.array(chosen).repeat(run, 1), ((0, 0), (0, 2)), mode="edge")


def draw(odds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A column for each row of `odds`, chosen in proportion to it."""
    ends = odds.cumsum(-1)
    return (ends < rng.random((*odds.shape[:-1], 1)) * ends[..., -1:]).sum(-1)


def random_words(n_tokens: int, count: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """Uniform words, and words with skewed odds, long runs, runs of one length, or a repeated pattern."""
    words = rng.integers(n_tokens, size=(count, length))
    positions = np.arange(length)
    skewed, runs, periodic, blocks = words[1::4], words[2::4], words[3::8], words[7::8]
    changed = rng.integers(1, max(n_tokens, 2), size=blocks.shape).cumsum(1) + blocks[:, :1]
    run_length = ((length / 2 + 1) ** rng.uniform(0.2, 1, (len(blocks), 1))).astype(int)
    blocks[:] = np.take_along_axis(changed % n_tokens, positions // run_length, 1)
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
        keep_time()
        symbols[:] = np.where(symbols < 0, draw(odds[states], rng), symbols)
        states = table[states, symbols]
    return words
