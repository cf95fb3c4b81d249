"""What a module did on one word: its calls of torch's operations, and the tensors between them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor


class NoReplay(Exception):
    """The module does something that cannot be done on the new positions alone."""


@dataclass(eq=False)
class Value:
    """A tensor. It `varies` if it depends on the word's symbols, and is otherwise a constant at this length."""

    tensor: Tensor
    varies: bool = True
    time: tuple[int, ...] = ()  # the axes that are as long as the word, once two runs have shown them
    ids: Tensor | None = None  # all that it can hold, if it is just the ids that the module is fed


class Call(NamedTuple):
    op: Any
    arguments: dict[str, Any]  # by name, with a Value for each tensor
    n_positional: int  # of those
    results: list[Value]

    @property
    def name(self) -> str:
        return str(self.op.overloadpacket.__name__)

    @property
    def inputs(self) -> list[Value]:
        return [part for part in parts_of(self.arguments.values()) if isinstance(part, Value)]

    @property
    def settings(self) -> list[Any]:
        return [part for part in parts_of(self.arguments.values()) if not isinstance(part, Value)]

    @property
    def out_of_place(self) -> Any:
        """The operation that gives the same result, and writes to no input."""
        if not self.op._schema.is_mutable:
            return self.op
        if not self.name.endswith("_") or self.name == "copy_":
            raise NoReplay(f"{self.name} writes into another tensor")
        return getattr(getattr(torch.ops.aten, self.name[:-1]), self.op._overloadname)

    def function_of(self, inputs: list[Value]) -> Callable[..., Any]:
        """It takes other tensors for these inputs, and has the rest as they were."""
        op, places = self.out_of_place, {value: place for place, value in enumerate(inputs)}
        given = [with_each(Value, lambda v: v if v in places else v.tensor, a) for a in self.arguments.values()]
        positional, keywords = given[: self.n_positional], dict(list(zip(self.arguments, given))[self.n_positional :])
        if positional[: len(inputs)] == inputs:  # the usual case, and a quicker one
            rest = positional[len(inputs) :]
            if not any(isinstance(part, Value) for part in parts_of(rest)):
                return lambda *tensors: op(*tensors, *rest, **keywords)
        open_places = [i for i, a in enumerate(positional) if any(isinstance(p, Value) for p in parts_of([a]))]

        def function(*tensors: Tensor) -> Any:
            arguments = positional.copy()
            for i in open_places:
                arguments[i] = with_each(Value, lambda value: tensors[places[value]], positional[i])
            return op(*arguments, **keywords)

        return function


class Run(NamedTuple):
    """Only the calls that depend on the word, and on which the outputs depend."""

    symbols: Value  # (1, length)
    calls: list[Call]
    outputs: Value  # (1, positions, outputs)

    @property
    def length(self) -> int:
        return self.symbols.tensor.shape[1]


def parts_of(arguments: Iterable[Any]) -> list[Any]:
    """With those that are lists opened up."""
    return [part for given in arguments for part in (given if isinstance(given, (list, tuple)) else (given,))]


def with_each(kind: type, change: Callable[[Any], Any], given: Any) -> Any:
    """An argument, with whatever is of this kind in it changed."""
    if isinstance(given, (list, tuple)):
        return [change(part) if isinstance(part, kind) else part for part in given]
    return change(given) if isinstance(given, kind) else given
