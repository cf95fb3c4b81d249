"""The hash table of `key_set.py` in compiled code, for large searches."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

from extractor.compiling import compiled

MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, as in Fibonacci hashing
HALF = np.uint64(32)
AHEAD = 16  # rows whose slots are on their way from memory while one is looked up
MOST_ROWS = 2**30  # that a slot of 32 bits can number
STRIDE = 8  # the most that the table grows by at once. To grow is to insert every row again


class CompiledKeySet:
    """As `KeySet`. A slot holds a row's number plus one, and in the bits that this leaves, some of the row's hash.

    So a row seldom has to be fetched only to find that it is another.
    """

    def __init__(self, keys: np.ndarray, most: int) -> None:
        """It starts with these distinct rows, and will not be asked to hold many more than `most`."""
        self.keys, self.size, self.most = keys, len(keys), int(min(most, MOST_ROWS))
        self._grow(self.size)

    def add(self, keys: np.ndarray) -> np.ndarray:
        if self.size + len(keys) > len(self.keys):
            self._grow(self.size + len(keys))
        numbers = np.empty(len(keys), dtype=np.int32)
        self.size = _add(self.slots, self.keys, self.size, keys, numbers)
        return numbers

    def _grow(self, size: int) -> None:
        room = max(self.most, size)
        while room > STRIDE * size:  # counted back from the end, so that the last stride is a whole one
            room //= STRIDE
        known, self.slots = self.keys[: self.size], np.zeros(1 << (2 * room - 1).bit_length(), dtype=np.uint32)
        self.keys = np.empty((len(self.slots) * 5 // 8, known.shape[1]), dtype=np.uint64)  # so slots stay free
        _add(self.slots, self.keys, 0, known, np.empty(len(known), dtype=np.int32))


intrinsic: Any = extending.intrinsic


@intrinsic
def _prefetch(_: Any, array: Any, at: Any) -> Any:
    """Asks the processor to start loading `array[at]`. numba has no word for this, so it is written in LLVM's."""

    def write(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        i32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, i32, i32, i32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        builder.call(function, [address, i32(0), i32(3), i32(1)])  # to read; into the nearest cache; as data

    return types.none(array, types.intp), write


@compiled
def _add(slots: np.ndarray, known: np.ndarray, size: int, rows: np.ndarray, numbers: np.ndarray) -> int:
    """Writes the number of each row, and gives the new size. `numbers` holds the hashes meanwhile."""
    count, width = rows.shape
    mask = len(slots) - 1  # the bits of a hash that choose its slot, and those of a slot that hold the number
    for i in range(-AHEAD, count):
        if i + AHEAD < count:
            mixed = np.uint64(0)
            for word in range(width):
                mixed = (mixed ^ rows[i + AHEAD, word]) * MIXER
                mixed ^= mixed >> HALF
            numbers[i + AHEAD] = (mixed * MIXER) >> HALF
            _prefetch(slots, numbers[i + AHEAD] & mask)
        if i < 0:
            continue
        slot, tag = numbers[i] & mask, np.uint32(numbers[i]) & ~mask
        while True:
            if slots[slot] == 0:
                for word in range(width):
                    known[size, word] = rows[i, word]
                size += 1
                slots[slot] = tag | size
                break
            if slots[slot] & ~mask == tag:
                other, word = (slots[slot] & mask) - 1, 0
                while word < width and known[other, word] == rows[i, word]:
                    word += 1
                if word == width:
                    break
            slot = (slot + 1) & mask
        numbers[i] = (slots[slot] & mask) - 1
    return size
