"""The usual architecture, rebuilt from the keys and shapes of a state dict."""

from __future__ import annotations

import itertools
import re
from typing import Any

import torch
from torch import Tensor, nn

from extractor.errors import InputError, UnsupportedModel
from extractor.networks.checkpoint import Checkpoint, StateDict

RECURRENT_KEY = re.compile(r"(?:(.*)\.)?(?:weight|bias)_(?:ih|hh|hr)(_l\d+(?:_reverse)?)?")
NONLINEARITIES = {"tanh": torch.tanh, "relu": torch.relu, "sigmoid": torch.sigmoid}
KINDS = {1: "RNN", 3: "GRU", 4: "LSTM"}
OWN_CLASS = "Give the class that the weights belong to, with --module file.py:Class."


class StockNetwork(nn.Module):
    """Maps (batch, length) ids, or (batch, length, width) rows, to logits at every position.

    Its parts have the checkpoint's own names, so its state dict has the checkpoint's keys.
    """

    def __init__(self, parts: dict[str, nn.Module], nonlinearity: str) -> None:
        super().__init__()
        self._order, self._squash = list(parts), nonlinearity
        for name, part in parts.items():
            *path, last = name.split(".")
            holder: nn.Module = self
            for step in path:
                holder = holder._modules.setdefault(step, nn.Module())  # type: ignore[assignment]
            holder._modules[last] = part

    def _parts(self) -> list[Any]:
        found = dict(self.named_modules(remove_duplicate=False))
        return [found[name] for name in self._order]

    def forward(self, x: Tensor) -> Tensor:
        for part in self._parts():
            if isinstance(part, nn.RNNCellBase) or (self._squash == "sigmoid" and isinstance(part, nn.RNN)):
                x = self._stepped(part, x)
            else:
                x = part(x)[0] if isinstance(part, nn.RNNBase) else part(x)
        return x

    def _stepped(self, part: Any, x: Tensor) -> Tensor:
        suffixes = [f"_l{i}" for i in range(part.num_layers)] if isinstance(part, nn.RNN) else [""]
        for suffix in suffixes:
            w_ih, w_hh, b_ih, b_hh = (
                getattr(part, n + suffix, None) for n in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            )
            h = x.new_zeros(len(x), part.hidden_size)
            state, outputs = (h, torch.zeros_like(h)) if isinstance(part, nn.LSTMCell) else h, []
            for x_t in x.unbind(1):
                if isinstance(part, nn.RNN | nn.RNNCell):
                    linear: Any = nn.functional.linear
                    state = NONLINEARITIES[self._squash](linear(x_t, w_ih, b_ih) + linear(state, w_hh, b_hh))
                else:
                    state = part(x_t, state)
                outputs.append(state[0] if isinstance(state, tuple) else state)
            x = torch.stack(outputs, 1)
        return x


def input_of(network: StockNetwork) -> tuple[bool, int]:
    """Whether it is fed ids, and how many ids or columns it has."""
    first = network._parts()[0]
    if isinstance(first, nn.Embedding):
        return True, first.num_embeddings
    return False, first.in_features if isinstance(first, nn.Linear) else first.input_size


def describe(network: StockNetwork) -> str:
    parts = [] if isinstance(network._parts()[0], nn.Embedding) else [f"{input_of(network)[1]} inputs"]
    for part in network._parts():
        if isinstance(part, nn.Embedding):
            parts.append(f"embedding {part.num_embeddings}×{part.embedding_dim}")
        elif isinstance(part, nn.Linear):
            parts.append(f"linear {part.out_features}")
        else:
            layers = f"{part.num_layers}×" if getattr(part, "num_layers", 1) > 1 else ""
            squash = f"{network._squash} " if isinstance(part, nn.RNN | nn.RNNCell) else ""
            parts.append(
                f"{squash}{type(part).__name__} {layers}{part.hidden_size}" + ("" if part.bias else " (no bias)")
            )
    return " → ".join(parts)


def has_plain_rnn(network: StockNetwork) -> bool:
    return any(isinstance(part, nn.RNN | nn.RNNCell) for part in network._parts())


