"""One side of a comparison, over the alphabet of both. From a foreign token on, its output is its `refusal`."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from extractor.budget import paced
from extractor.labels import Label
from extractor.machines.base import Config
from extractor.targets.predicate import Predicate
from extractor.words import Word

OUTSIDE = object()  # the configuration of a machine after a foreign token
FOREIGN = -1


class Responder(Protocol):
    """A machine, a predicate, labelled words or a network. All but labelled words also have `Machine.along`."""

    @property
    def alphabet(self) -> tuple[str, ...]: ...

    @property
    def refusal(self) -> Label: ...

    def run_batch(self, words: Sequence[Word]) -> list[Label]: ...


class Side:
    def __init__(self, responder: Responder, alphabet: Sequence[str] = ()) -> None:
        self.own: Any = responder
        self.alphabet, self.refusal = tuple(alphabet), responder.refusal
        self._symbols = {token: i for i, token in enumerate(responder.alphabet)}
        self._columns = [self._symbols.get(token, FOREIGN) for token in alphabet]

    def run(self, word: Word) -> Label:
        return self.own.run_batch([word])[0] if self._symbols.keys() >= set(word) else self.refusal

    def run_batch(self, words: Sequence[Word]) -> list[Label]:
        inside = [word for word in paced(words) if self._symbols.keys() >= set(word)]
        known = dict(zip(inside, self.own.run_batch(inside)))
        return [known.get(word, self.refusal) for word in words]

    def along(self, words: np.ndarray, min_length: int) -> tuple[np.ndarray, list[Label]]:
        """A user's predicate may fail on words shorter than `min_length`, so it is not asked about those."""
        if not self._symbols:
            return np.zeros((len(words), words.shape[1] + 1), dtype=np.int64), [self.refusal]
        symbols = np.array(self._columns)[words]
        if isinstance(self.own, Predicate):
            codes, labels = self.own.along(symbols.clip(0), min_length)
        else:
            codes, labels = self.own.along(symbols.clip(0))
        if FOREIGN not in self._columns:
            return codes, labels
        outside = np.logical_or.accumulate(np.pad(symbols == FOREIGN, ((0, 0), (1, 0))), 1)
        return np.where(outside, len(labels), codes % len(labels)), [*labels, self.refusal]

    def successors(self, configs: Sequence[Config]) -> list[list[Config]]:
        """Of a machine."""
        inside = list(dict.fromkeys(config for config in configs if config is not OUTSIDE))
        rows = {OUTSIDE: [OUTSIDE] * len(self.alphabet)}
        for config, row in zip(inside, self.own.successors(inside)):
            rows[config] = [OUTSIDE if symbol == FOREIGN else row[symbol] for symbol in self._columns]
        return [rows[config] for config in configs]

    def outputs(self, configs: Sequence[Config]) -> list[Label]:
        inside = list(dict.fromkeys(config for config in configs if config is not OUTSIDE))
        known = dict(zip(inside, self.own.outputs(inside)))
        return [known.get(config, self.refusal) for config in configs]
