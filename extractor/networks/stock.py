"""The usual architecture: an input layer, recurrent or convolutional layers, and a head."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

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
            kept = (
                "_modules" if isinstance(part, nn.Module) else "_parameters" if name == layout.tied_bias else "_buffers"
            )
            getattr(holder, kept)[last] = part

    def forward(self, x: Tensor) -> Tensor:
        layout, (entry, body, head) = self._layout, stages(self)
        x = entry(x) if entry else x
        if isinstance(body[0], nn.Conv1d):
            filtered = (NONLINEARITIES[layout.nonlinearity](conv(x.transpose(1, 2))) for conv in body)
            x = torch.cat([POOLINGS[layout.pooling](part.transpose(1, 2)) for part in filtered], 1)
        else:
            for part in body:
                stepped = isinstance(part, nn.RNNCellBase) or (
                    layout.nonlinearity == "sigmoid" and isinstance(part, nn.RNN)
                )
                x = self._stepped(part, x) if stepped else part(x)[0]
            x = x if is_causal(self) else POOLINGS[layout.pooling](x)
        for i, part in enumerate(head):
            x = part(ACTIVATIONS[layout.activation](x) if i else x)
        bias = self.get_parameter(layout.tied_bias) if layout.tied_bias else None
        return x if head else functional.linear(x, entry.weight, bias)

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
                    linear: Any = functional.linear
                    state = NONLINEARITIES[self._layout.nonlinearity](
                        linear(x_t, w_ih, b_ih) + linear(state, w_hh, b_hh)
                    )
                else:
                    state = part(x_t, state)
                outputs.append(state[0] if isinstance(state, tuple) else state)
            x = torch.stack(outputs, 1)
        return x


def stages(network: StockNetwork) -> tuple[Any, list[Any], list[Any]]:
    found, layout = dict(network.named_modules(remove_duplicate=False)), network._layout
    return layout.entry and found[layout.entry], [found[n] for n in layout.body], [found[n] for n in layout.head]


def is_causal(network: StockNetwork) -> bool:
    backwards = any(getattr(part, "bidirectional", isinstance(part, nn.Conv1d)) for part in stages(network)[1])
    return network._layout.pooling == "last" and not backwards


def input_of(network: StockNetwork) -> tuple[bool, int]:
    """Whether it is fed ids, and how many ids or columns it has."""
    entry, (first, *_), _ = stages(network)
    if isinstance(entry, nn.Embedding):
        return True, entry.num_embeddings
    return False, entry.in_features if entry else getattr(first, "input_size", None) or first.in_channels


def open_choices(network: StockNetwork) -> dict[str, tuple[Any, ...]]:
    """The keywords on which the weights are silent, each with its usual values."""
    _, body, head = stages(network)
    convolves, backwards = isinstance(body[0], nn.Conv1d), getattr(body[-1], "bidirectional", False)
    choices: dict[str, tuple[Any, ...]] = {"pooling": ("max", "mean") if convolves else ("last", "max", "mean")}
    choices["pooling"] += ("final",) * backwards
    if convolves or any(isinstance(part, nn.RNN | nn.RNNCell) for part in body):
        choices["nonlinearity"] = tuple(n for n in NONLINEARITIES if not (backwards and n == "sigmoid"))
    if convolves:
        choices["padding"] = tuple(
            {0, *(pad for conv in body for pad in (conv.kernel_size[0] // 2, conv.kernel_size[0] - 1))}
        )
    if len(head) > 1:
        choices["activation"] = tuple(ACTIVATIONS)
    return choices


def describe(network: StockNetwork) -> str:
    layout, (entry, body, head) = network._layout, stages(network)
    if isinstance(entry, nn.Embedding):
        parts = [f"embedding {entry.num_embeddings}×{entry.embedding_dim}"]
    else:
        parts = [f"{input_of(network)[1]} inputs", *([f"linear {entry.out_features}"] if entry else [])]
    if isinstance(body[0], nn.Conv1d):
        parts.append(
            ", ".join(f"{c.out_channels} {layout.nonlinearity} filters of width {c.kernel_size[0]}" for c in body)
        )
    for part in body * (not isinstance(body[0], nn.Conv1d)):
        kind = "bidirectional " * getattr(part, "bidirectional", False)
        kind += f"{layout.nonlinearity} " * isinstance(part, nn.RNN | nn.RNNCell) + type(part).__name__
        layers = f"{part.num_layers}×" if getattr(part, "num_layers", 1) > 1 else ""
        projected = f", projected to {part.proj_size}" if getattr(part, "proj_size", 0) else ""
        parts.append(f"{kind} {layers}{part.hidden_size}{projected}" + ("" if part.bias else " (no bias)"))
    parts += [f"{layout.pooling} over time"] * (layout.pooling in ("max", "mean"))
    parts.append(
        f" → {layout.activation} → ".join(f"linear {part.out_features}" for part in head) or "the embedding again"
    )
    return " → ".join(parts)
