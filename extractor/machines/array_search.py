"""The search for a shortest witness, a level at a time in arrays, for machines with very many configurations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from extractor.budget import Budget, paced
from extractor.machines.base import Label
from extractor.machines.counter import CounterMachine
from extractor.machines.finite import FiniteMachine
from extractor.machines.search import Searched, word_to

Tabular = FiniteMachine | CounterMachine
LEAST_DEPTH, MOST_DEPTH = 4000, 50_000
VALUES_AT_ONCE = 2**18  # of the configurations that are stepped between two ticks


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
