"""`extractor.compare`: any two machines, results or targets, by the strongest means that they allow."""

from dataclasses import replace
from typing import Any

import numpy as np

from extractor.budget import Budget
from extractor.display.progress import running
from extractor.errors import InputError, require_seed
from extractor.files import PathLike
from extractor.machines import Machine, ProbabilisticMachine
from extractor.targets.labelled_words import LabelledWords
from extractor.targets.resolve import Language, Target, is_result, refuse_wildcards, resolve_pair
from extractor.verifying.divergence import compare_probabilities
from extractor.verifying.equivalence import compare_machines
from extractor.verifying.verdict import Names, Verdict
from extractor.verifying.word_tests import compare_on_words, compare_with_labels, word_set
from extractor.words import Alphabet, explaining_commas, joint_alphabet

# A predicate is tested on so many words of each kind at two lengths, and on their prefixes. Each is a Python call.
PREDICATE_WORDS, SHORT_LENGTH, PREDICATE_LENGTH = 300, 20, 64


def compare(
    a: Any,
    b: Any,
    *,
    alphabet: Alphabet | None = None,
    symbols: PathLike | None = None,
    format: str | None = None,
    min_length: int | None = None,
    max_length: int | None = None,
    seed: int = 0,
    max_states: int | None = None,
    timeout: float | None = None,
) -> Verdict:
    """Compare two machines, results, automata-lib automata or targets, over the union of their alphabets.

    `alphabet` adds tokens, which regexes and predicates may need. Words shorter than `min_length` are left
    out: by default none, or those that a result left out. `max_length` bounds the test of a predicate.
    """
    require_seed(seed)
    with running(Budget(max_states, timeout)) as budget, explaining_commas(alphabet):
        first, second = resolve_pair(a, b, alphabet, symbols, format)
        if min_length is None:
            min_length = max(getattr(side, "min_length", 0) for side in (a, b))
        if min_length < 0:
            raise InputError(f"min_length cannot be negative, and is {min_length}.")
        names = first.called("the first"), second.called("the second")
        left, right = _as_compared(a, first, second), _as_compared(b, second, first)

        def verdict_from(length: int) -> Verdict:
            return compare_languages(left, right, names, length, max_length, budget, np.random.default_rng(seed))

        verdict = verdict_from(max(min_length, first.min_length, second.min_length))
        if verdict and alphabet is None:
            refuse_wildcards([a, b], first.language.alphabet)
        if verdict.witness == () and verdict_from(1):
            hint = "; no other difference was found, and --min-length 1 leaves this one out."
            return replace(verdict, evidence=verdict.evidence[:-1] + hint)
        return verdict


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


def _as_asked_by(side: Language, other: Language) -> Language:
    """Against an acceptor, a machine that predicts next symbols stands for the language that it allows.

    A probabilistic one stands for its support."""
    if isinstance(side, ProbabilisticMachine):
        return side.next_symbols() if isinstance(other, Machine) and other.predicts else side.support()
    return side.allowed_language() if isinstance(side, Machine) and side.predicts and other.refusal is False else side
