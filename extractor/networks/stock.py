"""The usual architecture: an input layer, recurrent or convolutional layers, and a head."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from extractor.networks.architectures import final_states

NONLINEARITIES: dict[str, Any] = {"tanh": torch.tanh, "relu": torch.relu, "sigmoid": torch.sigmoid}
ACTIVATIONS: dict[str, Any] = {**NONLINEARITIES, "gelu": functional.gelu, "none": lambda x: x}
POOLINGS: dict[str, Any] = {
    "last": lambda states: states[:, -1],
    "final": final_states,
    "max": lambda states: states.amax(1),
    "mean": lambda states: states.mean(1),
}


@dataclass(frozen=True)
class Layout:
    """The names of the parts in each stage, and what the weights do not say about them."""

    entry: str | None
    body: tuple[str, ...]  # recurrent layers one after another, or convolutions side by side
    head: tuple[str, ...]  # empty where the embedding is the head too
    nonlinearity: str
    activation: str
    pooling: str
    tied_bias: str | None = None


class StockNetwork(nn.Module):
    """Maps (batch, length) ids, or (batch, length, width) rows, to logits: at every position, if it can.

    Its parts have the checkpoint's own names, so its state dict has the checkpoint's keys.
    """

    def __init__(self, parts: dict[str, nn.Module | Tensor], layout: Layout) -> None:
        super().__init__()
        self._layout = layout
        for name, part in parts.items():
            *path, last = name.split(".")
            holder: Any = self
            for step in path:
                holder = holder._modules.setdefault(step, nn.Module())
            if isinstance(part, nn.Module):
                holder._modules[last] = part
            else:
                (holder._parameters if name == layout.tied_bias else holder._buffers)[last] = part

    def forward(self, x: Tensor) -> Tensor:
        layout = self._layout
        entry, body, _ = stages(self)
        x = entry(x) if entry else x
        if isinstance(body[0], nn.Conv1d):
            filtered = (NONLINEARITIES[layout.nonlinearity](conv(x.transpose(1, 2))) for conv in body)
            x = torch.cat([POOLINGS[layout.pooling](part.transpose(1, 2)) for part in filtered], 1)
        else:
            for part in body:
                has_sigmoid = layout.nonlinearity == "sigmoid" and isinstance(part, nn.RNN)  # which nn.RNN cannot run
                stepped = has_sigmoid or isinstance(part, nn.RNNCellBase)
                x = self._stepped(part, x) if stepped else part(x)[0]
            x = x if is_causal(self) else POOLINGS[layout.pooling](x)
        return self._read_out(x)

    def resumed(self, x: Tensor, states: list[Any]) -> tuple[Tensor, list[Any]]:
        """`forward` from each layer's state, or from None, and with the states after it. Only if `can_resume`."""
        entry, body, _ = stages(self)
        x, following = entry(x) if entry else x, []
        for part, state in zip(body, states):
            x, state = part(x, state)
            following.append(state)
        return self._read_out(x), following

    def _read_out(self, x: Tensor) -> Tensor:
        layout, (entry, _, head) = self._layout, stages(self)
        for i, part in enumerate(head):
            x = part(ACTIVATIONS[layout.activation](x) if i else x)
        bias = self.get_parameter(layout.tied_bias) if layout.tied_bias else None
        return x if head else functional.linear(x, entry.weight, bias)

    def _stepped(self, part: Any, x: Tensor) -> Tensor:
        def linear(x: Tensor, name: str) -> Tensor:
            return functional.linear(x, getattr(part, f"weight_{name}"), getattr(part, f"bias_{name}", None))

        squash = NONLINEARITIES[self._layout.nonlinearity]
        suffixes = [f"_l{i}" for i in range(part.num_layers)] if isinstance(part, nn.RNN) else [""]
        for suffix in suffixes:
            h = x.new_zeros(len(x), part.hidden_size)
            state: Any = (h, torch.zeros_like(h)) if isinstance(part, nn.LSTMCell) else h
            outputs = []
            for x_t in x.unbind(1):
                if isinstance(part, nn.RNN | nn.RNNCell):
                    state = squash(linear(x_t, f"ih{suffix}") + linear(state, f"hh{suffix}"))
                else:
                    state = part(x_t, state)
                outputs.append(state[0] if isinstance(state, tuple) else state)
            x = torch.stack(outputs, 1)
        return x


