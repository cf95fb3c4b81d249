"""The discrete computation graph unit by unit, as in Figure 1 of the paper."""

from __future__ import annotations

import sympy

from extractor.circuit.formulas import Makers, full_name
from extractor.display.pictures import BLUE, GREY, PALE_BLUE, PALE_ORANGE, RED, Picture
from extractor.formats.dot_text import quoted

MOST_UNITS, MOST_WIRES = 14, 30
LABELLED_WIRES = 24


def by_unit(makers: Makers, output: str) -> Picture:
    """The units nearest to `output`. Where there are too many wires, each unit keeps its strongest."""
    queue, wires, statements = [full_name(makers, output)], [], []
    for name in queue:
        if name not in makers:
            statements.append(f"{quoted(name)} [shape=ellipse];")
            continue
        formula = makers[name]()
        switch = next(iter(formula.atoms(sympy.sign, sympy.Heaviside)), None)
        argument = sympy.expand(formula if switch is None else switch.args[0])
        inputs = sorted(formula.free_symbols, key=str)
        weights = [argument.coeff(symbol) for symbol in inputs]
        linear = all(weight.is_number and weight != 0 for weight in weights)
        lines = [
            name.replace("'", ""),
            *[f"Σ > {0 - float(argument.as_coeff_Add()[0]):.3g}"] * (linear and switch is not None),
        ]
        if linear and name.startswith("output") and switch is None:
            lines.append(f"Σ {float(argument.as_coeff_Add()[0]):+.3g}")
        fill = f', fillcolor="{PALE_BLUE}", penwidth=2' * (switch is not None) + f', fillcolor="{PALE_ORANGE}"' * (
            name == queue[0]
        )
        statements.append(f'{quoted(name)} [label={quoted(*lines)}, shape=box, style="rounded,filled"{fill}];')
        ranked = sorted(zip(inputs, [float(w) if linear else 0.0 for w in weights]), key=lambda pair: -abs(pair[1]))
        for rank, (symbol, weight) in enumerate(ranked):
            source = str(symbol) if str(symbol).startswith("x[") else full_name(makers, str(symbol))
            queue += [source] * (source not in queue and len(queue) < MOST_UNITS)
            wires.append((rank, source, name, weight, source != str(symbol) and not name.startswith("output")))
    drawn = sorted((wire for wire in wires if wire[1] in queue), key=lambda wire: wire[0])[:MOST_WIRES]
    for _, source, name, weight, late in drawn:
        if late:  # drawn as an input of its own, so that no wire runs backwards
            source = source.replace("'", "") + " before"
            statements.append(f'{quoted(source)} [shape=ellipse, style="dashed,filled"];')
        colour = BLUE if weight > 0 else RED if weight else GREY
        style = f'color="{colour}", fontcolor="{colour}"' + ", arrowhead=odot" * (weight < 0)
        label = f', label=" {weight:.3g} "' * (weight != 0 and len(drawn) <= LABELLED_WIRES)
        statements.append(f"{quoted(source)} -> {quoted(name)} [{style}{label}];")
    caption = [f"What {output} depends on. Bold boxes are switches in the limit."]
    caption += ["Arrows add, and rings subtract. Dashed inputs hold the last step's values."]
    caption += [f"Only the nearest {len(queue)} units and their {len(drawn)} strongest wires are drawn."] * (
        len(drawn) < len(wires)
    )
    return Picture.of(statements, caption)
