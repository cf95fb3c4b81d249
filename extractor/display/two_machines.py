"""Two machines in one picture, one above the other, with the path of a word on which they differ."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from extractor.display.machines import Sketch
from extractor.display.pictures import BLUE, GREY, PALE_BLUE, PALE_ORANGE, RED, Picture
from extractor.formats.dot.text import quoted

MOST_STATES, MOST_EDGES = 20, 48  # of each machine, so that both can be read on one page
MOST_LINES, LINE_WIDTH = 6, 72  # of a label
NUMBERED_STEPS = 3  # on one edge


class Panel(NamedTuple):
    heading: list[str]
    sketch: Callable[[int], Sketch] | None  # None for a side that has no states to draw
    path: list[int]  # the states along the word, from the start. Empty if there is no word
    hide_dead: bool


def two_machines(panels: Sequence[Panel], caption: list[str]) -> Picture:
    first, second = (_cluster(name, panel) for name, panel in zip("ab", panels))
    return Picture.of([*second, *first], caption)  # Graphviz puts the later one on top


def _cluster(name: str, panel: Panel) -> list[str]:
    heading = list(panel.heading)
    if panel.sketch is None:
        body = [f'{name}_none [shape=plaintext, style="", fontcolor="{GREY}", label="It has no states to draw."];']
    else:
        shown, hidden = _nearest(panel.sketch, panel)
        drawn_or_dead = shown.keys() | hidden
        leading_on = {q for q, sketch in shown.items() if not sketch.edges.keys() <= drawn_or_dead}
        if leading_on:
            heading.append(f"Only {len(shown)} states are drawn. Dashed ones lead further.")
        taken = set(pairwise(panel.path))
        dead = {q for q, sketch in shown.items() if panel.hide_dead and sketch.dead and q}  # these are on the path
        if hidden or dead:
            heading.append("Missing edges lead to the dead state.")
        body = [f"{name}_start [shape=point, width=0.06, fillcolor=black];", f"{name}_start -> {name}0;"]
        for q, sketch in shown.items():
            body.append(f"{name}{q} [{_state(sketch, panel.path[-1:] == [q], q in leading_on)}];")
            edges = ((to, lines) for to, lines in sketch.edges.items() if to in shown.keys() - dead or (q, to) in taken)
            body += [f"{name}{q} -> {name}{to} [{_edge((q, to), lines, panel.path)}];" for to, lines in edges]
    style = f'labelloc=t, fontsize=12, fontcolor=black, style=rounded, color="{GREY}"'
    return [f"subgraph cluster_{name} {{", f"graph [label={_label(heading)}, {style}];", *body, "}"]


def _nearest(sketch_of: Callable[[int], Sketch], panel: Panel) -> tuple[dict[int, Sketch], set[int]]:
    """The ends of the path, the rest of it, and then breadth first. Also gives the dead states that were hidden."""
    queue = list(dict.fromkeys([0, *panel.path[-1:], *panel.path]))
    shown: dict[int, Sketch] = {}
    met, hidden = set(queue), set()
    for q in queue:
        sketch = sketch_of(q)
        if panel.hide_dead and sketch.dead and q and q not in panel.path:
            hidden.add(q)
            continue
        more = shown | {q: sketch}
        if len(more) > MOST_STATES or sum(len(own.edges.keys() & more.keys()) for own in more.values()) > MOST_EDGES:
            break
        shown = more
        queue += [to for to in sketch.edges if to not in met]
        met.update(sketch.edges)
    return shown, hidden


def _state(sketch: Sketch, ends_path: bool, leads_on: bool) -> str:
    style = f"label={_label(sketch.lines)}, margin=0.05, shape={sketch.shape}"
    if sketch.accepts:
        style += f', color="{BLUE}", fillcolor="{PALE_BLUE}"'
    if ends_path:
        style += f', color="{RED}", fillcolor="{PALE_ORANGE}", penwidth=2'
    if leads_on:
        style += ', style="filled,dashed,rounded"'
    return style


def _edge(edge: tuple[int, int], lines: list[str], path: list[int]) -> str:
    steps = [str(number) for number, taken in enumerate(pairwise(path), 1) if taken == edge]
    style = ""
    if steps:
        style = f', color="{RED}", fontcolor="{RED}", penwidth=2.4'
        lines = [*lines, f"(step {', '.join(steps[:NUMBERED_STEPS])}{', …' if len(steps) > NUMBERED_STEPS else ''})"]
    return f"label={_label([f' {line} ' for line in lines])}{style}"


def _label(lines: list[str]) -> str:
    lines = [line if line.isprintable() else ascii(line) for line in lines]  # which SVG could not hold
    if len(lines) > MOST_LINES:
        lines = [*lines[: MOST_LINES - 2], "…", lines[-1]]
    return quoted(*(line if len(line) <= LINE_WIDTH else line[: LINE_WIDTH - 1] + "…" for line in lines))
