"""Runs a plan of `ternary.py` in numpy, which costs nothing to start. States come and go as keys of two bits a unit."""

import numpy as np

from extractor.circuit.backends import NUMPY
from extractor.circuit.ternary import Step

UNITS_PER_WORD = 32  # of a key. The low half of a word says which are 1, and the high half which are −1
CACHE_SIZED = 2**18  # values of the widest step to work out at once
ELEMENTWISE = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum}


def key_width(units: int) -> int:
    return -(-units // UNITS_PER_WORD)


def packed(states: np.ndarray) -> np.ndarray:
    """(..., units) bytes give (..., words) keys."""
    *leading, units = states.shape
    if units % UNITS_PER_WORD:
        states = np.concatenate([states, np.zeros((*leading, -units % UNITS_PER_WORD), np.int8)], -1)
    halves = np.empty((states.size // UNITS_PER_WORD, 2), dtype=np.uint32)
    for half, plane in enumerate((states > 0, states < 0)):
        halves[:, half] = np.packbits(plane, bitorder="little").view(np.uint32)
    return halves.view(np.uint64).reshape(*leading, -1)


def unpacked(keys: np.ndarray, units: int) -> np.ndarray:
    """(n, words) keys give (n, units) bytes."""
    if units == 1:  # as most outputs are
        return (keys.view(np.uint32)[:, :1] - keys.view(np.uint32)[:, 1:]).astype(np.int8)
    planes = keys.view(np.uint32).reshape(-1, 2).T
    ones, minus = (np.unpackbits(np.ascontiguousarray(half).view(np.uint8), bitorder="little") for half in planes)
    return (ones - minus).view(np.int8).reshape(len(keys), -1)[:, :units]


class NumpyPass:
    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.chunk = max(1, CACHE_SIZED // max(step.symbols * step.width for step in steps))
        # float64 holds every int32, so these products are as exact as in integers, and far quicker in numpy.
        self.matrices = {i: np.multiply(*step.data) for i, step in enumerate(steps) if step.op == "exact product"}

    def __call__(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(n, words) keys give (n, symbols or 1, words) keys, and for each row whether it is in doubt."""
        last = self.steps[-1]
        results = np.empty((len(keys), last.symbols, key_width(last.width)), dtype=np.uint64)
        doubts = np.zeros(len(keys), dtype=bool)
        for at in range(0, len(keys), self.chunk):
            rows = slice(at, at + self.chunk)
            values = [unpacked(keys[rows], self.steps[0].width)[None]]
            for index, step in enumerate(self.steps[1:], 1):
                values.append(self._value(index, step, [values[arg] for arg in step.args], doubts[rows]))
            if last.op not in ("switch", "hardmax"):
                _doubt(doubts[rows], np.abs(values[-1]) > 1)
            results[rows] = packed(values[-1]).swapaxes(0, 1)
        return results, doubts

    def _value(self, index: int, step: Step, args: list[np.ndarray], doubts: np.ndarray) -> np.ndarray:
        if step.op == "table":
            return step.data
        if step.op in ELEMENTWISE:
            return ELEMENTWISE[step.op](*args)
        if step.op == "concat":
            return NUMPY.concat(args)
        (x,) = args
        if step.op == "pick":
            return x[..., step.run or step.data]
        if step.op == "product":
            return x.astype(np.float32, copy=False) @ step.data
        if step.op == "exact product":
            return (x.astype(np.float64) @ self.matrices[index]).astype(np.float32)
        if step.op == "hardmax":
            top = x >= x.max(-1, keepdims=True).astype(np.float64) - step.data
            _doubt(doubts, top.sum(-1, keepdims=True) != 1)
            return top.view(np.int8)
        upper, lower, low = step.data
        on, off = x > upper, x < lower
        _doubt(doubts, on == off)
        return on.view(np.int8) - off.view(np.int8) if low else on.view(np.int8)


def _doubt(doubts: np.ndarray, unsure: np.ndarray) -> None:
    """Marks the rows in which any element is unsure. There are few, so it is quickest to list them."""
    if unsure.shape[1] < len(doubts):  # a table is the same in every row
        doubts |= unsure.any()
    else:
        doubts[np.flatnonzero(unsure) // unsure.shape[2] % len(doubts)] = True
