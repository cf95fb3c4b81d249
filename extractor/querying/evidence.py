"""Test words together with an oracle's outputs along them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from extractor.budget import keep_time
from extractor.circuit import Head
from extractor.labels import Label
from extractor.machines import Machine
from extractor.machines.sampling import distinct
from extractor.networks.oracles import NO_OUTPUT, Oracle
from extractor.querying.task import Task
from extractor.verifying.word_tests import by_length, first_mismatches
from extractor.word_arrays import counted_values, distinct_values, padded
from extractor.words import Symbols

MOST_COUNTEREXAMPLES, KEPT_FAULTS = 64, 8  # that are handed on. They bound time
ROWS_PER_COUNTEREXAMPLE = 16  # wrong rows that are looked at for each one wanted, since many share a prefix
PADDED_LENGTH = 16  # words shorter than this share a batch, and each further batch takes words twice as long
T = TypeVar("T")
Confusion = Counter[tuple[int, int]]  # distinct words, by the machine's output code and the oracle's


@dataclass(frozen=True, eq=False)
class Batch:
    """Every prefix of a word is a word too. `codes` and `asked` have a column for each length from 0."""

    words: np.ndarray
    codes: np.ndarray
    asked: np.ndarray  # False where a prefix is too short to count, or is padding
    earlier: Batch | None
    _said: dict[Machine, tuple[np.ndarray, list[Label]]] = field(default_factory=dict, repr=False)

    @property
    def new(self) -> np.ndarray:
        """Where a word that was asked stands for the first time, in this batch or any before it."""
        return self._first_seen[0]

    @cached_property
    def outputs(self) -> tuple[np.ndarray, np.ndarray]:
        """The codes that the new words have, and for each new word the place of its own among those."""
        return distinct_values(self.codes[self.new])

    def said_by(self, machine: Machine) -> tuple[np.ndarray, list[Label]]:
        """`machine.along`. The last machine's is kept, as a learner asks for its score and then for its mistakes."""
        if machine not in self._said:
            self._said.clear()
            self._said[machine] = machine.along(self.words)
        return self._said[machine]

    @cached_property
    def _first_seen(self) -> tuple[np.ndarray, np.ndarray]:
        """`new`, and the keys of all the words so far, in order."""
        keep_time()
        known = self.earlier._first_seen[1] if self.earlier else np.zeros(0, dtype=np.uint64)
        keys, wanted = _keys(self.words), self.asked.copy()
        wanted[1:] &= (keys[1:] != keys[:-1]) | ~self.asked[:-1]  # of words that are in order, this leaves few to sort
        places, new = np.flatnonzero(wanted), np.zeros(self.asked.shape, dtype=bool)
        if not len(places):
            return new, known
        keys = keys.take(places)
        order = keys.argsort()  # a stable sort would take several times as long
        keys = keys[order]
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
        keys, first = keys[starts], np.minimum.reduceat(places[order], starts)
        if len(known):
            unknown = known.take(known.searchsorted(keys), mode="clip") != keys
            keys, first = keys[unknown], first[unknown]
        new.ravel()[first] = True
        return new, np.sort(np.concatenate([known, keys]), kind="stable")  # which merges two runs in one pass


