"""Finds words for each of the network's outputs, however rare they are, and surrounds them with near misses.

Uniform words almost never lie in a language such as aⁿbⁿ. On them, a machine that rejects everything looks right.
"""

from typing import NamedTuple

import numpy as np

from extractor.budget import paced_closely
from extractor.machines.sampling import all_words, exhaustive_length, random_words
from extractor.querying.evidence import Evidence
from extractor.querying.task import Task
from extractor.word_arrays import distinct_values
from extractor.words import Symbols

# These were chosen by trial.
SHORT_WORDS = 512  # all the words of the greatest length that has no more
BEAM, MOST_SUCCESSORS = 200, 2000  # prefixes kept at each length, and extensions of them that are tried
CALLED_BEAM, MOST_CALLED = 64, 400  # the same where there is no hidden state, and each costs several calls
SUFFIX_LENGTHS = (1, 2, 4)  # of the suffixes whose scores stand in for a hidden state
DIMENSIONS = 24  # of a random projection, which keeps distances well enough to choose by
KEPT_WORDS = 600  # words that are taken from a search, or have near misses made of them, over all outputs
NEAR_MISSES = 800  # in each round
ROUNDS = 2  # so that near misses which have a rare output get near misses of their own
EDITS = ("change", "insert", "delete", "swap", "rotate", "splice", "append", "pump two pieces", "extrapolate")
LONGEST_PIECE = 4  # that an edit pumps
FARTHEST = 1e6  # features are cut off here, so that their distances stay finite
LEAST_RADIX_SORTED = 512
MOST_TABULATED = 512  # points, for which it is quicker to work out all the distances than those that are needed


class Found(NamedTuple):
    """Some prefixes of the words, and the output code of each."""

    words: np.ndarray
    rows: np.ndarray
    lengths: np.ndarray
    codes: np.ndarray


def add_network_words(evidence: Evidence, length: int, n_random: int, rng: np.random.Generator) -> None:
    """Words up to `length` that no machine had a part in: short ones, random ones and rare ones."""
    task = evidence.task
    evidence.add(all_words(task.n_tokens, exhaustive_length(task.n_tokens, SHORT_WORDS, length)))
    evidence.add(random_words(task.n_tokens, n_random, length, rng))
    evidence.add_words([word for words in _by_output(_diverse_words(task, length, rng), rng) for word in words])


def add_near_misses(evidence: Evidence, length: int, rng: np.random.Generator) -> None:
    """Edits of the words in the evidence, with as many for a rare output as for a common one."""
    for _ in range(ROUNDS):
        if seeds := _by_output(_words_in(evidence), rng):
            # All that an edit may need is drawn at once.
            outputs = rng.integers(len(seeds), size=NEAR_MISSES)
            sizes = np.array(list(map(len, seeds)))[outputs]
            first, second = rng.integers(sizes, size=(2, NEAR_MISSES))
            edits, tokens = rng.integers([[len(EDITS)], [evidence.task.n_tokens]], size=(2, NEAR_MISSES))
            draws = zip(*(column.tolist() for column in (outputs, first, second, edits, tokens)))
            evidence.add_words(
                [
                    _edited(seeds[output][i], EDITS[edit], seeds[output][j], token, chances)[:length]
                    for (output, i, j, edit, token), chances in zip(draws, rng.random((NEAR_MISSES, 4)).tolist())
                ]
            )


def _diverse_words(task: Task, length: int, rng: np.random.Generator) -> list[Found]:
    """Length by length, keep the prefixes whose hidden states lie furthest apart, and extend each by every token.

    A network tells apart the prefixes that can still go somewhere, and lumps the hopeless ones together.
    """
    oracle, n_tokens, runner = task.oracle, task.n_tokens, task.oracle.runner
    beam, most = (BEAM, MOST_SUCCESSORS) if runner else (CALLED_BEAM, MOST_CALLED)
    words = np.zeros((1, 0), dtype=np.int64)
    states = runner.start() if runner else None
    codes = oracle.last_codes(words)
    found = []
    for _ in range(length):
        task.budget.tick(f"looking for the network's rare words, at length {words.shape[1] + 1}")
        steps = np.arange(len(words) * n_tokens)
        if oracle.framing.head.predicts:
            steps = np.flatnonzero(codes[:, None] & oracle.framing.token_bits)
        if not len(steps):
            break
        parents, symbols = np.divmod(rng.permutation(steps)[:most], n_tokens)
        words = np.column_stack([words[parents], symbols])
        if runner:
            states = runner.step(runner.xp.rows(states, runner.xp.indices(parents)), runner.xp.indices(symbols))
            scores, features = runner.xp.to_numpy(runner.scores(states)), runner.xp.to_numpy(states)
        else:
            suffixes = (rng.integers(n_tokens, size=(1, n)).repeat(len(words), 0) for n in SUFFIX_LENGTHS)
            longer = [np.hstack([words, suffix]) for suffix in suffixes]
            oracle.expect(longer)
            scores = oracle.last_scores(words)
            features = np.hstack([scores, *map(oracle.last_scores, longer)])
        codes = oracle.codes_of(scores)
        if words.shape[1] >= task.min_length:
            found.append(Found(words, np.arange(len(words)), np.full(len(words), words.shape[1]), codes))
        if words.shape[1] == length:
            break
        kept = _furthest_apart(features, beam, rng)
        words, codes = words[kept], codes[kept]
        if runner:
            states = runner.xp.rows(states, runner.xp.indices(kept))
    return found


