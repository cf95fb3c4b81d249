"""The compiled loop that takes one state at a time through a list of instructions, which `ternary_compiled.py` writes.

It works on vectors of 32 numbers. numba has no such type, so the first half of this file adds one, in LLVM's generic
vector operations, which LLVM translates for any processor. They share a file because of how numba caches.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

from extractor.compiling import compiled

LANES = 32  # numbers in a vector, and units in a word of a key
ALL_LANES = 2**LANES - 1  # a mask has a bit for each lane
ADD, SUB, MUL, MAX, COPY, PICK, PRODUCT, EXACT_PRODUCT, SWITCH, HARDMAX, PACK, SWITCH_AND_PACK = range(12)
FIELDS = 8  # of an instruction: the operation, the width and place of its result, and five arguments
# For each byte, eight numbers, which begin with the places of its set bits.
SET_BITS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.uint32).ravel()


class _Vector(types.Type):
    def __init__(self, element: types.Type) -> None:
        self.element = element
        super().__init__(f"{LANES} x {element}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.element).get_value_type(), LANES))


FLOATS, INTEGERS = _Vector(types.float32), _Vector(types.int32)
_I32, _FLOATS = ir.IntType(32), ir.VectorType(ir.FloatType(), LANES)

# An intrinsic is given the types of its arguments. It returns its signature, and a function that writes its LLVM code.
intrinsic: Any = extending.intrinsic


def _address(context: Any, builder: Any, array_type: Any, array: Any, at: Any, vector_type: Any) -> Any:
    first = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(first, [at]), vector_type.as_pointer())


def _repeated(builder: Any, number: Any, vector_type: Any) -> Any:
    first = builder.insert_element(vector_type(None), number, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, vector_type.count)(None))


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, array, args[0], args[1], vector_type), align=4)

    return _Vector(array.dtype)(array, types.intp), write


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def write(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args[0], args[1], args[2].type), align=4)

    return types.none(array, types.intp, _Vector(array.dtype)), write


@intrinsic
def repeated(_: Any, number: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _repeated(builder, args[0], context.get_value_type(signature.return_type))

    return _Vector(number)(number), write


def _lane_by_lane(on_floats: str, on_integers: str) -> Any:
    def operation(_: Any, a: Any, b: Any) -> Any:
        name = on_floats if a == FLOATS else on_integers
        return a(a, a), lambda context, builder, signature, args: getattr(builder, name)(*args)

    return intrinsic(operation)


add, sub, mul = _lane_by_lane("fadd", "add"), _lane_by_lane("fsub", "sub"), _lane_by_lane("fmul", "mul")


def _primitive(signature: Any) -> Callable[..., Any]:
    """For an operation with one signature, of one or two arguments, it is enough to write the code."""

    def decorate(code: Callable[..., Any]) -> Any:
        typed = signature, lambda context, builder, _, args: code(builder, *args)
        return intrinsic((lambda _, a: typed) if len(signature.args) == 1 else (lambda _, a, b: typed))

    return decorate


@_primitive(FLOATS(FLOATS, FLOATS))
def larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_primitive(types.int64(FLOATS, FLOATS))
def above(builder: Any, a: Any, b: Any) -> Any:
    """The mask of the lanes in which a > b."""
    return builder.zext(builder.bitcast(builder.fcmp_ordered(">", a, b), _I32), ir.IntType(64))


@_primitive(FLOATS(types.int64, types.int64))
def signs(builder: Any, ones: Any, minus: Any) -> Any:
    """1 in the lanes of the first mask, −1 in those of the second, and 0 elsewhere."""
    result = _FLOATS(None)
    for mask, value in ((minus, -1.0), (ones, 1.0)):
        flags = builder.bitcast(builder.trunc(mask, _I32), ir.VectorType(ir.IntType(1), LANES))
        result = builder.select(flags, _FLOATS([value] * LANES), result)
    return result


@_primitive(FLOATS(INTEGERS))
def as_floats(builder: Any, vector: Any) -> Any:
    return builder.sitofp(vector, _FLOATS)


@_primitive(INTEGERS(FLOATS))
def as_integers(builder: Any, vector: Any) -> Any:
    return builder.fptosi(vector, ir.VectorType(_I32, LANES))


@_primitive(types.float32(FLOATS))
def total(builder: Any, vector: Any) -> Any:
    for distance in (16, 8, 4, 2, 1):
        partners = ir.VectorType(_I32, LANES)([lane ^ distance for lane in range(LANES)])
        vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, partners))
    return builder.extract_element(vector, _I32(0))


@_primitive(types.int64(types.int64))
def count_lanes(builder: Any, mask: Any) -> Any:
    return builder.ctpop(mask)


@intrinsic
def copy_eight(_: Any, target: Any, at: Any, source: Any, start: Any, plus: Any) -> Any:
    """`target[at : at + 8] = source[start : start + 8] + plus`, for 32-bit integers."""

    def write(context: Any, builder: Any, _: Any, args: Any) -> None:
        eight = ir.VectorType(_I32, 8)
        numbers = builder.load(_address(context, builder, source, args[2], args[3], eight), align=4)
        numbers = builder.add(numbers, _repeated(builder, args[4], eight))
        builder.store(numbers, _address(context, builder, target, args[0], args[1], eight), align=4)

    return types.none(target, types.intp, source, types.intp, types.int32), write


@compiled
def run(
    program: np.ndarray,
    weights: np.ndarray,
    integers: np.ndarray,
    tile: int,
    memory: np.ndarray,
    sums: np.ndarray,
    changed: np.ndarray,
    by: np.ndarray,
    keys: np.ndarray,
    results: np.ndarray,
    doubts: np.ndarray,
) -> None:
    """`memory` has a frame for each state of a tile, and each instruction is carried out for the whole tile.

    A frame holds the state and then the other values, each padded with zeros to whole vectors.
    """
    zero, one = repeated(np.float32(0)), repeated(np.float32(1))
    frame = len(memory) // tile
    for first in range(0, len(keys), tile):
        rows = min(tile, len(keys) - first)
        for word in range(keys.shape[1]):
            for row in range(rows):
                key = keys[np.uint64(first + row), word]
                store(memory, row * frame + word * LANES, signs(key, key >> LANES))
        for line in range(len(program)):
            op, width, out, a = program[line, 0], program[line, 1], program[line, 2], program[line, 3]
            b, c, d, e = program[line, 4], program[line, 5], program[line, 6], program[line, 7]
            if op in (
                SWITCH,
                SWITCH_AND_PACK,
            ):  # b and c are the upper and lower ends; d is the mask of the lanes that can be −1
                for i in range(0, width, LANES):
                    upper, lower = load(weights, b + i), load(weights, c + i)
                    used = ALL_LANES >> max(i + LANES - width, 0)
                    for row in range(rows):
                        x = load(memory, row * frame + a + i)
                        on, off = above(x, upper), above(lower, x)
                        if op == SWITCH:
                            store(memory, row * frame + out + i, signs(on, off & d))
                        else:
                            results[np.uint64(first + row), out, i // LANES] = on | (off & d) << LANES
                        if (on | off) != used:
                            doubts[first + row] = True
            elif op == PACK:  # `out` is the symbol
                for i in range(0, width, LANES):
                    for row in range(rows):
                        x = load(memory, row * frame + a + i)
                        results[np.uint64(first + row), out, i // LANES] = above(x, zero) | above(zero, x) << LANES
                        if above(mul(x, x), one):
                            doubts[first + row] = True
            elif op == EXACT_PRODUCT:  # b is the width of the argument, c the matrix, d its scales, e the sums
                for row in range(rows):
                    count = _list_changes(memory, row * frame + a, out + width, b, changed, by)
                    _update_sums(sums, e, width, integers, c, changed, by, count)
                    for i in range(0, width, LANES):
                        store(memory, row * frame + out + i, mul(as_floats(load(sums, e + i)), load(weights, d + i)))
            elif op <= MAX:
                for i in range(0, width, LANES):
                    for row in range(rows):
                        at = row * frame + i
                        x, y = load(memory, at + a), load(memory, at + b)
                        if op == ADD:
                            store(memory, at + out, add(x, y))
                        elif op == SUB:
                            store(memory, at + out, sub(x, y))
                        elif op == MUL:
                            store(memory, at + out, mul(x, y))
                        else:
                            store(memory, at + out, larger(x, y))
            elif op == COPY:
                for at in range(0, rows * frame, frame):
                    for i in range(0, width - LANES + 1, LANES):
                        store(memory, at + out + i, load(memory, at + a + i))
                    for i in range(width - width % LANES, width):
                        memory[np.uint64(at + out + i)] = memory[np.uint64(at + a + i)]
            elif op == PICK:
                for at in range(0, rows * frame, frame):
                    for i in range(width):
                        memory[np.uint64(at + out + i)] = memory[np.uint64(at + a + integers[np.uint64(b + i)])]
            elif op == PRODUCT:  # b is the width of the argument; c is the matrix, column by column
                for column in range(width):
                    for row in range(rows):
                        x = zero
                        for i in range(0, b, LANES):
                            x = add(x, mul(load(memory, row * frame + a + i), load(weights, c + column * b + i)))
                        memory[np.uint64(row * frame + out + column)] = total(x)
            elif op == HARDMAX:
                for row in range(rows):
                    if _mark_greatest(memory, row * frame + out, row * frame + a, width, weights[b]) != 1:
                        doubts[first + row] = True


@compiled
def _list_changes(memory: np.ndarray, now: int, before: int, length: int, changed: np.ndarray, by: np.ndarray) -> int:
    """Lists the elements that differ from the last state's, and notes by how much each does. Gives their number."""
    count = 0
    for i in range(0, length, LANES):
        new, old = load(memory, now + i), load(memory, before + i)
        store(memory, before + i, new)
        store(by, i, as_integers(sub(new, old)))
        differing = above(new, old) | above(old, new)
        for lane in range(0, LANES, 8):  # by table, since a branch for each change would often be mispredicted
            byte = differing >> lane & 255
            copy_eight(changed, count, SET_BITS, 8 * byte, i + lane)
            count += count_lanes(byte)
    return count


