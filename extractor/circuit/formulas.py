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
INPUT, OUTPUT = "x", "output"  # what formulas call these vectors


def formulas(circuit: Circuit, symbol_names: Sequence[str]) -> Makers:
    """A maker for each, in the order of evaluation. `x[a]` is 1 on the token a, and a primed unit is the next state."""
    names = circuit.names

    def given(index: int, i: int) -> Any:
        if circuit.nodes[index].op == "symbol":
            return sympy.Symbol(f"{INPUT}[{symbol_names[i]}]")
        return sympy.Symbol(f"{names[index]}[{i}]", real=True) if index in names else None

    elements = Elements(circuit, given, _readable)

    def expand(index: int, i: int) -> Any:
        node = circuit.nodes[index]
        if node.op not in BEYOND_STATE:
            return elements.expanded[node](i)
        return sympy.Function(node.op)(*(elements(arg, i % circuit.nodes[arg].width) for arg in node.args))

    result: Makers = {}
    for index in circuit.cone([*circuit.nexts, circuit.output]):
        if index in names and circuit.nodes[index].args:
            result |= {f"{names[index]}[{i}]": partial(expand, index, i) for i in range(circuit.nodes[index].width)}
    last = [(slot.name + "'", slot.next) for slot in circuit.slots] + [(OUTPUT, circuit.output)]
    for name, index in last:
        for i in range(circuit.nodes[index].width):
            result.setdefault(f"{name}[{i}]", partial(elements, index, i))
    return result


def _readable(value: float) -> Any:
    """Whole numbers, halves and quarters are shown as fractions."""
    return sympy.Rational(value) if (4 * value).is_integer() else sympy.Float(value)


def full_name(makers: Makers, unit: str) -> str:
    """A unit of the state, h[0], is made by the formula for h'[0]."""
    for name in (unit, unit.replace("[", "'[")):
        if name in makers:
            return name
    units = show_tokens(name.replace("'", "") for name in makers)
    raise InputError(f"There is no unit {unit!r}. There are: {units}.")
