"""A diagram or a transition table as DOT. The HTML report finds a state by the id s3, and an edge by s3s4."""

from __future__ import annotations

from itertools import accumulate, pairwise

from extractor.display.diagrams import Diagram, Edge, Node, text_size
from extractor.display.machines import shortened
from extractor.display.pictures import BLUE, GREY, PALE_BLUE, PALE_GREY, PALE_ORANGE, RED
from extractor.display.placing import on_circle
from extractor.display.routing import START_ARROW, Curve, border, routes
from extractor.display.transitions import TransitionTable
from extractor.formats.dot.text import quoted

PLACED = "graph [layout=nop2, outputorder=edgesfirst];"  # Graphviz draws everything where it is told to
START = "shape=point, width=0.06, fillcolor=black"
ARROWHEAD, ROW_HEIGHT, CELL_PADDING = 8.0, 22.0, 16.0  # points


def layered(diagram: Diagram, vertical: bool, s: str = "s") -> list[str]:
    """Graphviz lays it out. `s` begins the name of each node, so that one graph can hold two diagrams."""
    statements = [*(["graph [rankdir=TB];"] if vertical else []), f"{s}_start [{START}];", f"{s}_start -> {s}0;"]
    statements += [f"{s}{q} [{_node(q, node, s)}];" for q, node in diagram.nodes.items()]
    for (q, to), edge in diagram.edges.items():
        padded = edge._replace(lines=[f" {line} " for line in edge.lines])
        statements.append(f"{s}{q} -> {s}{to} [{_edge(q, to, padded, s)}];")
    return statements


def circular(diagram: Diagram) -> list[str]:
    places = on_circle(diagram)
    tip = border(diagram.nodes[0], places[0], -1)
    tail = tip - START_ARROW
    statements = [
        PLACED,
        f'start [{START}, pos="{_point(tail)}"];',
        f"start -> s0 [pos={_arrow((tail, tail, tail, tip))}];",
    ]
    for q, node in diagram.nodes.items():
        x, y = node.radii
        statements.append(f's{q} [{_node(q, node)}, {_size(2 * x, 2 * y)}, pos="{_point(places[q])}"];')
    for (q, to), route in routes(diagram, places).items():
        edge, is_two_way = diagram.edges[q, to], diagram.is_two_way(q, to)
        # Each direction of a two-way line is still an edge, so that the report can light it.
        curve = _shortened(route.curve[::-1])[::-1] if is_two_way else route.curve
        statements.append(f's{q} -> s{to} [{_edge(q, to, edge)}, pos={_arrow(curve)}, lp="{_point(route.label)}"];')
        if is_two_way:
            back = _arrow(_shortened(route.curve)[::-1])
            statements.append(f"s{to} -> s{q} [{_edge(to, q, edge._replace(lines=[]))}, pos={back}];")
    return statements


def tabular(table: TransitionTable, accepting: set[int], path: list[int], taken: set[tuple[int, int]]) -> list[str]:
    """Each cell is a node. An edge is a frame round the cells that hold it, which is seen only once it is lit.

    `taken` has the state and the symbol of each step of the path.
    """
    grid, tokens = table.grid(shortened), table.token_columns
    lefts = [0.0, *accumulate(text_size(list(column))[0] + CELL_PADDING for column in zip(*grid))]
    rows = [(None, None), *((q, row) for q in table.states for row in table.rows_of(q))]
    statements = [PLACED, "node [shape=box, color=none, fillcolor=none, margin=0, fixedsize=shape];"]
    steps = set(pairwise(path))
    frames: dict[tuple[int, int], list[str]] = {}
    for i, (line, (q, row)) in enumerate(zip(grid, rows)):
        for j, text in enumerate(line):
            centre, width = complex((lefts[j] + lefts[j + 1]) / 2, -i * ROW_HEIGHT), lefts[j + 1] - lefts[j]
            name, style = f"cell{i}_{j}", ""
            if q is None:
                style = f', fillcolor="{PALE_GREY}", fontname="Helvetica-Bold"'
            elif j == 0 and text:
                fill = PALE_ORANGE if path[-1:] == [q] else PALE_BLUE if q in accepting else PALE_GREY
                name, style = f"s{q}", f', id=s{q}, fillcolor="{fill}"'
            elif row and j in tokens:
                symbols = table.columns[j - tokens.start]
                target = row.cells[symbols[0]].target
                if target is not None:
                    frames.setdefault((q, target), []).append(_frame(centre, width / 2 - 2, ROW_HEIGHT / 2 - 2))
                if any((q, symbol) in taken for symbol in symbols) and (q, target) in steps:
                    style = f', fontcolor="{RED}", fontname="Helvetica-Bold"'
            statements.append(
                f'{name} [label={quoted(text)}, {_size(width, ROW_HEIGHT)}, pos="{_point(centre)}"{style}];'
            )
    for (q, to), own in frames.items():
        end = to if to in table.states else q
        statements.append(f's{q} -> s{end} [id=s{q}s{to}, color=white, dir=none, pos="{";".join(own)}"];')
    firsts = [i for i, line in enumerate(grid) if line[0]]
    rules = [
        _line(complex(0, y), complex(lefts[-1], y)) for y in (ROW_HEIGHT * (0.5 - i) for i in [*firsts, len(grid)])
    ]
    statements.append(f'cell0_0 -> cell0_0 [color="#CCCCCC", dir=none, pos="{";".join(rules)}"];')
    return statements


def _node(q: int, node: Node, s: str = "s") -> str:
    style = f', peripheries=2, color="{BLUE}", fillcolor="{PALE_BLUE}"' if node.accepts else ""
    if node.dead:
        style += f', color="{GREY}", fontcolor="{GREY}"'
    if node.ends_path:
        style += f', fillcolor="{PALE_ORANGE}", penwidth=2'
    outline = ["filled", *(["rounded"] if node.shape == "box" else []), *(["dashed"] if node.leads_on else [])]
    return (
        f'id={s}{q}, label={quoted(*node.lines)}, margin=0.05, shape={node.shape}, style="{",".join(outline)}"{style}'
    )


def _edge(q: int, to: int, edge: Edge, s: str = "s") -> str:
    style = f', color="{edge.colour}", fontcolor="{edge.colour}"' if edge.colour else ""
    return f"id={s}{q}{s}{to}, label={quoted(*edge.lines)}{style}{', penwidth=2.4' if edge.bold else ''}"


def _size(width: float, height: float) -> str:
    return f"width={width / 72:.3f}, height={height / 72:.3f}"


def _point(point: complex) -> str:
    return f"{point.real:.1f},{point.imag:.1f}"


def _shortened(curve: Curve) -> Curve:
    """With room for an arrowhead at its end."""
    a, b, c, tip = curve
    return a, b, c, tip + (c - tip) / abs(c - tip) * ARROWHEAD


def _arrow(curve: Curve) -> str:
    return f'"e,{_point(curve[3])} {" ".join(map(_point, _shortened(curve)))}"'


def _line(*corners: complex) -> str:
    """As a spline, with straight sides."""
    return " ".join(map(_point, [corners[0], *(point for a, b in pairwise(corners) for point in (a, b, b))]))


def _frame(centre: complex, x: float, y: float) -> str:
    return _line(*(centre + corner for corner in (-x + y * 1j, x + y * 1j, x - y * 1j, -x - y * 1j, -x + y * 1j)))
