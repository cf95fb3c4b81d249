"""Batches of words, as arrays of symbols with a word in each row."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


class Level(NamedTuple):
    """The distinct prefixes of one length."""

    parents: np.ndarray | None  # the place of each one's own prefix in the level before. None if that is its own place
    symbols: np.ndarray  # that each ends in
    rows: np.ndarray  # for each word, the place of its prefix


def padded(words: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    """With zeros after the shorter words, and their lengths."""
    lengths = np.fromiter(map(len, words), np.int64, len(words))
    table = np.zeros((len(words), lengths.max(initial=0)), dtype=np.int64)
    table[np.arange(table.shape[1]) < lengths[:, None]] = np.fromiter(itertools.chain.from_iterable(words), np.int64)
    return table, lengths


def prefix_levels(words: np.ndarray, n_tokens: int) -> Iterator[Level]:
    """For each length from 1, so that a prefix which words share can be run once."""
    count, rows = 1, np.zeros(len(words), dtype=np.int64)
    for column in np.ascontiguousarray(words.T):
        symbols = np.empty(count, dtype=np.int64)
        symbols[rows] = column
        if count == len(words) or (len(words) and (symbols[rows] == column).all()):  # no two words part here
            yield Level(None, symbols, rows)
            continue
        taken, steps = np.zeros(count * n_tokens, dtype=bool), rows * n_tokens + column
        taken[steps] = True
        parents, symbols = np.divmod(taken.nonzero()[0], n_tokens)
        count, rows = len(parents), taken.cumsum()[steps] - 1
        yield Level(parents, symbols, rows)


def counted_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with the counts, but with no sorting where the integers lie close together."""
    if not _are_close(values):
        return np.unique(values, return_counts=True)
    counts = np.bincount((values - values.min()).ravel())
    return counts.nonzero()[0] + values.min(), counts[counts > 0]


def distinct_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same, with the inverse in place of the counts."""
    if not _are_close(values):
        return np.unique(values, return_inverse=True)
    from_lowest = values - values.min()
    is_there = np.bincount(from_lowest.ravel()) > 0
    return is_there.nonzero()[0] + values.min(), (is_there.cumsum() - 1)[from_lowest]


def _are_close(values: np.ndarray) -> bool:
    return values.size > 0 and int(values.max()) - int(values.min()) <= values.size
