"""Compares any two things that give outputs along words, on a bounded set of words."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from extractor.budget import Budget
from extractor.labels import Label, same_output
from extractor.machines.base import Machine
from extractor.machines.sampling import all_words, distinct, exhaustive_length, leading_words, random_words
from extractor.targets.predicate import Predicate
from extractor.verifying.equivalence import by_length, first_mismatches, mismatches
from extractor.verifying.verdict import Verdict, different, from_length
from extractor.words import Word

MOST_EXHAUSTIVE = 1024
MOST_CONFIRMATIONS = 50


class Responder(Protocol):
    """A machine, a predicate or a network."""

    @property
    def alphabet(self) -> tuple[str, ...]: ...

    def run(self, word: Word) -> Label: ...

    def along(self, words: np.ndarray) -> tuple[np.ndarray, list[Label]]: ...


@dataclass(frozen=True)
class WordSet:
    """Batches of words. Every prefix counts as a word, and all words up to `complete` are among them."""

    alphabet: tuple[str, ...]
    batches: tuple[np.ndarray, ...]
    complete: int

    @property
    def longest(self) -> int:
        return max(batch.shape[1] for batch in self.batches)

    def plus(self, words: Iterable[Sequence[int]]) -> WordSet:
        return WordSet(self.alphabet, (*self.batches, *batched(words)), self.complete)

    def extent(self, min_length: int) -> str:
        sampled = sum(len(batch) for batch in self.batches if batch.shape[1] > self.complete)
        listed = f"any of the {from_length(min_length)} up to length {self.complete}"
        more = f"along {sampled:,} words up to length {self.longest}"
        if self.complete < max(min_length, 1):
            return f"No difference {more}."
        return f"No difference on {listed}" + (f", nor {more}." if sampled else ".")


def listed_words(n_tokens: int, longest: int) -> np.ndarray:
    """All the words of the greatest length that can be listed. More are afforded if that gets to `longest`."""
    most = 4 * MOST_EXHAUSTIVE if n_tokens**longest <= 4 * MOST_EXHAUSTIVE else MOST_EXHAUSTIVE
    return all_words(n_tokens, exhaustive_length(n_tokens, most, longest))


def word_set(
    alphabet: Sequence[str],
    lengths: Sequence[int],
    count: int,
    rng: np.random.Generator,
    guides: Iterable[object] = (),
) -> WordSet:
    """All short words, and at each length `count` random words and as many that each guide leads."""
    batches = [listed_words(len(alphabet), max(lengths))]
    complete = batches[0].shape[1]
    leaders = [g for g in guides if isinstance(g, Machine) and g.alphabet and set(g.alphabet) <= set(alphabet)]
    for length in (n for n in lengths if n > complete):
        parts = [random_words(len(alphabet), count, length, rng)]
        parts += [places(g.alphabet, alphabet)[leading_words(g, count, length, rng)] for g in leaders]
        batches.append(distinct(np.concatenate(parts)))
    return WordSet(tuple(alphabet), tuple(batches), complete)


def batched(words: Iterable[Sequence[int]]) -> list[np.ndarray]:
    """A batch for each length."""
    groups = itertools.groupby(by_length(map(tuple, words)), len)
    return [np.array(list(group), dtype=np.int64) for length, group in groups if length]


def places(tokens: Sequence[str], alphabet: Sequence[str]) -> np.ndarray:
    return np.array([alphabet.index(token) for token in tokens])


def outputs_along(
    side: Responder, alphabet: Sequence[str], words: np.ndarray, min_length: int
) -> tuple[np.ndarray, list[Label]]:
    """From a token that is not in its own alphabet on, a side rejects or has no output."""
    own = np.array([side.alphabet.index(token) if token in side.alphabet else -1 for token in alphabet])[words]
    if not side.alphabet:
        return np.zeros((len(words), words.shape[1] + 1), dtype=np.int64), [_lost(side)]
    codes, labels = side.along(own.clip(0), min_length) if isinstance(side, Predicate) else side.along(own.clip(0))
    if (own >= 0).all():
        return codes, labels
    foreign = np.logical_or.accumulate(np.pad(own < 0, ((0, 0), (1, 0))), 1)
    return np.where(foreign, len(labels), codes), [*labels, _lost(side)]


def _lost(side: Responder) -> Label:
    return False if getattr(side, "is_acceptor", True) else None


def compare_on_words(
    a: Responder, b: Responder, names: tuple[str, str], words: WordSet, min_length: int, budget: Budget
) -> Verdict:
    """A difference in a batch counts only once it shows on that word alone, on both sides."""
    suspects: set[tuple[int, ...]] = set()
    for batch in words.batches:
        budget.tick(f"comparing {names[0]} with {names[1]} on words of length {batch.shape[1]}")
        left, right = (outputs_along(side, words.alphabet, batch, min_length) for side in (a, b))
        wrong = mismatches(left, right)
        suspects.update(first_mismatches(batch, wrong, min_length))
        if suspects and min(map(len, suspects)) <= words.complete:
            break
    for symbols in by_length(suspects)[:MOST_CONFIRMATIONS]:
        word = tuple(words.alphabet[s] for s in symbols)
        first, second = (side.run(word) if set(word) <= set(side.alphabet) else _lost(side) for side in (a, b))
        if not same_output(first, second):
            return different(word, names, (first, second), len(word) <= max(words.complete + 1, min_length))
    return Verdict("agrees", None, words.extent(min_length))
