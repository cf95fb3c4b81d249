"""Compares two machines of any kinds: search their stacks or their product, then try provers, then test long words."""

import math
from collections.abc import Iterator

import numpy as np

from extractor.budget import Budget
from extractor.errors import InputError, TooLarge
from extractor.labels import same_output, show_output
from extractor.machines import ArrayMachine, FiniteMachine, Machine, PushdownMachine
from extractor.machines.sampling import block_words
from extractor.verifying.product_search import search_arrays, search_pairs
from extractor.verifying.sides import Side
from extractor.verifying.stack_product import StackSearched, search_stacks
from extractor.verifying.verdict import Names, Verdict, different, from_length, proved
from extractor.verifying.word_tests import find_witness, sampled_words
from extractor.words import Word, counted, joint_alphabet, word_over

# These keep a comparison that finds no proof to some seconds.
FIRST_PAIRS = 20_000  # searched one at a time, where there may be no end to them
FIRST_SHARE = 10  # one in this many of those, where there is also a search in arrays or of stacks
PAIRS_PER_STATE = 3  # of max_states, for the search in arrays
LONG_LENGTHS = (30, 100, 400)
LONGEST_WORD = 100_000  # of a random word, or of a run in a word
MOST_BOUNDS = 4  # large bounds in guards, each of which gets runs just long enough to pass it
MOST_WORDS, MOST_SYMBOLS = 400, 40_000  # of each kind, at one length


def compare_machines(
    a: Machine,
    b: Machine,
    names: Names = ("the first", "the second"),
    min_length: int = 0,
    budget: Budget | None = None,
    seed: int = 0,
) -> Verdict:
    """Over the union of the two alphabets, at every length from `min_length`."""
    budget = budget or Budget()
    require_like_outputs(a, b, names)
    alphabet = joint_alphabet(a.alphabet, b.alphabet)
    left, right = Side(a, alphabet), Side(b, alphabet)

    def differ(word: Word, shortest: bool = True) -> Verdict:
        return different(word_over(word, alphabet), names, (left.run(word), right.run(word)), shortest)

    has_stack = isinstance(a, PushdownMachine) or isinstance(b, PushdownMachine)
    stacks = search_stacks(a, b, min_length, budget) if has_stack else StackSearched()
    if stacks.complete and stacks.witness is not None:
        return differ(stacks.witness)
    if stacks.complete:
        situations = counted(stacks.situations, "situation")
        return proved(min_length, f"checking the {situations} that they reach on a stack that they share")

    most = _most_pairs(a, b, budget)
    found = search_pairs(left, right, min_length, most, budget)
    if found.witness is not None:
        return differ(found.witness)
    if stacks.witness is not None:
        return differ(stacks.witness, len(stacks.witness) == max(found.length + 1, min_length))
    if found.complete:
        return proved(min_length, f"checking the {counted(found.pairs, 'pair')} of states that they reach")
    if isinstance(a, FiniteMachine) and isinstance(b, FiniteMachine):
        if most <= budget.max_states:
            raise budget.too_many_states()
        why = "twice as many as the two machines have states"
        raise TooLarge(f"Stopped at {most:,} pairs of states, {why}. Raise --max-states above that.")

    for kind in dict.fromkeys([type(a), type(b)]):
        if proof := kind.prove_equal(a, b, min_length, budget):
            return proved(min_length, *proof)

    runs: list[int] = []
    if isinstance(a, ArrayMachine) and isinstance(b, ArrayMachine):
        most = PAIRS_PER_STATE * budget.max_states
        found = search_arrays(a.over(alphabet), b.over(alphabet), min_length, most, budget)
        if found.witness is not None:
            return differ(found.witness)
        runs = sorted(n + 1 for n in a.bounds | b.bounds if LONG_LENGTHS[-1] < n < LONGEST_WORD)[:MOST_BOUNDS]

    shared = [token for token in a.alphabet if token in b.alphabet]
    shapes: list[tuple[int, ...]] = []

    def batches() -> Iterator[np.ndarray]:
        for words in _long_words(shared, (a, b), runs, min_length, budget, np.random.default_rng(seed)):
            if words.shape[1] >= min_length:
                shapes.append(words.shape)
                yield words

    word = find_witness(Side(a, shared), Side(b, shared), batches(), min_length, math.inf, budget, "comparing")
    if word is not None:
        return differ(word, len(word) == max(found.length + 1, min_length))
    return _agreeing(found.length, shapes, min_length)


def require_like_outputs(a: Machine, b: Machine, names: Names) -> None:
    for (one, other), (name, other_name) in zip([(a, b), (b, a)], [names, names[::-1]]):
        odd = [x for x in other.labels if not (x is None or same_output(x, True) or same_output(x, False))]
        if one.is_acceptor and odd:
            raise InputError(
                f"These cannot be compared: {name} accepts or rejects, and {other_name} has outputs such as "
                f"{show_output(odd[0])}. For a model, choose its outputs with --head and --classes."
            )


def _most_pairs(a: Machine, b: Machine, budget: Budget) -> int:
    if isinstance(a, FiniteMachine) and isinstance(b, FiniteMachine):
        return max(budget.max_states, 2 * (a.n_states + b.n_states))
    most = min(budget.max_states, FIRST_PAIRS)
    is_followed = all(isinstance(side, ArrayMachine | PushdownMachine) for side in (a, b))
    return most // FIRST_SHARE if is_followed else most


def _long_words(
    tokens: list[str],
    guides: tuple[Machine, ...],
    runs: list[int],
    least: int,
    budget: Budget,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    if not tokens:
        return
    lengths = list(LONG_LENGTHS)
    if LONG_LENGTHS[-1] < least <= LONGEST_WORD:
        lengths.append(least + LONG_LENGTHS[0])
    for length in [*lengths, *runs]:
        budget.tick(f"making words of length {length:,}")
        if length in lengths:
            yield sampled_words(tokens, max(1, min(MOST_WORDS, MOST_SYMBOLS // length)), length, rng, guides)
        yield block_words(len(tokens), length)


def _agreeing(searched: int, shapes: list[tuple[int, ...]], min_length: int) -> Verdict:
    """Every word up to the length `searched` was covered, and batches of these shapes were tested."""
    scope, tested = from_length(min_length), sum(count for count, _ in shapes)
    if searched >= min_length:
        evidence = f"on any of the {scope} up to length {searched:,}, nor along {tested:,} more words"
    elif tested:
        evidence = f"on the {scope} along {tested:,} words"
    else:
        raise TooLarge(f"No proof was found, and no word as long as {min_length:,} was tested. Lower --min-length.")
    longest = max((length for _, length in shapes), default=0)
    return Verdict("agrees", None, f"No difference {evidence} up to length {longest:,}. No proof was found.")
