"""Breadth-first search of the pairs of configurations that two machines reach on one word."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from extractor.budget import Budget, paced
from extractor.labels import same_output
from extractor.machines import ArrayMachine
from extractor.machines.crawl import Crawl
from extractor.verifying.sides import Side
from extractor.words import Word

CHUNK = 8192  # outputs between two ticks
VALUES_AT_ONCE = 2**18  # of the configurations that are stepped between two ticks
# The search in arrays goes as deep as a few times the largest bound or the number of states, within these limits.
LEAST_DEPTH, MOST_DEPTH, DEPTH_PER_BOUND = 4000, 50_000, 4


@dataclass(frozen=True)
class Searched:
    witness: Word | None
    length: int  # every word up to this length was covered
    pairs: int
    complete: bool  # no pair is left, so every length was covered


def search_pairs(a: Side, b: Side, min_length: int, most_pairs: int, budget: Budget) -> Searched:
    """Stops at a first shortest witness, when no pair is left, or at the level that passes `most_pairs`."""

    # A pair that is met on too short a word is not checked, so it is kept apart by the symbols still to come.
    def successors(nodes: Sequence[Any]) -> Iterator[Iterable[Any]]:
        ps, qs, lacking = zip(*nodes)
        for row_a, row_b, count in zip(a.successors(ps), b.successors(qs), lacking):
            yield zip(row_a, row_b, itertools.repeat(max(count - 1, 0)))

    def tick(pairs: int) -> None:
        budget.tick(f"comparing: {pairs:,} pairs of configurations, words of length {length}")

    search = Crawl([(a.own.start, b.own.start, min_length)], successors, most_pairs + CHUNK, tick)
    for length, level in enumerate(search.levels()):
        if length >= min_length:
            for offset in range(level.start, level.stop, CHUNK):
                tick(level.stop)
                ps, qs, _ = zip(*search.nodes[offset : offset + CHUNK])
                for number, outputs in enumerate(zip(a.outputs(ps), b.outputs(qs)), offset):
                    if not same_output(*outputs):
                        return Searched(tuple(a.alphabet[s] for s in search.path_to(number)), length, level.stop, False)
        if level.stop > most_pairs:  # the crawl has room for a chunk more, so this level may be whole
            return Searched(None, length if search.complete else length - 1, level.stop, False)
    return Searched(None, length, len(search.nodes), search.complete)


def search_arrays(a: ArrayMachine, b: ArrayMachine, min_length: int, most_pairs: int, budget: Budget) -> Searched:
    """The same search, for millions of pairs. They are told apart by a hash, so running out of them is no proof."""
    n_tokens, split = len(a.alphabet), 1 + a.n_counters
    differ = np.array([[not same_output(x, y) for y in b.labels] for x in paced(a.labels)])
    wanted = max(DEPTH_PER_BOUND * max(a.bounds | b.bounds, default=0), 2 * (a.n_states + b.n_states))
    depth = min(max(LEAST_DEPTH, wanted), MOST_DEPTH)
    level = np.zeros((1, split + 1 + b.n_counters), dtype=np.int64)
    mixer = np.random.default_rng(0).integers(2**62, size=level.shape[1]) * 2 + 1
    seen: set[int] = set()
    parents: list[Any] = []
    at_once = max(1, VALUES_AT_ONCE // (n_tokens * level.shape[1]))
    while len(level) and len(seen) < most_pairs and len(parents) < depth:
        checked = len(parents) + 1 >= min_length
        if len(parents) < min_length:
            seen.clear()  # a pair that was met on too short a word has not been checked yet
        following, kept, place_type = [], [], np.min_scalar_type(len(level) * n_tokens)
        for offset in range(0, len(level), at_once):
            budget.tick(f"comparing: {len(seen):,} pairs of configurations, words of length {len(parents):,}")
            part = level[offset : offset + at_once]
            places = np.arange(len(part) * n_tokens)
            left = a.branch(part[:, :split]).reshape(len(places), -1)
            right = b.branch(part[:, split:]).reshape(len(places), -1)
            if checked:
                wrong = differ[a.codes_of(left), b.codes_of(right)]
                if wrong.any():
                    witness = _word_to(int(wrong.argmax()), [*parents, places + offset * n_tokens], a.alphabet)
                    return Searched(witness, len(parents), len(seen), False)
                places = places[~(a.is_sink[left[:, 0]] & b.is_sink[right[:, 0]])]
            if len(seen) < most_pairs:  # otherwise this level is the last, and its pairs need not be kept
                rows = np.hstack([left, right])[places]
                new = _first_met(rows, mixer, seen)
                following.append(rows[new])
                kept.append((places[new] + offset * n_tokens).astype(place_type))
        parents.append(np.concatenate(kept))
        level = np.concatenate(following)
    return Searched(None, len(parents), len(seen), False)


def _word_to(place: int, parents: Sequence[np.ndarray], alphabet: Sequence[str]) -> Word:
    """`parents` has, for each level, the place of each pair among the successors of the level before."""
    word = []
    for places in reversed(parents):
        place, symbol = divmod(int(places[place]), len(alphabet))
        word.append(alphabet[symbol])
    return tuple(reversed(word))


def _first_met(rows: np.ndarray, mixer: np.ndarray, seen: set[int]) -> list[int]:
    """The places of the rows whose hashes are new. Those are added to `seen`."""
    # Products wrap around, which loses the high bits of large counters, so those are also added in lower down.
    keys = ((rows + (rows >> 32)) @ mixer).tolist()
    return [i for i, key in enumerate(keys) if key not in seen and not seen.add(key)]  # type: ignore[func-returns-value]
