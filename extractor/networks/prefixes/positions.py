"""Finds which axes of a run's tensors are time, and which of its calls keep the positions apart."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from extractor.networks.prefixes.calls import Call, NoReplay, Run, Value, parts_of

RESHAPES = ("view", "_unsafe_view", "squeeze", "unsqueeze")
TURNS = ("t", "transpose", "permute")
PARTS = ("select", "slice", "split", "split_with_sizes", "unbind")
PICKS = ("select", "slice", "index", "index_select", "gather")
POINTWISE = ("_to_copy", "masked_fill", "complex", "hardswish", "floor_divide")  # beside those that torch marks so
SOFTMAXES = ("_softmax", "_safe_softmax")
REDUCTIONS = ("sum", "mean", "var", "std", "var_mean", "amax", "amin", "max", "min", "linalg_vector_norm", "logsumexp")
ALONG_DIM = (*PARTS, *SOFTMAXES, *REDUCTIONS, "_log_softmax", "cat", "glu")  # the axes that their `dim` names
ALONG_LAST = ("native_layer_norm", "_fused_rms_norm", "view_as_complex", "view_as_real")
HIDDEN = -1e3  # a score that is lowered by so much gets no share of a softmax
SAME_CONSTANT = 1e-6  # float32 may round differently as the shape of a call changes


def mark_time(short: Run, long: Run) -> None:
    """Sets `time` in the values of the longer run. In all else the two must be the same."""
    if [call.op for call in short.calls] != [call.op for call in long.calls]:
        raise NoReplay("the operations depend on the length")
    twins = {short.symbols: long.symbols, short.outputs: long.outputs}
    for brief, call in zip(short.calls, long.calls):
        pairs = list(zip(brief.inputs + brief.results, call.inputs + call.results, strict=True))
        for a, b in pairs:
            if twins.setdefault(a, b) is not b or a.varies != b.varies:
                raise NoReplay("the operations depend on the length")
            sizes = list(zip(a.tensor.shape, b.tensor.shape, strict=True))
            b.time = tuple(axis for axis, (before, now) in enumerate(sizes) if before != now)
            if len(b.time) > 2 or any(sizes[axis] != (short.length, long.length) for axis in b.time):
                raise NoReplay(f"{call.name} merges time with another axis, or takes a part of it")
        if picks_position(call):
            if any(index.varies for index in call.inputs[1:]) or not _picks_last(call.inputs[0].time, brief, call):
                raise NoReplay("a position is picked out that may not be the last")
        elif not all(b.varies or _begins_with(b.tensor, a.tensor) for a, b in pairs):
            raise NoReplay(f"a constant of {call.name} depends on the length")
        elif brief.settings != call.settings and not only_reshapes(call) and call.name != "expand":
            raise NoReplay(f"an argument of {call.name} depends on the length")


def picks_position(call: Call) -> bool:
    return call.name in PICKS and bool(call.inputs[0].time) and not call.results[0].time


def only_reshapes(call: Call) -> bool:
    if call.name == "slice":
        return call.inputs[0].tensor.shape == call.results[0].tensor.shape
    return call.name in RESHAPES and call.op is not torch.ops.aten.view.dtype


def order_of(turn: Call) -> list[int]:
    """The axes of the input, as a transposition leaves them."""
    order = list(range(turn.inputs[0].tensor.ndim))
    if "dims" in turn.arguments:
        return [order[axis] for axis in turn.arguments["dims"]]
    a, b = turn.arguments.get("dim0", 0), turn.arguments.get("dim1", -1)
    order[a], order[b] = order[b], order[a]
    return order


def keeps_positions_apart(call: Call) -> bool:
    """Whether each position of its results comes from that position of its inputs, or is a causal softmax."""
    name, given, result = call.name, call.inputs[0], call.results[0]
    time, rank = given.time, given.tensor.ndim
    if only_reshapes(call):
        return _sizes_before_time(given) == _sizes_before_time(result)
    if name in TURNS:  # queries must stay before keys
        return tuple(axis for axis in order_of(call) if axis in time) == time
    if name.removesuffix("_") in POINTWISE or torch.Tag.pointwise in call.out_of_place.tags:
        return True
    if name in ("expand", "stack"):
        return len(result.time) == len(time)
    if name in ("embedding", "index") and len(call.inputs) == 2:  # a table is looked up
        return not time
    if name in ("mm", "bmm", "addmm"):  # time is the rows of the left factor, or the columns of the right
        left, right, rows = call.inputs[-2].time, call.inputs[-1].time, result.tensor.ndim - 2
        return (left, right) in (((rows,), ()), ((), (rows + 1,)))
    if name in ALONG_LAST:
        n_axes = len(call.arguments.get("normalized_shape", ()))
        return len(time) == 1 and time[0] < rank - n_axes and not any(value.time for value in call.inputs[1:])
    if name not in ALONG_DIM or len(result.time) != len(time):
        return False
    axes = {axis % rank for axis in parts_of([call.arguments.get("dim", 0)])}
    if name in SOFTMAXES and len(time) == 2 and axes == {time[1]}:
        return is_causal(result)
    return not axes.intersection(time)


def is_causal(shares: Value) -> bool:
    return not shares.tensor.movedim(shares.time, (-2, -1)).triu(1).any()


def hides_later(mask: Value) -> bool:
    """Of a mask that is added to the scores of attention, with queries and keys as its last axes."""
    return not (mask.tensor > HIDDEN).triu(1).any()


def _sizes_before_time(value: Value) -> list[int]:
    return [math.prod(value.tensor.shape[:axis]) for axis in value.time]


def _picks_last(time: tuple[int, ...], *calls: Call) -> bool:
    """Seen on a tensor whose elements all differ."""
    for call in calls:
        given = call.inputs[0]
        numbered = torch.arange(given.tensor.numel(), device=given.tensor.device).view(given.tensor.shape)
        if not torch.equal(call.function_of([given])(numbered).flatten(), numbered.select(time[0], -1).flatten()):
            return False
    return True


def _begins_with(long: Tensor, short: Tensor) -> bool:
    start = long if long.shape == short.shape else long[tuple(map(slice, short.shape))]
    if start.is_set_to(short) or torch.equal(start, short):  # a weight is not read at all
        return True
    return torch.allclose(start, short, SAME_CONSTANT, SAME_CONSTANT)