@compiled
def _update_sums(
    sums: np.ndarray,
    at: int,
    width: int,
    integers: np.ndarray,
    matrix: int,
    changed: np.ndarray,
    by: np.ndarray,
    count: int,
) -> None:
    """Adds the rows of those elements. Four vectors at a time stay in registers, and any that are left go singly."""
    in_fours = width - width % (4 * LANES)
    for i in range(0, in_fours, 4 * LANES):
        p, q = load(sums, at + i), load(sums, at + i + LANES)
        r, s = load(sums, at + i + 2 * LANES), load(sums, at + i + 3 * LANES)
        for change in range(count):
            row, factor = matrix + changed[change] * width + i, repeated(by[changed[change]])
            p = add(p, mul(factor, load(integers, row)))
            q = add(q, mul(factor, load(integers, row + LANES)))
            r = add(r, mul(factor, load(integers, row + 2 * LANES)))
            s = add(s, mul(factor, load(integers, row + 3 * LANES)))
        store(sums, at + i, p)
        store(sums, at + i + LANES, q)
        store(sums, at + i + 2 * LANES, r)
        store(sums, at + i + 3 * LANES, s)
    for i in range(in_fours, width, LANES):
        p = load(sums, at + i)
        for change in range(count):
            row, factor = matrix + changed[change] * width + i, repeated(by[changed[change]])
            p = add(p, mul(factor, load(integers, row)))
        store(sums, at + i, p)


@compiled
def _mark_greatest(memory: np.ndarray, out: int, at: int, width: int, gap: float) -> int:
    """Gives the number of elements that are within `gap` of the greatest."""
    greatest, count = -np.inf, 0
    for i in range(width):
        greatest = max(greatest, np.float64(memory[at + i]))
    for i in range(width):
        top = memory[at + i] >= greatest - gap
        memory[out + i], count = top, count + top
    return count
