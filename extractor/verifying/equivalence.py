"""Compares two machines of any kinds."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from extractor.budget import Budget
from extractor.errors import InputError, TooLarge
from extractor.labels import Label, _as_text, same_output, show_output
from extractor.machines.base import Machine
from extractor.machines.counter import CounterMachine
from extractor.machines.counter_invariants import prove_equal
from extractor.machines.finite import FiniteMachine
from extractor.machines.sampling import block_words, leading_words, random_words
from extractor.verifying.product_search import Side, search_arrays, search_pairs
from extractor.verifying.verdict import Verdict, different, from_length
from extractor.words import Word, counted

FIRST_PAIRS = 20_000  # searched one at a time, where there may be no end to them
PAIRS_PER_STATE = 3  # of max_states, for the search of counter machines in arrays
FIRST_SHARE = 10  # one in this many of those, where a proof and the search in arrays follow
LONG_LENGTHS = (30, 100, 400)
LONGEST = 100_000  # of a random word, or of a run in a word
MOST_BOUNDS = 4  # large bounds in guards, each of which gets runs just long enough to pass it
MOST_WORDS, MOST_SYMBOLS = 400, 40_000  # of each kind, at one length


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
    require_like_outputs(a, b, names)
    alphabet = tuple(dict.fromkeys((*a.alphabet, *b.alphabet)))
    sides = Side(a, alphabet), Side(b, alphabet)
    finite = isinstance(a, FiniteMachine) and isinstance(b, FiniteMachine)
    most = max(budget.max_states, 2 * (a.n_states + b.n_states)) if finite else min(budget.max_states, FIRST_PAIRS)
    scope = from_length(min_length)

    def differ(word: Word, shortest: bool) -> Verdict:
        return different(word, names, (sides[0].run(word), sides[1].run(word)), shortest)

    tabular = [m for m in (a, b) if isinstance(m, FiniteMachine | CounterMachine)]
    if len(tabular) == 2 and not finite:
        most //= FIRST_SHARE
    found = search_pairs(*sides, alphabet, same_output, min_length, most, budget)
    if found.witness is not None:
        return differ(found.witness, True)
    if found.complete:
        return Verdict(
            "equal",
            None,
            f"Proved for all {scope}, by checking the {counted(found.pairs, 'pair')} of states that they reach.",
        )
    if finite and most > budget.max_states:
        raise TooLarge(
            f"Stopped at {most:,} pairs of states, twice as many as the two machines have states. "
            "Raise --max-states above that."
        )
    if finite:
        raise budget.too_many_states()
    runs: list[int] = []
    if len(tabular) == 2:
        tabular = [m.over(alphabet) for m in tabular]
        invariant = prove_equal(tabular[0], tabular[1], same_output, min_length, budget)
        if invariant is not None:
            return Verdict(
                "equal",
                None,
                f"Proved for all {scope}, by an inductive invariant that z3 checked.",
                proof=invariant,
            )
        found = search_arrays(
            tabular[0], tabular[1], same_output, min_length, PAIRS_PER_STATE * budget.max_states, budget
        )
        if found.witness is not None:
            return differ(found.witness, True)
        bounds = {abs(test.bound) for m in tabular for test in getattr(m, "tests", ())}
        runs = sorted(bound + 1 for bound in bounds if LONG_LENGTHS[-1] < bound < LONGEST)[:MOST_BOUNDS]
    witness, tested, longest = _test_long_words(a, b, runs, min_length, budget, np.random.default_rng(seed))
    if witness is not None:
        return differ(witness, len(witness) == max(found.length + 1, min_length))
    if found.length >= min_length:
        evidence = f"on any of the {scope} up to length {found.length:,}, nor along {tested:,} more words"
    elif tested:
        evidence = f"on the {scope} along {tested:,} words"
    else:
        raise TooLarge(f"No proof was found, and no word as long as {min_length:,} was tested. Lower --min-length.")
    return Verdict("agrees", None, f"No difference {evidence} up to length {longest:,}. No proof was found.")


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
    a: Machine, b: Machine, runs: list[int], min_length: int, budget: Budget, rng: np.random.Generator
) -> tuple[Word | None, int, int]:
    """A witness if there is one, how many words were tried, and the length of the longest."""
    columns = [{token: i for i, token in enumerate(m.alphabet)} for m in (a, b)]
    shared, tested, longest = [token for token in a.alphabet if token in columns[1]], 0, 0
    places = [np.array([own[token] for token in shared]) for own in columns]
    lengths = list(LONG_LENGTHS)
    if LONG_LENGTHS[-1] < min_length <= LONGEST:
        lengths.append(min_length + LONG_LENGTHS[0])
    for length in [*lengths, *runs] if shared else ():
        budget.tick(f"making words of length {length:,}")
        batches = [block_words(len(shared), length)]
        if length in lengths:
            count = max(1, min(MOST_WORDS, MOST_SYMBOLS // length))
            led = [
                np.argsort(p)[leading_words(m, count, length, rng)]
                for m, p in zip((a, b), places)
                if len(p) == len(m.alphabet)
            ]
            batches.insert(0, np.concatenate([random_words(len(shared), count, length, rng), *led]))
        for words in batches:
            if words.shape[1] < min_length:
                continue
            budget.tick(f"comparing on words of length {words.shape[1]:,}")
            tested, longest = tested + len(words), max(longest, words.shape[1])
            wrong = mismatches(a.along(places[0][words]), b.along(places[1][words]))
            if found := first_mismatches(words, wrong, min_length):
                return tuple(shared[s] for s in found[0]), tested, longest
    return None, tested, longest


def require_like_outputs(a: Machine, b: Machine, names: tuple[str, str]) -> None:
    for (one, other), (name, other_name) in zip([(a, b), (b, a)], [names, names[::-1]]):
        if one.is_acceptor and isinstance(other, FiniteMachine | CounterMachine):
            odd = [label for label in other.labels if label is not None and _as_text(label) not in ("0", "1")]
            if odd:
                raise InputError(
                    f"These cannot be compared: {name} accepts or rejects, and {other_name} has outputs such as "
                    f"{show_output(odd[0])}. For a model, choose its outputs with --head and --classes."
                )
