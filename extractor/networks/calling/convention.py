"""One way of calling a module on a batch of words."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from extractor.budget import keep_time
from extractor.errors import TimedOut
from extractor.networks.calling.transformers_models import without_transformers_logs
from extractor.networks.redirecting import redirected


class InputLayout(NamedTuple):
    """How the module wants (batch, length, ...) input, or if it is `stepped`, each (batch, ...) step of it."""

    name: str  # as reports say it
    time_axis: int | None = 1  # None if no axis is moved or added
    stepped: bool = False
    batched: bool = True

    def __call__(self, x: Tensor) -> Tensor:
        if self.time_axis is None:
            return x if self.batched else x[0]
        return x.unsqueeze(self.time_axis) if self.stepped else x.transpose(1, self.time_axis)


class Reading(NamedTuple):
    """Makes an output (batch, positions, outputs). `axes` says where the module has put each of those three."""

    every_position: bool
    axes: tuple[int, int, int] = (0, 1, 2)

    def __call__(self, y: Tensor, batch: int, length: int) -> Tensor:
        sizes = dict(zip(self.axes, (batch, length if self.every_position else 1, -1)))
        return y.reshape(sizes[0], sizes[1], sizes[2]).permute(self.axes)


class Extra(Enum):  # what an argument after the first is
    STATE = "a state"
    LENGTHS = "lengths"
    MASK = "a mask that is True on tokens"
    PADDING = "a mask that is False on tokens"


Extras = tuple[tuple[str, Extra], ...]  # such arguments, by name
BATCH_FIRST, TIME_FIRST = InputLayout("batch first"), InputLayout("time first", time_axis=0)
LAYOUTS = (  # the likeliest first
    BATCH_FIRST,
    TIME_FIRST,
    InputLayout("channels first", time_axis=2),
    InputLayout("one word at a time", time_axis=None, batched=False),
    InputLayout("one step at a time", time_axis=None, stepped=True),
    InputLayout("one step at a time, batch first", stepped=True),
    InputLayout("one step at a time, time first", time_axis=0, stepped=True),
    InputLayout("one step of one word at a time", time_axis=None, stepped=True, batched=False),
)
LAST, EVERY = Reading(every_position=False), Reading(every_position=True)
READINGS = (LAST, Reading(False, (2, 1, 0)), EVERY, Reading(True, (1, 0, 2)), Reading(True, (0, 2, 1)))


@dataclass(frozen=True, eq=False)
class Encoding:
    """What the module is fed for each symbol: a row of `table`, or with `scalar` its only entry."""

    name: str
    table: np.ndarray
    scalar: bool = False

    def __call__(self, symbols: Tensor) -> Tensor:
        rows = nn.functional.embedding(symbols, torch.from_numpy(self.table).to(symbols.device))
        return rows[..., 0] if self.scalar else rows


@dataclass(frozen=True)
class InitialState:
    name: str
    make: Callable[[nn.Module, int], Any]  # (module, batch) -> state


@dataclass(frozen=True, eq=False)
class Convention:
    encoding: Encoding
    layout: InputLayout = BATCH_FIRST
    extras: Extras = ()
    initial: InitialState | None = None
    single: bool = False  # the module takes only batches of one
    output: Any = None  # the key of the output among the results
    reading: Reading = EVERY
    causal: bool = True  # an output for every position, which later symbols do not change
    forward: Callable[..., Any] | None = None
    others: tuple[Any, ...] = ()  # the keys of further results that could have been the output
    padded: int = 0  # how many last positions a mask marks as padding: none, except in a probe
    keywords: Mapping[str, Any] = field(default_factory=dict)  # that every call gets
    unread: int = 0  # how many last positions have outputs that mean nothing
    names_a_gpu: bool = False  # its code does, so it is redirected on the CPU too, which slows each operation

    def __str__(self) -> str:
        if self.forward:
            parts = ["through the given forward function"]
        else:
            roles = dict.fromkeys(role for _, role in self.extras if role is not Extra.STATE)
            parts = [f"on {self.encoding.name}", self.layout.name, *(f"with {role.value}" for role in roles)]
        if self.initial:
            parts.append(f"from {self.initial.name}")
        if self.output is not None:
            parts.append(f"reading result[{self.output!r}]")
        if self.others:
            parts.append(f"and not {' or '.join(f'result[{key!r}]' for key in self.others)} (see --element)")
        return ", ".join(parts)

    def __call__(self, module: nn.Module, symbols: Tensor) -> Tensor:
        """(batch, length) symbols give (batch, positions, outputs), with one position or all."""
        if self.single and len(symbols) > 1:
            return torch.cat([self(module, row[None]) for row in symbols])
        if len(symbols) == 1 and not self.single:  # a stray squeeze() would drop the batch
            return self(module, symbols.repeat(2, 1))[:1]
        outputs = self.reading(self.results(module, symbols)[self.output], *symbols.shape)
        return outputs[:, : -self.unread] if self.unread else outputs

    def with_masks_either_way(self) -> list[Convention]:
        """Itself, and then, if it has masks, the same with True and False swapped in them."""
        swap = {Extra.MASK: Extra.PADDING, Extra.PADDING: Extra.MASK}
        turned = tuple((name, swap.get(role, role)) for name, role in self.extras)
        return [self] if turned == self.extras else [self, replace(self, extras=turned)]

    def results(self, module: nn.Module, symbols: Tensor) -> dict[Any, Tensor]:
        """Every tensor that the module returns. What it stores on itself while it runs is taken off again."""
        keep_time()
        saved = [(part, dict(vars(part))) for part in module.modules()]
        try:
            is_plain = symbols.is_cpu and not self.names_a_gpu
            with without_transformers_logs(), nullcontext() if is_plain else redirected(symbols.device):
                return self._results(module, self.encoding(symbols))
        finally:
            for part, attributes in saved:
                vars(part).update(attributes)

    def _results(self, module: nn.Module, x: Tensor) -> dict[Any, Tensor]:
        if self.forward:
            return _tensors(self.forward(module, x))
        if not self.layout.stepped:
            batch, length = x.shape[:2]
            state = self._initial_state(module, x)
            return _tensors(module(self.layout(x).contiguous(), **self._arguments(batch, length, state)))
        if self.output is not None:
            return self._stepped(module, x, self.output == 0)
        results: dict[Any, Tensor] = {}
        errors = []
        for output_first in (True, False):  # which of the two it is has yet to be found
            try:
                results |= self._stepped(module, x, output_first)
            except TimedOut:
                raise
            except Exception as error:
                errors.append(error)
        if not results:
            raise errors[0]
        return results

    def _stepped(self, module: nn.Module, x: Tensor, output_first: bool) -> dict[Any, Tensor]:
        """Each step returns (output, state) or (state, output)."""
        batch, outputs = len(x), []
        state = self._initial_state(module, x)
        for x_t in x.unbind(1):
            result = module(self.layout(x_t), **self._arguments(batch, 1, state))
            place = 0 if output_first else len(result) - 1
            outputs.append(result[place].reshape(batch, -1))
            state = _next_state(result[1:] if output_first else result[:-1], state)
        return {place: torch.stack(outputs, 1)}

    def _initial_state(self, module: nn.Module, x: Tensor) -> Any:
        state = self.initial.make(module, len(x)) if self.initial else None
        return state if x.is_cpu else tree_map_only(Tensor, lambda part: part.to(x.device), state)

    def _arguments(self, batch: int, length: int, state: Any) -> dict[str, Any]:
        states = [name for name, role in self.extras if role is Extra.STATE]
        is_split = len(states) > 1 and state is not None  # as into h and c
        arguments = dict(zip(states, state)) if is_split else dict.fromkeys(states, state)
        for name, role in self.extras:
            if role is Extra.LENGTHS:
                arguments[name] = torch.full((batch,), length, device="cpu")  # where packing wants them
            elif role is not Extra.STATE:
                time_axis = 0 if self.layout == TIME_FIRST else 1
                arguments[name] = torch.full((batch, length) if time_axis else (length, batch), role is Extra.MASK)
                if self.padded:
                    arguments[name].narrow(time_axis, length - self.padded, self.padded).logical_not_()
        return {**self.keywords, **arguments}


def _tensors(result: Any) -> dict[Any, Tensor]:
    if isinstance(result, Tensor):
        return {None: result}
    if hasattr(result, "_asdict"):
        result = result._asdict()
    elif isinstance(result, list | tuple):
        result = dict(enumerate(result))
    elif not isinstance(result, Mapping):
        result = vars(result)
    return {key: value for key, value in result.items() if isinstance(value, Tensor)}


def _next_state(rest: Any, state: Any) -> Any:
    """What a step returns beside its output, in the form of the last state."""
    if state is None:
        return rest[0] if len(rest) == 1 else tuple(rest)
    new, (old, spec) = tree_leaves(rest), tree_flatten(state)
    if [t.shape[-1] for t in new] != [t.shape[-1] for t in old]:
        raise ValueError("a step must return its output and its next state")
    return tree_unflatten(new, spec)
