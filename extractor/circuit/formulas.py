"""A sympy expression for each unit of a circuit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import sympy

from extractor.circuit.circuit import BEYOND_STATE, Circuit
from extractor.circuit.symbolic import Elements
from extractor.errors import InputError
from extractor.words import show_tokens

Makers = dict[str, Callable[[], Any]]


def formulas(circuit: Circuit, symbol_names: Sequence[str]) -> dict[str, Callable[[], Any]]:
    """A maker for each, in the order of evaluation. `x[a]` is 1 on the token a, and a primed unit is the next state."""
    names = circuit.names

    def given(index: int, i: int) -> Any:
        if circuit.nodes[index].op == "symbol":
            return sympy.Symbol(f"x[{symbol_names[i]}]")
        return sympy.Symbol(f"{names[index]}[{i}]", real=True) if index in names else None

    elements = Elements(circuit, given, _readable)

    def expand(index: int, i: int) -> Any:
        node = circuit.nodes[index]
        if node.op not in BEYOND_STATE:
            return elements.expanded[node](i)
        return sympy.Function(node.op)(*(elements(arg, i % circuit.nodes[arg].width) for arg in node.args))

    result: dict[str, Callable[[], Any]] = {}
    for index in circuit.cone([*circuit.nexts, circuit.output]):
        node = circuit.nodes[index]
        if index in names and node.args:
            result |= {f"{names[index]}[{i}]": partial(expand, index, i) for i in range(node.width)}
    last = [(slot.name + "'", slot.next) for slot in circuit.slots] + [("output", circuit.output)]
    for name, index in last:
        for i in range(circuit.nodes[index].width):
            result.setdefault(f"{name}[{i}]", partial(elements, index, i))
    return result


def _readable(value: float) -> Any:
    return sympy.Rational(value) if (4 * value).is_integer() else sympy.Float(value)


def full_name(makers: Makers, unit: str) -> str:
    """A unit of the state, h[0], is made by the formula for h'[0]."""
    for name in (unit, unit.replace("[", "'[")):
        if name in makers:
            return name
    raise InputError(
        f"There is no unit {unit!r}. There are: {show_tokens(name.replace(chr(39), '') for name in makers)}."
    )
