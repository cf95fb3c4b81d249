"""Modes: a small automaton over the tokens alone, whose state tells what a token does to the memory.

In aⁿbaⁿ, an a counts up in the mode before the b, and down in the mode after it. The modes that matter for the
memory also matter for what may come next, so they are looked for by how well they predict that.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from extractor.budget import keep_time
from extractor.learning.rpni import Rows
from extractor.word_arrays import counted_values, distinct_values
from extractor.words import Symbols

# These bound the search, and were chosen by trial.
MOST_MODES, KEPT_TABLES, MOST_CLIMBS = 7, 3, 6
MOST_REMEMBERED = 12  # tokens, that each get a mode of their own
PATIENCE = 2  # modes in a row that may save nothing
MOST_CELLS = 2**21  # tables times symbols of the words, that are tried at once
PRIOR = 0.1  # the count that each token starts with. It is low, so that a token which never comes costs little
LASTING = 1


@dataclass(frozen=True)
class Modes:
    """`table` has the next mode for each mode and token. An edge is numbered mode × tokens + token."""

    table: tuple[tuple[int, ...], ...]

    @classmethod
    def single(cls, n_tokens: int) -> Modes:
        return cls(((0,) * n_tokens,))

    @property
    def n_tokens(self) -> int:
        return len(self.table[0])

    def edges_along(self, words: np.ndarray) -> np.ndarray:
        if len(self.table) == 1:
            return words
        return _modes_along(np.array([self.table]), words)[0, :, :-1] * self.n_tokens + words

    def of_states(self, transitions: Rows) -> list[int]:
        """The mode of each state of a control. States are numbered as they are reached, and a dead one has any."""
        modes = {0: 0}
        for state, row in enumerate(transitions):
            for letter, target in row.items():
                modes.setdefault(target, self.table[modes[state]][letter % self.n_tokens])
        return [modes[state] for state in range(len(transitions))]


class Sample:
    """Words of any lengths, in one array. `following` has the token after each prefix, and `n_tokens` at the end."""

    def __init__(self, words: Sequence[Symbols], n_tokens: int) -> None:
        self.n_tokens, self.lengths = n_tokens, np.array([len(word) for word in words])
        longest = int(self.lengths.max())
        self.following = np.array([(*word, *[n_tokens] * (longest + 1 - len(word))) for word in words])
        self.words = self.following[:, :-1] % n_tokens
        self.is_prefix = np.arange(longest + 1) <= self.lengths[:, None]

    def bits_given(self, contexts: np.ndarray) -> np.ndarray:
        """`contexts` (guesses, words, length + 1) has a number for each prefix. Gives, for each guess, the bits that
        it takes to send the words to someone who learns what follows each context."""
        keep_time()
        width, guesses = self.n_tokens + 1, np.arange(len(contexts))[:, None]
        span = int(contexts.max()) + 1
        keys = (guesses * span + contexts[:, self.is_prefix]) * width + self.following[self.is_prefix]
        pairs, counts = counted_values(keys)
        groups, places = distinct_values(pairs // width)
        totals = np.bincount(places, counts).astype(int)
        rising = np.arange(totals.max())
        spent, saved = (np.log2(rising + first).cumsum() for first in (width * PRIOR, PRIOR))
        return np.bincount(groups // span, spent[totals - 1]) - np.bincount(pairs // width // span, saved[counts - 1])


def likely_modes(sample: Sample) -> Iterator[Modes]:
    """One mode, and then one more at a time, for as long as that saves bits.

    Phases, which are never returned to, are followed up apart: it may take several before one saves much. Last
    comes a mode for each previous token: in <a and >a, the a does opposite things, though the same may follow.
    """
    free = phases = np.zeros((1, 1, sample.n_tokens), dtype=np.int64)
    yield Modes.single(sample.n_tokens)
    bits = [_bits(free, sample)[0]]
    for _ in range(1, MOST_MODES):
        phases = _best(np.concatenate([_splits(table, sample)[:, LASTING] for table in phases]), sample)
        splits = np.concatenate([table for parent in free for table in _splits(parent, sample)] + [phases])
        free = _best(np.array([_climbed(table, sample) for table in _best(splits, sample)]), sample)
        bits.append(_bits(free[:1], sample)[0])
        if len(bits) > PATIENCE and min(bits[-PATIENCE:]) >= min(bits[:-PATIENCE]):
            break
        yield from dict.fromkeys(Modes(tuple(map(tuple, tables[0].tolist()))) for tables in (free, phases))
    if sample.n_tokens <= MOST_REMEMBERED:
        yield Modes((tuple(range(1, sample.n_tokens + 1)),) * (sample.n_tokens + 1))


def _splits(table: np.ndarray, sample: Sample) -> np.ndarray:
    """(edges, 3) tables, in which one edge leads to a copy of its target. The copy is left at once; or it is LASTING,
    and keeps the target's loops; or it keeps all but the token that led to it, as a quotation does."""
    new, found = len(table), []
    for mode, token in _used_edges(table, sample):
        old = table[mode, token]
        brief = np.vstack([table, table[old]])
        brief[mode, token] = new
        lasting = brief.copy()
        lasting[new, table[old] == old] = new
        toggled = lasting.copy()
        toggled[new, token] = old
        found.append([brief, lasting, toggled])
    return np.array(found)


def _climbed(table: np.ndarray, sample: Sample) -> np.ndarray:
    """Turn one edge at a time to another mode, while that saves bits."""
    for _ in range(MOST_CLIMBS):
        turns = [(*edge, target) for edge in _used_edges(table, sample) for target in range(len(table))]
        tables = np.repeat(table[None], 1 + len(turns), 0)
        modes, tokens, targets = np.array(turns).T
        tables[1 + np.arange(len(turns)), modes, tokens] = targets
        best = _bits(tables, sample).argmin()
        if best == 0:
            break
        table = tables[best]
    return table


def _used_edges(table: np.ndarray, sample: Sample) -> list[tuple[int, int]]:
    edges = _modes_along(table[None], sample.words)[0, :, :-1] * sample.n_tokens + sample.words
    return [divmod(edge, sample.n_tokens) for edge in np.unique(edges[sample.is_prefix[:, 1:]]).tolist()]


def _best(tables: np.ndarray, sample: Sample) -> np.ndarray:
    """Tables that cost the same are taken to be one."""
    return tables[np.unique(_bits(tables, sample), return_index=True)[1][:KEPT_TABLES]]


def _bits(tables: np.ndarray, sample: Sample) -> np.ndarray:
    parts = np.array_split(tables, min(len(tables), len(tables) * sample.following.size // MOST_CELLS + 1))
    return np.concatenate([sample.bits_given(_modes_along(part, sample.words)) for part in parts]).round(6)


def _modes_along(tables: np.ndarray, words: np.ndarray) -> np.ndarray:
    """(tables, words, length + 1)."""
    modes = np.zeros((words.shape[1] + 1, len(tables), len(words)), dtype=np.int64)
    firsts = np.arange(len(tables))[:, None] * tables[0].size
    for t, symbols in enumerate(words.T):
        modes[t + 1] = tables.take(firsts + modes[t] * tables.shape[2] + symbols)
    return modes.transpose(1, 2, 0)
