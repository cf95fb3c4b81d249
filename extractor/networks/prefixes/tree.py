"""The prefixes of the words that were asked, as a tree. Each node is one position of the words that pass through it."""

from typing import NamedTuple

import numpy as np

from extractor.compiling import compiled

ROOT = 0  # the empty word. It is no node's child, so it also marks a missing child
PADDING = -1  # follows a word that is shorter than others in its batch. Its node is the root


class Paths(NamedTuple):
    """Words in the tree. Their new nodes are numbered on from `first_new`, word after word."""

    symbols: np.ndarray  # (words, positions)
    nodes: np.ndarray  # the same shape
    new_from: np.ndarray  # for each word, the first position that neither the tree nor an earlier word had
    first_new: int

    @property
    def is_new(self) -> np.ndarray:
        return (np.arange(self.symbols.shape[1]) >= self.new_from[:, None]) & (self.symbols != PADDING)


class PrefixTree:
    def __init__(self, capacity: int, n_symbols: int) -> None:
        self.capacity, self.n_nodes = capacity, 1
        self._children = np.zeros((capacity, n_symbols), dtype=np.int32)

    def add(self, symbols: np.ndarray) -> Paths:
        """Where the words might not fit, the tree starts again."""
        if symbols.size >= self.capacity:
            raise ValueError("the words are more than the tree holds")
        if self.n_nodes + symbols.size > self.capacity:
            self.clear()
        nodes, new_from = np.zeros(symbols.shape, dtype=np.int64), np.zeros(len(symbols), dtype=np.int64)
        paths = Paths(np.ascontiguousarray(symbols, dtype=np.int64), nodes, new_from, self.n_nodes)
        self.n_nodes = _add(self._children, self.n_nodes, paths.symbols, nodes, new_from)
        return paths

    def take_back(self, paths: Paths) -> None:
        """Undoes the last `add`."""
        parents, is_new = np.column_stack([np.full(len(paths.nodes), ROOT), paths.nodes[:, :-1]]), paths.is_new
        self._children[parents[is_new], paths.symbols[is_new]] = ROOT
        self.n_nodes = paths.first_new

    def clear(self) -> None:
        self._children[: self.n_nodes], self.n_nodes = ROOT, 1


@compiled
def _add(children: np.ndarray, n_nodes: int, symbols: np.ndarray, nodes: np.ndarray, new_from: np.ndarray) -> int:
    n_words, length = symbols.shape
    for word in range(n_words):
        node = ROOT
        for position in range(length):
            symbol = symbols[word, position]
            if symbol == PADDING:
                break
            if children[node, symbol] == ROOT:
                children[node, symbol] = n_nodes
                n_nodes += 1
            else:
                new_from[word] = position + 1
            node = children[node, symbol]
            nodes[word, position] = node
    return n_nodes
