"""Where the network itself leaves the machine, on words of any length."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from extractor.machines.base import Machine
from extractor.machines.compare import by_length
from extractor.machines.sampling import distinct, leading_words, random_words
from extractor.routes.evidence import Evidence
from extractor.routes.hunt import hunted
from extractor.routes.task import Symbols, Task
from extractor.words import Word, show_word

LONG_WORDS = 96  # random ones, and as many that the machine leads
LEAST_LENGTH = 64


@dataclass(frozen=True)
class Faults:
    """`words` were each run on the module and on the machine. The shortest found comes first."""

    words: tuple[Word, ...]
    accuracy_by_length: dict[int, float]  # the share of test words of each length on which the two agree
    length: int  # how far the search went

    @property
    def shortest(self) -> Word | None:
        return self.words[0] if self.words else None

    def __str__(self) -> str:
        if self.shortest is None:
            return f"none found, on words up to length {self.length}"
        lengths = sorted({n for n in (self.length // 8, self.length // 4, self.length // 2, self.length) if n in self.accuracy_by_length})
        shares = ", ".join(f"{percent(self.accuracy_by_length[n])} at {n}" for n in lengths)
        return f"from length {len(self.shortest)}, on {show_word(self.shortest)}. Accuracy by length: {shares}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "words": [list(word) for word in self.words],
            "accuracy_by_length": {str(length): share for length, share in self.accuracy_by_length.items()},
            "searched_to_length": self.length,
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
    depth = len(next(reversed(machine.access.values()))) if hasattr(machine, "access") and machine.n_states < 10**5 else 0
    return min(max(LEAST_LENGTH, 2 * (task.max_length or 0), 2 * depth, 2 * task.min_length), max(1024, task.max_length or 0))


def find_faults(task: Task, machine: Machine, known: list[Symbols]) -> Faults:
    evidence, length = Evidence(task), search_length(task, machine)
    evidence.add(long_words(task, machine))
    accuracy = 1 - evidence.wrong(machine)[0].mean(0)
    found = by_length([*known, *evidence.counterexamples(machine), *hunted(task, machine, length)])
    found = by_length([*found, *_shortened(task, machine, found[:4])])
    spelt = (tuple(machine.alphabet[s] for s in symbols) for symbols in found[:8])
    words = tuple(word for word in spelt if task.network.run(word) != machine.run(word))
    return Faults(words, {n: float(accuracy[n]) for n in range(task.min_length, length + 1)}, length)


def _shortened(task: Task, machine: Machine, words: list[Symbols]) -> list[Symbols]:
    """Cut pieces out of the words for as long as they stay faults."""
    while words and len(words[0]) > task.min_length:
        evidence, shortest = Evidence(task), len(words[0])
        cuts = {w[:i] + w[i + k :] for w in words for k in (1, 2, 3, 4, 8, 16) for i in range(0, len(w) - k + 1, 1 + len(w) // 64)}
        evidence.add_words(by_length(cuts))
        words = by_length([*words, *evidence.counterexamples(machine)])[:4]
        if len(words[0]) == shortest:
            break
    return words
