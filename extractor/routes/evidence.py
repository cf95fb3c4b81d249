"""Test words together with the network's outputs along them."""

from __future__ import annotations

import numpy as np

from extractor.machines.base import Machine
from extractor.machines.compare import by_length, first_mismatches
from extractor.machines.sampling import all_words, distinct, exhaustive_length, random_words
from extractor.networks.network import NO_OUTPUT
from extractor.routes.task import Symbols, Task

RANDOM_WORDS = 1500
LISTED_WORDS = 512
MOST_DATA = 2000
MOST_COUNTEREXAMPLES = 64


class Evidence:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.batches: list[tuple[np.ndarray, np.ndarray]] = []  # words, and codes with NO_OUTPUT where none counts

    @classmethod
    def usual(cls, task: Task, length: int, rng: np.random.Generator) -> Evidence:
        """All short words, random ones of this length, and the user's data."""
        evidence = cls(task)
        evidence.add(all_words(task.n_tokens, exhaustive_length(task.n_tokens, LISTED_WORDS, length)))
        evidence.add(random_words(task.n_tokens, RANDOM_WORDS, length, rng))
        evidence.add_words([task.data[i][: task.max_length] for i in rng.permutation(len(task.data))[:MOST_DATA]])
        return evidence

    def add(self, words: np.ndarray, lengths: np.ndarray | None = None) -> None:
        words = distinct(words) if lengths is None else words
        self.task.budget.tick(f"testing the network on words of length {words.shape[1]}")
        codes = self.task.network.codes_along(words).copy()
        codes[:, : self.task.min_length] = NO_OUTPUT
        if lengths is not None:
            codes[np.arange(codes.shape[1]) > lengths[:, None]] = NO_OUTPUT
        self.batches.append((words, codes))

    def add_words(self, words: list[Symbols]) -> None:
        """Words of any lengths, in batches that waste little on padding."""
        groups: dict[int, list[Symbols]] = {}
        for word in dict.fromkeys(words):
            groups.setdefault((len(word) // 16).bit_length(), []).append(word)
        for group in groups.values():
            lengths = np.array([len(word) for word in group])
            self.add(
                np.array([word + (0,) * (lengths.max() - len(word)) for word in group], dtype=np.int64),
                lengths,
            )

    @property
    def size(self) -> int:
        return sum(int((codes != NO_OUTPUT).sum()) for _, codes in self.batches)

    def output_counts(self) -> np.ndarray:
        """How often each output occurs, the commonest first."""
        codes = np.concatenate([codes[codes != NO_OUTPUT] for _, codes in self.batches])
        return -np.sort(-np.unique(codes, return_counts=True)[1])

    def wrong(self, machine: Machine, first: int = 0) -> list[np.ndarray]:
        """For each batch from `first` on, where the machine's output is not the network's."""
        return [
            (coded_along(self.task, machine, words) != codes) & (codes != NO_OUTPUT)
            for words, codes in self.batches[first:]
        ]

    def count_wrong(self, machine: Machine, first: int = 0) -> int:
        return sum(int(wrong.sum()) for wrong in self.wrong(machine, first))

    def counterexamples(self, machine: Machine) -> list[Symbols]:
        """The shortest first."""
        found: list[Symbols] = []
        for (words, _), wrong in zip(self.batches, self.wrong(machine)):
            rows = np.flatnonzero(wrong.any(1))
            rows = rows[np.argsort(wrong[rows].argmax(1), kind="stable")[: 16 * MOST_COUNTEREXAMPLES]]
            found += first_mismatches(words[rows], wrong[rows])
        return by_length(found)[:MOST_COUNTEREXAMPLES]


def coded_along(task: Task, machine: Machine, words: np.ndarray) -> np.ndarray:
    places, labels = machine.along(words)
    return np.array([NO_OUTPUT if label is None else task.network.framing.head.code(label) for label in labels])[places]
