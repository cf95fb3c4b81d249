"""What every route is given. The target is not in it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from extractor.budget import Budget
from extractor.machines.base import Machine
from extractor.networks.network import Network

DEFAULT_LENGTH = 12
Symbols = tuple[int, ...]


@dataclass(frozen=True)
class Task:
    network: Network
    budget: Budget
    seed: int
    min_length: int
    max_length: int | None  # as the user gave it
    data: tuple[Symbols, ...] = ()
    hunts: dict[tuple[Machine, int], list[Symbols]] = field(default_factory=dict, repr=False)

    @property
    def n_tokens(self) -> int:
        return len(self.network.alphabet)

    @property
    def first_length(self) -> int:
        """The length of the first test words."""
        usual = DEFAULT_LENGTH + max(self.min_length - 1, 0)
        return min(usual, self.max_length or usual, self.network.longest_word)

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream for each purpose, so that no stage's words depend on what ran before it."""
        return np.random.default_rng([self.seed, *purpose.encode()])
