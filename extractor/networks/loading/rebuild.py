"""Works out the usual architecture from the keys and shapes of a state dict."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from extractor.errors import InputError, UnsupportedModel, require_choice, require_whole
from extractor.networks.loading.checkpoint import Checkpoint, StateDict
from extractor.networks.options import ModelOptions
from extractor.networks.stock import Layout, StockNetwork, describe, open_choices, stages

RECURRENT_KEY = re.compile(r"(?:(.*)\.)?(?:weight|bias)_(?:ih|hh|hr)(_l\d+(?:_reverse)?)?")
EMBEDDING_NAME = re.compile(r"(?i)emb|enc|tok|lookup|wte")
TRAINING_ONLY = re.compile(r"(?i)loss|criterion|metric|acc|step|epoch|n_averaged")
KINDS = {1: "RNN", 3: "GRU", 4: "LSTM"}
OWN_CLASS = "Give the class that the weights belong to, with --module file.py:Class."
READ_AT = {"last": "the last position", "final": "each direction's final state"}
MOST_ORDERS = 5040


def stock_network(checkpoint: Checkpoint, options: ModelOptions) -> tuple[StockNetwork, list[str]]:
    """The network, and what was assumed of it."""
    weights = checkpoint.weights

    def refuse(*problems: str) -> UnsupportedModel:
        tops = [top for top in dict.fromkeys(k.partition(".")[0] for k in weights) if _is_model(weights, top)]
        several = f"It holds several models: {', '.join(tops)}. Choose one with --key." * (len(tops) > 1)
        return UnsupportedModel(
            f"The architecture of {checkpoint.name} cannot be told from its keys", problems, several or OWN_CLASS
        )

    require_whole(padding=(options.padding, 0, 16))
    with torch.device("meta"):
        try:
            body = _body(weights, options)
        except (KeyError, ValueError, IndexError, ZeroDivisionError, TypeError):
            raise refuse("its recurrent or convolutional weights do not fit together as layers") from None
        if not body:
            raise refuse(f"none of them is an RNN, GRU, LSTM or Conv1d weight: {', '.join(list(weights)[:6])}")
        if "" in body:
            raise refuse("it holds one layer, and no head that gives an output")
        found = next(_ends(weights, body), None)
    if found is None:
        shapes = ", ".join(f"{name} {tuple(weights[name + '.weight'].shape)}" for name in _tables(weights, 2)[:8])
        raise refuse(f"beside {', '.join(body)} it has {shapes or 'nothing'}, and not an optional embedding and a head")
    entry, head = found
    last = list(body.values())[-1]
    usual = "max" if isinstance(last, nn.Conv1d) else "final" if getattr(last, "bidirectional", False) else "last"
    spare = [
        key
        for key in weights
        if weights[key].ndim < 2 and not key.startswith(tuple(f"{n}." for n in {**entry, **body, **head}))
    ]
    tied_bias = None if head else next((key for key in spare if "bias" in key), None)
    kept = {
        key: torch.empty_like(weights[key], device="meta")
        for key in spare
        if key == tied_bias or TRAINING_ONLY.search(key)
    }
    kept |= {tied_bias: nn.Parameter(kept[tied_bias])} if tied_bias else {}
    reading = options.nonlinearity or "tanh", options.activation or "relu", options.pooling or usual
    layout = Layout(next(iter(entry), None), tuple(body), tuple(head), *reading, tied_bias)
    network = StockNetwork({**entry, **body, **head, **kept}, layout)
    expected = network.state_dict()
    odd = [
        k
        for k in {**weights, **expected}
        if k not in weights or k not in expected or weights[k].shape != expected[k].shape
    ]
    if odd:
        raise refuse(
            *(f"{key} is {'not part of the usual architecture' if key in weights else 'missing'}" for key in odd[:8])
        )
    assumed = _assumed(network, options, checkpoint.name)
    dtype = torch.float64 if any(t.dtype == torch.float64 and t.ndim for t in weights.values()) else torch.float32
    network.load_state_dict({key: t.detach().to("cpu", dtype, copy=True) for key, t in weights.items()}, assign=True)
    first, _, heads = stages(network)
    if isinstance(first, nn.Embedding) and heads and torch.equal(first.weight, heads[-1].weight):
        heads[-1].weight = first.weight  # so that hardening keeps them tied
    return network.eval(), assumed


def _assumed(network: StockNetwork, options: ModelOptions, name: str) -> list[str]:
    choices, layout = open_choices(network), network._layout
    for keyword in ("nonlinearity", "activation", "padding", "pooling"):
        value = getattr(options, keyword)
        if value is not None and keyword not in choices and value != "tanh":
            raise InputError(f"{name} is {describe(network)}, which has no {keyword} to choose. Leave it out.")
        if value is not None and keyword in choices and keyword != "padding":
            require_choice(keyword, value, choices[keyword])
    phrases = {
        "nonlinearity": f"{layout.nonlinearity} units",
        "padding": "padding of half a kernel at each end",
        "pooling": f"the head reads {READ_AT.get(layout.pooling, 'the maximum over time')}",
        "activation": f"{layout.activation} between the layers of the head",
    }
    silent = [phrase for keyword, phrase in phrases.items() if keyword in choices and getattr(options, keyword) is None]
    return (
        silent
        + ["a zero initial state"] * ("padding" not in choices)
        + ["a head tied to the embedding"] * (not layout.head)
    )


def _is_model(weights: StateDict, top: str) -> bool:
    own = {key.removeprefix(f"{top}."): tensor for key, tensor in weights.items() if key.startswith(f"{top}.")}
    return bool(_tables(own, 2)) and any(map(RECURRENT_KEY.fullmatch, own))


def _tables(weights: StateDict, ndim: int) -> list[str]:
    return [key[:-7] for key, t in weights.items() if f".{key}".endswith(".weight") and t.ndim == ndim and t.numel()]


def _widths(layer: Any) -> tuple[int, int]:
    if isinstance(layer, nn.Linear | nn.Conv1d):
        return layer.weight.shape[1], layer.weight.shape[0]
    return layer.input_size, (getattr(layer, "proj_size", 0) or layer.hidden_size) * (
        1 + getattr(layer, "bidirectional", 0)
    )


def _body(weights: StateDict, options: ModelOptions) -> dict[str, Any]:
    prefixes = dict.fromkeys(match[1] or "" for key in weights if (match := RECURRENT_KEY.fullmatch(key)))
    if "" in prefixes or "" in _tables(weights, 3):
        return {"": None}
    if prefixes:
        layers = _chained({prefix: _recurrent(weights, prefix, options.nonlinearity) for prefix in prefixes})
    else:
        layers = {}
        for name in _tables(weights, 3):
            filters, channels, width = weights[f"{name}.weight"].shape
            padding = width // 2 if options.padding is None else options.padding
            layers[name] = nn.Conv1d(channels, filters, width, padding=padding, bias=f"{name}.bias" in weights)
    if layers is None or (not prefixes and len({conv.in_channels for conv in layers.values()}) > 1):
        raise ValueError
    return layers


def _recurrent(weights: StateDict, prefix: str, nonlinearity: str | None) -> Any:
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
    options["bidirectional"] = f"{prefix}.weight_ih_l0_reverse" in weights
    depth = sum(key.startswith(f"{prefix}.weight_ih_l") and key[-1].isdigit() for key in weights)
    return getattr(nn, kind)(n_inputs, size, depth, batch_first=True, **options)


def _chained(layers: dict[str, Any], width: int | None = None) -> dict[str, Any] | None:
    """In the first order, from that of the keys on, in which each layer fits the one before."""
    for order in itertools.islice(itertools.permutations(layers), MOST_ORDERS):
        shapes = [_widths(layers[name]) for name in order]
        if width in (None, shapes[0][0]) and all(a[1] == b[0] for a, b in itertools.pairwise(shapes)):
            return {name: layers[name] for name in order}
    return None


def _ends(weights: StateDict, body: dict[str, Any]) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """What may come before the body, and the head. Where shapes leave a choice, names and order decide."""
    layers, tables, keys = list(body.values()), _tables(weights, 2), list(weights)
    n_inputs = _widths(layers[0])[0]
    width = sum(_widths(conv)[1] for conv in layers) if isinstance(layers[0], nn.Conv1d) else _widths(layers[-1])[1]
    linears = {
        n: nn.Linear(weights[f"{n}.weight"].shape[1], len(weights[f"{n}.weight"]), bias=f"{n}.bias" in weights)
        for n in tables
    }
    begins = min(i for i, key in enumerate(keys) if key.startswith(f"{next(iter(body))}."))
    early = [name for name in tables if keys.index(f"{name}.weight") < begins]
    entries: list[tuple[int, dict[str, Any]]] = [(2, {})]
    for name, linear in linears.items():
        rank = 0 if EMBEDDING_NAME.search(name) else 1 if early == [name] and len(tables) > 1 else 3
        if linear.in_features == n_inputs and linear.bias is None:
            entries.append((rank, {name: nn.Embedding(*linear.weight.shape, _weight=linear.weight)}))
        elif linear.out_features == n_inputs and (linear.in_features != width or rank == 0):
            entries.append((rank, {name: linear}))
    for rank, entry in sorted(entries, key=lambda pair: pair[0]):
        rest = {name: linear for name, linear in linears.items() if name not in entry}
        if rest and (head := _chained(rest, width)):
            yield entry, head
        elif not rest and rank == 0 and n_inputs == width and isinstance(next(iter(entry.values())), nn.Embedding):
            yield entry, {}
