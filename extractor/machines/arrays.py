"""What a kind of machine adds to be run on arrays."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np

from extractor.machines.base import Machine


class ArrayMachine(Machine):
    """A kind whose configurations are also rows of integers, the state and then any counters, to run many at once."""

    @abstractmethod
    def advance_all(self, configs: np.ndarray, symbols: np.ndarray) -> np.ndarray:
        """Each row takes its own symbol."""

    @abstractmethod
    def codes_of(self, configs: np.ndarray) -> np.ndarray:
        """The place in `labels` of each row's output."""

    @abstractmethod
    def over(self, alphabet: Sequence[str]) -> Self:
        """The same machine over more tokens, which lead to a dead state."""

    @property
    def bounds(self) -> set[int]:
        """The sizes of the numbers that its counters are tested against."""
        return set()

    def starts(self, count: int) -> np.ndarray:
        return np.zeros((count, 1 + self.n_counters), dtype=np.int64)

    def branch(self, configs: np.ndarray) -> np.ndarray:
        """(n, tokens, width): where each token takes each row."""
        n_tokens = len(self.alphabet)
        following = self.advance_all(configs.repeat(n_tokens, 0), np.tile(np.arange(n_tokens), len(configs)))
        return following.reshape(len(configs), n_tokens, configs.shape[1])
