"""Compares two machines of any kinds."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from extractor.budget import Budget
from extractor.errors import InputError
from extractor.machines.base import Label, Machine, show_output
from extractor.machines.exact_counter import ExactCounterMachine
from extractor.machines.finite import FiniteMachine
from extractor.machines.sampling import guided_words, random_words
from extractor.machines.search import Side, search_pairs
from extractor.machines.verdict import Verdict, different, from_length
from extractor.words import Word, counted

TRUTH = {"accept": "1", "true": "1", "reject": "0", "false": "0"}
MOST_EXACT_PAIRS = 20_000
LONG_LENGTHS = (30, 100, 400)


def same_output(a: Label, b: Label) -> bool:
    """Files hold outputs as text, so the class 1 is the class "1", and accepting is "1" or "true"."""
    if type(a) is type(b):
        return a == b
    return a is not None and b is not None and _as_text(a) == _as_text(b)


def compare_machines(
    a: Machine,
    b: Machine,
    names: tuple[str, str] = ("the first", "the second"),
    min_length: int = 0,
    budget: Budget | None = None,
    seed: int = 0,
) -> Verdict:
    """Over the union of the two alphabets, at every length from `min_length`."""
    budget = budget or Budget()
    _require_like_outputs(a, b, names)
    alphabet = tuple(dict.fromkeys((*a.alphabet, *b.alphabet)))
    sides = Side(a, alphabet), Side(b, alphabet)
    finite = isinstance(a, FiniteMachine) and isinstance(b, FiniteMachine)
    unreduced = isinstance(a, ExactCounterMachine) or isinstance(b, ExactCounterMachine)
    most = min(budget.max_states, MOST_EXACT_PAIRS) if unreduced else budget.max_states
    if finite:
        most = max(most, 2 * (a.n_states + b.n_states))

    def differ(word: Word, shortest: bool) -> Verdict:
        return different(word, names, (sides[0].run(word), sides[1].run(word)), shortest)

    found = search_pairs(*sides, alphabet, same_output, min_length, most, budget)
    if found.witness is not None:
        return differ(found.witness, True)
    if found.complete:
        pairs = counted(found.pairs, "pair")
        return Verdict("equal", None, f"Proved for all {from_length(min_length)}, by checking the {pairs} of states that they reach.")
    if finite:
        raise budget.too_many_states()
    witness, tested = _test_long_words(a, b, min_length, budget, np.random.default_rng(seed))
    if witness is not None:
        return differ(witness, len(witness) == found.length + 1)
    return Verdict(
        "agrees",
        None,
        f"No difference on any of the {from_length(min_length)} up to length {found.length:,}, nor along "
        f"{tested:,} longer words up to length {LONG_LENGTHS[-1]}.",
    )


def mismatches(
    a: tuple[np.ndarray, list[Label]],
    b: tuple[np.ndarray, list[Label]],
    same: Callable[[Label, Label], bool] = same_output,
) -> np.ndarray:
    """Where two results of `along` differ."""
    table = np.array([[not same(x, y) for y in b[1]] for x in a[1]], dtype=bool)
    return table.reshape(len(a[1]), len(b[1]))[a[0], b[0]]


def first_mismatches(words: np.ndarray, wrong: np.ndarray, min_length: int = 0) -> list[tuple[int, ...]]:
    """For each word that has one, its shortest prefix at which `wrong` is set. Shortest first."""
    wrong = wrong[:, min_length:]
    rows = np.flatnonzero(wrong.any(1))
    lengths = wrong[rows].argmax(1) + min_length if len(rows) else rows
    return by_length(tuple(word[:n]) for word, n in zip(words[rows].tolist(), lengths.tolist()))


def by_length(words: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
    return sorted(set(words), key=lambda word: (len(word), word))


def _test_long_words(
    a: Machine, b: Machine, min_length: int, budget: Budget, rng: np.random.Generator
) -> tuple[Word | None, int]:
    shared, tested = [token for token in a.alphabet if token in b.alphabet], 0
    places = [np.array([m.alphabet.index(token) for token in shared]) for m in (a, b)]
    for length in LONG_LENGTHS if shared else ():
        budget.tick(f"comparing on words of length {length}")
        batches = [random_words(len(shared), 200, length, rng)]
        for machine, place in zip((a, b), places):
            if isinstance(machine, FiniteMachine) and machine.n_states < 10_000 and len(place) == len(machine.alphabet):
                batches.append(np.argsort(place)[guided_words(machine, 200, length, rng)])
        words = np.concatenate(batches)
        tested += len(words)
        found = first_mismatches(words, mismatches(a.along(places[0][words]), b.along(places[1][words])), min_length)
        if found:
            return tuple(shared[s] for s in found[0]), tested
    return None, tested


def _as_text(label: Label) -> str:
    text = show_output(label)
    return TRUTH.get(text.lower(), text)


def _require_like_outputs(a: Machine, b: Machine, names: tuple[str, str]) -> None:
    for (one, other), (name, other_name) in zip([(a, b), (b, a)], [names, names[::-1]]):
        if one.is_acceptor and isinstance(other, FiniteMachine):
            odd = [label for label in other.labels if label is not None and _as_text(label) not in ("0", "1")]
            if odd:
                raise InputError(
                    f"These cannot be compared: {name} accepts or rejects, and {other_name} has outputs such as "
                    f"{show_output(odd[0])}. For a model, choose its outputs with --head and --classes."
                )
