"""Turns the calls of a module on one word into steps that take any nodes of the tree at once.

The nodes are laid out as if they were the positions of one word. Most operations treat each position apart, and so
need no change. What becomes of a tensor depends on its axes of time:

- With one, it has an entry for each node. A constant, such as a table of positions, is read at each node's position.
- With two, as a mask or the scores of attention, the first is the nodes and the second the positions that they look at.
- With none, it is a weight, or it comes after the module has picked out its last position. The nodes then come first.

An operation that could carry anything from one position to another, and is not causal attention, is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from extractor.networks.prefixes import positions
from extractor.networks.prefixes.attention import Nodes
from extractor.networks.prefixes.calls import Call, NoReplay, Run, Value, with_each

COPIES = ("clone", "alias", "detach")  # no step writes to a tensor, so none needs a copy
FUSED_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


class Step(NamedTuple):
    run: Callable[..., Any]  # takes the nodes and then the inputs, and gives one tensor or several
    inputs: Sequence[Value]
    results: Sequence[Value]


class Steps:
    """They hold for the positions of `run`, whose time is marked. `kept` will have the keys and values of all nodes."""

    def __init__(self, run: Run, kept: list[Tensor]) -> None:
        self.kept = kept
        self.kept_like: list[Tensor] = []  # one node's entry in each of `kept`
        self.steps: list[Step] = []
        self._originals: dict[Value, Value] = {}  # of copies
        self._views: dict[Value, tuple[Value, Tensor]] = {}  # what each is a view of, and how it lies in that
        for call in run.calls:
            self._add(call._replace(arguments={name: self._original(a) for name, a in call.arguments.items()}))
        self.outputs = self._original(run.outputs)

    def _original(self, argument: Any) -> Any:
        return with_each(Value, lambda value: self._originals.get(value, value), argument)

    def _add(self, call: Call) -> None:
        given, result = call.inputs[0], call.results[0]
        is_view = positions.only_reshapes(call) or call.name in ("expand", *positions.TURNS, *positions.PARTS)
        if call.name in COPIES:
            self._originals[result] = given
        elif positions.picks_position(call):  # which is the last. Each node is the last position of some word
            shape = result.tensor.shape
            self._step(lambda _, x: x.movedim(given.time[0], 0).reshape(-1, *shape), [given], result)
        elif not any(value.time for value in call.inputs + call.results):
            varying = [value for value in call.inputs if value.varies]
            for_each_node = torch.vmap(call.function_of(varying))
            self.steps.append(Step(lambda _, *tensors: for_each_node(*tensors), varying, call.results))
        elif any(value.varies and not value.time for value in call.inputs):
            raise NoReplay("the last position is handed to the others")
        elif call.name == FUSED_ATTENTION:
            self._attend(call)
        elif call.name in ("mm", "bmm") and given.time and call.inputs[1].time:
            self._multiply(given, call.inputs[1], result)
        elif not positions.keeps_positions_apart(call):
            raise NoReplay(f"{call.name} may mix positions")
        elif is_view and len(given.time) == 1:
            self._view(call)
        elif positions.only_reshapes(call) or call.name == "expand":
            sizes, change = _sizes(result), Tensor.expand if call.name == "expand" else Tensor.reshape
            self._step(lambda nodes, x: change(x, sizes(nodes)), [given], result)
        else:
            inputs = list(dict.fromkeys(value for value in call.inputs if value.time))
            fed = [self._of_keys(v) if _lines_up_with_keys(v, result) else self._of_nodes(v) for v in inputs]
            function = call.function_of(inputs)
            self.steps.append(Step(lambda _, *tensors: function(*tensors), fed, call.results))

    def _step(self, run: Callable[..., Tensor], inputs: list[Value], result: Value) -> Value:
        self.steps.append(Step(run, inputs, [result]))
        return result

    def _view(self, call: Call) -> None:
        """Half of a transformer's calls are views of views. Each is made in one step from the tensor beneath them all,
        so that those between are not needed."""
        given, shape = call.inputs[0], call.results[0].tensor.shape
        base, sample = self._views.get(given) or self._laid_out(given)
        if call.name == "expand":
            samples = sample.expand(shape)
        elif not positions.only_reshapes(call):
            samples = call.function_of([given])(sample)
        elif (samples := sample.reshape(shape))._base is not sample._base:  # it took a copy
            base, sample = self._laid_out(given)
            samples = sample.view(shape)
        for result, sample in zip(call.results, [samples] if isinstance(samples, Tensor) else samples):
            self._strided(base, sample, result)

    def _laid_out(self, value: Value) -> tuple[Value, Tensor]:
        """The value with its nodes first in memory, where no stride depends on their number; and a sample of that."""
        (axis,) = value.time
        sample = torch.empty(value.tensor.movedim(axis, 0).shape, dtype=torch.uint8)
        if any(size > 1 for size in value.tensor.shape[:axis]):
            value = self._step(lambda _, x: x.movedim(axis, 0).contiguous(), [value], Value(sample, time=(0,)))
        return value, sample.movedim(0, axis)

    def _strided(self, base: Value, sample: Tensor, result: Value) -> None:
        sizes, strides, offset = _sizes(result), sample.stride(), sample.storage_offset()

        def view(nodes: Nodes, x: Tensor) -> Tensor:
            x = x.contiguous()
            return x.as_strided(sizes(nodes), strides, x.storage_offset() + offset)

        self._views[result] = base, sample
        self._step(view, [base], result)

    def _nodes_first(self, value: Value) -> Value:
        """(nodes, heads, width), for queries, keys or values."""
        (axis,) = value.time
        base, sample = self._views.get(value) or self._laid_out(self._of_nodes(value))
        sample = sample.movedim(axis, 0)
        sample = sample.view(len(sample), -1, sample.shape[-1])
        result = Value(value.tensor.new_empty(sample.shape), time=(0,))
        self._strided(base, sample, result)
        return result

    def _of_nodes(self, value: Value) -> Value:
        if value.varies:
            return value
        constant, (axis, *keys) = value.tensor, value.time

        def read(nodes: Nodes) -> Tensor:
            return nodes.at_positions(constant.narrow(keys[0], 0, nodes.n_keys) if keys else constant, axis)

        return self._step(read, [], Value(constant, time=value.time))

    def _of_keys(self, value: Value) -> Value:
        """A tensor with an entry for each position, as it is added to the scores of attention."""
        constant, (axis,) = value.tensor, value.time
        if not value.varies:
            return self._step(lambda nodes: constant.narrow(axis, 0, nodes.n_keys), [], Value(constant))
        if axis == 0 or value.tensor.shape[axis - 1] != 1:
            raise NoReplay("the keys' axis does not follow the queries'")

        def read(nodes: Nodes, kept: Tensor) -> Tensor:
            return nodes.along_paths(kept).squeeze(axis + 1).movedim((0, 1), (axis - 1, axis))

        return self._step(read, [self._kept(value)], Value(constant))

    def _kept(self, value: Value) -> Value:
        """Stores the new nodes' entries, and stands for those of all nodes."""
        kept, place, (axis,) = self.kept, len(self.kept_like), value.time
        self.kept_like.append(value.tensor.select(axis, 0))

        def keep(nodes: Nodes, x: Tensor) -> Tensor:
            kept[place].narrow(0, nodes.first, len(nodes.paths)).copy_(x.movedim(axis, 0) if axis else x)
            return kept[place]

        return self._step(keep, [value], Value(value.tensor))

    def _multiply(self, left: Value, right: Value, result: Value) -> None:
        """Attention that is written out: queries times keys, or shares times values."""
        rows, columns = left.tensor.ndim - 2, left.tensor.ndim - 1
        kept = self._kept(self._nodes_first(right))
        if (left.time, right.time) == ((rows,), (columns,)):
            sizes = _sizes(result)
            inputs = [self._nodes_first(left), kept]
            self._step(lambda nodes, q, k: nodes.scores(q, k).view(sizes(nodes)), inputs, result)
        elif (left.time, right.time) == ((rows, columns), (rows,)) and positions.is_causal(left):
            self._mix(self._of_nodes(left), kept, result)
        else:
            raise NoReplay("a product over positions is not causal attention")

    def _attend(self, call: Call) -> None:
        queries, keys, values, *masks = call.inputs
        is_causal, scale = call.arguments.get("is_causal"), call.arguments.get("scale")
        scale = queries.tensor.shape[-1] ** -0.5 if scale is None else scale
        if any(value.time != (2,) for value in (queries, keys, values)) or not (is_causal or masks):
            raise NoReplay("attention is not causal")
        if any(mask.time != (mask.tensor.ndim - 2, mask.tensor.ndim - 1) for mask in masks):
            raise NoReplay("a mask is not one of queries and keys")
        if not (is_causal or all(map(positions.hides_later, masks))):
            raise NoReplay("a mask lets a position see later ones")
        later = -torch.inf if is_causal else 0.0  # where a mask fails to rule these out, `mixed` refuses

        def shares(nodes: Nodes, queries: Tensor, keys: Tensor, mask: Tensor | None = None) -> Tensor:
            scores = nodes.scores(queries, keys, scale, later)
            return scores.softmax(-1) if mask is None else torch.ops.aten._safe_softmax(scores + mask, -1)

        inputs = [self._nodes_first(queries), self._kept(self._nodes_first(keys)), *map(self._of_nodes, masks)]
        self._mix(
            self._step(shares, inputs, Value(queries.tensor)), self._kept(self._nodes_first(values)), call.results[0]
        )

    def _mix(self, shares: Value, kept: Value, result: Value) -> None:
        mixed = self._step(Nodes.mixed, [shares, kept], Value(result.tensor))
        sample = torch.empty(result.tensor.movedim(result.time[0], 0).shape, dtype=torch.uint8)
        self._strided(mixed, sample.movedim(0, result.time[0]), result)


def _sizes(value: Value) -> Callable[[Nodes], list[int]]:
    sizes, time = list(value.tensor.shape), value.time

    def for_nodes(nodes: Nodes) -> list[int]:
        for axis, size in zip(time, nodes.paths.shape):
            sizes[axis] = size
        return sizes

    return for_nodes


def _lines_up_with_keys(value: Value, result: Value) -> bool:
    """Broadcasting lines the axes up from the right."""
    shift = result.tensor.ndim - value.tensor.ndim
    return len(result.time) == 2 and value.time == (result.time[1] - shift,)
