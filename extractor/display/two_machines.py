"""Two machines in one picture, one above the other, with the path of a word on which they differ."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from extractor.display.figures import nearest_part
from extractor.display.graphviz import layered
from extractor.display.machines import Sketch, shortened
from extractor.display.pictures import GREY, Picture
from extractor.display.transitions import printable
from extractor.formats.dot.text import quoted

MOST_STATES, MOST_EDGES = 20, 48  # of each machine, so that both can be read on one page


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
        diagram, hides = nearest_part(panel.sketch, panel.path, panel.hide_dead, MOST_STATES, MOST_EDGES)
        if any(node.leads_on for node in diagram.nodes.values()):
            heading.append(f"Only {len(diagram.nodes)} states are drawn. Dashed ones lead further.")
        # A dead state that ends the path is drawn, but not every edge into it.
        dead = {q for q, node in diagram.nodes.items() if panel.hide_dead and node.dead and q}
        if hides or dead:
            heading.append("Missing edges lead to the dead state.")
        edges = {(q, to): edge for (q, to), edge in diagram.edges.items() if edge.bold or to not in dead}
        body = layered(diagram._replace(edges=edges), vertical=False, s=name)
    style = f'labelloc=t, fontsize=12, fontcolor=black, style=rounded, color="{GREY}"'
    return [
        f"subgraph cluster_{name} {{",
        f"graph [label={quoted(*(shortened(printable(line)) for line in heading))}, {style}];",
        *body,
        "}",
    ]
