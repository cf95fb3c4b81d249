"""The limit of a network, to be asked about words in the same way as the network itself."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from extractor.circuits.circuit import BEYOND_STATE
from extractor.circuits.exact import EverFiner
from extractor.machines.base import Label
from extractor.networks.network import CPU, Network
from extractor.words import symbols_of


class LimitView(Network):
    """Its scores are the values of the final switch, so they have no margins."""

    def __init__(self, network: Network) -> None:
        limit = network.graph.limit
        runner = None if limit.circuit.having(*BEYOND_STATE) else limit
        vars(self).update(vars(network), runner=runner, shortest_word=0, _recent={})

    def codes_of(self, scores: Tensor) -> np.ndarray:
        return self.framing.head.codes(CPU, scores, decided=True).numpy()

    def last_codes(self, words: np.ndarray) -> np.ndarray:
        return self.codes_along(words)[:, -1] if self.runner else super().last_codes(words)

    def run(self, word: Iterable[str]) -> Label:
        return self.label(int(self.last_codes(np.array([symbols_of(word, self.alphabet)], dtype=np.int64))[0]))

    def scores_or_nan(self, words: np.ndarray) -> Tensor:
        return self.graph.batch_scores(words, None).cpu()

    def _suits_the_module(self, words: np.ndarray) -> bool:
        return False

    def _called_along(self, words: np.ndarray) -> Tensor:
        return self._prefix_by_prefix(words)

    def _stepped_along(self, words: np.ndarray) -> Tensor:
        try:
            return super()._stepped_along(words)
        except EverFiner as error:
            raise self.graph.tie_error(error, words.tolist()) from None
