"""Compares any two machines, results or targets, by the strongest means that they allow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from extractor.budget import Budget
from extractor.errors import InputError
from extractor.machines import Machine, ProbabilisticMachine
from extractor.machines.pushdown_building import prefixes_of
from extractor.targets.labelled_words import LabelledWords
from extractor.targets.resolve import Language, Target, is_result
from extractor.verifying.divergence import compare_probabilities
from extractor.verifying.equivalence import compare_machines
from extractor.verifying.verdict import Names, Verdict
from extractor.verifying.word_tests import compare_on_words, compare_with_labels, word_set
from extractor.words import END, joint_alphabet, show_tokens

# A predicate is tested on so many words of each kind at two lengths, and on their prefixes. Each is a Python call.
PREDICATE_WORDS, SHORT_LENGTH, PREDICATE_LENGTH = 300, 20, 64
AS_PREFIXES = " With no end symbol, the target is taken as its prefixes."


@dataclass(frozen=True)
class Pair:
    """Two sides, in the terms in which they are compared."""

    languages: tuple[Language, Language]
    names: Names
    min_length: int
    max_length: int | None
    seed: int
    remark: str = ""  # on how a side was taken

    @property
    def alphabet(self) -> tuple[str, ...]:
        return joint_alphabet(*(language.alphabet for language in self.languages))

    def verdict(self, budget: Budget) -> Verdict:
        def verdict_from(length: int) -> Verdict:
            rng = np.random.default_rng(self.seed)
            return compare_languages(*self.languages, self.names, length, self.max_length, budget, rng)

        verdict = naming_foreign_token(verdict_from(self.min_length), self.languages, self.names)
        evidence = verdict.evidence
        if verdict.witness == () and verdict_from(1):
            evidence = evidence[:-1] + "; no other difference was found, and --min-length 1 leaves this one out."
        return replace(verdict, evidence=evidence + self.remark)


def naming_foreign_token(verdict: Verdict, languages: Sequence[Language], names: Names) -> Verdict:
    """A witness that one side cannot even read more often shows a typo than a difference."""
    for language, name in zip(languages, names):
        foreign = [token for token in dict.fromkeys(verdict.witness or ()) if token not in language.alphabet]
        if foreign and isinstance(language, Machine):
            token = foreign[0][:40]
            remark = f" The token {token!r} is not among those of {name}: {show_tokens(language.alphabet, 6)}."
            return replace(verdict, evidence=verdict.evidence + remark)
    return verdict


def pair_of(
    given: Sequence[Any], targets: Sequence[Target], min_length: int | None, max_length: int | None, seed: int
) -> Pair:
    """`targets` are what was `given`, resolved. By default, those words are left out that a result left out."""
    if min_length is None:
        min_length = max(getattr(side, "min_length", 0) for side in given)
    if min_length < 0:
        raise InputError(f"min_length cannot be negative, and is {min_length}.")
    first, second = targets
    a, b = _as_compared(given[0], first, second), _as_compared(given[1], second, first)
    remark = ""
    for_a, for_b = _prefixes_for(given[0], given[1], b), _prefixes_for(given[1], given[0], a)
    if for_a or for_b:
        a, b, remark = for_b or a, for_a or b, AS_PREFIXES
    if not (isinstance(a, ProbabilisticMachine) and isinstance(b, ProbabilisticMachine)):
        a, b = _as_asked_by(a, b), _as_asked_by(b, a)
    names = first.called("the first"), second.called("the second")
    return Pair((a, b), names, max(min_length, first.min_length, second.min_length), max_length, seed, remark)


def compare_languages(
    a: Language,
    b: Language,
    names: Names,
    min_length: int,
    max_length: int | None,
    budget: Budget,
    rng: np.random.Generator,
) -> Verdict:
    if isinstance(a, ProbabilisticMachine) and isinstance(b, ProbabilisticMachine):
        return compare_probabilities(a, b, names, budget)
    a, b = _as_asked_by(a, b), _as_asked_by(b, a)
    if isinstance(b, LabelledWords):
        words = [word for word in b.labels if len(word) >= min_length]
        if isinstance(a, LabelledWords):
            words = [word for word in words if word in a.labels]
        return compare_with_labels(a, b, words, names)
    if isinstance(a, LabelledWords):
        return compare_languages(b, a, names[::-1], min_length, max_length, budget, rng)
    if isinstance(a, Machine) and isinstance(b, Machine):
        return compare_machines(a, b, names, min_length, budget, int(rng.integers(2**31)))
    longest = max(max_length or PREDICATE_LENGTH, min_length)
    lengths = sorted({min(SHORT_LENGTH, longest), longest})
    tested = word_set(joint_alphabet(a.alphabet, b.alphabet), lengths, PREDICATE_WORDS, rng, guides=(a, b))
    return compare_on_words(a, b, names, tested, min_length, budget)


def _as_compared(given: Any, own: Target, other: Target) -> Language:
    """A result knows whether its model has an end symbol, which its machine shows only if some word can end."""
    return given.language if is_result(given) and other.language.refusal is False else own.language


def _prefixes_for(given: Any, other: Any, language: Language) -> Machine | None:
    """A next-symbol model with no end symbol cannot say where a word is finished."""
    if not is_result(given) or is_result(other) or not (isinstance(language, Machine) and language.is_acceptor):
        return None
    if not given.machine.predicts or END in given._original.framing.head.labels:
        return None
    return prefixes_of(language)


def _as_asked_by(side: Language, other: Language) -> Language:
    """Against an acceptor, a machine that predicts next symbols stands for the language that it allows.

    A probabilistic one stands for its support."""
    if isinstance(side, ProbabilisticMachine):
        return side.next_symbols() if isinstance(other, Machine) and other.predicts else side.support()
    return side.allowed_language() if isinstance(side, Machine) and side.predicts and other.refusal is False else side
