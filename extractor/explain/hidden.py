"""A network's hidden state, to be read and patched: its graph's, one layer's, or what a function gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from extractor.errors import InputError, TimedOut, first_line
from extractor.explain.activity import stepper
from extractor.global_state import without_warnings
from extractor.networks.network import Network
from extractor.networks.oracles import ModuleOracle
from extractor.networks.redirecting import redirected
from extractor.words import show_tokens

PROBED_WORDS, PROBED_LENGTH = 3, 5


@dataclass(frozen=True)
class Patch:
    """In word i, after each length that `at[i]` marks, the `units` are set to those of `values[i]`."""

    at: np.ndarray  # (n, length + 1) of bool
    units: np.ndarray  # (width,) of bool
    values: np.ndarray  # (n, width)


class Hidden(ABC):
    """Words are (n, length) symbols. What does not exist, such as a layer's state before any symbol, is NaN."""

    network: Network
    units: tuple[str, ...]
    name: str  # as reports say it
    cost: float = 0  # of one symbol, in elementwise operations, roughly. 0 where nothing can be patched

    @abstractmethod
    def along(self, words: np.ndarray) -> np.ndarray:
        """(n, length + 1, width): the state after each prefix."""

    def codes_of(self, scores: np.ndarray) -> np.ndarray:
        return ModuleOracle(self.network).codes_of(scores)

    def mask(self, names: Iterable[str]) -> np.ndarray:
        """Of these units. A name with no index stands for all its units."""
        mask = np.zeros(len(self.units), dtype=bool)
        for name in [names] if isinstance(names, str) else names:
            named = np.array([name in (unit, unit.partition("[")[0]) for unit in self.units])
            if not named.any():
                raise InputError(f"There is no unit {name!r}. There are: {show_tokens(self.units)}.")
            mask |= named
        return mask

    def scores(self, words: np.ndarray, patch: Patch) -> np.ndarray:
        """(n, length + 1, outputs): the scores after each prefix, under the patch."""
        raise InputError("What a function gives can be read, but not patched. Give hidden= the name of a layer.")


class GraphState(Hidden):
    def __init__(self, network: Network, in_the_limit: bool = False) -> None:
        self.network, self.runner = network, stepper(network.graph, in_the_limit)
        self.units = self.runner.circuit.units
        self.name = "the state of the limit" if in_the_limit else "the state of the network's graph"
        circuit = self.runner.circuit
        self.cost = sum(node.width for node, reads in zip(circuit.nodes, circuit.reads) if "state" in reads) + 1

    def along(self, words: np.ndarray) -> np.ndarray:
        return self.runner.states_along(words)

    def scores(self, words: np.ndarray, patch: Patch) -> np.ndarray:
        states = self.runner.start(len(words))
        with np.errstate(all="ignore"):
            scores = [self.runner.scores(states)]
            for symbols, at in zip(words.T, patch.at.T[1:]):
                states = np.where(at[:, None] & patch.units, patch.values, self.runner.step(states, symbols))
                scores.append(self.runner.scores(states))
        return np.stack(scores, 1)


class GivenState(Hidden):
    """`function(model, ids)` gives a vector for each word, or for each of its positions."""

    name = "what the given function returns"

    def __init__(self, network: Network, function: Callable[..., Any]) -> None:
        self.network, self.function = network, function
        probe = np.zeros((PROBED_WORDS, network.longest_within(max(PROBED_LENGTH, network.shortest_word))), np.int64)
        self.units = tuple(f"hidden[{i}]" for i in range(self._after(probe).shape[1]))

    def along(self, words: np.ndarray) -> np.ndarray:
        states = np.full((len(words), words.shape[1] + 1, len(self.units)), np.nan)
        for length in range(max(self.network.shortest_word, 1), words.shape[1] + 1):
            after = self._after(words[:, :length])
            if after.shape[1] != len(self.units):
                raise InputError("hidden must give vectors of one size, whatever the length of the word.")
            states[:, length] = after
        return states

    def _after(self, words: np.ndarray) -> np.ndarray:
        network, vocabulary = self.network, self.network.vocabulary
        encoding = vocabulary.as_ids() if vocabulary.vectors is None else vocabulary.as_rows(0, np.float32)
        fed = encoding(torch.from_numpy(network.framing.framed(words)))
        try:
            with torch.no_grad(), without_warnings(), redirected():
                states = torch.as_tensor(self.function(network.whole_module, fed))
        except TimedOut:
            raise
        except Exception as error:
            raise InputError(f"hidden(model, ids) failed with {first_line(error)}.") from error
        if states.is_complex():
            states = torch.view_as_real(states.resolve_conj()).flatten(-2)
        if states.ndim > 2 and states.shape[:2] == fed.shape[:2]:
            states = states[:, -1 if network.framing.eos is None else -2].flatten(1)
        if states.ndim != 2 or len(states) != len(words):
            raise InputError(
                f"hidden must give (batch, units) or (batch, length, units), and for ids of the shape "
                f"{tuple(fed.shape)} it gave {tuple(states.shape)}."
            )
        return states.detach().double().numpy()
