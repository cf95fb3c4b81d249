"""Bounds on the rounding error of every node in float64, whatever the order of summation.

Values that are all multiples of one power of two, and not too large, add and multiply with no error at
all. That keeps ties cheap where they are common, as with integer weights.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from extractor.circuit.backends import NUMPY
from extractor.circuit.circuit import BEYOND_STATE, WIRING, Circuit, Node
from extractor.circuit.evaluate import RULES
from extractor.circuit.functions import FUNCTIONS

ROUNDING = 2.0**-52  # twice the unit roundoff, which also covers the rounding of these bounds
FUNCTION_ROUNDING = 2.0**-45  # library functions are good to a few units in the last place
UNDERFLOW = 2.0**-1000
NO_GRID, ZERO_GRID = -5000.0, 2000.0
HUGE = 1e150  # stands for "no bound", and does not turn into NaN when multiplied by zero


class Bound(NamedTuple):
    """For each element: |value| <= size, value is a multiple of 2**grid, and is computed within error."""

    size: np.ndarray
    grid: np.ndarray
    error: np.ndarray


def grid_of(values: np.ndarray) -> np.ndarray:
    """The exponent of the lowest bit that is set in each value."""
    mantissa, exponent = np.frexp(values)
    bits = np.abs(mantissa * 2.0**53).astype(np.int64)
    return np.where(bits == 0, ZERO_GRID, exponent - 53 + np.log2(np.maximum(bits & -bits, 1)))


def _known(values: np.ndarray) -> Bound:
    return Bound(np.minimum(np.abs(values), HUGE), grid_of(values.clip(-HUGE, HUGE)), np.zeros(len(values)))


def _uniform(width: int, size: float, grid: float, error: float) -> Bound:
    return Bound(np.full(width, size), np.full(width, grid), np.full(width, error))


def _rounded(size: np.ndarray, grid: np.ndarray, carried: np.ndarray, operations: int = 1) -> Bound:
    fits = (size <= np.exp2(np.minimum(grid + 53, 1000))) & (grid > -1000)
    exact = (carried == 0) & (fits | (size == 0) & (grid > -1000))
    own = operations * ROUNDING * (size + carried) + UNDERFLOW
    return Bound(size, grid, np.where(exact, 0, carried + own))


def _product(node: Node, a: Bound, b: Bound) -> Bound:
    times = RULES[node.op](node, NUMPY)
    carried = times(a.error, b.size + b.error) + times(a.size, b.error)
    if node.op == "mul":
        return _rounded(a.size * b.size, a.grid + b.grid, carried)
    m, k, n = map(int, node.data)
    grid = np.add.outer(a.grid.reshape(m, k).min(1), b.grid.reshape(n, k).min(1)).ravel()
    return _rounded(times(a.size, b.size), grid, carried, k + 1)


def _quotient(a: Bound, divisor: Node) -> Bound:
    if divisor.op not in ("constant", "weight") or not divisor.data.all():
        return _uniform(divisor.width, HUGE, NO_GRID, HUGE)
    by = np.abs(divisor.data)
    power_of_two = np.frexp(by)[0] == 0.5
    return _rounded(a.size / by, np.where(power_of_two, a.grid - grid_of(by), NO_GRID), a.error / by)


def _function(node: Node, a: Bound) -> Bound:
    function = FUNCTIONS[node.name]
    if node.name in ("relu", "abs"):
        return a
    if function.slope == np.inf:
        return _uniform(node.width, HUGE, NO_GRID, HUGE)
    size = np.full(node.width, np.abs(node.data).max(initial=1)) if function.squash else a.size + 1
    return Bound(size, np.full(node.width, NO_GRID), function.slope * a.error + FUNCTION_ROUNDING * size)


def _over_vector(node: Node, a: Bound) -> Bound:
    n = node.width
    size = {"softmax": 1, "log_softmax": 2 * a.size.max() + n, "layer_norm": np.sqrt(n)}[node.op]
    slope = 2 * np.sqrt(n / max(node.data[0], UNDERFLOW)) if node.op == "layer_norm" else 2
    return _uniform(n, size, NO_GRID, slope * (a.error.max() + n * FUNCTION_ROUNDING * (a.size.max() + 1)))


def _bound(circuit: Circuit, node: Node, args: list[Bound]) -> Bound:
    if node.op in ("constant", "weight"):
        return _known(node.data)
    if node.op == "symbol":
        return _uniform(node.width, 1, 0, 0)
    if node.op == "switch":
        return _uniform(node.width, np.abs(node.data).max(), grid_of(node.data).min(), 0)
    if node.op == "hardmax":  # 1/m for m maxima, which need not be a float
        return _uniform(node.width, 1, -1, 0) if node.width <= 2 else _uniform(node.width, 1, NO_GRID, ROUNDING)
    if node.op in WIRING:
        return Bound(*(RULES[node.op](node, NUMPY)(*parts) for parts in zip(*args)))
    if node.op in BEYOND_STATE:
        return args[0]
    if node.op == "ratio":
        return _rounded(args[0].size, np.full(node.width, NO_GRID), args[0].error)
    if node.op == "function":
        return _function(node, args[0])
    if len(args) == 1:
        return _over_vector(node, args[0])
    a, b = args
    if node.op in ("mul", "matmul"):
        return _product(node, a, b)
    if node.op == "div":
        return _quotient(a, circuit.nodes[node.args[1]])
    if node.op == "max":
        return Bound(np.maximum(a.size, b.size), np.minimum(a.grid, b.grid), np.maximum(a.error, b.error))
    return _rounded(a.size + b.size, np.minimum(a.grid, b.grid), a.error + b.error)


def error_bounds(circuit: Circuit, state_size: float, state_grid: np.ndarray) -> list[np.ndarray]:
    """The error of each node, for exact states within `state_size` that lie on `state_grid`."""
    bounds: list[Bound] = []
    for index, node in enumerate(circuit.nodes):
        if node.op == "state":
            bound = _uniform(node.width, state_size, 0, 0)._replace(grid=state_grid[circuit.spans[index]])
        else:
            bound = _bound(circuit, node, [bounds[arg] for arg in node.args])
        bounds.append(Bound(np.minimum(bound.size, HUGE), bound.grid, np.minimum(bound.error, HUGE)))
    return [bound.error for bound in bounds]
