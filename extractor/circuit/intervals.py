"""Runs a circuit of switches on boxes of states. Every result encloses what any state in the box gives."""

from __future__ import annotations

import numpy as np

from extractor.circuit.backends import NUMPY
from extractor.circuit.circuit import WIRING, Circuit, Slot
from extractor.circuit.evaluate import Evaluator
from extractor.circuit.rounding import error_bounds, grid_of

Interval = tuple[np.ndarray, np.ndarray]  # the lower and upper ends, which may be infinite
MONOTONE = ("sigmoid", "tanh", "erf", "ramp", "relu")
MARGIN = 4  # times a point's rounding error, since an interval's ends take more operations
FINEST = -12  # the grid of the boxes' ends, below that of the initial state


def plus(a: Interval, b: Interval) -> Interval:
    return a[0] + b[0], a[1] + b[1]


def minus(a: Interval, b: Interval) -> Interval:
    return a[0] - b[1], a[1] - b[0]


def times(a: Interval, b: Interval) -> Interval:
    with np.errstate(invalid="ignore"):
        corners = np.stack(np.broadcast_arrays(*(x * y for x in a for y in b)))
    corners[np.isnan(corners)] = 0  # zero times an unbounded number
    return corners.min(0), corners.max(0)


def linear(x: Interval, weights: np.ndarray) -> Interval:
    """x @ weights."""
    up, down = weights.clip(0), -weights.clip(None, 0)

    def highest(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        bounded = np.where(np.isinf(high), 0, high) @ up - np.where(np.isinf(low), 0, low) @ down
        return np.where(np.isinf(high) @ up + np.isinf(low) @ down > 0, np.inf, bounded)

    return -highest(-x[1], -x[0]), highest(*x)


class IntervalEvaluator:
    """The ends of a box are within `size`, or infinite. Each switch allows for the rounding of its argument."""

    def __init__(self, circuit: Circuit, size: float) -> None:
        self.circuit, self.points = circuit, Evaluator(circuit, NUMPY)
        self.grid = np.minimum(grid_of(self.points.initial()), 0) + FINEST
        self.errors = [MARGIN * error for error in error_bounds(circuit, size, self.grid)]

    def values(self, targets: tuple[int, ...], box: Interval, symbols: np.ndarray) -> dict[int, Interval]:
        values: dict[int, Interval] = {}
        for index in self.circuit.cone(targets):
            node = self.circuit.nodes[index]
            if node.op == "state":
                values[index] = box[0][:, self.circuit.spans[index]], box[1][:, self.circuit.spans[index]]
            elif node.args:
                values[index] = self._apply(index, [values[arg] for arg in node.args])
            else:
                point = self.points.fixed[index][symbols] if node.op == "symbol" else self.points.fixed[index]
                values[index] = point, point
        return values

    def affine_form(self, slot: Slot, values: dict[int, Interval]) -> tuple[Interval, Interval]:
        """A and B such that each unit's next value is A times its own value, plus B."""
        zero = (np.zeros(1), np.zeros(1))

        def form(index: int) -> tuple[Interval, Interval]:
            node = self.circuit.nodes[index]
            if index == slot.node:
                return (np.ones(1), np.ones(1)), zero
            if node.op in ("add", "sub", "mul"):
                (a, b), (c, d) = map(form, node.args)
                if node.op != "mul":
                    combine = plus if node.op == "add" else minus
                    return combine(a, c), combine(b, d)
                if a is not zero:
                    return times(a, values[node.args[1]]), times(b, values[node.args[1]])
                if c is not zero:
                    return times(c, values[node.args[0]]), times(d, values[node.args[0]])
            return zero, values[index]

        return form(slot.next)

    def _apply(self, index: int, args: list[Interval]) -> Interval:
        node, rule = self.circuit.nodes[index], self.points.rules[index]
        unbounded = np.full(node.width, -np.inf), np.full(node.width, np.inf)
        if node.op == "hardmax":
            return _hardmax(*self._widened(node.args[0], args[0]))
        if node.op == "switch":
            if (np.diff(node.data) < 0).any():
                return np.full(node.width, node.data.min()), np.full(node.width, node.data.max())
            low, high = self._widened(node.args[0], args[0])
            return rule(low), rule(high)
        if node.op in (*WIRING, "max") or (node.op == "function" and node.name in MONOTONE):
            return rule(*(arg[0] for arg in args)), rule(*(arg[1] for arg in args))
        if node.op in ("add", "sub"):
            return plus(*args) if node.op == "add" else minus(*args)
        if node.op == "mul":
            return self._product(node.args, *args)
        if node.op in ("matmul", "div") and not self.circuit.reads[node.args[1]]:
            fixed, upper = args[1]
            rounded = self.errors[node.args[1]].any()
            if (fixed != upper).any() or (rounded and any(np.isinf(end).any() for end in args[0])):
                return unbounded
            if node.op == "div" and fixed.all():
                return times(args[0], (1 / fixed, 1 / fixed))
            if node.op == "matmul" and node.data[0] == 1:
                return linear(args[0], fixed.reshape(node.width, -1).T)
        return unbounded

    def _widened(self, index: int, value: Interval) -> Interval:
        return value[0] - self.errors[index], value[1] + self.errors[index]

    def _product(self, factors: tuple[int, ...], a: Interval, b: Interval) -> Interval:
        """No margin covers a rounding error times an unbounded number, so such an end is itself unbounded."""
        low, high = times(a, b)
        if not any(self.errors[index].any() for index in factors):
            return low, high
        lowest, highest = times(self._widened(factors[0], a), self._widened(factors[1], b))
        return np.where(np.isinf(lowest), lowest, low), np.where(np.isinf(highest), highest, high)


def _hardmax(low: np.ndarray, high: np.ndarray) -> Interval:
    beaten = high < low.max(-1, keepdims=True)
    return (~beaten & ((~beaten).sum(-1, keepdims=True) == 1)) * 1.0, ~beaten * 1.0
