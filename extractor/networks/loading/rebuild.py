"""Works out the usual architecture from the keys and shapes of a state dict."""

import re
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from extractor.errors import InputError, UnsupportedModel, require_choice, require_whole
from extractor.networks.loading.checkpoint import Checkpoint, StateDict
from extractor.networks.loading.layer_order import Layers, Order, choose_order
from extractor.networks.options import STOCK_KEYWORDS, ModelOptions
from extractor.networks.stock import Layout, StockNetwork, describe, open_choices, stages, widths_of

RECURRENT_KEY = re.compile(r"(?:(.*)\.)?(?:weight|bias)_(?:ih|hh|hr)(_l\d+(?:_reverse)?)?")
TRAINING_ONLY = re.compile(r"(?i)loss|criterion|metric|acc|step|epoch|n_averaged")
KINDS = {1: "RNN", 3: "GRU", 4: "LSTM"}  # by the number of weight blocks for each unit
OWN_CLASS = "Give the class that the weights belong to, with --module file.py:Class."
READ_AT = {"last": "the last position", "final": "each direction's final state"}
MOST_KEYS, MOST_LAYERS = 4000, 200  # these bound the time to work out an architecture
MAX_PADDING = 16  # bounds the work for each word


def stock_network(checkpoint: Checkpoint, options: ModelOptions) -> tuple[StockNetwork, list[str]]:
    """The network, and what was assumed of it."""
    require_whole(padding=(options.padding, 0, MAX_PADDING))
    if len(checkpoint.weights) > MOST_KEYS:
        raise InputError(f"{checkpoint.name} has too many tensors for the usual architecture. {OWN_CLASS}")
    with torch.device("meta"):
        layers, order, of_order = _ordered_layers(checkpoint, options)
        network = _without_weights(checkpoint, options, layers, order)
    weights, expected = checkpoint.weights, network.state_dict()
    fitting = {key for key in weights if key in expected and weights[key].shape == expected[key].shape}
    problems = [f"{key} is not part of the usual architecture" for key in weights if key not in fitting]
    problems += [f"{key} is missing" for key in expected if key not in weights]
    problems += [f"{key} is complex" for key, tensor in weights.items() if tensor.is_complex()]
    if problems:
        raise _unusual(checkpoint, *problems[:8])
    assumed = of_order + _assumed(network, options, checkpoint.name)
    dtype = torch.float64 if any(t.dtype == torch.float64 and t.ndim for t in weights.values()) else torch.float32
    network.load_state_dict({key: t.detach().to("cpu", dtype, copy=True) for key, t in weights.items()}, assign=True)
    entry, _, head = stages(network)
    if isinstance(entry, nn.Embedding) and head and torch.equal(entry.weight, head[-1].weight):
        head[-1].weight = entry.weight  # so that hardening keeps them tied
    return network.eval(), assumed


def _ordered_layers(checkpoint: Checkpoint, options: ModelOptions) -> tuple[dict[str, Any], Order, list[str]]:
    """The layers by name, the order in which they run, and what was assumed of that."""
    weights = checkpoint.weights
    shapes = {name: tuple(weights[f"{name}.weight"].shape) for name in _tables(weights, 2)}
    body = _body(checkpoint, options)
    if len(body) + len(shapes) > MOST_LAYERS:
        raise _unusual(checkpoint, f"it has more than {MOST_LAYERS} layers")
    tables: dict[str, Any] = {
        name: nn.Linear(n_in, n_out, bias=f"{name}.bias" in weights) for name, (n_out, n_in) in shapes.items()
    }
    layers = Layers(
        body={name: widths_of(layer) for name, layer in body.items()},
        tables={name: widths_of(table) for name, table in tables.items()},
        unbiased=frozenset(name for name, table in tables.items() if table.bias is None),
        side_by_side=any(isinstance(layer, nn.Conv1d) for layer in body.values()),
    )
    chosen = choose_order(layers, list(weights), options.layer_order, checkpoint.name)
    if chosen is None:
        has = ", ".join(f"{name} {shape}" for name, shape in list(shapes.items())[:8]) or "nothing"
        problem = f"beside {', '.join(body)} it has {has}, which do not chain into one network with a head"
        raise _unusual(checkpoint, problem)
    order, assumed = chosen
    if order.entry is not None and layers.is_embedding(order.entry, layers.body[order.body[0]][0]):
        tables[order.entry] = nn.Embedding.from_pretrained(tables[order.entry].weight, freeze=False)
    return tables | body, order, assumed


