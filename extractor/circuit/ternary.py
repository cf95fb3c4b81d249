"""A quick first pass over a limit whose units are all −1, 0 or 1: products in float32, and the rest in bytes.

Every switch is compared against both ends of its rounding error. A row in which one falls between them, as a
tie does, is reported as doubtful, and is left to the exact evaluator.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from extractor.circuit.backends import NUMPY
from extractor.circuit.circuit import SWITCHES, WIRING, Circuit, Node
from extractor.circuit.evaluate import RULES, Evaluator
from extractor.circuit.rounding import error_bounds

ROUNDING = 2.0**-23  # twice float32's unit roundoff
SMALLEST, LARGEST, LARGEST_BYTE = 2.0**-100, 2.0**60, 100
TILE = 32  # states that are compared as one row
Values = dict[int, np.ndarray]


class NotTernary(Exception):
    """The circuit, or a state that it reaches, needs the general evaluator."""


@dataclass(frozen=True)
class _Form:
    """A node is its array, if it has one, plus `table`. The table is only added where a product needs it."""

    table: np.ndarray  # (symbols or 1, 1, width)
    size: np.ndarray  # a bound on array and table together
    error: np.ndarray  # of the array. There is none just where it is bytes
    varies: bool = True


def _rounded(table: np.ndarray, size: np.ndarray, carried: np.ndarray) -> _Form:
    """A sum of bytes stays a byte, and no float overflows."""
    if not (size + carried).max() <= (LARGEST if carried.any() else LARGEST_BYTE):
        raise NotTernary
    return _Form(table, size, carried + (ROUNDING * (size + carried) + SMALLEST) * carried.any())


class TernaryEvaluator:
    """Arrays are (symbols or 1, states, width)."""

    def __init__(self, circuit: Circuit, targets: tuple[int, ...]) -> None:
        self.circuit, self.targets = circuit, targets
        self.fixed = Evaluator(circuit, NUMPY).fixed
        self.errors = error_bounds(circuit, 1, np.zeros(len(circuit.units)))
        self.forms: dict[int, _Form] = {}
        self.program: list[tuple[int, Callable[[Values], np.ndarray]]] = []
        self.doubts: list[np.ndarray] = []
        for index in circuit.cone(targets):
            self.forms[index] = self._compile(index, circuit.nodes[index])
        self.results = [self._whole(index) for index in targets]
        if any(self._error(index).any() for index in targets):
            raise NotTernary
        self.may_grow = any(self.forms[index].size.max() > 1 for index in targets)

    def __call__(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(n, units) bytes give the targets side by side, and the rows that are in doubt."""
        values = {index: states[None, :, span] for index, span in self.circuit.spans.items()}
        self.doubts = [np.zeros(0, dtype=np.intp)]
        for index, rule in self.program:
            values[index] = rule(values)
        result = NUMPY.concat(
            [np.zeros((1, len(states), 0), np.int8)] * (len(self.results) > 1) + [r(values) for r in self.results]
        )
        return np.broadcast_to(result, (len(result), len(states), result.shape[2])), np.unique(
            np.concatenate(self.doubts) % len(states)
        )

    def _compile(self, index: int, node: Node) -> _Form:
        none, exact = np.zeros((1, 1, node.width)), np.zeros(node.width)
        if node.op == "state":
            return _Form(none, exact + 1, exact)
        if index in self.fixed:
            beneath = (self.circuit.nodes[i] for i in self.circuit.cone([index]))
            if any(self.errors[below.args[0]].any() for below in beneath if below.op in SWITCHES):
                raise NotTernary
            table = self.fixed[index].reshape(-1, 1, node.width)
            return _Form(table, np.abs(table).max((0, 1)), exact, varies=False)
        if node.op in SWITCHES:
            self.program.append((index, self._switch(node)))
            return _Form(none, exact + np.abs(node.data).max(initial=1), exact)
        if node.op == "matmul" and node.data[0] == 1 and not self.circuit.reads[node.args[1]]:
            return self._product(index, node)
        args, rule = [self.forms[arg] for arg in node.args], RULES[node.op](node, NUMPY)
        sizes = [arg.size for arg in args]
        if node.op in ("add", "sub", "pick"):
            arrays = [arg for arg in node.args if self.forms[arg].varies]
            if len(arrays) == len(args):
                self.program.append((index, lambda v: rule(*(v[arg] for arg in arrays))))
            else:
                negated = node.op == "sub" and arrays[0] == node.args[1]
                self.program.append((index, lambda v: -v[arrays[0]] if negated else v[arrays[0]]))
            combine = rule if node.op == "pick" else np.add
            return _rounded(rule(*(arg.table for arg in args)), combine(*sizes), combine(*(arg.error for arg in args)))
        if node.op not in ("mul", "max", *WIRING):
            raise NotTernary
        parts, errors = [self._whole(arg) for arg in node.args], [self._error(arg) for arg in node.args]
        self.program.append((index, lambda v: rule(*(part(v) for part in parts))))
        error = errors[0] * (sizes[1] + errors[1]) + sizes[0] * errors[1] if node.op == "mul" else rule(*errors)
        return _rounded(none, rule(*sizes), error + SMALLEST * any(e.any() for e in errors))

    def _product(self, index: int, node: Node) -> _Form:
        """Weights are rounded to a grid on which any sum of them is a float32. Bytes times those are exact."""
        source, weights = node.args[0], self.fixed[node.args[1]].reshape(node.width, -1).T
        part, carried = self._whole(source), self._error(source)
        sizes = self.forms[source].size + carried
        size = sizes @ np.abs(weights)
        grid = np.exp2(np.ceil(np.log2(np.maximum(size, SMALLEST))) - 23)
        singles = np.ascontiguousarray((weights / grid).round() * grid, dtype=np.float32)
        self.program.append((index, lambda v: part(v).astype(np.float32, copy=False) @ singles))
        error = sizes @ np.abs(weights - singles) + carried @ np.abs(weights) + SMALLEST
        if carried.any():
            error += len(weights) * (ROUNDING * (size + error) + SMALLEST)
        return _rounded(np.zeros((1, 1, node.width)), size, error)

    def _error(self, index: int) -> np.ndarray:
        """Of array and table together."""
        form = self.forms[index]
        if form.varies and self.circuit.nodes[index].op in SWITCHES:  # exact, in every row that is not in doubt
            return form.error
        whole = (form.table == form.table.round()).all() and form.size.max() <= LARGEST_BYTE
        if whole and not (form.error.any() or self.errors[index].any()):
            return form.error
        return form.error + self.errors[index] + 2 * ROUNDING * (form.size + form.error) + SMALLEST

    def _whole(self, index: int) -> Callable[[Values], np.ndarray]:
        form = self.forms[index]
        if not form.size.max() <= LARGEST:
            raise NotTernary
        table = form.table.astype(np.float32 if self._error(index).any() else np.int8)
        if not form.varies:
            return lambda values: table
        return (lambda values: values[index] + table) if table.any() else (lambda values: values[index])

    def _switch(self, node: Node) -> Callable[[Values], np.ndarray]:
        (arg,), form = node.args, self.forms[node.args[0]]
        margin = self._error(arg) + ROUNDING * form.size + SMALLEST
        if node.op == "hardmax":
            whole = self._whole(arg)

            def hardmax(values: Values) -> np.ndarray:
                x = whole(values).astype(np.float64)
                top = x >= x.max(-1, keepdims=True) - 2 * margin.max()
                self.doubts.append(np.flatnonzero(top.sum(-1) != 1))
                return top.view(np.int8)

            return hardmax
        low, _, high = node.data.tolist()
        if (low, high) not in ((-1, 1), (0, 1)):
            raise NotTernary
        above, below = ((side * margin - form.table).astype(np.float32) for side in (1, -1))

        tiled = np.tile(above, TILE), np.tile(below, TILE)

        def switch(values: Values) -> np.ndarray:
            x, (upper, lower) = values[arg], (above, below)
            count = x.shape[1]
            if count % TILE == 0:  # numpy is slow over short rows
                x, (upper, lower) = x.reshape(len(x), count // TILE, -1), tiled
            on, off = (side.reshape(-1, count, node.width) for side in (x > upper, x < lower))
            if np.count_nonzero(on) + np.count_nonzero(off) < on.size:
                self.doubts.append(np.flatnonzero(on == off) // node.width)
            return on.view(np.int8) - off.view(np.int8) if low else on.view(np.int8)

        return switch