def _furthest_apart(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Farthest-point sampling: each row in turn is the furthest from all those before it."""
    if len(points) <= count:
        return np.arange(len(points))
    points = points.astype(np.float64).clip(-FARTHEST, FARTHEST)
    points[np.isnan(points)] = 0
    if points.shape[1] > DIMENSIONS:
        points = points @ rng.normal(size=(points.shape[1], DIMENSIONS))
    # Half the squared distance is a row of `left` times a column of `right`.
    halves, ones = (points**2).sum(1) / 2, np.ones(len(points))
    left, right = np.column_stack([-points, halves, ones]), np.vstack([points.T, ones, halves])
    table = left @ right if len(points) <= MOST_TABULATED else None
    gaps, chosen = np.full(len(points), np.inf), []
    for _ in range(count):
        row = gaps.argmax()
        chosen.append(row)
        np.minimum(gaps, left[row].dot(right) if table is None else table[row], out=gaps)
        gaps[row] = -np.inf
    return np.array(chosen)


def _words_in(evidence: Evidence) -> list[Found]:
    found = []
    for batch in paced_closely(evidence.batches):
        lengths, rows = batch.new.T[1:].nonzero()
        found.append(Found(batch.words, rows, lengths + 1, batch.codes[rows, lengths + 1]))
    return found


def _by_output(found: list[Found], rng: np.random.Generator) -> list[list[Symbols]]:
    """For each output, its share of KEPT_WORDS words. The lengths take turns, so that the few short words are kept."""
    sizes = [len(some.codes) for some in found]
    if not sum(sizes):
        return []
    part = np.repeat(np.arange(len(found)), sizes)
    rows, lengths, all_codes = (np.concatenate(column) for column in list(zip(*found))[1:])
    codes, outputs = distinct_values(all_codes)
    order = rng.permutation(len(outputs))
    order = order[_stable_order(rank_in_group((lengths * len(codes) + outputs)[order]))]
    order = order[rank_in_group(outputs[order]) <= KEPT_WORDS // len(codes)]
    seeds: list[list[Symbols]] = [[] for _ in codes]
    for i, row, length, output in zip(*(column[order].tolist() for column in (part, rows, lengths, outputs))):
        seeds[output].append(tuple(found[i].words[row, :length].tolist()))
    return seeds


def rank_in_group(groups: np.ndarray) -> np.ndarray:
    """For each entry, how many of its group come before it."""
    order = _stable_order(groups)
    result, ordered = np.empty_like(order), groups[order]
    result[order] = np.arange(len(groups)) - ordered.searchsorted(ordered)
    return result


def _stable_order(values: np.ndarray) -> np.ndarray:
    """numpy sorts 16-bit numbers by radix, which is several times as quick."""
    if len(values) < LEAST_RADIX_SORTED:
        return values.argsort(kind="stable")
    short = values.astype(np.int16)
    return (short if (short == values).all() else values).argsort(kind="stable")


def _edited(word: Symbols, edit: str, other: Symbols, token: int, chances: list[float]) -> Symbols:
    """`chances`, from 0 to 1, choose two places in the word, and the lengths of the pieces there."""
    i = int(chances[0] * len(word))
    head, tail = word[:i], word[i:]
    match edit:
        case "change":
            return (*head, token, *tail[1:])
        case "insert":
            return (*head, token, *tail)
        case "delete":
            return head + tail[1:]
        case "swap":
            return head + tail[:2][::-1] + tail[2:]
        case "rotate":
            return tail + head
        case "splice":
            return head + other + tail
        case "append":
            return word + other
        case "pump two pieces":
            i, j = sorted([i, int(chances[1] * len(word))])
            first, second = (1 + int(chance * LONGEST_PIECE) for chance in chances[2:])
            return word[:i] + word[i:j][:first] + word[i:j] + word[j:][:second] + word[j:]
        case _:
            return _extrapolated(*sorted([word, other], key=len))


def _extrapolated(shorter: Symbols, longer: Symbols) -> Symbols:
    """Pump every piece that the longer word has put into the shorter: abc and aabbcc give aaabbbccc."""
    result: list[int] = []
    piece: list[int] = []
    matched = 0
    for symbol in longer:
        if shorter[matched : matched + 1] == (symbol,):
            result += [*piece, *piece, symbol]
            matched, piece = matched + 1, []
        else:
            piece.append(symbol)
    return (*result, *piece, *piece)