def _without_weights(
    checkpoint: Checkpoint, options: ModelOptions, layers: dict[str, Any], order: Order
) -> StockNetwork:
    weights = checkpoint.weights
    parts = {name: layers[name] for name in order.names}
    prefixes = tuple(f"{name}." for name in parts)
    spare = [key for key in weights if weights[key].ndim < 2 and not key.startswith(prefixes)]
    tied_bias = None if order.head else next((key for key in spare if "bias" in key), None)
    parts |= {key: weights[key].detach().to("meta") for key in spare if key == tied_bias or TRAINING_ONLY.search(key)}
    if tied_bias:
        parts[tied_bias] = nn.Parameter(parts[tied_bias])
    pooling = options.pooling or _usual_pooling(layers[order.body[-1]])
    choices = options.nonlinearity or "tanh", options.activation or "relu", pooling
    return StockNetwork(parts, Layout(order.entry, order.body, order.head, *choices, tied_bias))


def _usual_pooling(last: nn.Module) -> str:
    if isinstance(last, nn.Conv1d):
        return "max"
    return "final" if getattr(last, "bidirectional", False) else "last"


def _unusual(checkpoint: Checkpoint, *problems: str) -> UnsupportedModel:
    weights = checkpoint.weights
    tops = [top for top in dict.fromkeys(key.partition(".")[0] for key in weights) if _is_model(weights, top)]
    advice = f"It holds several models: {', '.join(tops)}. Choose one with --key." if len(tops) > 1 else OWN_CLASS
    return UnsupportedModel(f"The architecture of {checkpoint.name} cannot be told from its keys", problems, advice)


def _assumed(network: StockNetwork, options: ModelOptions, name: str) -> list[str]:
    choices, layout = open_choices(network), network._layout
    for keyword in STOCK_KEYWORDS:
        value = getattr(options, keyword)
        if value is not None and keyword not in choices and value != "tanh":  # a GRU or LSTM has tanh anyway
            raise InputError(f"{name} is {describe(network)}, which has no {keyword} to choose. Leave it out.")
        if value is not None and keyword in choices and keyword != "padding":
            require_choice(keyword, value, choices[keyword])
    phrases = {
        "nonlinearity": f"{layout.nonlinearity} units",
        "padding": "padding of half a kernel at each end",
        "pooling": f"the head reads {READ_AT.get(layout.pooling, 'the maximum over time')}",
        "activation": f"{layout.activation} between the layers of the head",
    }
    assumed = [phrase for key, phrase in phrases.items() if key in choices and getattr(options, key) is None]
    if not isinstance(stages(network)[1][0], nn.Conv1d):
        assumed.append("a zero initial state")
    if not layout.head:
        assumed.append("a head tied to the embedding")
    return assumed


def _is_model(weights: StateDict, top: str) -> bool:
    own = {key.removeprefix(f"{top}."): tensor for key, tensor in weights.items() if key.startswith(f"{top}.")}
    return bool(_tables(own, 2)) and any(map(RECURRENT_KEY.fullmatch, own))


def _tables(weights: StateDict, ndim: int) -> list[str]:
    return [key[:-7] for key, t in weights.items() if f".{key}".endswith(".weight") and t.ndim == ndim and t.numel()]


def _body(checkpoint: Checkpoint, options: ModelOptions) -> dict[str, Any]:
    """Recurrent layers, or else convolutions."""
    weights = checkpoint.weights
    recurrent = dict.fromkeys(match[1] or "" for match in map(RECURRENT_KEY.fullmatch, weights) if match)
    convolutions = _tables(weights, 3)
    if "" in recurrent or "" in convolutions:
        raise _unusual(checkpoint, "it holds one layer, and no head that gives an output")
    if not recurrent and not convolutions:
        keys = ", ".join(list(weights)[:6])
        raise _unusual(checkpoint, f"none of them is an RNN, GRU, LSTM or Conv1d weight: {keys}")
    layers = None
    with suppress(KeyError, ValueError, IndexError, ZeroDivisionError, TypeError):
        if recurrent:
            layers = {name: _recurrent(weights, name, options.nonlinearity) for name in recurrent}
        elif len({weights[f"{name}.weight"].shape[1] for name in convolutions}) == 1:  # they all read the same input
            layers = {name: _convolution(weights, name, options.padding) for name in convolutions}
    if layers is None:
        raise _unusual(checkpoint, "its recurrent or convolutional weights do not fit together as layers")
    return layers


def _convolution(weights: StateDict, name: str, padding: int | None) -> nn.Conv1d:
    filters, channels, width = weights[f"{name}.weight"].shape
    padding = width // 2 if padding is None else padding
    return nn.Conv1d(channels, filters, width, padding=padding, bias=f"{name}.bias" in weights)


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
