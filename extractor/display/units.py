"""The discrete computation graph unit by unit, as in Figure 1 of the paper."""

import sympy

from extractor.circuit.circuit import INPUT, OUTPUT
from extractor.circuit.symbolic import ByUnit, full_name
from extractor.display.pictures import BLUE, GREY, PALE_BLUE, PALE_ORANGE, RED, Picture
from extractor.formats.dot.text import quoted

DRAWN_UNITS, DRAWN_WIRES, LABELLED_WIRES = 14, 30, 24  # the most that leave the picture readable


def by_unit(makers: ByUnit, output: str) -> Picture:
    """The units nearest to `output`. Where there are too many wires, each unit keeps its strongest."""
    queue, wires, statements = [full_name(makers, output)], [], []
    for name in queue:
        if name not in makers:
            statements.append(f"{quoted(name)} [shape=ellipse];")
            continue
        is_output = name.startswith(OUTPUT + "[")
        statement, weights = _box(name, makers[name](), is_output, is_first=name == queue[0])
        statements.append(statement)
        for rank, symbol in enumerate(sorted(weights, key=lambda symbol: -abs(weights[symbol]))):
            source = symbol if symbol.startswith(INPUT + "[") else full_name(makers, symbol)
            if source not in queue and len(queue) < DRAWN_UNITS:
                queue.append(source)
            wires.append((rank, source, name, weights[symbol], source != symbol and not is_output))
    drawn = sorted((wire for wire in wires if wire[1] in queue), key=lambda wire: wire[0])[:DRAWN_WIRES]
    for _, source, name, weight, late in drawn:
        if late:  # drawn as an input of its own, so that no wire runs backwards
            source = source.replace("'", "") + " before"
            statements.append(f'{quoted(source)} [shape=ellipse, style="dashed,filled"];')
        colour, head = (RED, ", arrowhead=odot") if weight < 0 else (BLUE if weight else GREY, "")
        label = f', label=" {weight:.3g} "' if weight and len(drawn) <= LABELLED_WIRES else ""
        statements.append(f'{quoted(source)} -> {quoted(name)} [color="{colour}", fontcolor="{colour}"{head}{label}];')
    caption = [f"What {output} depends on. Bold boxes are switches in the limit."]
    caption.append("Arrows add, and rings subtract. Dashed inputs hold the last step's values.")
    if len(drawn) < len(wires):
        caption.append(f"Only the nearest {len(queue)} units and their {len(drawn)} strongest wires are drawn.")
    return Picture.of(statements, caption)


def _box(name: str, formula: sympy.Expr, is_output: bool, is_first: bool) -> tuple[str, dict[str, float]]:
    """A unit's DOT statement, and the weight of each input. They are all 0 unless the unit is linear in them."""
    switch = next(iter(formula.atoms(sympy.sign, sympy.Heaviside)), None)
    argument = sympy.expand(formula if switch is None else switch.args[0])
    weights = {str(symbol): argument.coeff(symbol) for symbol in sorted(formula.free_symbols, key=str)}
    linear = all(weight.is_number and weight != 0 for weight in weights.values())
    lines, bias = [name.replace("'", "")], float(argument.as_coeff_Add()[0])
    if linear and (is_output or switch is not None):
        lines.append(f"Σ {bias:+.3g}" if switch is None else f"Σ > {0 - bias:.3g}")
    bold = "" if switch is None else f', fillcolor="{PALE_BLUE}", penwidth=2'
    fill = f', fillcolor="{PALE_ORANGE}"' if is_first else ""
    statement = f'{quoted(name)} [label={quoted(*lines)}, shape=box, style="rounded,filled"{bold}{fill}];'
    return statement, {symbol: float(weight) if linear else 0.0 for symbol, weight in weights.items()}
