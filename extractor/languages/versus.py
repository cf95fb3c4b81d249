"""Compares two languages, each a machine or a predicate, by the strongest means that they allow."""

from __future__ import annotations

from typing import Any

import numpy as np

from extractor.budget import Budget
from extractor.languages.labelled import LabelledWords, compare_with_labels
from extractor.languages.predicate import Predicate
from extractor.languages.word_tests import compare_on_words, word_set
from extractor.machines.base import Label, Machine
from extractor.machines.compare import compare_machines
from extractor.machines.next_symbols import allowed_language, predicts
from extractor.machines.verdict import Verdict
from extractor.words import Word

PREDICATE_LENGTH = 64


def compare_languages(
    a: Machine | Predicate | LabelledWords,
    b: Machine | Predicate | LabelledWords,
    names: tuple[str, str],
    min_length: int,
    max_length: int | None,
    budget: Budget,
    rng: np.random.Generator,
) -> Verdict:
    if isinstance(b, LabelledWords):
        return _on_labels(a, b, names, min_length, budget)
    if isinstance(a, LabelledWords):
        return _on_labels(b, a, names[::-1], min_length, budget)
    a, b = _as_asked_by(a, b), _as_asked_by(b, a)
    if isinstance(a, Machine) and isinstance(b, Machine):
        return compare_machines(a, b, names, min_length, budget, int(rng.integers(2**31)))
    longest = max(max_length or PREDICATE_LENGTH, min_length)
    words = word_set(
        list(dict.fromkeys((*a.alphabet, *b.alphabet))),
        sorted({min(20, longest), longest}),
        300,
        rng,
        guides=(a, b),
    )
    return compare_on_words(a, b, names, words, min_length, budget)


def _on_labels(side: Any, labelled: LabelledWords, names: tuple[str, str], min_length: int, budget: Budget) -> Verdict:
    side, known = _as_asked_by(side, labelled), set(side.alphabet)
    words = [
        w for w in labelled.labels if len(w) >= min_length and (not isinstance(side, LabelledWords) or w in side.labels)
    ]

    def run(words: list[Word]) -> list[Label]:
        outputs = []
        for word in words:
            budget.tick(f"running {len(words):,} labelled words")
            outputs.append(
                side.run(word) if known.issuperset(word) else False if getattr(side, "is_acceptor", True) else None
            )
        return outputs

    return compare_with_labels(run, words, labelled, names)


def _as_asked_by(side: Machine | Predicate, other: object) -> Machine | Predicate:
    """Against an acceptor, a machine that predicts next symbols stands for the language that it allows."""
    if not isinstance(side, Machine) or not predicts(side) or (isinstance(other, Machine) and not other.is_acceptor):
        return side
    return allowed_language(side)
