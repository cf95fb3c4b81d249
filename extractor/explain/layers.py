"""One layer of any module as its hidden state. It is read and patched by hooks, on the module itself."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from extractor.errors import InputError
from extractor.explain.hidden import GivenState, GraphState, Hidden, Patch
from extractor.graph.graph import Graph
from extractor.networks.network import Network
from extractor.words import show_tokens

INPUT = ".input"  # after a layer's name, for what goes into it
PROBED_LENGTH = 5
SYMBOLS_AT_ONCE = 2**12  # bounds the memory of one call
PRODUCTS_PER_OPERATION, CALL_COST = 16, 2000  # a matrix product is so much cheaper; and what Python adds to a symbol
Watcher = Callable[[Tensor], Tensor | None]  # may give a tensor to use instead


def hidden_state(network: Network, hidden: Any = None, in_the_limit: bool = False) -> Hidden:
    """`hidden` is a layer's name or a function. By default it is the graph's state, or what the output layer reads."""
    hidden = network.options.hidden if hidden is None else hidden
    if isinstance(hidden, str):
        return LayerState(network, hidden)
    if callable(hidden) and not isinstance(hidden, nn.Module):
        return GivenState(network, hidden)
    if hidden is not None:
        raise InputError(f"hidden is the name of a layer, or a function of (model, ids), not {hidden!r:.60}.")
    if network.steps and isinstance(network.traced, Graph):
        return GraphState(network, in_the_limit)
    return LayerState(network, _before_the_output(network))


@dataclass(frozen=True)
class Axes:
    """Where a layer's tensor has the words and the positions. It lacks an axis that is None."""

    batch: int | None
    time: int | None

    def grid(self, tensor: Tensor) -> Tensor:
        """A view that begins with those two axes."""
        present = [axis for axis in (self.batch, self.time) if axis is not None]
        tensor = tensor.movedim(present, list(range(len(present))))
        if self.batch is None:
            tensor = tensor[None]
        return tensor[:, None] if self.time is None else tensor


