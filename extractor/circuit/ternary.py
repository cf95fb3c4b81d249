"""Plans a quick first pass over a limit whose units are all −1, 0 or 1, in small integers and float32.

Every switch is compared against both ends of its rounding error. A row in which one falls between them, as a
tie does, is in doubt, and is left to the exact evaluator. The plan is a list of steps, which `ternary_numpy.py` and
`ternary_compiled.py` can each run.

| op | value |
|---|---|
| `state` | all units. It is the first step |
| `table` | `data` |
| `add`, `sub`, `mul`, `max`, `pick`, `concat` | as in a circuit |
| `product` | its argument times the matrix `data`, summed in float32 in any order |
| `exact product` | its argument, which is whole numbers, times an int32 matrix; then each column times its scale |
| `switch` | with `data` = (upper, lower, low): 1 above `upper`, `low` below `lower`, and in doubt between them |
| `hardmax` | 1 within `data` of the greatest element, and in doubt if there are several such |

The last step is the result. It is in doubt, too, where it is not −1, 0 or 1.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from extractor.circuit.circuit import BEYOND_STATE, LITERALS, OVER_VECTOR, SWITCHES, Node
from extractor.circuit.evaluate import Evaluator
from extractor.circuit.interpret import Domain, Rules, interpret

ROUNDING = 2.0**-23  # twice float32's unit roundoff
SMALLEST, LARGEST = 2.0**-100, 2.0**60  # float32 holds the first, and the square of the second
LARGEST_BYTE = 100  # a little under the 127 of an int8
LARGEST_SUM = 2.0**30  # half of what an int32 holds; the rest is room for the rounding of its terms
FEW_COLUMNS = 4  # an exact product works on many columns at once, and does not pay for so few


class NotTernary(Exception):
    """The circuit, or a state that it reaches, needs the general evaluator."""


@dataclass(frozen=True)
class Step:
    """Its value has the shape (symbols, states, width)."""

    op: str
    args: tuple[int, ...]  # places in the list of steps
    symbols: int  # 1, if the value is the same for all
    width: int
    data: Any = None

    @cached_property
    def run(self) -> slice | None:
        """Where the elements of a `pick` lie, if they are side by side."""
        first = int(self.data[0])
        return slice(first, first + self.width) if (np.diff(self.data) == 1).all() else None


@dataclass(frozen=True)
class _Form:
    """A node is its array, if it has one, plus `table`. The table is only added where a product needs it."""

    table: np.ndarray  # (symbols or 1, 1, width)
    size: np.ndarray  # a bound on array and table together
    error: np.ndarray  # of the array. There is none just where it is bytes
    array: int | None = None  # the step that gives it


def _rounded(size: np.ndarray, carried: np.ndarray, array: int, table: np.ndarray | None = None) -> _Form:
    """A sum of bytes stays a byte, and no float overflows."""
    if not (size + carried).max() <= (LARGEST if carried.any() else LARGEST_BYTE):
        raise NotTernary
    error = carried + (ROUNDING * (size + carried) + SMALLEST) * carried.any()
    return _Form(np.zeros((1, 1, len(size))) if table is None else table, size, error, array)


def _in_bytes(width: int, size: float, array: int) -> _Form:
    return _Form(np.zeros((1, 1, width)), np.full(width, size), np.zeros(width), array)


def _tabled(table: np.ndarray) -> _Form:
    table = table.reshape(-1, 1, table.shape[-1])
    return _Form(table, np.abs(table).max((0, 1)), np.zeros(table.shape[-1]))


def ternary_plan(floats: Evaluator, errors: list[np.ndarray], targets: tuple[int, ...]) -> list[Step]:
    """Steps that give the targets side by side. `errors` are the `error_bounds` for states of −1, 0 and 1."""
    return _Planner(floats, errors, targets).steps


class _Planner:
    def __init__(self, floats: Evaluator, errors: list[np.ndarray], targets: tuple[int, ...]) -> None:
        self.circuit, self.floats, self.errors = floats.circuit, floats, errors
        nodes, cone, spans = self.circuit.nodes, self.circuit.cone(targets), self.circuit.spans
        fixed = [index for index in cone if index in floats.fixed and nodes[index].op not in LITERALS]
        if any(errors[nodes[index].args[0]].any() for index in fixed if nodes[index].op in SWITCHES):
            raise NotTernary
        self.forms = {index: _tabled(floats.fixed[index]) for index in fixed}
        units = np.arange(sum(nodes[index].width for index in spans))
        self.steps = [Step("state", (), 1, len(units))]
        for index in filter(spans.__contains__, cone):
            width = nodes[index].width
            array = 0 if width == len(units) else self._step("pick", [0], width, units[spans[index]])
            self.forms[index] = _in_bytes(width, 1.0, array)
        interpret(self.circuit, TERNARY, self, self.forms, cone)
        results = [self._whole(index) for index in targets]
        if any(self._error(index).any() for index in targets):
            raise NotTernary
        if results != [len(self.steps) - 1]:
            self._step("concat", results, sum(nodes[index].width for index in targets))

    def _step(self, op: str, args: list[int], width: int, data: Any = None, symbols: int = 1) -> int:
        symbols = max([symbols, *(self.steps[arg].symbols for arg in args)])
        self.steps.append(Step(op, tuple(args), symbols, width, data))
        return len(self.steps) - 1

    def _table(self, table: np.ndarray) -> int:
        return self._step("table", [], table.shape[-1], table, len(table))

    def _error(self, index: int) -> np.ndarray:
        """Of array and table together."""
        form = self.forms[index]
        if (
            form.array is not None and self.circuit.nodes[index].op in SWITCHES
        ):  # exact, in every row that is not in doubt
            return form.error
        whole = (form.table == form.table.round()).all() and form.size.max() <= LARGEST_BYTE
        if whole and not (form.error.any() or self.errors[index].any()):
            return form.error
        return form.error + self.errors[index] + 2 * ROUNDING * (form.size + form.error) + SMALLEST

    def _whole(self, index: int) -> int:
        """The step that gives array and table together."""
        form = self.forms[index]
        if not form.size.max() <= LARGEST:
            raise NotTernary
        if form.array is not None and not form.table.any():
            return form.array
        table = self._table(form.table.astype(np.float32 if self._error(index).any() else np.int8))
        return table if form.array is None else self._step("add", [form.array, table], len(form.size))

    def _margin(self, index: int) -> np.ndarray:
        return self._error(index) + ROUNDING * self.forms[index].size + SMALLEST

    def apart(self, node: Node, *args: _Form) -> _Form:
        """A linear operation acts on the arrays and on the tables separately."""
        rule, arrays = self.floats.rules[node], [arg.array for arg in args if arg.array is not None]
        if node.op == "sub" and args[0].array is None:
            arrays.insert(0, self._table(np.zeros((1, 1, node.width), np.int8)))
        array = self._step(node.op, arrays, node.width, node.data) if len(arrays) == len(args) else arrays[0]
        combine = rule if node.op == "pick" else np.add
        size, error = combine(*(arg.size for arg in args)), combine(*(arg.error for arg in args))
        return _rounded(size, error, array, rule(*(arg.table for arg in args)))

    def together(self, node: Node, *args: _Form) -> _Form:
        """Any other needs each table added to its array first."""
        rule, sizes = self.floats.rules[node], [arg.size for arg in args]
        parts, errors = [self._whole(arg) for arg in node.args], [self._error(arg) for arg in node.args]
        error = errors[0] * (sizes[1] + errors[1]) + sizes[0] * errors[1] if node.op == "mul" else rule(*errors)
        error = error + SMALLEST * any(e.any() for e in errors)
        return _rounded(rule(*sizes), error, self._step(node.op, parts, node.width))

    def matmul(self, node: Node, a: _Form, _: _Form) -> _Form:
        """For bytes, the weights are rounded to a grid on which any sum of them is an int32."""
        if node.data[0] != 1 or self.circuit.reads[node.args[1]]:
            raise NotTernary
        weights = self.floats.fixed[node.args[1]].reshape(node.width, -1).T
        part, carried = self._whole(node.args[0]), self._error(node.args[0])
        sizes, magnitudes = a.size + carried, np.abs(weights)
        size, reach = sizes @ magnitudes, np.maximum(sizes, 1) @ magnitudes
        if not reach.max() <= LARGEST:
            raise NotTernary
        if carried.any() or node.width <= FEW_COLUMNS:
            singles = np.ascontiguousarray(weights, dtype=np.float32)
            error = sizes @ (np.abs(weights - singles) + SMALLEST) + carried @ magnitudes
            error += len(weights) * (ROUNDING * (size + error) + SMALLEST)
            return _rounded(size, error, self._step("product", [part], node.width, singles))
        scales = np.exp2(np.ceil(np.log2(np.maximum(reach / LARGEST_SUM, SMALLEST))))
        integers = np.ascontiguousarray((weights / scales).round(), dtype=np.int32)
        error = sizes @ np.abs(weights - integers * scales) + SMALLEST
        return _rounded(size, error, self._step("exact product", [part], node.width, (integers, scales)))

    def hardmax(self, node: Node, _: _Form) -> _Form:
        whole, gap = self._whole(node.args[0]), np.float32(2 * min(self._margin(node.args[0]).max(), 2 * LARGEST))
        return _in_bytes(node.width, 1.0, self._step("hardmax", [whole], node.width, gap))

    def switch(self, node: Node, form: _Form) -> _Form:
        low, _, high = node.data.tolist()
        if (low, high) not in ((-1, 1), (0, 1)):
            raise NotTernary
        assert form.array is not None  # a switch that does not read the state is a table
        upper, lower = ((side * self._margin(node.args[0]) - form.table).astype(np.float32) for side in (1, -1))
        array = self._step("switch", [form.array], node.width, (upper, lower, int(low)), len(upper))
        return _in_bytes(node.width, np.abs(node.data).max(), array)


RULES: Rules = {
    **dict.fromkeys(LITERALS, lambda on, node: _tabled(node.data)),
    **dict.fromkeys(("add", "sub", "pick"), _Planner.apart),
    **dict.fromkeys(("mul", "max", "concat"), _Planner.together),
    "matmul": _Planner.matmul,
    "hardmax": _Planner.hardmax,
    "switch": _Planner.switch,
}
REFUSED = ("div", "function", "where", *OVER_VECTOR, "ratio", *BEYOND_STATE)
TERNARY = Domain("ternary bytes", RULES, REFUSED, lambda node: NotTernary(f"{node.op} cannot be done in bytes"))
