"""Where the network itself leaves the machine, on words of any length."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from extractor.machines.base import Machine
from extractor.machines.compare import by_length
from extractor.machines.sampling import block_words, distinct, leading_words, random_words
from extractor.routes.evidence import Evidence
from extractor.routes.hunt import hunted
from extractor.routes.task import Symbols, Task
from extractor.words import Word, show_word

LONG_WORDS = 96  # random ones, and as many that the machine leads
LEAST_LENGTH = 64
EVERY_COUNT, HIGHER_COUNTS = 32, (64, 128, 256, 512, 1024, 2048)


@dataclass(frozen=True)
class Faults:
    """`words` were each run on the module and on the machine. The shortest found comes first."""

    words: tuple[Word, ...]
    accuracy_by_length: dict[int, float]  # the share of test words of each length on which the two agree
    length: int  # how far the search went
    stops_counting_at: int | None = None  # the least n found at which it errs on runs of n, as in aⁿbⁿ
    counts_tested: int = 0  # the greatest such n that was tried

    @property
    def shortest(self) -> Word | None:
        return self.words[0] if self.words else None

    def __str__(self) -> str:
        counting = f". It counts rightly at every n tried, up to {self.counts_tested:,}" if self.counts_tested else ""
        if self.stops_counting_at:
            counting = f". It stops counting at n = {self.stops_counting_at:,}"
        if self.shortest is None:
            return f"none found, on words up to length {self.length}{counting}"
        lengths = sorted(
            {
                n
                for n in (self.length // 8, self.length // 4, self.length // 2, self.length)
                if n in self.accuracy_by_length
            }
        )
        shares = ", ".join(f"{percent(self.accuracy_by_length[n])} at {n}" for n in lengths)
        return (
            f"from length {len(self.shortest)}, on {show_word(self.shortest)}. Accuracy by length: {shares}{counting}"
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "words": [list(word) for word in self.words],
            "accuracy_by_length": {str(length): share for length, share in self.accuracy_by_length.items()},
            "searched_to_length": self.length,
            "stops_counting_at": self.stops_counting_at,
        }


def percent(share: float) -> str:
    """Never rounded up to 100%."""
    return f"{np.floor(share * 1000) / 10:g}%"


def long_words(task: Task, machine: Machine) -> np.ndarray:
    """The same words whenever they are asked for, so the network's outputs on them are remembered."""
    length, rng = search_length(task, machine), task.rng("long words")
    words = leading_words(machine, LONG_WORDS, length, rng)
    if not task.network.framing.head.predicts:  # where a random word would soon be cut off
        words = np.concatenate([random_words(task.n_tokens, LONG_WORDS, length, rng), words])
    return distinct(words)


def search_length(task: Task, machine: Machine) -> int:
    depth = (
        len(next(reversed(machine.access.values()))) if hasattr(machine, "access") and machine.n_states < 10**5 else 0
    )
    return min(
        max(LEAST_LENGTH, 2 * (task.max_length or 0), 2 * depth, 2 * task.min_length),
        max(1024, task.max_length or 0),
        task.network.longest_word,
    )


def find_faults(task: Task, machine: Machine, known: list[Symbols]) -> Faults:
    evidence, length = Evidence(task), search_length(task, machine)
    evidence.add(long_words(task, machine))
    accuracy = 1 - evidence.wrong(machine)[0].mean(0)
    found = by_length([*known, *evidence.counterexamples(machine), *hunted(task, machine, length)])
    miscount, tried, miscounted = _first_miscount(task, machine) if machine.n_counters else (None, 0, [])
    found = by_length([*found, *_shortened(task, machine, found[:4]), *miscounted])
    spelt = (tuple(machine.alphabet[s] for s in symbols) for symbols in found[:8])
    words = tuple(word for word in spelt if task.network.run(word) != machine.run(word))
    return Faults(words, {n: float(accuracy[n]) for n in range(task.min_length, length + 1)}, length, miscount, tried)


def _first_miscount(task: Task, machine: Machine) -> tuple[int | None, int, list[Symbols]]:
    """The least n that fails, the greatest tried, and the words. Past EVERY_COUNT it doubles, and then halves."""

    def faults(n: int) -> list[Symbols]:
        evidence = Evidence(task)
        evidence.add(block_words(task.n_tokens, n, most=6))
        return evidence.counterexamples(machine)

    right = 0
    for n in [*range(1, EVERY_COUNT + 1), *(HIGHER_COUNTS if task.network.runner else ())]:
        if found := faults(n):
            while n - right > 1:
                middle = (n + right) // 2
                n, right, found = (middle, right, lower) if (lower := faults(middle)) else (n, middle, found)
            return n, n, found[:1]
        right = n
    return None, right, []


def _shortened(task: Task, machine: Machine, words: list[Symbols]) -> list[Symbols]:
    """Cut pieces out of the words for as long as they stay faults."""
    while words and len(words[0]) > task.min_length:
        evidence, shortest = Evidence(task), len(words[0])
        cuts = {
            w[:i] + w[i + k :]
            for w in words
            for k in (1, 2, 3, 4, 8, 16)
            for i in range(0, len(w) - k + 1, 1 + len(w) // 64)
        }
        evidence.add_words(by_length(cuts))
        words = by_length([*words, *evidence.counterexamples(machine)])[:4]
        if len(words[0]) == shortest:
            break
    return words