def stages(network: StockNetwork) -> tuple[Any, list[Any], list[Any]]:
    def part(name: str) -> Any:
        return reduce(lambda holder, step: holder._modules[step], name.split("."), cast(Any, network))

    layout = network._layout
    return part(layout.entry) if layout.entry else None, list(map(part, layout.body)), list(map(part, layout.head))


def is_causal(network: StockNetwork) -> bool:
    backwards = any(getattr(part, "bidirectional", isinstance(part, nn.Conv1d)) for part in stages(network)[1])
    return network._layout.pooling == "last" and not backwards


def has_hooks(network: nn.Module) -> bool:
    """A user may have put some on a result's model."""
    return any(part._forward_hooks or part._forward_pre_hooks for part in network.modules())


def can_resume(network: StockNetwork) -> bool:
    is_all_layers = all(isinstance(part, nn.RNNBase) for part in stages(network)[1])
    return is_causal(network) and is_all_layers and network._layout.nonlinearity != "sigmoid"


def input_of(network: StockNetwork) -> tuple[bool, int]:
    """Whether it is fed ids, and how many ids or columns it has."""
    entry, (first, *_), _ = stages(network)
    if isinstance(entry, nn.Embedding):
        return True, entry.num_embeddings
    return False, widths_of(entry or first)[0]


def widths_of(layer: Any) -> tuple[int, int]:
    """Of its input and its output."""
    if isinstance(layer, nn.Linear | nn.Conv1d):
        return layer.weight.shape[1], layer.weight.shape[0]
    directions = 2 if getattr(layer, "bidirectional", False) else 1
    return layer.input_size, directions * (getattr(layer, "proj_size", 0) or layer.hidden_size)


def open_choices(network: StockNetwork) -> dict[str, tuple[Any, ...]]:
    """The keywords on which the weights are silent, each with its usual values."""
    _, body, head = stages(network)
    convolves, backwards = isinstance(body[0], nn.Conv1d), getattr(body[-1], "bidirectional", False)
    choices: dict[str, tuple[Any, ...]] = {"pooling": ("max", "mean") if convolves else ("last", "max", "mean")}
    if backwards:
        choices["pooling"] += ("final",)
    if convolves or any(isinstance(part, nn.RNN | nn.RNNCell) for part in body):
        choices["nonlinearity"] = tuple(n for n in NONLINEARITIES if not (backwards and n == "sigmoid"))
    if convolves:
        kernels = [conv.kernel_size[0] for conv in body]
        choices["padding"] = tuple({0, *(pad for width in kernels for pad in (width // 2, width - 1))})
    if len(head) > 1:
        choices["activation"] = tuple(ACTIVATIONS)
    return choices


def describe(network: StockNetwork) -> str:
    layout = network._layout
    entry, body, head = stages(network)
    takes_ids, width = input_of(network)
    parts = [f"embedding {width}×{entry.embedding_dim}" if takes_ids else f"{width} inputs"]
    if isinstance(entry, nn.Linear):
        parts.append(f"linear {entry.out_features}")
    if isinstance(body[0], nn.Conv1d):
        filters = [f"{conv.out_channels} {layout.nonlinearity} filters of width {conv.kernel_size[0]}" for conv in body]
        parts.append(", ".join(filters))
    else:
        parts += [_describe_recurrent(layer, layout.nonlinearity) for layer in body]
    if layout.pooling in ("max", "mean"):
        parts.append(f"{layout.pooling} over time")
    linears = f" → {layout.activation} → ".join(f"linear {part.out_features}" for part in head)
    return " → ".join([*parts, linears or "the embedding again"])


def _describe_recurrent(layer: Any, nonlinearity: str) -> str:
    both_ways = "bidirectional " if getattr(layer, "bidirectional", False) else ""
    units = f"{nonlinearity} " if isinstance(layer, nn.RNN | nn.RNNCell) else ""
    depth = f"{layer.num_layers}×" if getattr(layer, "num_layers", 1) > 1 else ""
    projected = f", projected to {layer.proj_size}" if getattr(layer, "proj_size", 0) else ""
    bias = "" if layer.bias else " (no bias)"
    return f"{both_ways}{units}{type(layer).__name__} {depth}{layer.hidden_size}{projected}{bias}"
