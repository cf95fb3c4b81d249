"""`extractor.compare`: any two machines, results or targets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from extractor.budget import Budget
from extractor.errors import InputError
from extractor.files import PathLike
from extractor.labels import Label
from extractor.machines.base import Machine
from extractor.machines.finite import FiniteMachine
from extractor.machines.next_symbols import allowed_language, predicts
from extractor.targets.labelled import LabelledWords, compare_with_labels
from extractor.targets.predicate import Predicate
from extractor.targets.resolve import Target, needs_alphabet, refuse_wildcards, resolve_target, tokens_named
from extractor.verifying.equivalence import compare_machines
from extractor.verifying.subregular import Classification, classify_dfa
from extractor.verifying.verdict import Verdict
from extractor.verifying.word_tests import compare_on_words, word_set
from extractor.words import Alphabet, Word, token_ids

PREDICATE_LENGTH = 64


def compare(
    a: Any,
    b: Any,
    *,
    alphabet: Alphabet | None = None,
    symbols: PathLike | None = None,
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
    with Budget(max_states, timeout, progress=True).running() as budget:
        return _compare(a, b, alphabet, symbols, min_length, max_length, seed, budget)


def _compare(
    a: Any,
    b: Any,
    alphabet: Alphabet | None,
    symbols: PathLike | None,
    min_length: int | None,
    max_length: int | None,
    seed: int,
    budget: Budget,
) -> Verdict:
    given = [side.machine if isinstance(getattr(side, "machine", None), Machine) else side for side in (a, b)]
    tokens = list(token_ids(alphabet)) if alphabet is not None else []
    known = [None if needs_alphabet(side) else resolve_target(side, tokens, symbols) for side in given]
    for i in (0, 1):  # a built-in language over a and b takes on the other side's tokens
        own, other = known[i], known[1 - i]
        if own and other and isinstance(own.language, LabelledWords) and isinstance(other.language, Machine):
            known[i] = resolve_target(given[i], tokens or other.language.alphabet)  # which says how to split its words
        if own and other and own.origin == "built-in" and other.origin != "built-in" and not tokens:
            known[i] = resolve_target(given[i], other.language.alphabet)
    tokens = list(dict.fromkeys([*tokens, *(t for side in known if side for t in side.language.alphabet)]))
    for side in given:
        tokens = tokens_named(side, tokens)
    first, second = (found or resolve_target(side, tokens) for found, side in zip(known, given))
    if min_length is not None and min_length < 0:
        raise InputError(f"min_length cannot be negative, and is {min_length}.")
    least = max(getattr(side, "min_length", 0) for side in (a, b)) if min_length is None else min_length
    least = max(least, first.min_length, second.min_length)
    names = _name(first, "the first"), _name(second, "the second")
    left, right = _as_compared(a, first, second), _as_compared(b, second, first)

    def verdict_from(length: int) -> Verdict:
        return compare_languages(left, right, names, length, max_length, budget, np.random.default_rng(seed))

    verdict = verdict_from(least)
    if verdict and alphabet is None and not any(known):
        refuse_wildcards(given, tokens)
    if verdict.witness == () and verdict_from(1):
        hint = "; no other difference was found, and --min-length 1 leaves this one out."
        return replace(verdict, evidence=verdict.evidence[:-1] + hint)
    return verdict


def _as_compared(given: Any, own: Target, other: Target) -> Machine | Predicate | LabelledWords:
    """A result knows whether its model has an end symbol, which its machine shows only if some word can end."""
    is_result = isinstance(getattr(given, "machine", None), Machine)
    if is_result and getattr(other.language, "is_acceptor", True):
        return given.language
    return own.language


def target(name: Any, alphabet: Alphabet | None = None, symbols: PathLike | None = None) -> Machine:
    """The machine for a built-in name, a file, a regex or an automata-lib automaton."""
    language = language_of(name, alphabet, symbols)
    if not isinstance(language, Machine):
        raise InputError("A predicate has no machine. Give it to compare or extract as it is.")
    return language


def classify(
    language: Any, alphabet: Alphabet | None = None, *, symbols: PathLike | None = None, timeout: float | None = None
) -> Classification:
    """Place a DFA, a result or a target in the subregular hierarchy."""
    with Budget(timeout=timeout, progress=True).running() as budget:
        dfa = target(getattr(language, "language", language), alphabet, symbols)
        if not isinstance(dfa, FiniteMachine) or not dfa.is_acceptor:
            raise InputError(f"Only a DFA can be classified, and this is a {dfa.summary()}.")
        return classify_dfa(dfa, budget)


def language_of(name: Any, alphabet: Alphabet | None, symbols: PathLike | None = None) -> Machine | Predicate:
    if isinstance(getattr(name, "machine", None), Machine):
        return name.machine
    tokens = tokens_named(name, list(token_ids(alphabet)) if alphabet is not None else [])
    language = resolve_target(name, tokens, symbols).language
    if isinstance(language, LabelledWords):
        raise InputError(f"{name} holds labelled words, and this needs a machine or a language.")
    return language


def _name(target: Target, otherwise: str) -> str:
    return target.name if target.origin in ("built-in", "file", "regex") else otherwise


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
