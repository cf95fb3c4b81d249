"""Runs a circuit on the CPU in few passes over memory. `Evaluator` is the plain way, which it is tested against.

The step is planned once, as a list of numpy calls. Values are (width, batch) arrays, so a gate is one block of memory.
Biases, tables by symbol and products with weights are folded into one matrix product, and a value that nothing will
read again is written over. So it rounds differently from the circuit as written, and no proof rests on it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from extractor.budget import keep_time
from extractor.circuit.backends import NUMPY, Array, NumpyBackend
from extractor.circuit.circuit import Circuit, Node
from extractor.circuit.evaluate import PREPARE, Evaluator, as_slice, equal_rows
from extractor.circuit.interpret import Domain, Rules, interpret

CACHED_BYTES, LEAST_BATCH = 2**20, 256  # of all a step's values, which should stay in cache; words that are run at once
MOST_ONE_HOT = 32  # symbols. With more, to look a table up is quicker than to multiply by it
TO_POWER = -math.log2(math.e)  # a sigmoid is 1 / (1 + 2 ** (TO_POWER x)), and powers of 2 are the quickest
STATES, SYMBOLS = 0, 1  # the first two registers
UFUNCS: Rules = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": lambda a, b, out=None: np.maximum(a, b, out=out),
}


class ColumnBackend(NumpyBackend):
    """numpy in a given precision, for (batch, width) arrays that are stored column by column."""

    def __init__(self, dtype: type[np.floating]) -> None:
        self.dtype = dtype

    def floats(self, values: Any) -> Array:
        return np.array(values, dtype=self.dtype)

    def as_floats(self, mask: Array) -> Array:
        return mask.astype(self.dtype)

    def rows(self, table: Array, indices: Array) -> Array:
        return table.T.take(indices, -1, mode="clip").T  # which is twice as quick as to check them

    def sigmoid(self, x: Array) -> Array:
        return _logistic(x * TO_POWER)

    def erf(self, x: Array) -> Array:
        return torch.erf(torch.tensor(x)).numpy()  # numpy has none


class FusedEvaluator(Evaluator):
    def __init__(self, circuit: Circuit, dtype: type[np.floating] = np.float64) -> None:
        with np.errstate(all="ignore"):
            super().__init__(circuit, NUMPY)
            self.xp = ColumnBackend(dtype)
            self._step, self._read = _Program(self, circuit.nexts), _Program(self, (circuit.output,))
            self._initial = self.xp.floats(np.concatenate([self.fixed[slot.initial] for slot in circuit.slots]))

    def initial(self) -> Array:
        return self._initial

    def step(self, states: Array, symbols: Array) -> Array:
        return self._step.run(states, symbols)

    def step_all(self, states: Array) -> Array:
        n_symbols = self.circuit.n_symbols
        following = self.step(states.T.repeat(n_symbols, 1).T, np.arange(len(states) * n_symbols) % n_symbols)
        return following.reshape(len(states), n_symbols, states.shape[1])

    def read(self, states: Array) -> Array:
        return self._read.run(states, None)


@dataclass(frozen=True)
class _Affine:
    """A value that is not worked out yet: `table[:, symbol]`, plus each matrix times its register."""

    table: np.ndarray  # (width, symbols), or (width, 1) for a constant
    terms: tuple[tuple[np.ndarray, int], ...] = ()

    @property
    def is_constant(self) -> bool:
        return not self.terms and self.table.shape[1] == 1

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> _Affine:
        return _Affine(change(self.table), tuple((change(matrix), register) for matrix, register in self.terms))


Value = _Affine | int  # or the number of the register that will hold it


@dataclass(frozen=True)
class _Call:
    """Its result is the next register."""

    function: Callable[..., np.ndarray]
    args: tuple[int, ...]
    owns: bool = True  # the result is new memory of full size, and is no view of an argument
    may_overwrite: bool = False  # the function takes an array to write to after its arguments


class _Program:
    def __init__(self, evaluator: FusedEvaluator, targets: Sequence[int]) -> None:
        circuit, self.xp = evaluator.circuit, evaluator.xp
        self.n_symbols, self.calls = circuit.n_symbols, list[_Call]()
        self._stacks: dict[tuple[int, ...], int] = {}
        self._one_hot: int | None = None
        cone = circuit.cone(targets, stop=evaluator.fixed.__contains__)
        computed = [i for i in cone if i not in evaluator.fixed and i not in circuit.spans]
        # Slices of a value each take their own rows of its matrices. Other users would each repeat the whole product.
        whole_users = [circuit.nodes[i] for i in computed if not _is_slice(circuit.nodes[i])]
        sliced = {circuit.nodes[i].args[0] for i in computed if _is_slice(circuit.nodes[i])}
        self.uses = Counter([*targets, *sliced, *(arg for node in whole_users for arg in node.args)])

        values: dict[int, Value] = {}
        for index in cone:
            if index in evaluator.fixed:
                values[index] = _Affine(np.atleast_2d(evaluator.fixed[index]).T)
            elif index in circuit.spans:
                values[index] = self.view(STATES, circuit.spans[index])
        interpret(circuit, FUSED, self, values, computed)
        self.results = [(self.register(values[i]), circuit.nodes[i].width) for i in targets]
        self.width = sum(width for _, width in self.results)
        self._ready = [(call.function, call.args) for call in self._writing_in_place()]
        widths = self.width + sum(circuit.nodes[i].width for i in computed if circuit.nodes[i].op == "function")
        self.batch_size = max(CACHED_BYTES // (2 * widths * self.xp.dtype().itemsize), LEAST_BATCH)

    def run(self, states: np.ndarray, symbols: np.ndarray | None) -> np.ndarray:
        result = np.empty((self.width, len(states)), self.xp.dtype)
        with np.errstate(all="ignore"):
            for first in range(0, len(states), self.batch_size):
                keep_time()
                part = slice(first, first + self.batch_size)
                registers: list[Any] = [states.T[:, part], None if symbols is None else symbols[part]]
                read = registers.__getitem__
                for function, args in self._ready:
                    registers.append(function(*map(read, args)))
                at = 0
                for register, width in self.results:
                    result[at : at + width, part] = registers[register]
                    at += width
        return result.T

    def call(self, function: Callable[..., np.ndarray], *args: Value, **traits: bool) -> int:
        self.calls.append(_Call(function, tuple(map(self.register, args)), **traits))
        return SYMBOLS + len(self.calls)

    def view(self, value: Value, rows: slice) -> int:
        return self.call(lambda x: x[rows], value, owns=False)

    def register(self, value: Value) -> int:
        """Work the value out, if that has not been done."""
        if isinstance(value, int):
            return value
        table = self.xp.floats(value.table)
        if value.is_constant:
            return self.call(lambda: table, owns=False)
        by_symbol = table.shape[1] > 1
        if by_symbol and self.n_symbols <= MOST_ONE_HOT and np.isfinite(table).all():  # 0 times inf would be NaN
            return self._product((*value.terms, (table, self.one_hot())))
        looked_up = self.call(lambda symbols: table.take(symbols, 1), SYMBOLS) if by_symbol else _Affine(table)
        if not value.terms:
            return self.register(looked_up)
        product = self._product(value.terms)
        return self.call(np.add, product, looked_up, may_overwrite=True) if table.any() else product

    def one_hot(self) -> int:
        if self._one_hot is None:
            identity = self.xp.floats(np.eye(self.n_symbols))
            self._one_hot = self.call(lambda symbols: identity.take(symbols, 1), SYMBOLS)
        return self._one_hot

    def _product(self, terms: Sequence[tuple[np.ndarray, int]]) -> int:
        matrices, sources = zip(*terms)
        if sources not in self._stacks:
            self._stacks[sources] = self.call(_stacked, *sources) if len(sources) > 1 else sources[0]
        matrix = np.ascontiguousarray(np.hstack(matrices), self.xp.dtype)
        return self.call(partial(np.matmul, matrix), self._stacks[sources])

    def _writing_in_place(self) -> list[_Call]:
        """The calls, with each writing over an argument if it can, and if nothing reads that afterwards."""
        last_read = {arg: place for place, call in enumerate(self.calls) for arg in call.args}
        kept = {register for register, _ in self.results}
        kept |= {arg for call in self.calls if not call.owns for arg in call.args}  # a view of it may live on
        owned = {number for number, call in enumerate(self.calls, SYMBOLS + 1) if call.owns} - kept
        calls = []
        for place, call in enumerate(self.calls):
            free = [arg for arg in call.args if call.may_overwrite and arg in owned and last_read[arg] == place]
            calls.append(replace(call, args=(*call.args, *free[:1])))
        return calls


def _stacked(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts)


def _logistic(power: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    out = np.exp2(power, out)
    out += 1
    return np.divide(1, out, out)


def _is_slice(node: Node) -> bool:
    return node.op == "pick" and as_slice(node.data) is not None


def _is_constant(value: Value) -> bool:
    return isinstance(value, _Affine) and value.is_constant


def _plainly(program: _Program, node: Node, *args: Value) -> Value:
    """By the rule that `Evaluator` has for it."""
    rule = PREPARE[node.op](node, program.xp)
    return program.call(lambda *columns: rule(*[x.T for x in columns]).T, *args, owns=False)


def _elementwise(program: _Program, node: Node, a: Value, b: Value) -> Value:
    if isinstance(a, _Affine) and isinstance(b, _Affine) and node.op in ("add", "sub"):
        b = b.mapped(np.negative) if node.op == "sub" else b
        return _Affine(a.table + b.table, a.terms + b.terms)
    return program.call(UFUNCS[node.op], a, b, may_overwrite=True)


def _pick(program: _Program, node: Node, x: Value) -> Value:
    rows = as_slice(node.data)
    if rows is None:
        return program.call(lambda x: x.take(node.data, 0), x)
    return x.mapped(lambda matrix: matrix[rows]) if isinstance(x, _Affine) else program.view(x, rows)


def _matmul(program: _Program, node: Node, a: Value, b: Value) -> Value:
    m, k, n = map(int, node.data)
    if m == 1 and _is_constant(b):
        vector, weights = a, b
    elif n == 1 and _is_constant(a):
        vector, weights = b, a
    else:
        return program.call(partial(_batched_product, m, k, n), a, b)
    assert isinstance(weights, _Affine)
    matrix, source = weights.table.reshape(-1, k), program.register(vector)
    if shared := equal_rows(matrix):
        distinct, places = shared
        return program.call(lambda x: x.take(places, 0), _Affine(np.zeros((1, 1)), ((matrix[distinct], source),)))
    return _Affine(np.zeros((len(matrix), 1)), ((matrix, source),))


def _batched_product(m: int, k: int, n: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if b.shape[1] == 1:
        return (b.reshape(n, k) @ a.reshape(m, k, -1)).reshape(m * n, -1)
    return np.einsum("mkb,nkb->mnb", a.reshape(m, k, -1), b.reshape(n, k, -1)).reshape(m * n, -1)


def _function(program: _Program, node: Node, x: Value) -> Value:
    if node.name == "tanh":
        return program.call(np.tanh, x, may_overwrite=True)
    if node.name == "sigmoid" and isinstance(x, _Affine):
        return program.call(_logistic, x.mapped(lambda matrix: matrix * TO_POWER), may_overwrite=True)
    return _plainly(program, node, x)


def _once_if_shared(program: _Program, index: int, value: Value) -> Value:
    return program.register(value) if program.uses[index] > 1 else value


RULES: Rules = {**dict.fromkeys(UFUNCS, _elementwise), "pick": _pick, "matmul": _matmul, "function": _function}
FUSED = Domain("fused floats", {**dict.fromkeys(PREPARE, _plainly), **RULES}, finish=_once_if_shared)
