"""Compares any two things that give outputs along words, on a bounded set of words."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from extractor.budget import Budget
from extractor.languages.predicate import Predicate
from extractor.machines.base import Label
from extractor.machines.compare import by_length, first_mismatches, mismatches, same_output
from extractor.machines.finite import FiniteMachine
from extractor.machines.sampling import all_words, exhaustive_length, guided_words, random_words
from extractor.machines.verdict import Verdict, different, from_length
from extractor.words import Word

MOST_EXHAUSTIVE = 4096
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


def word_set(
    alphabet: Sequence[str],
    lengths: Sequence[int],
    count: int,
    rng: np.random.Generator,
    guides: Iterable[object] = (),
) -> WordSet:
    """All short words, and at each length `count` random words and as many that each guide leads."""
    complete = exhaustive_length(len(alphabet), MOST_EXHAUSTIVE, max(lengths))
    batches = [all_words(len(alphabet), complete)]
    leaders = [
        g for g in guides if isinstance(g, FiniteMachine) and g.n_states <= 20_000 and set(g.alphabet) == set(alphabet)
    ]
    for length in (n for n in lengths if n > complete):
        parts = [random_words(len(alphabet), count, length, rng)]
        parts += [places(g.alphabet, alphabet)[guided_words(g, count, length, rng)] for g in leaders]
        batches.append(np.concatenate(parts))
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
    words = words if tuple(alphabet) == side.alphabet else places(alphabet, side.alphabet)[words]
    return side.along(words, min_length) if isinstance(side, Predicate) else side.along(words)


def compare_on_words(
    a: Responder, b: Responder, names: tuple[str, str], words: WordSet, min_length: int, budget: Budget
) -> Verdict:
    """A difference in a batch counts only once it shows on that word alone, on both sides."""
    suspects: set[tuple[int, ...]] = set()
    for batch in words.batches:
        budget.tick(f"comparing {names[0]} with {names[1]} on words of length {batch.shape[1]}")
        wrong = mismatches(*(outputs_along(side, words.alphabet, batch, min_length) for side in (a, b)))
        suspects.update(first_mismatches(batch, wrong, min_length))
        if suspects and min(map(len, suspects)) <= words.complete:
            break
    for symbols in by_length(suspects)[:MOST_CONFIRMATIONS]:
        word = tuple(words.alphabet[s] for s in symbols)
        outputs = a.run(word), b.run(word)
        if not same_output(*outputs):
            return different(word, names, outputs, len(word) <= max(words.complete + 1, min_length))
    return Verdict("agrees", None, words.extent(min_length))
