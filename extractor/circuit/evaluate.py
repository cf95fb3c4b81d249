"""Runs a circuit in floating point, on batches."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from extractor.budget import paced_closely
from extractor.circuit.backends import NUMPY, Array, NumpyBackend
from extractor.circuit.circuit import BEYOND_STATE, LITERALS, Circuit, Node
from extractor.circuit.functions import FUNCTIONS
from extractor.circuit.interpret import Domain, Rule, interpret

Squash = Callable[[int, Rule, Array], Array]  # (node, its rule, its argument) -> its value
LARGE_MATRIX = 2**16  # elements; a smaller one is not searched for equal rows
ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}


def _literal(node: Node, xp: NumpyBackend) -> Rule:
    value = xp.floats(node.data)
    return lambda: value


def as_slice(indices: np.ndarray) -> slice | None:
    """None unless they follow one another."""
    first, end = int(indices[0]), int(indices[0]) + len(indices)
    return slice(first, end) if (indices == np.arange(first, end)).all() else None


def equal_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct rows, and the place of each row among those, if they are few. In a constructed network many units
    have the same weights, and one product serves them all."""
    if matrix.size < LARGE_MATRIX:
        return None
    firsts: dict[bytes, int] = {}
    leaders = [firsts.setdefault(row.tobytes(), i) for i, row in enumerate(matrix)]
    return np.unique(leaders, return_inverse=True) if 2 * len(firsts) <= len(matrix) else None


def _pick(node: Node, xp: NumpyBackend) -> Rule:
    if span := as_slice(node.data):
        return lambda x: x[..., span]
    indices = xp.indices(node.data)
    return lambda x: xp.columns(x, indices)


def _matmul(node: Node, xp: NumpyBackend) -> Rule:
    m, k, n = map(int, node.data)

    def rule(a: Array, b: Array) -> Array:
        right = b.reshape(*b.shape[:-1], n, k).swapaxes(-1, -2)
        if m == 1 and b.ndim == 1:
            return a @ right
        product = a.reshape(*a.shape[:-1], m, k) @ right
        return product.reshape(*product.shape[:-2], m * n)

    return rule


def _function(node: Node, xp: NumpyBackend) -> Rule:
    rule, parameters = FUNCTIONS[node.name].rule, node.data.tolist()
    return lambda x: rule(xp, x, *parameters)


def _switch(node: Node, xp: NumpyBackend) -> Rule:
    low, tie, high = node.data.tolist()
    if (low, tie, high) == (-1, 0, 1):
        return xp.sign
    if (low, tie, high) == (0, 0.5, 1):
        return lambda x: (xp.sign(x) + 1) * 0.5
    return lambda x: low * xp.as_floats(x < 0) + tie * xp.as_floats(x == 0) + high * xp.as_floats(x > 0)


def _log_softmax(xp: NumpyBackend, x: Array) -> Array:
    shifted = x - xp.largest(x)
    return shifted - xp.log(xp.total(xp.exp(shifted)))


def _hardmax(xp: NumpyBackend, x: Array) -> Array:
    top = xp.as_floats(x == xp.largest(x))
    return top / xp.total(top)


def _layer_norm(xp: NumpyBackend, x: Array, epsilon: float) -> Array:
    centred = x - xp.total(x) / x.shape[-1]
    return centred / xp.sqrt(xp.total(centred * centred) / x.shape[-1] + epsilon)


# Each makes one node's rule, with all that does not depend on the arguments done beforehand.
PREPARE: dict[str, Callable[[Node, NumpyBackend], Rule]] = {
    **dict.fromkeys(LITERALS, _literal),
    **dict.fromkeys(ARITHMETIC, lambda node, xp: ARITHMETIC[node.op]),
    **dict.fromkeys(BEYOND_STATE, lambda node, xp: lambda x, *_: x),
    "ratio": lambda node, xp: lambda total, count: total / (count + xp.as_floats(count == 0)),
    "max": lambda node, xp: xp.maximum,
    "where": lambda node, xp: lambda flag, a, b: xp.where(flag > 0, a, b),
    "concat": lambda node, xp: lambda *parts: xp.concat(parts),
    "pick": _pick,
    "matmul": _matmul,
    "function": _function,
    "switch": _switch,
    "hardmax": lambda node, xp: lambda x: _hardmax(xp, x),
    "softmax": lambda node, xp: lambda x: xp.exp(_log_softmax(xp, x)),
    "log_softmax": lambda node, xp: lambda x: _log_softmax(xp, x),
    "layer_norm": lambda node, xp: lambda x: _layer_norm(xp, x, float(node.data[0])),
}
FLOATS = Domain("floats", dict.fromkeys(PREPARE, lambda xp, node, *args: PREPARE[node.op](node, xp)(*args)))


