"""Runs a model of the transformers library on the new nodes of the tree, by handing it its own key-value cache.

This is slower than a replay, but takes models whose operations depend on the word, such as mixtures of experts.
"""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from extractor.global_state import without_warnings
from extractor.networks.calling.convention import BATCH_FIRST
from extractor.networks.calling.transformers_models import cache_argument
from extractor.networks.network import Network
from extractor.networks.prefixes.tree import Paths

# What a call costs, in units of one symbol's work. These are rough, and bear only on speed.
CALL_PRODUCTS, SYMBOL_PRODUCTS = 20_000_000, 60_000  # a call's and a symbol's fixed cost, as so many multiplications
CALL_READS = 16  # to read all the weights from memory, which a call does however few its symbols
READING = 0.02  # to fetch one position's keys and values
WORTHWHILE = 0.75  # of a plain call's cost. Above this, storing the keys and values eats up the gain


class KeyValues:
    def __init__(self, network: Network) -> None:
        way, argument = network.convention, cache_argument(network.module)
        is_plain = way.layout == BATCH_FIRST and not (way.forward or way.extras or way.single or way.unread)
        if argument is None or not is_plain:
            raise ValueError("the module takes no cache")
        self.network, self.argument = network, argument
        # A sequence classifier works out its scores at every position, and returns only the last. They are read here.
        linear = [part for part in network.module.modules() if isinstance(part, nn.Linear)]
        self._head = None if way.reading.every_position else linear[-1]
        self._call_cost = CALL_READS + CALL_PRODUCTS / (network.n_weights + SYMBOL_PRODUCTS)
        # What is kept of one node. Keys and values take turns.
        self.kept_like = [layer[0, :, 0] for layer in self._run(np.zeros((2, 1), dtype=np.int64), [])[1]]
        self._kept: list[Tensor] = []

    def reserve(self, capacity: int) -> None:
        self._kept = [like.new_empty((capacity, *like.shape)) for like in self.kept_like]

    def is_worthwhile(self, paths: Paths) -> bool:
        _, cost = self._plan(paths.new_from, paths.nodes.shape[1])
        return cost <= WORTHWHILE * paths.nodes.size + self._call_cost

    def outputs(self, paths: Paths) -> Tensor:
        """(new nodes, outputs)."""
        is_new, parts = paths.is_new, []
        for start, end in self._plan(paths.new_from, paths.nodes.shape[1])[0]:
            rows = np.flatnonzero(paths.new_from < end)
            most = self.network.rows_per_call(end - start, end)
            for some in (rows[i : i + most] for i in range(0, len(rows), most)):
                parts.append(
                    self._fill(paths.symbols[some, start:end], paths.nodes[some, :end], is_new[some, start:end])
                )
        nodes, outputs = (torch.cat(column) for column in zip(*parts))
        return outputs[nodes.argsort()]

    def _plan(self, new_from: np.ndarray, length: int) -> tuple[list[tuple[int, int]], float]:
        """The cheapest way to cut the positions into stretches, with a call for each, and its cost.

        A call takes every word that has something new before the stretch ends. So short stretches repeat less work,
        and long ones need fewer calls.
        """
        cuts = np.unique(np.r_[new_from, length])
        rows = np.searchsorted(np.sort(new_from), cuts)
        costs, before = np.zeros(len(cuts)), np.zeros(len(cuts), dtype=np.int64)
        for end in range(1, len(cuts)):
            totals = costs[:end] + self._call_cost + rows[end] * (cuts[end] - cuts[:end] * (1 - READING))
            before[end] = totals.argmin()
            costs[end] = totals[before[end]]
        stretches, end = list[tuple[int, int]](), len(cuts) - 1
        while end:
            stretches.insert(0, (int(cuts[before[end]]), int(cuts[end])))
            end = int(before[end])
        return stretches, float(costs[-1])

    def _fill(self, symbols: np.ndarray, nodes: np.ndarray, is_new: np.ndarray) -> tuple[Tensor, Tensor]:
        """The new nodes and their outputs. `symbols` are those of the last positions in `nodes`, and the positions
        before them have their keys."""
        start, device = nodes.shape[1] - symbols.shape[1], self._kept[0].device
        earlier, own = torch.from_numpy(nodes[:, :start].ravel()).to(device), torch.from_numpy(nodes[:, start:])
        past = [
            kept.index_select(0, earlier).unflatten(0, (len(nodes), start)).transpose(1, 2)
            for kept in self._kept
            if start
        ]
        outputs, layers = self._run(symbols, past)
        rows, positions = map(torch.from_numpy, np.nonzero(is_new))
        new = own[rows, positions]
        for kept, layer in zip(self._kept, layers, strict=True):
            kept.index_copy_(0, new.to(device), layer[rows, :, start + positions])
        return new, outputs[rows, positions]

    def _run(self, symbols: np.ndarray, past: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The outputs, and each layer's keys and values as (words, heads, positions, width)."""
        from transformers import DynamicCache

        cache: Any = DynamicCache()  # with no config it keeps every position, even of a sliding window
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
            cache.update(keys, values, layer)
        # `single` stops a lone word from being doubled, which its keys would not be.
        keywords = {"use_cache": True, self.argument: cache}
        way = replace(self.network.convention, keywords=keywords, single=len(symbols) == 1)
        seen: list[Tensor] = []
        with torch.no_grad(), without_warnings(), ExitStack() as undo:
            if self._head is not None:
                undo.enter_context(self._head.register_forward_hook(lambda _, given, scores: seen.append(scores)))
            returned = way(self.network.module, torch.from_numpy(symbols))
        outputs = seen[-1] if seen else returned
        if not cache.layers or outputs.shape != (*symbols.shape, returned.shape[-1]):
            raise ValueError("the module keeps no keys, or has no output at each position")
        return self.network.kept_of(outputs), [t for layer in cache.layers for t in (layer.keys, layer.values)]
