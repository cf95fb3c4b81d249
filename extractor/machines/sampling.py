"""Test words that no machine guides, as arrays of symbols with a word in each row."""

import itertools

import numpy as np

MOST_BLOCKS = 4  # runs in one of `block_words`
MOST_ORDERS, KEPT_ORDERS = 4096, 64  # of their tokens: looked at, and kept for having the most different tokens
# These shape the random words and were chosen by trial. No verdict rests on their values.
PALETTE, SKEW = 8, 3  # a skewed word picks among so many tokens, by a uniform number to this power
LONGEST_PERIOD = 5


def exhaustive_length(n_tokens: int, most_words: int, most_length: int) -> int:
    """The greatest length at which all words can be listed."""
    length = 0
    while length < most_length and n_tokens ** (length + 1) <= most_words:
        length += 1
    return length


def all_words(n_tokens: int, length: int) -> np.ndarray:
    words = np.zeros((n_tokens**length, length), dtype=np.int64)
    for t in range(length):
        words.reshape(n_tokens**t, n_tokens, -1, length)[..., t] = np.arange(n_tokens)[:, None]
    return words


def distinct(words: np.ndarray) -> np.ndarray:
    if not words.size:
        return words[:1]
    rows = np.ascontiguousarray(words).view(f"V{words.itemsize * words.shape[1]}").ravel().tolist()  # as bytes
    places = dict(zip(rows, range(len(rows))))
    return words if len(places) == len(words) else words.take(list(places.values()), 0)


def block_words(n_tokens: int, run: int) -> np.ndarray:
    """Runs of one length, such as aⁿbⁿcⁿ, and then a few symbols more of the last token."""
    blocks = max(min(n_tokens, MOST_BLOCKS), 2)
    orders = itertools.product(range(n_tokens), repeat=blocks)
    changing = (order for order in orders if n_tokens == 1 or all(a != b for a, b in itertools.pairwise(order)))
    chosen = sorted(itertools.islice(changing, MOST_ORDERS), key=lambda order: -len(set(order)))[:KEPT_ORDERS]
    return np.pad(np.array(chosen).repeat(run, 1), ((0, 0), (0, 2)), mode="edge")


def draw(odds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A column for each row of `odds`, chosen in proportion to it."""
    ends = odds.cumsum(-1)
    return (ends < rng.random((*odds.shape[:-1], 1)) * ends[..., -1:]).sum(-1)


def random_words(n_tokens: int, count: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """Uniform words, and words with skewed odds, long runs, runs of one length, or a repeated pattern."""
    words = rng.integers(n_tokens, size=(count, length))
    positions = np.arange(length)
    skewed, runs, periodic, blocks = words[1::4], words[2::4], words[3::8], words[7::8]
    changed = rng.integers(1, max(n_tokens, 2), size=blocks.shape).cumsum(1) + blocks[:, :1]
    run_length = ((length / 2 + 1) ** rng.uniform(0.2, 1, (len(blocks), 1))).astype(int)
    blocks[:] = np.take_along_axis(changed % n_tokens, positions // run_length, 1)
    palette = rng.integers(n_tokens, size=(len(skewed), PALETTE))
    skewed[:] = np.take_along_axis(palette, (PALETTE * rng.random(skewed.shape) ** SKEW).astype(int), 1)
    changes = rng.random(runs.shape) < rng.uniform(0.05, 0.6, (len(runs), 1)) ** 1.5
    runs[:] = np.take_along_axis(runs, np.maximum.accumulate(changes * positions, 1), 1)
    periodic[:] = np.take_along_axis(periodic, positions % rng.integers(1, LONGEST_PERIOD + 1, (len(periodic), 1)), 1)
    return words
