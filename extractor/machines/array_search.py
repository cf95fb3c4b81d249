"""The search for a shortest witness, a level at a time in arrays, for machines with very many configurations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from extractor.budget import Budget
from extractor.machines.base import Label
from extractor.machines.counter import CounterMachine
from extractor.machines.finite import FiniteMachine
from extractor.machines.search import Searched, word_to

Tabular = FiniteMachine | CounterMachine
LEAST_DEPTH, MOST_DEPTH = 4000, 50_000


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
    differ = np.array([[not same(x, y) for y in b.labels] for x in a.labels])
    stuck = [np.isin(np.arange(m.n_states), list(m.sinks)) for m in (a, b)]
    bounds = [abs(test.bound) for m in (a, b) for test in getattr(m, "tests", ())]
    depth = min(max(LEAST_DEPTH, 4 * max(bounds, default=0), 2 * (a.n_states + b.n_states)), MOST_DEPTH)
    level = np.zeros((1, split + 1 + b.n_counters), dtype=np.int64)
    mixer = np.random.default_rng(0).integers(2**62, size=level.shape[1]) * 2 + 1
    seen: set[int] = set()
    parents: list[Any] = []
    while len(level) and len(seen) < most_pairs and len(parents) < depth:
        budget.tick(f"comparing: {len(seen):,} pairs of configurations, words of length {len(parents):,}")
        rows, symbols = level.repeat(n_tokens, 0), np.tile(np.arange(n_tokens), len(level))
        left, right = a.advance_all(rows[:, :split], symbols), b.advance_all(rows[:, split:], symbols)
        level, places = np.hstack([left, right]), np.arange(len(rows))
        if len(parents) + 1 >= min_length:
            wrong = differ[a.codes_of(left), b.codes_of(right)]
            if wrong.any():
                return Searched(
                    word_to(int(wrong.argmax()), [*parents, places], a.alphabet),
                    len(parents),
                    len(seen),
                    False,
                )
            places = places[~(stuck[0][left[:, 0]] & stuck[1][right[:, 0]])]
        if len(parents) < min_length:
            seen.clear()
        keys = (level[places] @ mixer).tolist()
        places = places[[i for i, key in enumerate(keys) if key not in seen and not seen.add(key)]]  # type: ignore[func-returns-value]
        parents.append(places.astype(np.int32))
        level = level[places]
    return Searched(None, len(parents), len(seen), False)