def stock_network(checkpoint: Checkpoint, nonlinearity: str) -> StockNetwork:
    if nonlinearity not in NONLINEARITIES:
        raise InputError(f"The nonlinearity is tanh, relu or sigmoid, not {nonlinearity!r}.")
    weights = checkpoint.weights

    def refuse(*problems: str) -> UnsupportedModel:
        return UnsupportedModel(
            f"The architecture of {checkpoint.name} cannot be told from its keys", problems, OWN_CLASS
        )

    prefixes = list(dict.fromkeys(match[1] or "" for key in weights if (match := RECURRENT_KEY.fullmatch(key))))
    tables = [key.removesuffix(".weight") for key in weights if key.endswith(".weight") and weights[key].ndim == 2]
    if not prefixes:
        raise refuse(f"none of them is an RNN, GRU or LSTM weight: {', '.join(list(weights)[:6])}")
    if "" in prefixes:
        raise refuse("it holds a recurrent layer, and no head that gives an output")
    if any(key.endswith("_reverse") for key in weights):
        raise refuse("it is bidirectional, and the keys do not say how the two directions are read")
    with torch.device("meta"):
        try:
            layers = _chained({prefix: _recurrent(weights, prefix, nonlinearity) for prefix in prefixes})
        except (KeyError, ValueError, IndexError, ZeroDivisionError):
            raise refuse(f"the weights of {', '.join(prefixes)} do not fit together as recurrent layers") from None
        ends = _ends(weights, tables, next(iter(layers.values())).input_size, _width(list(layers.values())[-1]))
    if ends is None:
        shapes = ", ".join(f"{name} {tuple(weights[name + '.weight'].shape)}" for name in tables) or "nothing"
        raise refuse(f"beside the recurrent layers it has {shapes}, and not an optional embedding and one linear head")
    network = StockNetwork({**ends[0], **layers, **ends[1]}, nonlinearity)
    expected = network.state_dict()
    odd = [
        key
        for key in {**weights, **expected}
        if key not in weights or key not in expected or weights[key].shape != expected[key].shape
    ]
    if odd:
        raise refuse(
            *(f"{key} is {'not part of the usual architecture' if key in weights else 'missing'}" for key in odd[:8])
        )
    if nonlinearity != "tanh" and not has_plain_rnn(network):
        raise InputError(
            f"{checkpoint.name} is {describe(network)}, which has no nonlinearity to choose. Leave it out."
        )
    dtype = torch.float64 if any(t.dtype == torch.float64 for t in weights.values()) else torch.float32
    network.load_state_dict({key: t.detach().to("cpu", dtype, copy=True) for key, t in weights.items()}, assign=True)
    return network.eval()


def _width(layer: Any) -> int:
    return getattr(layer, "proj_size", 0) or layer.hidden_size


def _recurrent(weights: StateDict, prefix: str, nonlinearity: str) -> Any:
    is_cell = f"{prefix}.weight_ih" in weights
    suffix = "" if is_cell else "_l0"
    rows, n_inputs = weights[f"{prefix}.weight_ih{suffix}"].shape
    projection = weights.get(f"{prefix}.weight_hr{suffix}")
    size = (weights[f"{prefix}.weight_hh{suffix}"] if projection is None else projection).shape[1]
    kind = KINDS[rows // size]
    options: dict[str, Any] = {"bias": f"{prefix}.bias_ih{suffix}" in weights}
    if kind == "RNN" and nonlinearity == "relu":
        options["nonlinearity"] = "relu"
    if is_cell:
        return getattr(nn, kind + "Cell")(n_inputs, size, **options)
    if projection is not None:
        options["proj_size"] = len(projection)
    depth = sum(key.startswith(f"{prefix}.weight_ih_l") for key in weights)
    return getattr(nn, kind)(n_inputs, size, depth, batch_first=True, **options)


def _chained(layers: dict[str, Any]) -> dict[str, Any]:
    """In the first order, from that of the keys on, in which each layer fits the one before."""
    for order in itertools.islice(itertools.permutations(layers), 5040):
        if all(_width(layers[a]) == layers[b].input_size for a, b in itertools.pairwise(order)):
            return {name: layers[name] for name in order}
    raise ValueError


def _ends(
    weights: StateDict, tables: list[str], n_inputs: int, width: int
) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """What comes before the recurrent layers, and the head. Where shapes leave a choice, names and order decide."""

    def linear(name: str) -> nn.Linear:
        rows, columns = weights[f"{name}.weight"].shape
        return nn.Linear(columns, rows, bias=f"{name}.bias" in weights)

    def head_likeness(name: str) -> tuple[bool, bool, int]:
        return not re.search(r"(?i)emb|enc|tok|lookup", name), f"{name}.bias" in weights, tables.index(name)

    for head in sorted(tables, key=head_likeness, reverse=True) if len(tables) <= 2 else ():
        if weights[f"{head}.weight"].shape[1] != width:
            continue
        if len(tables) == 1:
            return {}, {head: linear(head)}
        (other,) = set(tables) - {head}
        rows, columns = weights[f"{other}.weight"].shape
        if columns == n_inputs and f"{other}.bias" not in weights:
            return {other: nn.Embedding(rows, columns, _weight=torch.empty(rows, columns))}, {head: linear(head)}
        if rows == n_inputs and columns != width:  # a second layer of the head would have `width` columns
            return {other: linear(other)}, {head: linear(head)}
    return None
