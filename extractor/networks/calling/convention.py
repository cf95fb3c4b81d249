"""One way of calling a module on a batch of words."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from extractor.budget import keep_time
from extractor.errors import TimedOut

# How (batch, length, ...) input is laid out for the module, and how reports say so.
LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "batch first": lambda x: x,
    "time first": lambda x: x.transpose(0, 1),
    "channels first": lambda x: x.transpose(1, 2),
    "one word at a time": lambda x: x[0],
}
STEP_LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "one step at a time": lambda x: x,
    "one step at a time, batch first": lambda x: x[:, None],
    "one step at a time, time first": lambda x: x[None],
    "one step of one word at a time": lambda x: x[0],
}
# How an output tensor becomes (batch, positions, outputs).
READINGS: dict[str, Callable[[Tensor, int, int], Tensor]] = {
    "last": lambda y, batch, length: y.reshape(batch, 1, -1),
    "last, transposed": lambda y, batch, length: y.reshape(-1, batch).T[:, None],
    "every": lambda y, batch, length: y.reshape(batch, length, -1),
    "every, time first": lambda y, batch, length: y.reshape(length, batch, -1).transpose(0, 1),
    "every, channels first": lambda y, batch, length: y.reshape(batch, -1, length).transpose(1, 2),
}
MASKS = {"mask": "a mask that is True on tokens", "padding": "a mask that is False on tokens"}


@dataclass(frozen=True, eq=False)
class Encoding:
    """What the module is fed for each symbol: a row of `table`, or with `scalar` its only entry."""

    name: str
    table: np.ndarray
    scalar: bool = False

    def __call__(self, symbols: Tensor) -> Tensor:
        rows = nn.functional.embedding(symbols, torch.from_numpy(self.table))
        return rows[..., 0] if self.scalar else rows


@dataclass(frozen=True)
class InitialState:
    name: str
    make: Callable[[nn.Module, int], Any]  # (module, batch) -> state


@dataclass(frozen=True, eq=False)
class Convention:
    """`extras` gives the role of each further argument: "lengths", "mask", "padding" or "state"."""

    encoding: Encoding
    layout: str = "batch first"
    extras: tuple[tuple[str, str], ...] = ()
    initial: InitialState | None = None
    single: bool = False  # the module takes only batches of one
    output: Any = None  # the key of the output among the results
    reading: str = "every"
    causal: bool = True  # an output for every position, which later symbols do not change
    forward: Callable[..., Any] | None = None
    others: tuple[Any, ...] = ()  # the keys of further results that could have been the output
    padded: int = 0  # how many last positions a mask marks as padding: none, except in a probe

    def __str__(self) -> str:
        if self.forward:
            parts = ["through the given forward function"]
        else:
            roles = dict.fromkeys(role for _, role in self.extras if role != "state")
            parts = [f"on {self.encoding.name}", self.layout, *(f"with {MASKS.get(role, role)}" for role in roles)]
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
        return self.read(self.results(module, symbols), *symbols.shape)

    def read(self, results: Mapping[Any, Tensor], batch: int, length: int) -> Tensor:
        return READINGS[self.reading](results[self.output], batch, length)

    def results(self, module: nn.Module, symbols: Tensor) -> dict[Any, Tensor]:
        """Every tensor that the module returns. What it stores on itself while it runs is taken off again."""
        keep_time()
        saved = [(part, dict(vars(part))) for part in module.modules()]
        try:
            return self._results(module, self.encoding(symbols))
        finally:
            for part, attributes in saved:
                vars(part).update(attributes)

    def _results(self, module: nn.Module, x: Tensor) -> dict[Any, Tensor]:
        if self.forward:
            return _tensors(self.forward(module, x))
        batch, length = x.shape[:2]
        if self.layout in LAYOUTS:
            state = self.initial.make(module, batch) if self.initial else None
            laid_out = LAYOUTS[self.layout](x).contiguous()
            return _tensors(module(laid_out, **self._arguments(batch, length, state)))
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
        state = self.initial.make(module, batch) if self.initial else None
        for x_t in x.unbind(1):
            result = module(STEP_LAYOUTS[self.layout](x_t), **self._arguments(batch, 1, state))
            place = 0 if output_first else len(result) - 1
            outputs.append(result[place].reshape(batch, -1))
            state = _next_state(result[1:] if output_first else result[:-1], state)
        return {place: torch.stack(outputs, 1)}

    def _arguments(self, batch: int, length: int, state: Any) -> dict[str, Any]:
        states = [name for name, role in self.extras if role == "state"]
        arguments = dict(zip(states, state if len(states) > 1 and state is not None else [state] * len(states)))
        shape = (length, batch) if self.layout == "time first" else (batch, length)
        for name, role in self.extras:
            if role == "lengths":
                arguments[name] = torch.full((batch,), length)
            elif role != "state":
                arguments[name] = torch.full(shape, role == "mask")
                if self.padded:
                    tail = arguments[name].narrow(int(self.layout != "time first"), length - self.padded, self.padded)
                    tail.logical_not_()
        return arguments


def with_masks_turned(extras: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    return tuple((name, {"mask": "padding", "padding": "mask"}.get(role, role)) for name, role in extras)


def _tensors(result: Any) -> dict[Any, Tensor]:
    if isinstance(result, Tensor):
        return {None: result}
    if hasattr(result, "_asdict"):
        result = result._asdict()
    items = (
        enumerate(result)
        if isinstance(result, list | tuple)
        else (result if isinstance(result, Mapping) else vars(result)).items()
    )
    return {key: value for key, value in items if isinstance(value, Tensor)}


def _next_state(rest: Any, state: Any) -> Any:
    """What a step returns beside its output, in the form of the last state."""
    if state is None:
        return rest[0] if len(rest) == 1 else tuple(rest)
    new, (old, spec) = tree_leaves(rest), tree_flatten(state)
    if [t.shape[-1] for t in new] != [t.shape[-1] for t in old]:
        raise ValueError("a step must return its output and its next state")
    return tree_unflatten(new, spec)
