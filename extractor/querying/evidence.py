"""Test words together with an oracle's outputs along them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from extractor.budget import keep_time
from extractor.circuit.heads import Head
from extractor.labels import Label
from extractor.machines.base import Machine
from extractor.machines.sampling import distinct
from extractor.networks.oracles import NO_OUTPUT, Oracle
from extractor.querying.task import Task
from extractor.verifying.word_tests import by_length, first_mismatches
from extractor.words import Symbols

MOST_COUNTEREXAMPLES = 64
Confusion = Counter[tuple[int, int]]  # distinct words, by the machine's output code and the oracle's
KEPT_FAULTS = 8


@dataclass(frozen=True, eq=False)
class Batch:
    """Every prefix of a word is a word too. `codes` and `asked` have a column for each length from 0."""

    words: np.ndarray
    codes: np.ndarray
    asked: np.ndarray  # False where a prefix is too short to count, or is padding
    earlier: Batch | None

    @property
    def new(self) -> np.ndarray:
        """Where a word that was asked stands for the first time, in this batch or any before it."""
        return self._first_seen[0]

    @cached_property
    def outputs(self) -> tuple[np.ndarray, np.ndarray]:
        """The codes that the new words have, and for each new word the place of its own among those."""
        found, places = np.unique(self.codes[self.new], return_inverse=True)
        return found, places

    @cached_property
    def _first_seen(self) -> tuple[np.ndarray, np.ndarray]:
        """`new`, and the keys of all the words so far."""
        keep_time()
        known = self.earlier._first_seen[1] if self.earlier else np.zeros(0, dtype=np.uint64)
        places = np.flatnonzero(self.asked)
        keys, first = np.unique(np.concatenate([known, _keys(self.words).ravel()[places]]), return_index=True)
        new = np.zeros(self.asked.shape, dtype=bool)
        new.ravel()[places[first[first >= len(known)] - len(known)]] = True
        return new, keys


def _keys(words: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each prefix: the sum of a scrambled number for each symbol at its position."""
    x = ((np.arange(1, words.shape[1] + 1) << 32) + words).astype(np.uint64)
    for _ in range(2):
        x = (x ^ (x >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.pad((x ^ (x >> np.uint64(32))).cumsum(1), ((0, 0), (1, 0)))


class Evidence:
    def __init__(self, task: Task, oracle: Oracle | None = None) -> None:
        self.task, self.oracle = task, oracle or task.oracle
        self.batches: list[Batch] = []

    def copy(self) -> Evidence:
        other = Evidence(self.task, self.oracle)
        other.batches = list(self.batches)
        return other

    def add(self, words: np.ndarray, lengths: np.ndarray | None = None) -> None:
        """With `lengths`, what follows each word in its row is padding."""
        words = distinct(words) if lengths is None else words
        self.task.budget.tick(f"testing the network on words of length {words.shape[1]:,}")
        self._append(words, self.oracle.codes_along(words), np.ones(words.shape[1] + 1, dtype=bool), lengths)

    def add_long(self, words: np.ndarray, lengths: np.ndarray | None = None) -> None:
        """Words of which an oracle that cannot read along is asked only some prefixes."""
        self.task.budget.tick(f"testing the network on words of length {words.shape[1]:,}")
        self._append(words, *self.oracle.codes_along_long(words), lengths)

    def add_words(self, words: list[Symbols]) -> None:
        """Words of any lengths, in batches that waste little on padding."""
        groups: dict[int, list[Symbols]] = {}
        for word in dict.fromkeys(words):
            groups.setdefault((len(word) // 16).bit_length(), []).append(word)
        for group in groups.values():
            lengths = np.array([len(word) for word in group])
            longest = int(lengths.max())
            self.add(np.array([word + (0,) * (longest - len(word)) for word in group], dtype=np.int64), lengths)

    def output_counts(self) -> Counter[int]:
        """How many distinct words have each output code."""
        counts: Counter[int] = Counter()
        for found, places in (batch.outputs for batch in self.batches):
            counts.update(dict(zip(found.tolist(), np.bincount(places).tolist())))
        return counts

    def wrong(self, machine: Machine) -> list[np.ndarray]:
        """For each batch, where the machine's output is not the oracle's."""
        return [(coded_along(self.task, machine, b.words) != b.codes) & b.asked for b in self.batches]

    def confusion(self, machine: Machine, first: int = 0) -> Confusion:
        """Over the batches from `first` on."""
        counts: Confusion = Counter()
        for batch in self.batches[first:]:
            keep_time()
            (places, labels), (found, theirs) = machine.along(batch.words), batch.outputs
            pairs, sizes = np.unique(places[batch.new] % len(labels) * len(found) + theirs, return_counts=True)
            codes = coded(self.oracle.framing.head, labels)
            for pair, size in zip(pairs.tolist(), sizes.tolist()):
                counts[codes[pair // len(found)], int(found[pair % len(found)])] += size
        return counts

    def counterexamples(self, machine: Machine) -> list[Symbols]:
        """The shortest first."""
        found: list[Symbols] = []
        for batch, wrong in zip(self.batches, self.wrong(machine)):
            rows = np.flatnonzero(wrong.any(1))
            rows = rows[np.argsort(wrong[rows].argmax(1), kind="stable")[: 16 * MOST_COUNTEREXAMPLES]]
            found += first_mismatches(batch.words[rows], wrong[rows])
        return by_length(found)[:MOST_COUNTEREXAMPLES]

    def _append(self, words: np.ndarray, codes: np.ndarray, asked: np.ndarray, lengths: np.ndarray | None) -> None:
        length = np.arange(codes.shape[1])
        unreadable = (length < self.task.network.shortest_word) & (codes == NO_OUTPUT)
        asked = asked & (length >= self.task.min_length) & ~unreadable
        if lengths is not None:
            asked &= length <= lengths[:, None]
        self.batches.append(Batch(words, codes, asked, self.batches[-1] if self.batches else None))


def count_wrong(confusion: Confusion) -> int:
    return sum(count for (ours, theirs), count in confusion.items() if ours != theirs)


def coded_along(task: Task, machine: Machine, words: np.ndarray) -> np.ndarray:
    places, labels = machine.along(words)
    return np.array(coded(task.network.framing.head, labels))[places]


def coded(head: Head, labels: Sequence[Label]) -> list[int]:
    return [NO_OUTPUT if label is None else head.code(label) for label in labels]


def confirmed_faults(task: Task, machine: Machine, suspects: list[Symbols]) -> list[Symbols]:
    """The shortest that are faults when the module is called on that word alone."""

    def is_fault(symbols: Symbols) -> bool:
        word = [machine.alphabet[s] for s in symbols]
        return len(word) >= task.min_length and task.truth.run(word) != machine.run(word)

    return list(itertools.islice(filter(is_fault, by_length(suspects)), KEPT_FAULTS))