def _keys(words: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each prefix: the sum of a number for each symbol and position, scrambled as in SplitMix64."""
    x = ((np.arange(1, words.shape[1] + 1) << 32) + words).view(np.uint64)
    for _ in range(2):
        x ^= x >> np.uint64(29)
        x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(32)
    keys = np.zeros((len(words), words.shape[1] + 1), dtype=np.uint64)
    x.cumsum(1, out=keys[:, 1:])
    return keys


class Evidence:
    def __init__(self, task: Task, oracle: Oracle | None = None, batches: Iterable[Batch] = ()) -> None:
        self.task, self.oracle = task, oracle or task.oracle
        self.batches = list(batches)

    def copy(self) -> Evidence:
        return Evidence(self.task, self.oracle, self.batches)

    def add(self, words: np.ndarray, lengths: np.ndarray | None = None, long: bool = False) -> None:
        """With `lengths`, what follows each word in its row is padding. Of `long` words, an oracle that cannot read
        along is asked only some prefixes."""
        if lengths is None and not long:
            words = distinct(words)
        self.task.budget.tick(f"testing the network on words of length {words.shape[1]:,}")
        codes, answered = self.oracle.codes_along_long(words) if long else (self.oracle.codes_along(words), True)
        length = np.arange(codes.shape[1])
        unreadable = (length < self.task.network.shortest_word) & (codes == NO_OUTPUT)
        asked = answered & (length >= self.task.min_length) & ~unreadable
        if lengths is not None:
            asked &= length <= lengths[:, None]
        self.batches.append(Batch(words, codes, asked, self.batches[-1] if self.batches else None))

    def add_words(self, words: list[Symbols]) -> None:
        """Words of any lengths, in batches that waste little on padding."""
        for group in grouped(dict.fromkeys(words), lambda word: (len(word) // PADDED_LENGTH).bit_length()):
            self.add(*padded(group))

    def output_counts(self) -> Counter[int]:
        """How many distinct words have each output code."""
        counts: Counter[int] = Counter()
        for found, places in (batch.outputs for batch in self.batches):
            counts.update(dict(zip(found.tolist(), np.bincount(places).tolist())))
        return counts

    def wrong(self, machine: Machine) -> list[np.ndarray]:
        """For each batch, where the machine's output is not the oracle's."""
        wrong = []
        for batch in self.batches:
            places, labels = batch.said_by(machine)
            wrong.append((np.array(coded(self.task.head, labels))[places] != batch.codes) & batch.asked)
        return wrong

    def confusion(self, machine: Machine, first: int = 0) -> Confusion:
        """Over the batches from `first` on."""
        counts: Confusion = Counter()
        for batch in self.batches[first:]:
            keep_time()
            places, labels = batch.said_by(machine)
            found, theirs = batch.outputs
            pairs, sizes = counted_values(places[batch.new] % len(labels) * len(found) + theirs)
            codes = coded(self.oracle.framing.head, labels)
            for pair, size in zip(pairs.tolist(), sizes.tolist()):
                counts[codes[pair // len(found)], int(found[pair % len(found)])] += size
        return counts

    def counterexamples(self, machine: Machine) -> list[Symbols]:
        """The shortest first."""
        found: list[Symbols] = []
        for batch, wrong in zip(self.batches, self.wrong(machine)):
            if len(found) == MOST_COUNTEREXAMPLES:  # no longer one is wanted
                wrong = wrong[:, : len(found[-1]) + 1]
            if wrong.any():
                rows = earliest_wrong_rows(wrong, MOST_COUNTEREXAMPLES)
                found = by_length(found + first_mismatches(batch.words[rows], wrong[rows]))[:MOST_COUNTEREXAMPLES]
        return found


def grouped(words: Iterable[T], key: Callable[[Any], object] = len) -> list[list[T]]:
    groups: dict[object, list[T]] = {}
    for word in words:
        groups.setdefault(key(word), []).append(word)
    return list(groups.values())


def earliest_wrong_rows(wrong: np.ndarray, wanted: int) -> np.ndarray:
    """The rows whose first mistake comes soonest: enough of them to hold `wanted` distinct counterexamples."""
    rows = np.flatnonzero(wrong.any(1))
    return rows[np.argsort(wrong[rows].argmax(1), kind="stable")[: ROWS_PER_COUNTEREXAMPLE * wanted]]


def coded_along(head: Head, machine: Machine, words: np.ndarray) -> np.ndarray:
    places, labels = machine.along(words)
    return np.array(coded(head, labels))[places]


def coded(head: Head, labels: Sequence[Label]) -> list[int]:
    return [NO_OUTPUT if label is None else head.code(label) for label in labels]


def confirmed_faults(task: Task, machine: Machine, suspects: list[Symbols]) -> list[Symbols]:
    """The shortest that are faults when the module is called on that word alone."""
    long_enough = (word for word in by_length(suspects) if len(word) >= task.min_length)
    faults = (word for word in long_enough if task.truth.run(task.tokens(word)) != machine.run(task.tokens(word)))
    return list(itertools.islice(faults, KEPT_FAULTS))
