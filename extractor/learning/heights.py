"""Which tokens raise a counter or a stack, and which lower it.

Words that leave the memory empty are balanced: what their tokens add to its height sums to zero, and no prefix
takes it below. Each such word is an equation on what the tokens add, and a few words leave few small solutions.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from extractor.budget import keep_time
from extractor.learning.modes import Modes, Sample
from extractor.learning.rpni import PrefixTree

# These bound the search, and were chosen by trial.
LARGEST_RISE = 3  # that one token gives a counter
BEAM, RANKED, KEPT = 3000, 200, 2  # solutions that are carried from word to word, that are ranked, and that are given
UNBALANCED_SHARE = 0.3  # of the words, which may be the network's slips
NEVER = 2 * LARGEST_RISE + 1  # no rise is written as this


@dataclass(frozen=True)
class Heights:
    modes: Modes
    rises: tuple[int, ...]  # for each edge of the modes


def counter_heights(sample: Sample, modes: Modes) -> list[Heights]:
    """The likeliest first: those under which a zero says most about the next token."""
    edges = modes.edges_along(sample.words)
    rises = _balancing(sample, modes, LARGEST_RISE)
    rises = rises[np.gcd.reduce(rises, 1) == 1]
    return _likeliest(sample, modes, rises, np.pad(rises[:, edges].cumsum(2), ((0, 0), (0, 0), (1, 0))) > 0)


def stack_heights(sample: Sample, modes: Modes) -> list[Heights]:
    """The likeliest first: those under which the top says most about the next token. A bracket that is ignored
    balances too, but then its closing comes as a surprise."""
    edges = modes.edges_along(sample.words)
    rises = _balancing(sample, modes, 1)
    steps = rises[:, edges].reshape(-1, edges.shape[1])
    tops = tops_along(steps, np.tile(edges + 1, (len(rises), 1)))
    return _likeliest(sample, modes, rises, tops.reshape(len(rises), *sample.following.shape))


def tops_along(rises: np.ndarray, pushed: np.ndarray) -> np.ndarray:
    """The top after each of length + 1 prefixes, given what each token adds to the height, and would push."""
    rows, heights = np.arange(len(rises)), np.zeros(len(rises), dtype=np.int64)
    stacks, tops = np.zeros((2, len(rises), rises.shape[1] + 1), dtype=np.int64)
    for t, rise in enumerate(rises.T):
        heights = (heights + rise).clip(0)
        stacks[rows, heights] = tops[:, t + 1] = np.where(rise > 0, pushed[:, t], stacks[rows, heights])
    return tops


def _balancing(sample: Sample, modes: Modes, largest: int) -> np.ndarray:
    """(solutions, edges), the smallest first. Word by word, each edge that is new takes every value.

    The last token may go one below zero, if it does so in all the words, as in Polish notation.
    """
    rises = np.zeros((2, len(modes.table) * modes.n_tokens), dtype=np.int8)
    ends, unbalanced, sizes = np.array([[0, -1], [0, 0], [0, 0]], dtype=np.int16)
    values, known = np.arange(-largest, largest + 1, dtype=np.int8), set[int]()
    paths = [row[:length].tolist() for row, length in zip(modes.edges_along(sample.words), sample.lengths)]
    for seen, path in enumerate(paths, 1):
        keep_time()
        # Within a word, a solution is a row of `rises` together with a value for each new edge.
        rows, new = np.arange(len(ends)), dict[int, np.ndarray]()
        height, lowest = np.zeros((2, len(ends)), dtype=np.int16)
        for t, edge in enumerate(path):
            np.minimum(lowest, height, out=lowest)
            if edge not in known:
                known.add(edge)
                kept = sizes.argsort(kind="stable")[:BEAM]
                doomed = height[kept, None] + values < (ends[kept, None] if t + 1 == len(path) else 0)
                alive = np.flatnonzero(unbalanced[kept, None] + doomed <= int(UNBALANCED_SHARE * seen))
                kept, value = kept.repeat(len(values))[alive], np.tile(values, len(kept))[alive]
                rows, height, lowest, ends, unbalanced, sizes = (
                    array[kept] for array in (rows, height, lowest, ends, unbalanced, sizes)
                )
                new = {other: array[kept] for other, array in new.items()} | {edge: value}
                sizes += abs(value)
            height += new[edge] if edge in new else rises[:, edge][rows if new else slice(None)]
        unbalanced += (height != ends) | (lowest < 0)
        alive = np.flatnonzero(unbalanced <= int(UNBALANCED_SHARE * seen))
        if new or len(alive) < len(ends):
            rises, ends, unbalanced, sizes = rises.take(rows[alive], 0), ends[alive], unbalanced[alive], sizes[alive]
            for edge, value in new.items():
                rises[:, edge] = value[alive]
    kept = sizes.argsort(kind="stable")[:BEAM]
    rises, unbalanced = rises[kept].T.copy(), unbalanced[kept]
    peaks = np.array([_peaks(rises, path) for path in paths])
    # A height that is no greater in long words than in short ones only does the work of states.
    grows = (peaks.max(0) > peaks.min(0)) & (peaks.max(0) > rises.max(0))
    return rises.T[grows & (unbalanced <= UNBALANCED_SHARE * (peaks > 0).sum(0))][:RANKED].astype(np.int64)


def _peaks(rises: np.ndarray, path: list[int]) -> np.ndarray:
    """For each solution, the greatest height after any edge of the path."""
    heights = rises[path].astype(np.int16)
    for before, after in itertools.pairwise(heights):  # several times as quick as cumsum along this axis
        after += before
    return heights.max(0)


def _likeliest(sample: Sample, modes: Modes, rises: np.ndarray, views: np.ndarray) -> list[Heights]:
    """`views` (solutions, words, length + 1) is what each memory shows. It is read beside the last edge, so that a
    memory gets no credit for what a state could tell."""
    if not len(rises):
        return []
    last = np.pad(modes.edges_along(sample.words) + 1, ((0, 0), (1, 0)))
    saved = sample.bits_given(last[None]) - sample.bits_given(views * (last.max() + 1) + last)
    best = (np.abs(rises).sum(1) - saved).argsort(kind="stable")[:KEPT]
    return list(dict.fromkeys(_with_fewest_modes(sample, modes, rises[i]) for i in best if saved[i] > 0))


def _with_fewest_modes(sample: Sample, modes: Modes, rises: np.ndarray) -> Heights:
    """Most modes were told apart for reasons that have nothing to do with the height."""
    tree, n = PrefixTree(), modes.n_tokens
    steps = rises[modes.edges_along(sample.words)] + LARGEST_RISE
    for word, own, length in zip(sample.words.tolist(), steps.tolist(), sample.lengths.tolist()):
        tree.add(word[: length - 1], word[:length], own[:length])
    merged = tree.merged(len(modes.table), NEVER)
    if merged is None:
        return Heights(modes, tuple(rises.tolist()))
    table = tuple(tuple(row.get(token, mode) for token in range(n)) for mode, row in enumerate(merged[0]))
    return Heights(Modes(table), tuple(row.get(a, LARGEST_RISE) - LARGEST_RISE for row in merged[1] for a in range(n)))
