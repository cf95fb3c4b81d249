"""The things that answer membership queries about a network: its module, its graph and its limit.

The network is the module. The graph is a fast stand-in for it, and is never the source of a verdict unless it
is checked against the module.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from extractor.budget import keep_time
from extractor.circuit import NUMPY, EverFiner, Runner
from extractor.circuit.circuit import BEYOND_STATE
from extractor.circuit.devices import CPU
from extractor.circuit.heads import FAR
from extractor.labels import Label, allows, refusal_among
from extractor.machines.sampling import all_words
from extractor.networks.network import Network
from extractor.word_arrays import distinct_values
from extractor.words import END, Word, symbols_of

if TYPE_CHECKING:
    from extractor.networks.caching import PrefixCache

NO_OUTPUT = -1  # the code of a word on which the model cannot be called, or gives NaN
REMEMBERED_SCORES = 2**23  # 64 MB
CHECKED_WORDS = 32  # of a batch, on which the module is called at a length. So few cost it no more than one
ALWAYS_CHECKED = 64  # up to this length every batch is checked, and past it only the first to reach each length
EVERY_LENGTH = 1024  # past this, to call the module at every length would take minutes
# A batch that has one in LISTED_SHARE of all the words of its length has most of their prefixes. If there are as many
# as this, the graph is run on them all, and later batches are looked up.
LISTED_SHARE, LEAST_LISTED, MOST_LISTED = 8, 2048, 8192
TOLERANCE = 1e-3  # between two ways of working out a score in float32


class Oracle(ABC):
    """Words are (n, length) arrays of symbols. Each output has the integer code that the head gives it."""

    runner: Runner | None = None  # steps the hidden state, where there is one to be had
    decided = False  # the scores have been through a switch, so they have no margins

    def __init__(self, network: Network) -> None:
        self.network, self.alphabet, self.framing = network, network.alphabet, network.framing
        self.refusal = frozenset() if self.framing.head.predicts else refusal_among(self.framing.head.labels)
        self._recent: dict[object, np.ndarray] = {}

    @abstractmethod
    def last_scores(self, words: np.ndarray) -> np.ndarray:
        """(n, outputs), after each whole word."""

    @property
    def reads_along(self) -> bool:
        """Whether the outputs after all the prefixes of a word cost no more than the last one."""
        return self.runner is not None

    def expect(self, batches: Sequence[np.ndarray]) -> None:  # noqa: B027
        """Says what will be asked next, for an oracle that can run words of different lengths together."""

    def scores_along(self, words: np.ndarray) -> np.ndarray:
        """(n, length + 1, outputs), after each prefix. Recent batches are remembered."""
        key = words.shape, words.tobytes()
        if key not in self._recent:
            scores = self._along(words)
            if sum(kept.size for kept in self._recent.values()) > REMEMBERED_SCORES:
                self._recent.clear()
            self._recent[key] = scores
        return self._recent[key]

    def codes_along(self, words: np.ndarray) -> np.ndarray:
        return self.followed(words, self.codes_of(self.scores_along(words)))

    def codes_along_long(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`codes_along` for words too long to be asked prefix by prefix, and a mask of the lengths that were asked."""
        if self.reads_along:
            return self.codes_along(words), np.ones(words.shape[1] + 1, dtype=bool)
        codes = np.full((len(words), words.shape[1] + 1), NO_OUTPUT)
        asked = np.zeros(words.shape[1] + 1, dtype=bool)
        if not self.framing.head.predicts:  # there, an output means nothing without all those before it
            for length in spaced_lengths(words.shape[1]):
                codes[:, length], asked[length] = self.last_codes(words[:, :length]), True
        return codes, asked

    def margins_along(self, words: np.ndarray) -> np.ndarray:
        """How far the scores are from giving another output. 0 where there is none."""
        scores = self.scores_along(words)
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(self.framing.head.margins(NUMPY, scores, self.codes_of(scores)), posinf=FAR)

    def last_codes(self, words: np.ndarray) -> np.ndarray:
        if self.framing.head.predicts:
            return self.codes_along(words)[:, -1]
        return self.codes_of(self.last_scores(words))

    def codes_of(self, scores: np.ndarray) -> np.ndarray:
        if np.isfinite(scores).all():
            return self.framing.head.codes(NUMPY, scores, self.decided)
        with np.errstate(invalid="ignore"):
            return np.where(np.isnan(scores).any(-1), NO_OUTPUT, self.framing.head.codes(NUMPY, scores, self.decided))

    def followed(self, words: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """A next-symbol model never saw what follows a symbol that it does not allow, so that is cut off."""
        if not self.framing.head.predicts:
            return codes
        codes, bits = codes.copy(), self.framing.token_bits
        if self.framing.bos is None:
            codes[:, 0] = self.framing.head.code(self.network.first_tokens or frozenset(self.alphabet))
        codes[:, 1:] *= np.logical_and.accumulate(codes[:, :-1] & bits[words] > 0, 1)
        return codes

    def label(self, code: int) -> Label:
        return None if code == NO_OUTPUT else self.framing.head.label(code)

    def along(self, words: np.ndarray) -> tuple[np.ndarray, list[Label]]:
        """As `Machine.along`."""
        codes, head = self.codes_along(words), self.framing.head
        if not head.predicts:
            return codes, [*head.labels, None]
        distinct, places = distinct_values(codes)
        return places, [self.label(code) for code in distinct.tolist()]

    def run(self, word: Iterable[str]) -> Label:
        return self.run_batch([tuple(word)])[0]

    def run_batch(self, words: Sequence[Word]) -> list[Label]:
        """Neighbours of one length are asked together."""
        outputs: list[Label] = []
        for _, group in itertools.groupby(words, len):
            batch = np.array([symbols_of(word, self.alphabet) for word in group], dtype=np.int64)
            outputs += map(self.label, self.last_codes(batch).tolist())
        return outputs

    def _along(self, words: np.ndarray) -> np.ndarray:
        """A prefix that words share is asked once."""
        columns, group = [], np.zeros(len(words), dtype=np.int64)
        for length in range(words.shape[1] + 1):
            keep_time()
            keys = group * len(self.alphabet) + words[:, length - 1] if length else group
            _, first, group = np.unique(keys, return_index=True, return_inverse=True)
            columns.append(self.last_scores(words[first, :length])[group])
        return np.stack(columns, 1)


class ModuleOracle(Oracle):
    """Calls the module. If it has an output at every position, one call answers for all the prefixes of a word."""

    def last_scores(self, words: np.ndarray) -> np.ndarray:
        return self.network.scores_or_nan(words).numpy()

    @property
    def reads_along(self) -> bool:
        return self.network.convention.causal and self.framing.eos is None

    def _along(self, words: np.ndarray) -> np.ndarray:
        if not self.reads_along or not words.size or self.network.longest_within(words.shape[1]) < words.shape[1]:
            return super()._along(words)
        return self._from_empty_word(self.network.scores(words, every_position=True).numpy())

    def _from_empty_word(self, scores: np.ndarray) -> np.ndarray:
        """With no start symbol, no position has its output."""
        if self.framing.bos is not None:
            return scores
        return np.concatenate([self._on_empty_word[None].repeat(len(scores), 0), scores], 1)

    @cached_property
    def _on_empty_word(self) -> np.ndarray:
        return self.last_scores(np.zeros((1, 0), dtype=np.int64))


class CachedOracle(ModuleOracle):
    """Runs a transformer on each prefix once, wherever that is quicker than a plain call."""

    def __init__(self, cache: "PrefixCache") -> None:
        super().__init__(cache.network)
        self.cache = cache

    def expect(self, batches: Sequence[np.ndarray]) -> None:
        self.cache.expect(batches)

    def last_scores(self, words: np.ndarray) -> np.ndarray:
        scores = self.cache.scores(words)
        return super().last_scores(words) if scores is None else scores.numpy()

    def _along(self, words: np.ndarray) -> np.ndarray:
        scores = self.cache.scores(words, every_position=True) if self.framing.eos is None else None
        return super()._along(words) if scores is None else self._from_empty_word(scores.numpy())


class GraphOracle(Oracle):
    """Steps the traced graph, at N = 1, in the module's own precision."""

    runner: Runner

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        assert network.stand_in
        self.runner = network.stand_in.quick(np.float64 if network.has_float64 else np.float32)
        self._listed: np.ndarray | None = None  # the scores along all the words of one length

    def last_scores(self, words: np.ndarray) -> np.ndarray:
        return self.runner.xp.to_numpy(self.runner.scores(self.runner.last(words))).astype(np.float64)

    def _along(self, words: np.ndarray) -> np.ndarray:
        n_tokens, length = len(self.alphabet), words.shape[1]
        if self._listed is None and LEAST_LISTED <= n_tokens**length <= min(MOST_LISTED, LISTED_SHARE * len(words)):
            self._listed = self._stepped(all_words(n_tokens, length))
        if self._listed is None or length >= self._listed.shape[1]:
            return self._stepped(words)
        place_values = n_tokens ** np.arange(self._listed.shape[1] - 1)[::-1]
        return self._listed.take(words @ place_values[:length], 0)[:, : length + 1]

    def _stepped(self, words: np.ndarray) -> np.ndarray:
        return self.runner.along(words, self.runner.scores).astype(np.float64)


class LimitOracle(Oracle):
    """Runs the limit, with exact signs. It raises UnsupportedModel if there is none."""

    decided = True

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        limit = network.graph.limit
        self.runner = None if limit.circuit.having(*BEYOND_STATE) else network.graph.quick_limit

    def last_scores(self, words: np.ndarray) -> np.ndarray:
        if self.runner is None:
            return self.network.graph.batch_scores(words, None).cpu().numpy()
        try:
            return self.runner.xp.to_numpy(self.runner.scores(self.runner.last(words)))
        except EverFiner as error:
            raise self.network.graph.tie_error(error, words.tolist()) from None

    def _along(self, words: np.ndarray) -> np.ndarray:
        if self.runner is None:
            return super()._along(words)
        try:
            return self.runner.along(words, self.runner.scores)
        except EverFiner as error:
            raise self.network.graph.tie_error(error, words.tolist()) from None


class CheckedOracle(ModuleOracle):
    """A stand-in reads along the words, and at each length the module is called on some of their prefixes.

    A module may do anything at one length, such as cut its input, and neither a trace nor a call on a longer word
    shows that. The module answers for all the words at their full length, and at every length once the two have
    parted.
    """

    def __init__(self, stand_in: Oracle) -> None:
        super().__init__(stand_in.network)
        self.stand_in = stand_in
        self._holds: dict[int, bool] = {}  # by length
        self.parted = False  # the stand-in was seen to give another output than the module

    @property
    def reads_along(self) -> bool:
        return True

    def codes_along_long(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Checked at the full length, and at others only if the two have parted."""
        scores, asked = self._checked(words, [words.shape[1]]), np.ones(words.shape[1] + 1, dtype=bool)
        if not all(self._holds.values()):
            lengths = spaced_lengths(words.shape[1])
            scores, asked[:] = self._checked(words, lengths), False
            asked[lengths] = True
        return self.followed(words, self.codes_of(scores)), asked

    def _along(self, words: np.ndarray) -> np.ndarray:
        longest = words.shape[1]
        lengths = {*range(min(longest, EVERY_LENGTH) + 1), *spaced_lengths(longest)}
        due = {n for n in lengths if n <= ALWAYS_CHECKED or n == longest or not self._holds.get(n)}
        scores = self._checked(words, sorted(due))
        if not self._holds[longest]:
            for length in sorted(set(range(longest)) - due):
                scores[:, length] = self.last_scores(words[:, :length])
        return scores

    def _checked(self, words: np.ndarray, lengths: list[int]) -> np.ndarray:
        scores = self.stand_in.scores_along(words).copy()
        for length in reversed(lengths):
            if self._holds.get(length, True):
                in_doubt = length == words.shape[1] or not all(self._holds.values())
                stride = 1 if in_doubt else len(words) // CHECKED_WORDS + 1
                rows = slice(length % stride, None, stride)
                own, said = self.last_scores(words[rows, :length]), scores[rows, length]
                same = (self.codes_of(own) == self.codes_of(said)).all()
                self._holds[length] = bool(same and np.allclose(own, said, TOLERANCE, TOLERANCE, equal_nan=True))
            if not self._holds[length]:
                own = self.last_scores(words[:, :length])
                codes = self.codes_of(own)
                if length and ((codes != self.codes_of(scores[:, length])) & (codes != NO_OUTPUT)).any():
                    self.parted = True
                scores[:, length] = own
        return scores


class AllowedWords:
    """A next-symbol network as an acceptor of the words that it allows."""

    refusal = False

    def __init__(self, oracle: Oracle) -> None:
        self.oracle, self.alphabet = oracle, oracle.alphabet

    def along(self, words: np.ndarray) -> tuple[np.ndarray, list[Label]]:
        codes, framing = self.oracle.codes_along(words), self.oracle.framing
        if END in framing.head.labels:
            allowed = codes & framing.head.code(frozenset({END})) > 0
        else:
            allowed = np.pad(codes[:, :-1] & framing.token_bits[words] > 0, ((0, 0), (1, 0)), constant_values=True)
        return allowed.astype(np.int64), [False, True]

    def run_batch(self, words: Sequence[Word]) -> list[Label]:
        if END in self.oracle.framing.head.labels:
            return [allows(said, END) for said in self.oracle.run_batch(words)]
        before = self.oracle.run_batch([word[:-1] for word in words])
        return [not word or allows(said, word[-1]) for word, said in zip(words, before)]


def spaced_lengths(longest: int) -> list[int]:
    """Lengths that grow by half, each with the one before it, since a fault may show at every other length only."""
    lengths, length = set(), longest
    while length > 1:
        lengths |= {length, length - 1}
        length = length * 2 // 3
    return sorted(lengths)


def fast_oracle(network: Network) -> Oracle:
    """For the bulk of the queries."""
    if network.steps:
        return GraphOracle(network)
    if network.placed.device != CPU:  # there, whole words are run in large batches
        return ModuleOracle(network)
    from extractor.networks.caching import PrefixCache  # it imports numba, which takes a second

    cache = PrefixCache.of(network)
    return ModuleOracle(network) if cache is None else CachedOracle(cache)


def true_oracle(network: Network) -> Oracle:
    """For whatever a report says of the network."""
    module = ModuleOracle(network)
    if module.reads_along:
        return module if network.is_ours else CheckedOracle(module)
    return CheckedOracle(GraphOracle(network)) if network.steps else module


def oracle_for_one_word(network: Network, length: int) -> Oracle:
    """To call the module on each prefix of a long word would take minutes, where one call gives them all."""
    module = ModuleOracle(network)
    return module if module.reads_along and length > ALWAYS_CHECKED else true_oracle(network)