def on_each_part(node: Node, *args: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For domains whose values are tuples of arrays: the operation in floats, on each part in turn."""
    return [FLOATS.apply(NUMPY, node, *parts) for parts in zip(*args)]


class Evaluator:
    """What does not depend on the state is worked out once, as a constant or a table by symbol.

    `squash` evaluates the saturated nodes. `weights` stand in for the stored weights of the same name.
    """

    def __init__(
        self, circuit: Circuit, xp: NumpyBackend, squash: Squash | None = None, weights: Mapping[str, Array] = {}
    ) -> None:
        self.circuit, self.xp = circuit, xp
        self.rules = {node: PREPARE[node.op](node, xp) for node in paced_closely(circuit.nodes) if node.op in PREPARE}
        for index, node in enumerate(circuit.nodes):
            if node.saturated and squash:
                self.rules[node] = partial(squash, index, self.rules[node])
        self._plans: dict[tuple[int, ...], tuple[list[int], list[int], list[int]]] = {}
        self.bind(weights)
        if not weights:
            for index in circuit.having("matmul"):
                self._share_equal_rows(circuit.nodes[index])

    def bind(self, weights: Mapping[str, Array]) -> None:
        circuit, nodes = self.circuit, self.circuit.nodes
        given = {i: weights[nodes[i].name].reshape(-1) for i in circuit.having("weight") if nodes[i].name in weights}
        given |= {i: self.xp.floats(np.eye(nodes[i].width)) for i in circuit.having("symbol")}
        stateless = [index for index, reads in enumerate(circuit.reads) if "state" not in reads]
        self.fixed = interpret(circuit, FLOATS, self.xp, given, stateless, self.rules)

    def initial(self) -> Array:
        return self.xp.concat([self.fixed[slot.initial] for slot in self.circuit.slots])

    def values(
        self, targets: tuple[int, ...], states: Array, symbols: Array = None, given: Mapping[int, Array] = {}
    ) -> dict[int, Array]:
        """The targets and the nodes beneath them, with `given` values in place of some.

        With no `symbols`, tables keep their axis of symbols, against which the states broadcast.
        """
        constants, tables, computed = self._plans.get(targets) or self._plan(targets)
        values = {**given}
        for index in constants:
            values[index] = self.fixed[index]
        for index in tables:
            values[index] = self.fixed[index] if symbols is None else self.xp.rows(self.fixed[index], symbols)
        for index, span in self.circuit.spans.items():
            values[index] = states[..., span]
        return interpret(self.circuit, FLOATS, self.xp, values, computed, self.rules)

    def next_states(self, values: Mapping[int, Array], shape: Sequence[int]) -> Array:
        return self.spread(self.xp.concat([values[index] for index in self.circuit.nexts]), shape)

    def spread(self, value: Array, shape: Sequence[Any]) -> Array:
        """The value, repeated along any leading axes that it does not depend on."""
        full = (*shape, value.shape[-1])
        return value if tuple(value.shape) == full else self.xp.broadcast_to(value, full)

    def step(self, states: Array, symbols: Array) -> Array:
        """(n, width) states and n symbols give (n, width) states."""
        return self.next_states(self.values(self.circuit.nexts, states, symbols), states.shape[:-1])

    def step_all(self, states: Array) -> Array:
        """(n, width) states give (n, symbols, width) states."""
        values = self.values(self.circuit.nexts, states[:, None])
        return self.next_states(values, (len(states), self.circuit.n_symbols))

    def read(self, states: Array) -> Array:
        output = self.circuit.output
        return self.spread(self.values((output,), states)[output], states.shape[:-1])

    def _share_equal_rows(self, node: Node) -> None:
        m, k, n = map(int, node.data)
        if m > 1 or k * n < LARGE_MATRIX or self.circuit.reads[node.args[1]]:
            return
        matrix = self.fixed[node.args[1]].reshape(n, k)
        if shared := equal_rows(self.xp.to_numpy(matrix)):
            distinct, places = map(self.xp.indices, shared)
            columns = matrix[distinct].T
            self.rules[node] = lambda a, _: self.xp.columns(a @ columns, places)

    def _plan(self, targets: tuple[int, ...]) -> tuple[list[int], list[int], list[int]]:
        nodes, reads = self.circuit.nodes, self.circuit.reads
        computed = [i for i in self.circuit.cone(targets) if i not in self.fixed and nodes[i].op != "state"]
        fixed = {*targets, *(arg for i in computed for arg in nodes[i].args)} & self.fixed.keys()
        self._plans[targets] = [i for i in fixed if not reads[i]], [i for i in fixed if reads[i]], computed
        return self._plans[targets]
