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
    # A column for each solution, so that a step along a word works on all of them at once.
    rises = np.zeros((len(modes.table) * modes.n_tokens, 2), dtype=np.int8)
    ends, unbalanced, sizes = np.array([[0, -1], [0, 0], [0, 0]], dtype=np.int16)
    values, known = np.arange(-largest, largest + 1, dtype=np.int8), set[int]()
    paths = [row[:length].tolist() for row, length in zip(modes.edges_along(sample.words), sample.lengths)]
    for seen, path in enumerate(paths, 1):
        keep_time()
        for t, edge in enumerate(path):
            if edge not in known:
                known.add(edge)
                kept = sizes.argsort(kind="stable")[:BEAM]
                before = rises[path[:t]].sum(0, dtype=np.int32)[kept, None]
                doomed = before + values < (ends[kept, None] if t + 1 == len(path) else 0)
                parents, chosen = (unbalanced[kept, None] + doomed <= UNBALANCED_SHARE * seen).nonzero()
                kept, value = kept[parents], values[chosen]
                rises, ends, unbalanced, sizes = rises.take(kept, 1), ends[kept], unbalanced[kept], sizes[kept] + abs(value)
                rises[edge] = value
        last, lowest, _ = _heights(rises, path)
        unbalanced = unbalanced + ((last != ends) | (lowest < 0))
        alive = (unbalanced <= UNBALANCED_SHARE * seen).nonzero()[0]
        if len(alive) < len(ends):
            rises, ends, unbalanced, sizes = rises.take(alive, 1), ends[alive], unbalanced[alive], sizes[alive]
    kept = sizes.argsort(kind="stable")[:BEAM]
    rises, unbalanced = rises.take(kept, 1), unbalanced[kept]
    peaks = np.array([_heights(rises, path)[2] for path in paths])
    # A height that is no greater in long words than in short ones only does the work of states.
    grows = (peaks.max(0) > peaks.min(0)) & (peaks.max(0) > rises.max(0))
    return rises.T[grows & (unbalanced <= UNBALANCED_SHARE * (peaks > 0).sum(0))][:RANKED].astype(np.int64)


def _heights(rises: np.ndarray, path: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each solution: the height after the path, the lowest before that, and the highest after any of its edges."""
    heights = rises[path].astype(np.min_scalar_type(-LARGEST_RISE * len(path) - 1))
    for before, after in itertools.pairwise(heights):  # several times as quick as cumsum along this axis
        after += before
    return heights[-1], heights[:-1].min(0, initial=0), heights.max(0)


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
