"""Breadth-first search of the pairs of configurations that two machines reach on one word."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from extractor.budget import Budget, paced
from extractor.labels import Label
from extractor.machines.base import Config, Machine
from extractor.machines.counter import CounterMachine
from extractor.machines.finite import FiniteMachine
from extractor.words import Word

OUTSIDE = object()  # where a token that is not in its alphabet takes a machine
CHUNK = 8192  # steps, or outputs, between two ticks
Tabular = FiniteMachine | CounterMachine
LEAST_DEPTH, MOST_DEPTH = 4000, 50_000
VALUES_AT_ONCE = 2**18  # of the configurations that are stepped between two ticks


@dataclass(frozen=True)
class Searched:
    witness: Word | None
    length: int  # every word up to this length was covered
    pairs: int
    complete: bool  # no pair is left, so every length was covered


class Side:
    """A machine over a wider alphabet. A foreign token makes it reject, or leaves it with no output."""

    def __init__(self, machine: Machine, alphabet: Sequence[str]) -> None:
        self.machine = machine
        columns = {token: i for i, token in enumerate(machine.alphabet)}
        self.columns = [columns.get(token, -1) for token in alphabet]
        self.lost: Label = False if machine.is_acceptor else None

    def successors(self, configs: Sequence[Config]) -> list[list[Config]]:
        inside = list(dict.fromkeys(config for config in configs if config is not OUTSIDE))
        rows = {
            config: [row[a] if a >= 0 else OUTSIDE for a in self.columns]
            for config, row in zip(inside, self.machine.successors(inside))
        }
        rows[OUTSIDE] = [OUTSIDE] * len(self.columns)
        return [rows[config] for config in configs]

    def outputs(self, configs: Sequence[Config]) -> list[Label]:
        inside = list(dict.fromkeys(config for config in configs if config is not OUTSIDE))
        known = dict(zip(inside, self.machine.outputs(inside)))
        return [known.get(config, self.lost) for config in configs]

    def run(self, word: Word) -> Label:
        return self.machine.run(word) if set(word) <= set(self.machine.alphabet) else self.lost


def search_pairs(
    a: Side,
    b: Side,
    alphabet: Sequence[str],
    same: Callable[[Label, Label], bool],
    min_length: int,
    most_pairs: int,
    budget: Budget,
) -> Searched:
    """Stops at a first shortest witness, when no pair is left, or at the level that passes `most_pairs`."""
    level = [(a.machine.start, b.machine.start)]
    seen = set(level) if min_length == 0 else set()
    parents: list[list[int]] = []  # for each level, the place of each pair among the last level's successors
    length = pairs = 0
    at_once = max(1, CHUNK // max(len(alphabet), 1))
    while level:
        pairs += len(level)
        doing = f"comparing: {pairs:,} pairs of configurations, words of length {length}"
        for offset in range(0, len(level), CHUNK) if length >= min_length else ():
            budget.tick(doing)
            ps, qs = zip(*level[offset : offset + CHUNK])
            for place, outputs in enumerate(zip(a.outputs(ps), b.outputs(qs)), offset):
                if not same(*outputs):
                    return Searched(word_to(place, parents, alphabet), length, pairs, False)
        following: list[tuple[Config, Config]] = []
        places = []
        if length < min_length:
            seen = set()  # a pair that was met on too short a word has not been checked yet
        for offset in range(0, len(level), at_once):
            budget.tick(doing)
            if pairs + len(following) > most_pairs:
                return Searched(None, length, pairs, False)
            ps, qs = zip(*level[offset : offset + at_once])
            place = offset * len(alphabet)
            for row_a, row_b in zip(a.successors(ps), b.successors(qs)):
                for pair in zip(row_a, row_b):
                    if pair not in seen:
                        seen.add(pair)
                        following.append(pair)
                        places.append(place)
                    place += 1
        parents.append(places)
        level, length = following, length + 1
    return Searched(None, length, pairs, True)


def word_to(place: int, parents: Sequence[Any], alphabet: Sequence[str]) -> Word:
    word = []
    for places in reversed(parents):
        place, symbol = divmod(int(places[place]), len(alphabet))
        word.append(alphabet[symbol])
    return tuple(reversed(word))


def search_arrays(
    a: Tabular,
    b: Tabular,
    same: Callable[[Label, Label], bool],
    min_length: int,
    most_pairs: int,
    budget: Budget,
) -> Searched:
    """Pairs are told apart by a 64-bit hash, so an empty frontier is not taken for a proof."""
    n_tokens, split = len(a.alphabet), 1 + a.n_counters
    differ = np.array([[not same(x, y) for y in b.labels] for x in paced(a.labels)])
    stuck = [np.isin(np.arange(m.n_states), list(m.sinks)) for m in (a, b)]
    bounds = [abs(test.bound) for m in (a, b) for test in getattr(m, "tests", ())]
    depth = min(max(LEAST_DEPTH, 4 * max(bounds, default=0), 2 * (a.n_states + b.n_states)), MOST_DEPTH)
    level = np.zeros((1, split + 1 + b.n_counters), dtype=np.int64)
    mixer = np.random.default_rng(0).integers(2**62, size=level.shape[1]) * 2 + 1
    seen: set[int] = set()
    parents: list[Any] = []
    at_once = max(1, VALUES_AT_ONCE // (n_tokens * level.shape[1]))
    while len(level) and len(seen) < most_pairs and len(parents) < depth:
        checked = len(parents) + 1 >= min_length
        if len(parents) < min_length:
            seen.clear()  # a pair that was met on too short a word has not been checked yet
        following, kept, place_type = [], [], np.min_scalar_type(len(level) * n_tokens)
        for offset in range(0, len(level), at_once):
            budget.tick(f"comparing: {len(seen):,} pairs of configurations, words of length {len(parents):,}")
            part = level[offset : offset + at_once]
            rows, symbols = part.repeat(n_tokens, 0), np.tile(np.arange(n_tokens), len(part))
            left, right = a.advance_all(rows[:, :split], symbols), b.advance_all(rows[:, split:], symbols)
            places = np.arange(len(rows))
            if checked:
                wrong = differ[a.codes_of(left), b.codes_of(right)]
                if wrong.any():
                    witness = word_to(int(wrong.argmax()), [*parents, places + offset * n_tokens], a.alphabet)
                    return Searched(witness, len(parents), len(seen), False)
                places = places[~(stuck[0][left[:, 0]] & stuck[1][right[:, 0]])]
            if len(seen) < most_pairs:  # otherwise this level is the last, and its pairs need not be kept
                rows = np.hstack([left, right])[places]
                new = _first_met(rows, mixer, seen)
                following.append(rows[new])
                kept.append((places[new] + offset * n_tokens).astype(place_type))
        parents.append(np.concatenate(kept))
        level = np.concatenate(following)
    return Searched(None, len(parents), len(seen), False)


def _first_met(rows: np.ndarray, mixer: np.ndarray, seen: set[int]) -> list[int]:
    """The places of the rows whose hashes are new. Those are added to `seen`."""
    # Products wrap around, which loses the high bits of large counters, so those are also added in lower down.
    keys = ((rows + (rows >> 32)) @ mixer).tolist()
    return [i for i, key in enumerate(keys) if key not in seen and not seen.add(key)]  # type: ignore[func-returns-value]
