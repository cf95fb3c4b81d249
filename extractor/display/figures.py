"""A machine's picture: which of its states are drawn, in which layout, and what the caption says."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from extractor.display import graphviz
from extractor.display.diagrams import Diagram, Edge, Node
from extractor.display.machines import CIRCLE_WIDTH, Sketch, shortened
from extractor.display.pictures import BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY, Picture
from extractor.display.tikz import tikz_file
from extractor.display.transitions import Cell, Row, TransitionTable, printable
from extractor.errors import InputError, require_choice
from extractor.words import counted, show_word, word_over

LAYOUTS = ("auto", "horizontal", "vertical", "circle", "table")
WHOLE_STATES, WHOLE_EDGES = 50, 110  # the most that are drawn. Graphviz takes minutes over a few times as many
PART_STATES, PART_EDGES = 16, 32  # drawn of a machine that is larger
TANGLED_EDGES = 36  # the most that can be followed where they cross: all those between 6 states
CIRCLE_STATES = 16  # of a group that is more than a ring, the most that can be followed on a circle
TABLE_STATES, MOST_TABLE_STATES, MOST_COLUMNS = 64, 120, 64  # the most that get a table unasked; and that one shows
CROWDED = 12  # edges. Past it, long loops are written inside their states, and a circle gets colours
MOST_LINES, LOOP_WIDTH = 8, 6  # of a label; and the characters that fit on a loop
PALETTE = ("#000000", BLUE, ORANGE, GREEN, PINK, SKY)


class Subject(NamedTuple):
    """What a picture needs to know of a machine."""

    title: str
    alphabet: Sequence[str]
    sketch: Callable[[int], Sketch]
    table: TransitionTable | None
    is_finite: bool
    is_group: bool  # every token permutes its states


def machine_picture(
    subject: Subject, steps: list[tuple[str | None, int]], hide_dead: bool | None, layout: str, caption: bool
) -> Picture:
    """`steps` has each token of a word to mark, with the state after it. The first token is None."""
    require_choice("layout", layout, LAYOUTS)
    path, sketch = [state for _, state in steps], subject.sketch
    if hide_dead:
        sketch = _with_a_dead_sink(sketch)
    hides = not subject.is_finite if hide_dead is None else hide_dead
    shown, hidden = _nearest(sketch, path, hides, WHOLE_STATES, WHOLE_EDGES)
    is_whole = not _leading_on(shown, hidden)
    if layout == "auto":
        layout = _fitting_layout(subject, shown, is_whole)
    if layout == "table":
        return _table_picture(subject, sketch, steps, hides)
    if not is_whole:
        shown, hidden = _nearest(sketch, path, hides, PART_STATES, PART_EDGES)
    if subject.is_finite and sum(len(own.edges) for own in shown.values()) > CROWDED:
        shown = {q: _loop_inside(q, own) for q, own in shown.items()}
    diagram = _diagram(shown, path, _leading_on(shown, hidden))

    lines = [_sentence(subject.title, "" if shown[0].accepts is None else "double rings accept")]
    near = "the start or on the path" if path else "the start"
    cut = "" if is_whole else f"Only the {len(shown)} nearest {near} are drawn. Dashed ones lead further."
    lines += [cut] if cut else []
    if hidden:
        lines.append(f"Missing edges lead to {_dead_state(subject.sketch(min(hidden)))}.")
    if steps:
        lines.append(f"Bold: the path of {_word(steps, subject.alphabet)}, which ends in orange.")
    if layout == "circle":
        if len(diagram.edges) > CROWDED:
            diagram = (diagram if path else _coloured(diagram))._replace(two_heads=True)
        statements = graphviz.circular(diagram)
    else:
        statements = graphviz.layered(diagram, layout == "vertical")
    return Picture.of(statements, lines, partial(tikz_file, diagram, layout, lines, cut * caption))


def nearest_part(
    sketch: Callable[[int], Sketch], path: list[int], hide_dead: bool, most_states: int, most_edges: int
) -> tuple[Diagram, bool]:
    """Also says whether a dead state was hidden."""
    shown, hidden = _nearest(sketch, path, hide_dead, most_states, most_edges)
    return _diagram(shown, path, _leading_on(shown, hidden)), bool(hidden)


def _fitting_layout(subject: Subject, shown: dict[int, Sketch], is_whole: bool) -> str:
    pairs = [(q, to) for q, own in shown.items() for to in own.edges if to != q and to in shown]
    if subject.is_group and len(shown) > CIRCLE_STATES:
        is_clear = len({frozenset(pair) for pair in pairs}) <= len(shown)  # a ring
    else:
        is_clear = len(pairs) <= TANGLED_EDGES or _is_planar(pairs)
    if not (is_whole and is_clear):
        return "table" if subject.table and len(subject.table.states) <= TABLE_STATES else "horizontal"
    # Layers suit a machine that moves on. They do not where every state is like every other, or near every other.
    is_round = subject.is_group or len(pairs) >= 3 * len(shown)
    return "circle" if is_round and len(shown) >= 3 else "horizontal"


def _is_planar(pairs: list[tuple[int, int]]) -> bool:
    import networkx as nx

    return nx.is_planar(nx.Graph(pairs))


def _table_picture(
    subject: Subject, sketch: Callable[[int], Sketch], steps: list[tuple[str | None, int]], hide_dead: bool
) -> Picture:
    if (whole := subject.table) is None:
        raise InputError(f"A {subject.title} has no transition table. Choose another layout.")
    path = [state for _, state in steps]
    kept = list(dict.fromkeys([0, *path, *whole.states[:MOST_TABLE_STATES]]))[:MOST_TABLE_STATES]
    hidden = {q for q in kept if hide_dead and q and q not in path and sketch(q).dead}
    table = replace(whole, states=sorted({*kept} - hidden), rows_of=partial(_without, whole.rows_of, hidden))
    lines = [_sentence(subject.title, "each token's column has the next state")]
    if hidden:
        lines.append(f"Moves that are not listed lead to {_dead_state(subject.sketch(min(hidden)))}.")
    if len(kept) < len(whole.states):
        lines.append(f"Only {len(kept)} of the states are listed.")
    if len(table.columns) > MOST_COLUMNS:
        width = table.columns[MOST_COLUMNS][0]
        table = replace(table, alphabet=table.alphabet[:width], rows_of=partial(_first_cells, table.rows_of, width))
        lines.append(f"Only the first {counted(width, 'token')} are listed.")
    if steps:
        lines.append(f"Bold: the path of {_word(steps, subject.alphabet)}, which ends in orange.")
    taken = {(q, whole.alphabet.index(token)) for (_, q), (token, _) in pairwise(steps) if token}
    statements = graphviz.tabular(table, {q for q in kept if subject.sketch(q).accepts}, path, taken)
    return Picture.of(statements, lines, partial(_table_file, table, lines[: len(lines) - bool(steps)]))


def _without(rows_of: Callable[[int], list[Row]], hidden: set[int], state: int) -> list[Row]:
    first, *others = (
        row._replace(cells=[Cell() if cell.target in hidden else cell for cell in row.cells]) for row in rows_of(state)
    )
    return [first, *(row for row in others if any(row.notes.values()) or set(row.cells) != {Cell()})]


def _first_cells(rows_of: Callable[[int], list[Row]], width: int, state: int) -> list[Row]:
    return [row._replace(cells=row.cells[:width]) for row in rows_of(state)]


def _table_file(table: TransitionTable, caption: list[str]) -> str:
    advice = "% This is the transition table. --layout horizontal, vertical or circle gives a graph in TikZ.\n"
    return advice + table.tex_file(caption)


def _sentence(title: str, legend: str) -> str:
    return title[0].upper() + title[1:] + (f"; {legend}." if legend else ".")


def _dead_state(sketch: Sketch) -> str:
    return "the dead state" + ("" if sketch.dead else f", which always gives {shortened(printable(sketch.forever))}")


def _word(steps: list[tuple[str | None, int]], alphabet: Sequence[str]) -> str:
    return show_word(word_over((token for token, _ in steps if token), alphabet), 30)


def _diagram(shown: dict[int, Sketch], path: list[int], leading_on: set[int]) -> Diagram:
    nodes, edges = {}, {}
    has_outputs = any(own.accepts is None and len(own.lines) > 1 for own in shown.values())
    for q, own in shown.items():
        shape = "circle" if max(map(len, own.lines)) <= CIRCLE_WIDTH else "ellipse"
        if has_outputs:
            shape = "box"
        nodes[q] = Node(_clipped(own.lines), shape, bool(own.accepts), own.dead, path[-1:] == [q], q in leading_on)
        for to, lines in own.edges.items():
            if numbers := [str(number) for number, edge in enumerate(pairwise(path), 1) if edge == (q, to)]:
                marked = f"(step {', '.join(numbers[:3])}{', …' if len(numbers) > 3 else ''})"
                edge = Edge([*_clipped(lines), marked], RED, bold=True)
            else:
                edge = Edge(_clipped(lines), GREY if to in shown and shown[to].dead else None)
            if to in shown:
                edges[q, to] = edge
    return Diagram(nodes, edges)


def _coloured(diagram: Diagram) -> Diagram:
    """Where edges may cross, a colour for each label shows which label is whose, as in a Cayley graph."""
    labels = list(dict.fromkeys(tuple(edge.lines) for (q, to), edge in diagram.edges.items() if q != to))
    if len(labels) > len(PALETTE):
        return diagram
    colours = dict(zip(labels, PALETTE))
    edges = {pair: e._replace(colour=e.colour or colours.get(tuple(e.lines))) for pair, e in diagram.edges.items()}
    return diagram._replace(edges=edges)


def _with_a_dead_sink(sketch: Callable[[int], Sketch]) -> Callable[[int], Sketch]:
    """Where no state refuses, the sink that the most edges lead to counts as dead.

    Only one can, or a missing edge would not say where it leads.
    """
    near = _nearest(sketch, [], False, WHOLE_STATES, WHOLE_STATES**2)[0]
    entered = Counter(to for own in near.values() for to in own.edges if to and to in near and near[to].forever)
    if not entered or any(own.dead for own in near.values()):
        return sketch
    sink = entered.most_common(1)[0][0]
    return lambda q: sketch(q)._replace(dead=q == sink)


def _leading_on(shown: dict[int, Sketch], hidden: set[int]) -> set[int]:
    return {q for q, own in shown.items() if not own.edges.keys() <= shown.keys() | hidden}


def _nearest(
    sketch_of: Callable[[int], Sketch], path: list[int], hide_dead: bool, most_states: int, most_edges: int
) -> tuple[dict[int, Sketch], set[int]]:
    """The ends of the path, the rest of it, and then breadth first. Also gives the dead states that were hidden."""
    queue = list(dict.fromkeys([0, *path[-1:], *path]))
    shown: dict[int, Sketch] = {}
    met, hidden, edges = set(queue), set(), 0
    for q in queue:
        sketch = sketch_of(q)
        if hide_dead and sketch.dead and q and q not in path:
            hidden.add(q)
            continue
        edges += sum(to in shown or to == q for to in sketch.edges) + sum(q in other.edges for other in shown.values())
        if shown and (len(shown) >= most_states or edges > most_edges):
            break
        shown[q] = sketch
        queue += [to for to in sketch.edges if to not in met]
        met.update(sketch.edges)
    return shown, hidden


def _loop_inside(state: int, sketch: Sketch) -> Sketch:
    """Graphviz runs other edges through the long label of a loop."""
    loop = sketch.edges.get(state, [""])
    if len(loop[0]) <= LOOP_WIDTH:
        return sketch
    edges = {to: lines for to, lines in sketch.edges.items() if to != state}
    return sketch._replace(lines=[*sketch.lines, f"stays on: {loop[0]}", *loop[1:]], edges=edges)


def _clipped(lines: list[str]) -> list[str]:
    lines = lines if len(lines) <= MOST_LINES else [*lines[: MOST_LINES - 1], f"… {len(lines) - MOST_LINES + 1} more"]
    return [shortened(printable(line)) for line in lines]  # SVG could not hold what is not printable
