"""Which counters a network might be keeping: for each, what every token does to it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from extractor.budget import paced
from extractor.machines.counter_guards import Update
from extractor.querying.evidence import Evidence

Counter = tuple[Update, ...]  # an update for each token
MOST_TOKENS = 12
RANKED_WORDS = 400  # from each batch


def values_along(counter: Counter, words: np.ndarray) -> np.ndarray:
    """The counter after each of length + 1 prefixes."""
    amounts, keeps = np.array([u.amount for u in counter]), np.array([u.keeps for u in counter])
    totals = np.pad(amounts[words].cumsum(1), ((0, 0), (1, 0)))
    if keeps.all():
        return totals
    last_reset = np.maximum.accumulate(~keeps[words] * np.arange(words.shape[1]), 1)
    return totals - np.pad(np.take_along_axis(totals, last_reset, 1), ((0, 0), (1, 0)))


def likely_counters(evidence: Evidence, from_cells: list[Counter]) -> Iterator[list[tuple[Counter, ...]]]:
    """Sets of one counter, then of two, then of three. Those whose signs say most about the output lead."""
    n_tokens = evidence.task.n_tokens
    guesses = list(dict.fromkeys([*(_guesses(n_tokens) if n_tokens <= MOST_TOKENS else ()), *from_cells]))
    sample = [(batch, slice(None, None, len(batch.words) // RANKED_WORDS + 1)) for batch in evidence.batches]
    outputs = np.unique(np.concatenate([b.codes[rows][b.asked[rows]] for b, rows in sample]), return_inverse=True)[1]
    signs = {
        c: np.concatenate([np.sign(values_along(c, b.words[rows]))[b.asked[rows]] + 1 for b, rows in sample])
        for c in paced(guesses)
    }

    def doubt(counters: tuple[Counter, ...]) -> tuple[float, int]:
        """The entropy of the output given the signs, and then the size of the updates."""
        region = sum(signs[c] * 3**i for i, c in enumerate(counters))
        joint, alone = np.bincount(outputs * 3 ** len(counters) + region), np.bincount(region)
        entropy = (alone * np.log(alone.clip(1))).sum() - (joint * np.log(joint.clip(1))).sum()
        return round(float(entropy), 6), sum(map(_size, counters))

    ranked = sorted(guesses, key=lambda c: doubt((c,)))
    plain = [c for c in ranked if _size(c) <= 2]
    leaders = list(dict.fromkeys([*plain[:6], *ranked[:3], *[c for c in ranked if c in from_cells][:3]]))
    yield [(c,) for c in leaders]
    for size, most in ((2, 8), (3, 4)):
        sets = [s for s in itertools.combinations(leaders, size) if _independent(s)]
        by_size = sorted(sets, key=lambda s: (doubt(s)[1], doubt(s)[0]))
        yield list(dict.fromkeys([*by_size[: most // 2], *sorted(sets, key=doubt)[: most // 2]]))


def upright(counter: Counter) -> Counter:
    """The counter or its negative, whichever goes up first."""
    sign = next((1 if u.amount > 0 else -1 for u in counter if u.amount), 1)
    return tuple(Update(u.keeps, sign * u.amount) for u in counter)


def _size(counter: Counter) -> int:
    return sum(abs(u.amount) + (not u.keeps) for u in counter)


def _guesses(n_tokens: int) -> Iterator[Counter]:
    """Counters that go both up and down. One that only climbs can be folded into the states."""
    reach = {2: 3, 3: 2}.get(n_tokens, 1)
    if n_tokens <= 5:
        vectors = list(itertools.product(range(-reach, reach + 1), repeat=n_tokens))
    else:
        vectors = [
            tuple((t == i) - (t == j) for t in range(n_tokens)) for i, j in itertools.combinations(range(n_tokens), 2)
        ]
    for amounts in vectors:
        if min(amounts) < 0 < max(amounts) and math.gcd(*amounts) == 1:
            yield upright(tuple(Update(True, amount) for amount in amounts))
            for i in (i for i, amount in enumerate(amounts) if not amount and sum(map(abs, amounts)) == 2):
                yield upright(tuple(Update(t != i, amount) for t, amount in enumerate(amounts)))


def _independent(counters: tuple[Counter, ...]) -> bool:
    rows = [[*(u.amount for u in c), *(not u.keeps for u in c)] for c in counters]
    return bool(np.linalg.matrix_rank(np.array(rows, dtype=float)) == len(rows))
