"""Attention from new nodes of the tree to their ancestors, whose keys and values are read where they are kept."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from extractor.compiling import compiled
from extractor.networks.prefixes.calls import NoReplay


class Nodes(NamedTuple):
    """New nodes, numbered on from `first`."""

    first: int
    positions: np.ndarray
    paths: np.ndarray  # (nodes, keys): the node at each position of its word. Past its own position, any node

    @property
    def n_keys(self) -> int:
        return self.paths.shape[1]

    def at_positions(self, constant: Tensor, axis: int) -> Tensor:
        return constant.index_select(axis, torch.from_numpy(self.positions).to(constant.device))

    def along_paths(self, kept: Tensor) -> Tensor:
        """(nodes, keys, ...), with zeros past each node's own position."""
        found = kept[torch.from_numpy(self.paths).to(kept.device)]
        found[self._is_later(kept.device)] = 0
        return found

    def scores(self, queries: Tensor, keys: Tensor, scale: float = 1.0, later: float = 0.0) -> Tensor:
        """(heads, nodes, keys), with `later` past each node's own position.

        Queries are (nodes, heads, width). The keys are those of all nodes, and several heads may share them.
        """
        if not _suits_numba(keys):
            own = self.along_paths(keys).repeat_interleave(queries.shape[1] // keys.shape[1], 2)
            return (torch.einsum("nhw,nkhw->hnk", queries, own) * scale).masked_fill(self._is_later(own.device), later)
        arrays = np.ascontiguousarray(queries.numpy()), keys.numpy()
        return torch.from_numpy(_scores(*arrays, self.paths, self.positions, scale, later))

    def mixed(self, shares: Tensor, values: Tensor) -> Tensor:
        """(nodes, heads, width), from shares as (heads, nodes, keys) and the values of all nodes."""
        if _suits_numba(values):
            arrays = np.ascontiguousarray(shares.numpy()).reshape(-1, *self.paths.shape), values.numpy()
            sums, looks_ahead = _mixed(*arrays, self.paths, self.positions)
            mixed = torch.from_numpy(sums)
        else:
            shares = shares.reshape(-1, *self.paths.shape)
            own = self.along_paths(values).repeat_interleave(len(shares) // values.shape[1], 2)
            mixed = torch.einsum("hnk,nkhw->nhw", shares, own)
            looks_ahead = (shares * self._is_later(own.device)).any()
        if looks_ahead:  # as where a mask for padding leaves a position no key at all
            raise NoReplay("a position attends to a later one")
        return mixed

    def _is_later(self, device: torch.device) -> Tensor:
        return torch.from_numpy(np.arange(self.n_keys) > self.positions[:, None]).to(device)


def _suits_numba(kept: Tensor) -> bool:
    return kept.is_cpu and kept.dtype in (torch.float32, torch.float64)


@partial(compiled, sums_in_any_order=True)
def _scores(
    queries: np.ndarray, keys: np.ndarray, paths: np.ndarray, positions: np.ndarray, scale: float, later: float
) -> np.ndarray:
    n_nodes, n_heads, width = queries.shape
    scores = np.full((n_heads, n_nodes, paths.shape[1]), later, dtype=queries.dtype)
    factor, sharing = queries.dtype.type(scale), n_heads // keys.shape[1]
    for node in range(n_nodes):
        for head in range(n_heads):
            own = np.uint64(head // sharing)  # unsigned indices spare numba a test for negative ones
            for position in range(positions[node] + 1):
                ancestor, total = np.uint64(paths[node, position]), queries.dtype.type(0)
                for i in range(width):
                    total += queries[node, head, i] * keys[ancestor, own, i]
                scores[head, node, position] = total * factor
    return scores


@partial(compiled, sums_in_any_order=True)
def _mixed(shares: np.ndarray, values: np.ndarray, paths: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, bool]:
    """And whether any share went to a later position."""
    n_heads, n_nodes, n_keys = shares.shape
    mixed, looks_ahead = np.zeros((n_nodes, n_heads, values.shape[2]), dtype=values.dtype), False
    sharing = n_heads // values.shape[1]
    for node in range(n_nodes):
        for head in range(n_heads):
            own = np.uint64(head // sharing)
            for position in range(positions[node] + 1):
                ancestor, share = np.uint64(paths[node, position]), shares[head, node, position]
                for i in range(values.shape[2]):
                    mixed[node, head, i] += share * values[ancestor, own, i]
            for position in range(positions[node] + 1, n_keys):
                looks_ahead |= shares[head, node, position] != 0
    return mixed, looks_ahead
