"""The paper's architectures. Each maps (batch, length) ids to logits, and its state dict says what it is."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from extractor.graph.neural_stack import NeuralStack

VERSION = 1  # of what `get_extra_state` gives
WAVELENGTH = 10_000  # the base of the sinusoidal positions, from Vaswani et al. (2017)
RECURRENT: dict[str, Any] = {"srn": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}
SQUASHES: dict[str, Any] = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "piecewise": lambda z: torch.clamp(z + 0.5, 0, 1),
}


class Architecture(nn.Module):
    """`conventions` holds keywords of `extract`, such as the alphabet, and is saved with the weights.

    In training mode, Gaussian `noise` is added to the state, and `jitter` to the argument of each squash.
    """

    kinds: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("extractor."):
            cls.kinds[cls.__name__] = cls

    def __init__(self, given: dict[str, Any]) -> None:
        super().__init__()
        self.settings = {key: value for key, value in given.items() if key not in ("self", "__class__")}
        self.conventions: dict[str, Any] = {}
        self.noise = self.jitter = 0.0

    def get_extra_state(self) -> dict[str, Any]:
        return {
            "format": "extractor-model",
            "version": VERSION,
            "architecture": type(self).__name__,
            "settings": dict(self.settings),
            "conventions": dict(self.conventions),
        }

    def set_extra_state(self, state: Any) -> None:
        self.conventions = dict(state["conventions"])

    def one_hot(self, ids: Tensor) -> Tensor:
        return functional.one_hot(ids, self.settings["n_tokens"]).to(next(self.parameters()).dtype)

    def shaken(self, x: Tensor, spread: float) -> Tensor:
        return x + spread * torch.randn_like(x) if self.training and spread else x


class RecurrentAcceptor(Architecture):
    """A stock nn.RNN, nn.GRU or nn.LSTM (Definitions 3.1 to 3.3), with logits at every position."""

    def __init__(self, n_tokens: int, units: int = 8, cell: str = "gru", layers: int = 1, outputs: int = 1) -> None:
        super().__init__(locals())
        self.rnn = RECURRENT[cell](n_tokens, units, layers, batch_first=True)
        self.head = nn.Linear(units, outputs)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.one_hot(ids)
        return self.head(self._with_noise(x) if self.training and self.noise else self.rnn(x)[0])

    def _with_noise(self, x: Tensor) -> Tensor:
        """As in section 6.2: on h before each step, or for an LSTM on c."""
        for weights in self.rnn.all_weights:
            h = c = x.new_zeros(len(x), self.rnn.hidden_size)
            states = []
            for x_t, noise in zip(x.unbind(1), self.shaken(x.new_zeros(x.shape[1], *h.shape), self.noise)):
                if isinstance(self.rnn, nn.LSTM):
                    h, c = torch.lstm_cell(x_t, (h, c + noise), *weights)
                else:
                    cell = torch.gru_cell if isinstance(self.rnn, nn.GRU) else torch.rnn_tanh_cell
                    h = cell(x_t, h + noise, *weights)
                states.append(h)
            x = torch.stack(states, 1)
        return x


class ConvAcceptor(Architecture):
    """Filters of one or more widths, tanh, the maximum over time, and a linear head (Definition 5.1)."""

    def __init__(
        self, n_tokens: int, filters: int = 8, widths: Sequence[int] = (3,), padded: bool = True, outputs: int = 1
    ) -> None:
        widths = list(widths)
        super().__init__(locals())
        self.convs = nn.ModuleList(nn.Conv1d(n_tokens, filters, w, padding=w // 2 if padded else 0) for w in widths)
        self.head = nn.Linear(filters * len(widths), outputs)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.one_hot(ids).transpose(1, 2)
        pooled = [torch.tanh(self.shaken(conv(x), self.jitter)).amax(2) for conv in self.convs]
        return self.head(self.shaken(torch.cat(pooled, 1), self.noise))


class AttentionAcceptor(Architecture):
    """The last position attends over an encoder's states (Definition 4.2).

    With no `encoder`, each value is the `squash` of a linear map of its token.
    """

    def __init__(
        self, n_tokens: int, units: int = 4, encoder: str | None = None, squash: str = "tanh", outputs: int = 1
    ) -> None:
        super().__init__(locals())
        self.encoder = RECURRENT[encoder](n_tokens, units, batch_first=True) if encoder else nn.Linear(n_tokens, units)
        self.query, self.head = nn.Linear(units, units, bias=False), nn.Linear(units, outputs)

    def forward(self, ids: Tensor) -> Tensor:
        values = self.encoder(self.one_hot(ids))
        if isinstance(values, tuple):
            values = values[0]
        else:
            values = SQUASHES[self.settings["squash"]](self.shaken(values, self.jitter))
        values = self.shaken(values, self.noise)
        shares = torch.softmax(self.query(values[:, -1:]) @ values.transpose(1, 2), -1)
        return self.head((shares @ values)[:, 0])


class BidirectionalAcceptor(Architecture):
    """A layer in each direction, read at the two final states or by the maximum over time."""

    def __init__(
        self, n_tokens: int, units: int = 4, cell: str = "gru", by_max: bool = False, outputs: int = 1
    ) -> None:
        super().__init__(locals())
        self.rnn = RECURRENT[cell](n_tokens, units, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * units, outputs)

    def forward(self, ids: Tensor) -> Tensor:
        states = self.rnn(self.one_hot(ids))[0]
        return self.head(states.amax(1) if self.settings["by_max"] else final_states(states))


def final_states(states: Tensor) -> Tensor:
    """Of a batch-first bidirectional layer: where each direction ends."""
    forwards, backwards = states.chunk(2, 2)
    return torch.cat([forwards[:, -1], backwards[:, 0]], 1)


class TransformerAcceptor(Architecture):
    """An encoder with sinusoidal positions, read by the mean over time."""

    def __init__(self, n_tokens: int, width: int = 16, heads: int = 2, layers: int = 2, outputs: int = 1) -> None:
        super().__init__(locals())
        self.embedding, self.head = nn.Embedding(n_tokens, width), nn.Linear(width, outputs)
        layer = nn.TransformerEncoderLayer(width, heads, 2 * width, dropout=0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.embedding(ids)
        columns = torch.arange(x.shape[2], device=x.device)
        angles = torch.arange(x.shape[1], device=x.device)[:, None] / WAVELENGTH ** (columns // 2 * 2 / x.shape[2])
        return self.head(self.encoder(x + torch.sin(angles + columns % 2 * math.pi / 2).to(x.dtype)).mean(1))


class StackAcceptor(Architecture):
    """A recurrent or feedforward controller that drives a neural stack (appendix F), with logits at every position."""

    def __init__(self, n_tokens: int, units: int = 8, width: int = 2, recurrent: bool = True, outputs: int = 1) -> None:
        super().__init__(locals())
        n_seen = n_tokens + width + (units if recurrent else 0)
        self.controller = nn.Linear(n_seen, units)
        self.commands = nn.Linear(n_seen, width + 2)  # pop, push, and the vector to push
        self.stack = NeuralStack()
        self.head = nn.Linear(units + width, outputs)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.one_hot(ids)
        memory, seen_by_head = None, []
        h, read = x.new_zeros(len(x), self.settings["units"]), x.new_zeros(len(x), self.settings["width"])
        for x_t in x.unbind(1):
            seen = torch.cat([x_t, read, self.shaken(h, self.noise)] if self.settings["recurrent"] else [x_t, read], 1)
            h = torch.tanh(self.shaken(self.controller(seen), self.jitter))
            commands = self.shaken(self.commands(seen), self.jitter)
            pop, push = torch.sigmoid(commands[:, :2]).unbind(1)
            read, memory = self.stack(memory, torch.tanh(commands[:, 2:]), pop, push)
            seen_by_head.append(torch.cat([h, read], 1))
        return self.head(torch.stack(seen_by_head, 1))


class BitRnn(Architecture):
    """A simple recurrent layer that reads each id as a number, as in Figure 1."""

    def __init__(self, units: int = 1, squash: str = "sigmoid") -> None:
        super().__init__(locals())
        self.layer, self.head = nn.Linear(1 + units, units), nn.Linear(units, 1)

    def forward(self, ids: Tensor) -> Tensor:
        bits = ids[..., None].to(self.head.weight.dtype)
        h = bits.new_zeros(len(bits), self.head.in_features)
        for bit in bits.unbind(1):
            h = SQUASHES[self.settings["squash"]](self.layer(torch.cat([bit, h], 1)))
        return self.head(h)


class BitPair(BitRnn):
    """A dense network with one hidden layer, on the last two bits. A lone bit follows a 0."""

    def __init__(self, units: int = 2, squash: str = "sigmoid") -> None:
        super().__init__(units, squash)
        self.layer = nn.Linear(2, units)

    def forward(self, ids: Tensor) -> Tensor:
        bits = functional.pad(ids.to(self.head.weight.dtype), (1, 0))[:, -2:]
        return self.head(SQUASHES[self.settings["squash"]](self.layer(bits)))


class GatedSum(Architecture):
    """The cell of equations 1 to 3, h = f·h + i, with a bias on each gate."""

    def __init__(self) -> None:
        super().__init__({})
        self.gates, self.head = nn.Linear(1, 2), nn.Linear(1, 1)

    def forward(self, ids: Tensor) -> Tensor:
        gates = torch.sigmoid(self.gates(ids[..., None].to(self.head.weight.dtype)))
        h = gates.new_zeros(len(gates), 1)
        for step in gates.unbind(1):
            h = step[:, :1] * h + step[:, 1:]
        return self.head(h)
