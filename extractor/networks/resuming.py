"""Calls a stock recurrent network once on each prefix that many words share, and goes on from its layers' states."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from extractor.budget import keep_time
from extractor.networks.stock import StockNetwork, stages
from extractor.word_arrays import prefix_levels

SHARERS = 4  # words for each prefix, with fewer than which a further call does not pay
LEAST_SYMBOLS = 2048  # nor does it for so few


def outputs_along(network: StockNetwork, encode: Callable[[Tensor], Tensor], words: np.ndarray) -> Tensor:
    """The network's own outputs at every position."""
    return _along(network, encode, words)[0]


def _along(network: StockNetwork, encode: Callable[[Tensor], Tensor], words: np.ndarray) -> tuple[Tensor, list[Any]]:
    keep_time()
    cut, rows = _shared_length(words)
    if 3 * cut < words.shape[1]:
        return network.resumed(encode(torch.from_numpy(words)), [None] * len(stages(network)[1]))
    prefixes, own = np.empty((rows.max() + 1, cut), dtype=np.int64), torch.from_numpy(rows)
    prefixes[rows] = words[:, :cut]
    before, states = _along(network, encode, prefixes)
    states = tree_map_only(Tensor, lambda state: state[:, own], states)
    after, states = network.resumed(encode(torch.from_numpy(words[:, cut:])), states)
    return torch.cat([before[own], after], 1), states


def _shared_length(words: np.ndarray) -> tuple[int, np.ndarray]:
    """The greatest length short of the whole at which prefixes are well shared, and the number of each word's."""
    cut, rows = 0, np.zeros(len(words), dtype=np.int64)
    if words.size < LEAST_SYMBOLS:
        return cut, rows
    for level in prefix_levels(words[:, :-1], int(words.max()) + 1):
        if SHARERS * len(level.symbols) > len(words):
            break
        cut, rows = cut + 1, level.rows
    return cut, rows
