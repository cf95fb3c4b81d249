"""A quick first pass over a limit whose units are all −1, 0 or 1: products in float32, and the rest in bytes.

Every switch is compared against both ends of its rounding error. A row in which one falls between them, as a
tie does, is reported as doubtful, and is left to the exact evaluator.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from extractor.circuits.backends import NUMPY
from extractor.circuits.circuit import SWITCHES, WIRING, Circuit, Node
from extractor.circuits.evaluate import RULES, Evaluator
from extractor.circuits.rounding import error_bounds

ROUNDING = 2.0**-23  # twice float32's unit roundoff
SMALLEST, LARGEST = 2.0**-100, 2.0**60
Values = dict[int, np.ndarray]


class NotTernary(Exception):
    """The circuit, or a state that it reaches, needs the general evaluator."""


@dataclass(frozen=True)
class _Form:
    """A node is its array, if it has one, plus `table`. The table is only added where a product needs it."""

    table: np.ndarray  # (symbols or 1, 1, width)
    size: np.ndarray  # a bound on array and table together
    roundings: int = 0  # none, where the array is bytes
    varies: bool = True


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
        if any(self._roundings(index) for index in targets):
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
        none = np.zeros((1, 1, node.width))
        if node.op == "state":
            return _Form(none, np.ones(node.width))
        if index in self.fixed:
            if any(
                self.errors[self.circuit.nodes[i].args[0]].any()
                for i in self.circuit.cone([index])
                if self.circuit.nodes[i].op in SWITCHES
            ):
                raise NotTernary
            table = self.fixed[index].reshape(-1, 1, node.width)
            return _Form(table, np.abs(table).max((0, 1)), varies=False)
        args, arrays = [self.forms[arg] for arg in node.args], [arg for arg in node.args if self.forms[arg].varies]
        rule: Any = RULES[node.op](node, NUMPY)
        if node.op in SWITCHES:
            self.program.append((index, self._switch(node)))
            return _Form(none, np.abs(node.data).max(initial=1) + none[0, 0])
        if node.op in ("add", "sub", "pick"):
            if node.op == "pick" or len(arrays) == 2:
                self.program.append((index, lambda v: rule(*(v[arg] for arg in arrays))))
            else:
                negated = node.op == "sub" and arrays[0] == node.args[1]
                self.program.append((index, lambda v: -v[arrays[0]] if negated else v[arrays[0]]))
            size = rule(args[0].size) if node.op == "pick" else args[0].size + args[1].size
            roundings = max(arg.roundings for arg in args)
            return self._checked(
                _Form(rule(*(arg.table for arg in args)), size, roundings + (roundings > 0 and len(arrays) == 2))
            )
        parts, roundings = [self._whole(arg) for arg in node.args], sum(map(self._roundings, node.args))
        if node.op == "matmul" and node.data[0] == 1 and not self.circuit.reads[node.args[1]]:
            weights = self.fixed[node.args[1]].reshape(node.width, -1).T
            singles = np.ascontiguousarray(weights, dtype=np.float32)
            self.program.append((index, lambda v: parts[0](v).astype(np.float32, copy=False) @ singles))
            return self._checked(_Form(none, args[0].size @ np.abs(weights), roundings + len(weights)))
        if node.op not in ("mul", "max", *WIRING):
            raise NotTernary
        self.program.append((index, lambda v: rule(*(part(v) for part in parts))))
        return self._checked(_Form(none, rule(*(arg.size for arg in args)), roundings + (roundings > 0)))

    def _checked(self, form: _Form) -> _Form:
        """A sum of bytes stays a byte, and no float overflows or is scaled up from an underflow."""
        if not form.size.max() <= (LARGEST if form.roundings else 100):
            raise NotTernary
        return form

    def _roundings(self, index: int) -> int:
        """Of array and table together."""
        form = self.forms[index]
        small = (form.table == form.table.round()).all() and form.size.max() <= 100 and not self.errors[index].any()
        return form.roundings + 2 * bool(form.roundings or not small)

    def _whole(self, index: int) -> Callable[[Values], np.ndarray]:
        form = self.forms[index]
        table = form.table.astype(np.float32 if self._roundings(index) else np.int8)
        if not form.varies:
            return lambda values: table
        return (lambda values: values[index] + table) if table.any() else (lambda values: values[index])

    def _switch(self, node: Node) -> Callable[[Values], np.ndarray]:
        (arg,), form = node.args, self.forms[node.args[0]]
        margin = (form.roundings + 2) * ROUNDING * form.size + self.errors[arg] + SMALLEST * (1 + form.size)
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

        def switch(values: Values) -> np.ndarray:
            on, off = values[arg] > above, values[arg] < below
            if np.count_nonzero(on) + np.count_nonzero(off) < on.size:
                self.doubts.append(np.flatnonzero(on == off) // node.width)
            return on.view(np.int8) - off.view(np.int8) if low else on.view(np.int8)

        return switch
