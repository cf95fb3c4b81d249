"""Runs a plan of `ternary.py` in compiled code: lays its values out in memory, and turns its steps into instructions.

States that were found one after the other mostly have words with a long common prefix, and so differ in few units.
An exact product therefore starts from the last state's sums, and adds only the rows of the units that changed.
"""

import numpy as np

from extractor.circuit import ternary_kernel as kernel
from extractor.circuit.ternary import Step
from extractor.circuit.ternary_kernel import LANES
from extractor.circuit.ternary_numpy import key_width

CACHE_LINE = 64  # bytes. A vector that starts in the middle of one takes longer to load
TILE_BYTES = 2**15  # of the values of states that go through each instruction together
ELEMENTWISE = {"add": kernel.ADD, "sub": kernel.SUB, "mul": kernel.MUL, "max": kernel.MAX}
LANE_BY_LANE = (*ELEMENTWISE, "switch")


def _padded(width: int) -> int:
    return LANES * key_width(width)


def _aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line."""
    room = np.empty(len(array) + CACHE_LINE, dtype=array.dtype)
    copy = room[-room.ctypes.data % CACHE_LINE // array.itemsize :][: len(array)]
    copy[:] = array
    return copy


class _Area:
    """An array that is put together from rows, each padded to whole vectors."""

    def __init__(self, dtype: type) -> None:
        self.parts: list[np.ndarray] = [np.zeros(0, dtype)]
        self.size = 0

    def put(self, rows: np.ndarray, padding: float = 0) -> np.ndarray:
        """Gives the place of each row."""
        rows = rows.reshape(-1, rows.shape[-1])
        block = np.full((len(rows), _padded(rows.shape[1])), padding, dtype=self.parts[0].dtype)
        block[:, : rows.shape[1]] = rows
        places = self.size + block.shape[1] * np.arange(len(block))
        self.parts.append(block.ravel())
        self.size += block.size
        return places

    def whole(self) -> np.ndarray:
        return _aligned(np.concatenate(self.parts))


class _Assembler:
    """A value has a place for each symbol, or one for all, and a step has an instruction for each place."""

    def __init__(self, steps: list[Step]) -> None:
        self.memory, self.sums = _Area(np.float32), _Area(np.int32)  # these two are written to
        self.weights, self.integers = _Area(np.float32), _Area(np.int32)
        self.steps = steps
        self.readers: list[list[Step]] = [[] for _ in steps]
        for step in steps:
            for arg in step.args:
                self.readers[arg].append(step)
        self.lines: list[np.ndarray] = []
        self.places: list[np.ndarray] = []
        for step in steps[:-1]:
            self.places.append(self._assemble(step))
        last, symbols = steps[-1], np.arange(steps[-1].symbols)
        if last.op == "switch":
            self._switch(kernel.SWITCH_AND_PACK, last, symbols)
        else:
            self._write(kernel.PACK, last.width, symbols, self._assemble(last))

    def _write(self, op: int, width: int, out: np.ndarray, *args: np.ndarray | int) -> None:
        lines = np.zeros((len(out), kernel.FIELDS), dtype=np.int64)
        for field, value in enumerate((op, width, out, *args)):
            lines[:, field] = value
        self.lines.append(lines)

    def _assemble(self, step: Step) -> np.ndarray:
        if step.op == "table":
            return self.memory.put(step.data)
        args, widths = [self.places[arg] for arg in step.args], [self.steps[arg].width for arg in step.args]
        if step.op == "exact product":
            return self._exact_product(step, args[0], _padded(widths[0]))
        if step.op == "pick" and step.run and step.width % LANES == 0:  # it needs no padding, so it needs no copy
            return args[0] + step.run.start
        out = self._room_for(step)
        if step.op in ELEMENTWISE:
            self._write(ELEMENTWISE[step.op], step.width, out, *args)
        elif step.op == "concat":
            for arg, width, end in zip(args, widths, np.cumsum(widths)):
                self._write(kernel.COPY, width, out + end - width, arg)
        elif step.op == "pick" and step.run:
            self._write(kernel.COPY, step.width, out, args[0] + step.run.start)
        elif step.op == "pick":
            self._write(kernel.PICK, step.width, out, args[0], self.integers.put(step.data))
        elif step.op == "product":
            self._write(kernel.PRODUCT, step.width, out, args[0], _padded(widths[0]), self.weights.put(step.data.T)[0])
        elif step.op == "hardmax":
            self._write(kernel.HARDMAX, step.width, out, args[0], self.weights.put(np.array([step.data])))
        elif step.op == "switch":
            self._switch(kernel.SWITCH, step, out)
        return out

    def _room_for(self, step: Step) -> np.ndarray:
        """To keep the values in the cache, a step may overwrite an argument that no later step reads."""
        if step.op in LANE_BY_LANE:
            for arg in step.args:
                is_last = self.readers[arg][-1] is step and all(other.op != "pick" for other in self.readers[arg])
                if is_last and self.steps[arg].op in LANE_BY_LANE and self.steps[arg].symbols == step.symbols:
                    return self.places[arg]
        return self.memory.put(np.zeros((step.symbols, step.width)))

    def _switch(self, op: int, step: Step, out: np.ndarray) -> None:
        upper, lower, low = step.data
        ends = self.weights.put(upper, np.inf), self.weights.put(lower, -np.inf)  # so the padding stays 0
        self._write(op, step.width, out, self.places[step.args[0]], *ends, kernel.ALL_LANES if low else 0)

    def _exact_product(self, step: Step, arg: np.ndarray, length: int) -> np.ndarray:
        """The last state's argument is kept just after the result. It and its sums start as zeros."""
        (integers, scales), width = step.data, _padded(step.width)
        out = self.memory.put(np.zeros((step.symbols, width + length)))
        sums, matrix = self.sums.put(np.zeros((step.symbols, width))), self.integers.put(integers)[0]
        self._write(kernel.EXACT_PRODUCT, width, out, arg, length, matrix, self.weights.put(scales), sums)
        return out


class CompiledPass:
    """As `NumpyPass`. Several threads may call it at once."""

    def __init__(self, steps: list[Step]) -> None:
        assembled = _Assembler(steps)
        self.constants = np.concatenate(assembled.lines), assembled.weights.whole(), assembled.integers.whole()
        frame = assembled.memory.whole()
        self.tile = max(1, TILE_BYTES // frame.nbytes)
        self.memory, self.sums = np.tile(frame, self.tile), assembled.sums.whole()
        self.last, self.widest = steps[-1], _padded(max(step.width for step in steps))

    def __call__(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        results = np.empty((len(keys), self.last.symbols, key_width(self.last.width)), dtype=np.uint64)
        doubts = np.zeros(len(keys), dtype=bool)
        scratch = (
            _aligned(self.memory),
            _aligned(self.sums),
            np.empty(self.widest, np.uint32),
            _aligned(np.empty(self.widest, np.int32)),
        )
        kernel.run(*self.constants, self.tile, *scratch, keys.view(np.int64), results.view(np.int64), doubts)
        return results, doubts
