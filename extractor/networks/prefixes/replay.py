"""Runs a transformer on the new nodes of the tree alone, by replaying the operations that it did on one word."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from extractor.budget import keep_time
from extractor.errors import tolerating
from extractor.networks.network import Network
from extractor.networks.prefixes.attention import Nodes
from extractor.networks.prefixes.positions import mark_time
from extractor.networks.prefixes.program import Program, with_tables
from extractor.networks.prefixes.steps import Steps
from extractor.networks.prefixes.tree import Paths
from extractor.networks.prefixes.watching import watched

NODES_AT_ONCE = 2048  # whose tensors stay in the processor's cache. Chosen by trial
MOST_TABULATED = 2048  # pairs of a symbol and a position
LEAST_KEYS = 16  # torch's softmax is several times slower on fewer
# The lengths of the first runs. Further ones are powers of two, where tables of positions often end.
SHORT_RUN, LONG_RUN = 7, 32
WORTHWHILE = 0.75  # of a batch's symbols. Where more are new, the module's own fused attention is as quick


class Replay:
    def __init__(self, network: Network) -> None:
        self.network, length = network, network.longest_within(SHORT_RUN)
        self._kept: list[Tensor] = []
        self._run = watched(network, length - 1)
        self._reach(length)

    @property
    def kept_like(self) -> list[Tensor]:
        """What is kept of one node."""
        return self._steps.kept_like

    def reserve(self, capacity: int) -> None:
        self._kept += [_empty(capacity, like) for like in self.kept_like]

    def is_worthwhile(self, paths: Paths) -> bool:
        return bool(paths.new_from.sum() >= (1 - WORTHWHILE) * paths.nodes.size)

    def outputs(self, paths: Paths) -> Tensor:
        """(new nodes, outputs)."""
        length = paths.nodes.shape[1]
        self._reach(length)
        # One key more than any node needs, to see that it gets no share.
        n_keys = min(max(length + 1, LEAST_KEYS), self._run.length)
        padded = np.zeros((len(paths.nodes), n_keys), dtype=np.int64)
        padded[:, :length] = paths.nodes
        rows, positions = np.divmod(np.flatnonzero(paths.is_new), length)
        symbols, most = paths.symbols[rows, positions], min(NODES_AT_ONCE, self.network.rows_per_call(1, n_keys))
        parts = []
        for start in range(0, len(rows), most):  # a node's ancestors all come before it
            some = slice(start, start + most)
            nodes = Nodes(paths.first_new + start, positions[some], padded.take(rows[some], 0))
            parts.append(self._replayed(nodes, symbols[some]))
        return torch.cat(parts)

    def _replayed(self, nodes: Nodes, symbols: np.ndarray) -> Tensor:
        keep_time()
        outputs = self._program(nodes, symbols)[self._steps.outputs]
        return self.network.kept_of(outputs.reshape(len(symbols), -1))

    def _reach(self, length: int) -> None:
        """A run has the constants of its own positions only. So the next is as far ahead as the module allows."""
        ahead = max(LONG_RUN, 2 ** (length - 1).bit_length())
        ahead = min(ahead, self.network.context or ahead)
        while ahead > length > self._run.length:
            with tolerating(Exception):
                self._watch(ahead)
            ahead = (ahead + length) // 2
        if length > self._run.length:
            self._watch(length)

    def _watch(self, length: int) -> None:
        """The new run must be the same as the last on its positions, so what is kept of the nodes stays right."""
        run = watched(self.network, length)
        mark_time(self._run, run)
        made, n_symbols = Steps(run, self._kept), len(self.network.vocabulary.fed)
        program = Program(made.steps, run.symbols, [made.outputs])
        if length * n_symbols <= MOST_TABULATED:
            steps = with_tables(program.steps, run.symbols, made.outputs, n_symbols)
            program = Program(steps, run.symbols, [made.outputs])
        self._run, self._steps, self._program = run, made, program


def _empty(count: int, like: Tensor) -> Tensor:
    if not like.is_cpu:
        return like.new_empty((count, *like.shape))
    # numpy asks the system for large pages, which are quicker to fill and to read at random.
    memory = np.empty(count * like.numel() * like.element_size(), dtype=np.uint8)
    return torch.from_numpy(memory).view(like.dtype).view(count, *like.shape)
