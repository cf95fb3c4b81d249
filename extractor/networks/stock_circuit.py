"""The step of a stock recurrent network, written down from torch's equations.

To trace such a network takes as long as to learn it, so the learners run this circuit. It has the traced one's units,
but its weights have no names: the limit, proofs and all that a user sees come from the trace.
"""

from typing import Any

import numpy as np
from torch import Tensor, nn

from extractor.circuit import Builder, Circuit, Node, Role, Slot
from extractor.networks.stock import StockNetwork, stages
from extractor.tracing.rollup import finished


def stock_circuit(network: StockNetwork, fed: Tensor, kept: list[int]) -> Circuit:
    """`fed` has what the network is given for each symbol. `kept` are the outputs that are read, if not all."""
    entry, body, head = stages(network)
    layout, writer = network._layout, _Writer()
    x = writer.times(writer.add(Node("symbol", len(fed))), _array(entry(fed) if entry else fed))
    for part in body:
        suffixes = [f"_l{i}" for i in range(part.num_layers)] if isinstance(part, nn.RNNBase) else [""]
        for suffix in suffixes:
            x = writer.layer(part, suffix, x, layout.nonlinearity)
    x = writer.slots[-1].node
    for i, part in enumerate(head):
        x = writer.linear(writer.function(layout.activation, x) if i else x, part.weight, part.bias)
    if not head:
        x = writer.linear(x, entry.weight, network.get_parameter(layout.tied_bias) if layout.tied_bias else None)
    return finished(writer, writer.slots, writer.pick(x, kept) if kept else x, len(fed))


class _Writer(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.slots: list[Slot] = []

    def layer(self, part: Any, suffix: str, x: int, nonlinearity: str) -> int:
        """Adds its slots, and gives its next h."""

        def weights(name: str) -> Any:
            return getattr(part, name + suffix, None)

        h = self.add(Node("state", weights("weight_hh").shape[1]))
        from_x = self.linear(x, weights("weight_ih"), weights("bias_ih"))
        from_h = self.linear(h, weights("weight_hh"), weights("bias_hh"))
        if isinstance(part, nn.GRU | nn.GRUCell):
            following = self._gru(from_x, from_h, h)
        elif isinstance(part, nn.LSTM | nn.LSTMCell):
            following = self._lstm(self.binary("add", from_x, from_h), weights("weight_hr"))
        else:
            following = self.function(nonlinearity, self.binary("add", from_x, from_h))
        self._keep(h, following)
        return following

    def linear(self, x: int, weight: Tensor, bias: Tensor | None = None) -> int:
        product = self.times(x, _array(weight).T)
        return product if bias is None else self.binary("add", product, self.constant(_array(bias)))

    def function(self, name: str, x: int) -> int:
        return x if name == "none" else self.add(Node("function", self.width(x), (x,), name=name))

    def _gru(self, from_x: int, from_h: int, h: int) -> int:
        (x_r, x_z, x_n), (h_r, h_z, h_n) = self._split(from_x, 3), self._split(from_h, 3)
        reset = self.function("sigmoid", self.binary("add", x_r, h_r))
        update = self.function("sigmoid", self.binary("add", x_z, h_z))
        new = self.function("tanh", self.binary("add", x_n, self.binary("mul", reset, h_n)))
        return self.binary("add", self.binary("mul", self.binary("sub", h, new), update), new)

    def _lstm(self, gates: int, projection: Tensor | None) -> int:
        i, f, g, o = map(self.function, ("sigmoid", "sigmoid", "tanh", "sigmoid"), self._split(gates, 4))
        c = self.add(Node("state", self.width(i)))
        cell = self.binary("add", self.binary("mul", f, c), self.binary("mul", i, g))
        self._keep(c, cell)
        h = self.binary("mul", o, self.function("tanh", cell))
        return h if projection is None else self.linear(h, projection)

    def _split(self, x: int, parts: int) -> list[int]:
        return [self.pick(x, places) for places in np.arange(self.width(x)).reshape(parts, -1)]

    def _keep(self, state: int, following: int) -> None:
        self.slots.append(Slot("h", state, self.constant(np.zeros(self.width(state))), following, role=Role.HIDDEN))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()
