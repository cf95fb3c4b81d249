"""Which counters a network might be keeping: for each, what every token does to it."""

import itertools
import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from extractor.budget import paced
from extractor.machines.counter_guards import Update
from extractor.querying.evidence import Evidence, grouped
from extractor.word_arrays import distinct_values

CounterUpdates = tuple[Update, ...]  # a counter, as what each token does to it
# These bound the search, and were chosen by trial.
MOST_GUESSED_TOKENS = 12  # with more, only the network's cells suggest counters
MOST_DENSE_TOKENS = 5  # with more, a guessed counter is moved by only two of them
LARGEST_AMOUNT = {2: 3, 3: 2}  # that a token adds, by the number of tokens. Otherwise it is 1
RANKED_WORDS = 400  # from each batch
KEPT_PLAIN, KEPT_ANY, KEPT_FROM_CELLS = 6, 3, 3  # of the best single counters. A plain one has only a +1 and a −1
KEPT_SETS = {2: 4, 3: 2}  # by the number of counters: so many of the simplest, and of the most informative
ENTROPY_DIGITS = 6  # so that rounding breaks no tie


def values_along(counter: CounterUpdates, words: np.ndarray) -> np.ndarray:
    """The counter after each of length + 1 prefixes."""
    amounts, keeps = np.array([u.amount for u in counter]), np.array([u.keeps for u in counter])
    values, resets = np.zeros((words.shape[1] + 1, len(words)), dtype=np.int64), not keeps.all()
    for before, after, symbols in zip(values, values[1:], words.T):
        np.add(before * keeps.take(symbols) if resets else before, amounts.take(symbols), out=after)
    return values.T


def likely_counters(evidence: Evidence, from_cells: list[CounterUpdates]) -> Iterator[list[tuple[CounterUpdates, ...]]]:
    """Sets of one counter, then of two, then of three. Those whose signs say most about the output lead."""
    guesses = list(dict.fromkeys([*_guesses(evidence.task.n_tokens), *from_cells]))
    sample = [(batch, slice(None, None, len(batch.words) // RANKED_WORDS + 1)) for batch in evidence.batches]
    outputs, parts = [], []
    for alike in grouped(sample, lambda part: part[0].words.shape[1]):  # batches of one length are run as one
        asked = np.concatenate([batch.asked[rows] for batch, rows in alike]).T
        outputs.append(np.concatenate([batch.codes[rows] for batch, rows in alike]).T[asked])
        parts.append((np.asfortranarray(np.concatenate([batch.words[rows] for batch, rows in alike])), asked))
    kinds = distinct_values(np.concatenate(outputs))[1]
    signs = {
        c: np.concatenate([np.sign(values_along(c, words).T[asked]).astype(np.int8) + 1 for words, asked in parts])
        for c in paced(guesses)
    }

    @cache
    def entropy_and_size(counters: tuple[CounterUpdates, ...]) -> tuple[float, int]:
        """The conditional entropy of the output, given the counters' signs."""
        region = sum(signs[c] * 3**i for i, c in enumerate(counters))
        joint, alone = np.bincount(kinds * 3 ** len(counters) + region), np.bincount(region)
        entropy = (alone * np.log(alone.clip(1))).sum() - (joint * np.log(joint.clip(1))).sum()
        return round(float(entropy), ENTROPY_DIGITS), sum(map(_size, counters))

    ranked = sorted(guesses, key=lambda c: entropy_and_size((c,)))
    plain = [c for c in ranked if _size(c) <= 2]
    in_cells = [c for c in ranked if c in from_cells]
    leaders = list(dict.fromkeys([*plain[:KEPT_PLAIN], *ranked[:KEPT_ANY], *in_cells[:KEPT_FROM_CELLS]]))
    yield [(c,) for c in leaders]
    for size, kept in KEPT_SETS.items():
        sets = [s for s in itertools.combinations(leaders, size) if _independent(s)]
        by_size = sorted(sets, key=lambda s: entropy_and_size(s)[::-1])
        yield list(dict.fromkeys([*by_size[:kept], *sorted(sets, key=entropy_and_size)[:kept]]))


def upright(counter: CounterUpdates) -> CounterUpdates:
    """The counter or its negative, whichever goes up first."""
    sign = next((1 if u.amount > 0 else -1 for u in counter if u.amount), 1)
    return tuple(Update(u.keeps, sign * u.amount) for u in counter)


def _size(counter: CounterUpdates) -> int:
    return sum(abs(u.amount) + (not u.keeps) for u in counter)


def _guesses(n_tokens: int) -> Iterator[CounterUpdates]:
    """Counters that go both up and down. One that only climbs can be folded into the states."""
    if n_tokens > MOST_GUESSED_TOKENS:
        return
    tokens, largest = range(n_tokens), LARGEST_AMOUNT.get(n_tokens, 1)
    if n_tokens <= MOST_DENSE_TOKENS:
        vectors = list(itertools.product(range(-largest, largest + 1), repeat=n_tokens))
    else:
        vectors = [tuple((t == i) - (t == j) for t in tokens) for i, j in itertools.combinations(tokens, 2)]
    for amounts in vectors:
        if min(amounts) < 0 < max(amounts) and math.gcd(*amounts) == 1:
            yield upright(tuple(Update(True, amount) for amount in amounts))
            for reset in tokens:  # a plain counter may also be reset, by a token that does not move it
                if not amounts[reset] and sum(map(abs, amounts)) == 2:
                    yield upright(tuple(Update(t != reset, amount) for t, amount in enumerate(amounts)))


def _independent(counters: tuple[CounterUpdates, ...]) -> bool:
    rows = [[*(u.amount for u in c), *(not u.keeps for u in c)] for c in counters]
    return bool(np.linalg.matrix_rank(np.array(rows, dtype=float)) == len(rows))
