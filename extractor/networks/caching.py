"""Runs each prefix through a causal transformer once, and goes on from the keys and values of its attention.

The prefixes form a tree. Each node holds the keys and values of one position, and the outputs there.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from extractor.errors import TimedOut, tolerating
from extractor.networks.calling.outputs import as_scores
from extractor.networks.network import Network
from extractor.networks.prefixes.calls import NoReplay
from extractor.networks.prefixes.key_values import KeyValues
from extractor.networks.prefixes.replay import Replay
from extractor.networks.prefixes.tree import PADDING, Paths, PrefixTree

MOST_BYTES, MOST_NODES = 2**29, 2**19  # of the tree. When it is full, it starts again
PARTS = 4  # a batch is taken in parts of at most 1/PARTS of the tree, since a call needs copies of its keys and values
LONGEST = 1024  # of a word. A replay keeps masks, which grow with the square of the length
CHECKED_WORDS, FIRST_LENGTH = 2, 7  # in each check, and of the words in the first
CHECKED_EVERY = 64  # batches that had new prefixes; and the first batch of each length
TOLERANCE = 1e-4  # of the largest score, for float32 rounding


class PrefixCache:
    """It answers only for as long as it is seen to give what plain calls do."""

    runner: Replay | KeyValues  # these two are there once it has held
    tree: PrefixTree

    def __init__(self, network: Network) -> None:
        self.network = network
        self._n_unchecked, self._checked_lengths = 0, set[int]()
        length = network.longest_within(FIRST_LENGTH)
        self.holds = self._starts(Replay, length) or self._starts(KeyValues, length)

    @classmethod
    def of(cls, network: Network) -> PrefixCache | None:
        """None unless the module can go on from its keys and values, by one symbol and by several."""
        if network.convention.reading.every_position and not network.convention.causal:
            return None
        cache = cls(network)
        return cache if cache.holds else None

    def _starts(self, kind: type[Replay | KeyValues], length: int) -> bool:
        """Begins an empty tree with a runner of this kind, and says whether it passes a check at this length."""
        n_symbols = len(self.network.vocabulary.fed)
        symbols = np.random.default_rng(0).integers(n_symbols, size=(CHECKED_WORDS, length))
        # Each symbol comes last once, since a classifier passes over its pad id.
        longer = np.column_stack([symbols[:1, :-1].repeat(n_symbols, 0), np.arange(n_symbols)])
        with tolerating(Exception):  # as where the module reads both ways, or its state is recurrent
            self.runner = kind(self.network)
            own = self.network.outputs(torch.from_numpy(longer)).cpu()
            node_bytes = sum(like.nbytes for like in (own[0, -1], *self.runner.kept_like)) + 4 * n_symbols
            # Memory is taken only as it is written to.
            self.tree = PrefixTree(min(MOST_BYTES // node_bytes, MOST_NODES), n_symbols)
            self._outputs = own.new_empty((self.tree.capacity, own.shape[-1])).numpy()
            self.runner.reserve(self.tree.capacity)
            self._checked_lengths.clear()
            for part in (symbols[:, :2], symbols[:, :-1], longer):
                nodes = self._filled(self.tree.add(part))
            return _agree(own, self._outputs[nodes])
        return False

    def scores(self, words: np.ndarray, every_position: bool = False) -> Tensor | None:
        """As `Network.scores`. None where a plain call must answer, or would be as quick."""
        network, symbols = self.network, self.network.framing.framed(words)
        rows = self.tree.capacity // PARTS // max(symbols.shape[1], 1)
        if not (symbols.size and rows and self._takes(words)):
            return None
        # A batch that is asked only for its ends is most often a step of a search, which will go on from there.
        may_be_plain = every_position and network.convention.reading.every_position
        with self._recovering(symbols.shape[1]):
            parts: list[np.ndarray] = []
            for start in range(0, len(symbols), rows):
                paths = self.tree.add(symbols[start : start + rows])
                if may_be_plain and not parts and not self.runner.is_worthwhile(paths):
                    self.tree.take_back(paths)
                    return None
                nodes = self._filled(paths)
                parts.append(self._outputs.take(nodes if every_position else nodes[:, -1:], 0))
            outputs = np.concatenate(parts)
            self.holds = self._passes_checks(symbols, outputs)
            wanted = torch.from_numpy(outputs if every_position else outputs[:, 0])
            return as_scores(wanted, network.form, network.framing.head) if self.holds else None
        return self.scores(words, every_position)  # after an error, by the other runner or not at all

    def expect(self, batches: Sequence[np.ndarray]) -> None:
        """Runs batches of different lengths as one, where that can be done, since they are about to be asked."""
        framed = [self.network.framing.framed(words) for words in batches if self._takes(words)]
        shape = sum(map(len, framed)), max((symbols.shape[1] for symbols in framed), default=0)
        if not (isinstance(self.runner, Replay) and 0 < math.prod(shape) <= self.tree.capacity // PARTS):
            return
        padded, start = np.full(shape, PADDING), 0
        for symbols in framed:
            padded[start : start + len(symbols), : symbols.shape[1]] = symbols
            start += len(symbols)
        with self._recovering(shape[1]):
            self._filled(self.tree.add(padded))

    def _takes(self, words: np.ndarray) -> bool:
        length = words.shape[1]
        return self.holds and length <= LONGEST and self.network.longest_within(length) == length

    @contextmanager
    def _recovering(self, length: int) -> Iterator[None]:
        try:
            yield
        except (TimedOut, KeyboardInterrupt):
            self.tree.clear()  # some nodes have no keys yet
            raise
        except NoReplay:  # as where a mask appears only on words longer than a sliding window
            self.holds = self._starts(KeyValues, max(length, FIRST_LENGTH))
        except Exception:
            self.holds = False

    def _filled(self, paths: Paths) -> np.ndarray:
        """The nodes, once the new ones have their outputs."""
        if paths.first_new < self.tree.n_nodes:
            self._outputs[paths.first_new : self.tree.n_nodes] = self.runner.outputs(paths).cpu().numpy()
            self._n_unchecked += 1
        return paths.nodes

    def _passes_checks(self, symbols: np.ndarray, outputs: np.ndarray) -> bool:
        """A module may do anything at one length. `outputs` are those of the last positions."""
        length = symbols.shape[1]
        if self._n_unchecked >= CHECKED_EVERY:
            self._n_unchecked = 0
            self._checked_lengths.discard(length)
        # Each output of a module that gives only its last stands for a call at another length.
        n_calls = 1 if self.network.convention.reading.every_position else outputs.shape[1]
        for cut in range(n_calls):
            if length - cut not in self._checked_lengths:
                rows = np.linspace(0, len(symbols) - 1, min(len(symbols), CHECKED_WORDS)).astype(np.int64)
                own = self.network.outputs(torch.from_numpy(symbols[rows, : length - cut]))
                if not _agree(own, outputs[rows, : outputs.shape[1] - cut]):
                    return False
                self._checked_lengths.add(length - cut)
        return True


def _agree(own: Tensor, kept: np.ndarray) -> bool:
    """At as many last positions as both have."""
    plain, positions = own.cpu().numpy(), min(own.shape[1], kept.shape[1])
    tolerance = TOLERANCE * float(np.abs(plain[np.isfinite(plain)]).max(initial=0))
    return np.allclose(plain[:, -positions:], kept[:, -positions:], 0, tolerance, equal_nan=True)
