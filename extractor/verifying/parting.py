"""Where two sides part: their first witnesses, and the share of words on which they differ at each length."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from extractor.budget import Budget, paced
from extractor.labels import Label, same_output
from extractor.machines import Machine
from extractor.verifying.sides import Side
from extractor.verifying.word_tests import MOST_CONFIRMATIONS, by_length, first_mismatches, listed_words
from extractor.words import Symbols, Word, percent, word_over

WITNESSES = 5
SAMPLED_WORDS = 1000  # of each length, where not all are counted
# Edges of the product that are followed, which keeps counting to seconds. Steps with a memory cost more.
MOST_FINITE_EDGES, MOST_EDGES = 4_000_000, 200_000
LONGEST_COUNT = 10**9  # a larger number of words is not written out


class Witness(NamedTuple):
    word: Word
    outputs: tuple[Label, Label]


@dataclass(frozen=True)
class Share:
    """Of all the words of one length, or if not `exact`, of a uniform sample of them."""

    differing: int
    words: int
    exact: bool

    @property
    def share(self) -> float:
        return self.differing / self.words

    def __str__(self) -> str:
        """A share that is not 0 is never shown as 0."""
        if not self.exact and not self.differing:
            return f"none of {self.words:,} sampled"
        is_tiny = 0 < 1000 * self.differing < self.words
        text = f"{Decimal(100 * self.differing) / self.words:.2g}%" if is_tiny else percent(self.share)
        if self.share == 1 and self.differing < self.words:
            text = "over 99.9%"
        if not self.exact:
            return f"about {text} ({self.differing:,} of {self.words:,} sampled)"
        return f"{text} ({self.differing:,} of {self.words:,})" if self.words < LONGEST_COUNT else text


@dataclass(frozen=True)
class Parting:
    witnesses: tuple[Witness, ...]  # the shortest first
    by_length: Mapping[int, Share]


def find_parting(a: Side, b: Side, lengths: range, known: Iterable[Word], seed: int, budget: Budget) -> Parting:
    """Words are counted as far as that is quick, and sampled from there on. `known` words are tried as witnesses."""
    shares: dict[int, Share] = {}
    suspects: list[Symbols] = []
    if isinstance(a.own, Machine) and isinstance(b.own, Machine):
        shares, suspects = _counted(a, b, lengths, budget)
    left = range(lengths.start + len(shares), lengths.stop)
    if left and a.alphabet:
        tested, more = _tested(a, b, left, np.random.default_rng(seed), budget)
        shares, suspects = shares | tested, suspects + more
    words = [tuple(a.alphabet[s] for s in symbols) for symbols in by_length(suspects)[:MOST_CONFIRMATIONS]]
    return Parting(confirmed(a, b, [*known, *words]), shares)


def confirmed(a: Side, b: Side, words: Iterable[Word]) -> tuple[Witness, ...]:
    """The shortest that part the sides. Each is run alone, since a network's rounding depends on its batch."""
    found: list[Witness] = []
    for word in sorted(dict.fromkeys(words), key=len):
        outputs = a.run(word), b.run(word)
        if not same_output(*outputs):
            found.append(Witness(word_over(word, a.alphabet), outputs))
        if len(found) == WITNESSES:
            break
    return tuple(found)


def _counted(a: Side, b: Side, lengths: range, budget: Budget) -> tuple[dict[int, Share], list[Symbols]]:
    """By the paths in the product of two machines. Each pair of configurations keeps its first few words."""
    room = MOST_FINITE_EDGES if a.own.is_finite and b.own.is_finite else MOST_EDGES
    start = a.own.start, b.own.start
    paths: Counter[Any] = Counter([start])
    words: dict[Any, list[Symbols]] = {start: [()]}
    shares: dict[int, Share] = {}
    witnesses: list[Symbols] = []
    for length in range(lengths.stop if lengths else 0):
        budget.tick(f"counting the words of length {length} on which they differ")
        ps, qs = zip(*paths)
        if length in lengths:
            apart = [pair for pair, x, y in zip(paths, a.outputs(ps), b.outputs(qs)) if not same_output(x, y)]
            shares[length] = Share(sum(paths[pair] for pair in apart), len(a.alphabet) ** length, True)
            witnesses += sorted(word for pair in apart for word in words.get(pair, ()))[:WITNESSES]
        room -= len(paths) * len(a.alphabet)
        if room < 0 or not a.alphabet:
            break
        rows = {pair: list(zip(p, q)) for pair, p, q in zip(paced(paths), a.successors(ps), b.successors(qs))}
        words = _longer_words(words, rows) if len(witnesses) < WITNESSES else {}
        before, paths = paths, Counter()
        for pair, row in paced(rows.items()):
            for following in row:
                paths[following] += before[pair]
    return shares, witnesses


def _longer_words(words: dict[Any, list[Symbols]], rows: Mapping[Any, Sequence[Any]]) -> dict[Any, list[Symbols]]:
    longer: dict[Any, list[Symbols]] = {}
    for pair, row in paced(rows.items()):
        for symbol, following in enumerate(row):
            longer.setdefault(following, []).extend((*word, symbol) for word in words[pair])
    return {pair: sorted(own)[:WITNESSES] for pair, own in longer.items()}


def _tested(
    a: Side, b: Side, lengths: range, rng: np.random.Generator, budget: Budget
) -> tuple[dict[int, Share], list[Symbols]]:
    """On all the short words, and on the prefixes of uniform long ones."""
    n_tokens = len(a.alphabet)
    listed = listed_words(n_tokens, lengths[-1])
    batches = [(listed, True)]
    if listed.shape[1] < lengths[-1]:
        batches.append((rng.integers(n_tokens, size=(SAMPLED_WORDS, lengths[-1])), False))
    shares: dict[int, Share] = {}
    suspects: list[Symbols] = []
    for words, exact in batches:
        budget.tick(f"comparing on words of length {words.shape[1]:,}")
        (left, left_labels), (right, right_labels) = a.along(words, lengths.start), b.along(words, lengths.start)
        wrong = np.array([[not same_output(x, y) for y in right_labels] for x in left_labels])[left, right]
        wrong[:, : lengths.start] = False
        suspects += first_mismatches(words, wrong)
        for length in range(lengths.start + len(shares), words.shape[1] + 1):
            repeats = len(words) // n_tokens**length if exact else 1  # of each prefix among the listed words
            shares[length] = Share(int(wrong[:, length].sum()) // repeats, len(words) // repeats, exact)
    return shares, suspects