class LayerState(Hidden):
    """A layer gives a vector for each position, or is called once for each, or gives one for the whole word."""

    def __init__(self, network: Network, name: str) -> None:
        self.network, self._name = network, name
        self.name = f"the input of {name.removesuffix(INPUT)}" if name not in _layers(network) else f"the layer {name}"
        self.cost = network.n_weights / PRODUCTS_PER_OPERATION + CALL_COST
        length = network.longest_within(max(PROBED_LENGTH, network.shortest_word + 1))
        rows = 1 if network.convention.single else 2
        first, shorter, wider = (self._shapes(*size) for size in ((rows, length), (rows, length - 1), (3, length)))
        fed = network.framing.framed(np.zeros((1, length))).shape[1]
        self._stepped = (len(first), len(shorter)) == (fed, fed - 1)
        shape = first[-1]
        batch, time = ([i for i, (a, b) in enumerate(zip(shape, other[-1])) if a != b] for other in (wider, shorter))
        has_positions = [shape[axis] for axis in time] in ([], [fed])
        is_regular = self._stepped or len(first) == len(shorter)
        if not (has_positions and is_regular) or [shape[axis] for axis in batch] != [rows] * (rows > 1):
            raise InputError(
                f"{name} gives {tuple(shape)} for {rows} words of {fed} symbols: not a vector for each word or for "
                "each position. Choose another layer, or give hidden= a function."
            )
        self._axes, self._last_call = Axes(next(iter(batch), None), next(iter(time), None)), len(first) - 1
        self.units = tuple(f"{name}[{i}]" for i in range(self._axes.grid(torch.empty(shape))[0, 0].numel()))

    def along(self, words: np.ndarray) -> np.ndarray:
        return self._run(words, None)[0]

    def scores(self, words: np.ndarray, patch: Patch) -> np.ndarray:
        return self._run(words, patch)[1]

    def _run(self, words: np.ndarray, patch: Patch | None) -> tuple[np.ndarray, np.ndarray]:
        """States and scores. A model that looks ahead is called on each prefix."""
        network, longest = self.network, words.shape[1]
        by_position = self._stepped or self._axes.time is not None
        at_once = by_position and network.convention.causal and network.framing.eos is None
        states, scores = np.full((len(words), longest + 1, len(self.units)), np.nan), np.zeros(0)
        most = 1 if network.convention.single else max(SYMBOLS_AT_ONCE // longest, 2)
        for length in [longest] if at_once else range(max(network.shortest_word, 1), longest + 1):
            for rows in np.array_split(np.arange(len(words)), -(-len(words) // most)):
                if len(rows) == 1 and most > 1:  # as the convention would, but where the hook can see it
                    rows = rows.repeat(2)
                seen, said = self._call(words[rows, :length], patch, rows)
                if not scores.size:
                    scores = np.full((len(words), longest + 1, said.shape[-1]), np.nan)
                if at_once:
                    states[rows], scores[rows, longest + 1 - said.shape[1] :] = seen, said
                else:
                    states[rows, length], scores[rows, length] = seen[:, length], said[:, -1]
        return states, scores

    def _call(self, words: np.ndarray, patch: Patch | None, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        length, calls = words.shape[1], 0
        first = 1 if self.network.framing.bos is None else 0  # the length of the prefix that ends at position 0
        states = np.full((len(words), length + 1, len(self.units)), np.nan)

        def watch(tensor: Tensor) -> Tensor | None:
            nonlocal calls
            call, calls = calls, calls + 1
            if not self._stepped and call != self._last_call:
                return None
            tensor = tensor.clone()
            grid = self._axes.grid(tensor)
            if self._stepped:
                lengths = np.array([call + first])
            else:
                lengths = np.array([length]) if self._axes.time is None else np.arange(grid.shape[1]) + first
            lengths = lengths[lengths <= length]  # an end symbol has no state
            grid = grid[:, : len(lengths)]
            values = grid.reshape(len(words), len(lengths), len(self.units)).double().numpy().copy()
            if patch:
                values = np.where(patch.at[rows][:, lengths, None] & patch.units, patch.values[rows, None], values)
                grid.copy_(torch.from_numpy(values).reshape(grid.shape))
            states[:, lengths] = values
            return tensor

        with self._hooked(watch):
            return states, self.network.scores_of_one_call(words).numpy()

    def _shapes(self, rows: int, length: int) -> list[torch.Size]:
        shapes: list[torch.Size] = []
        with self._hooked(lambda tensor: shapes.append(tensor.shape)):
            self.network.scores_of_one_call(np.zeros((1 if self.network.convention.single else rows, length), np.int64))
        if not shapes:
            raise InputError(f"{self._name} is never called, or gives no real numbers. Choose another layer.")
        return shapes

    @contextmanager
    def _hooked(self, watch: Watcher) -> Iterator[None]:
        """Of several tensors, the first that holds real numbers is watched."""

        def replaced(values: Any) -> Any:
            leaves, spec = tree_flatten(values)
            place = next((i for i, t in enumerate(leaves) if isinstance(t, Tensor) and t.is_floating_point()), None)
            new = None if place is None else watch(leaves[place])
            return (
                None if new is None else tree_unflatten([new if i == place else t for i, t in enumerate(leaves)], spec)
            )

        layers, name = _layers(self.network), self._name
        if name in layers:
            hook = layers[name].register_forward_hook(lambda _, args, output: replaced(output))
        elif name.removesuffix(INPUT) in layers:
            hook = layers[name.removesuffix(INPUT)].register_forward_pre_hook(lambda _, args: replaced(args))
        else:
            like = get_close_matches(name, layers, 6) or list(layers)
            raise InputError(f"The model has no layer {name!r}. It has: {show_tokens(like) or 'none to be hooked'}.")
        with hook:
            yield


def _layers(network: Network) -> dict[str, nn.Module]:
    named = network.module.named_modules()
    return {name: layer for name, layer in named if name and not isinstance(layer, torch.jit.ScriptModule)}


def _before_the_output(network: Network) -> str:
    """The last layer with weights to be called. If it is linear it makes the scores, so its input is taken."""
    layers, called = _layers(network), []
    with ExitStack() as hooks:
        for name, layer in layers.items():
            if list(layer.parameters(recurse=False)):
                hooks.enter_context(layer.register_forward_hook(lambda *_, name=name: called.append(name)))
        network.scores_of_one_call(np.zeros((2, max(network.shortest_word, 1)), np.int64))
    if not called:
        raise InputError("The model has no layer whose state can be read. Give hidden= a function of (model, ids).")
    return called[-1] + INPUT if isinstance(layers[called[-1]], nn.Linear) else called[-1]
