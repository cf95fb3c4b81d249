"""How a state and its edges are drawn, and a machine's picture and DOT from that."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from extractor.display.pictures import BLUE, GREY, PALE_BLUE, PALE_ORANGE, RED, Picture
from extractor.formats.dot_text import dot_document, quoted
from extractor.words import show_word

if TYPE_CHECKING:
    from extractor.machines.base import Machine

MOST_STATES, MOST_EDGES = 50, 110  # Graphviz takes minutes over a few times as many
PART_STATES, PART_EDGES = 16, 32  # of a machine that is larger
CROWDED = 12  # edges
MOST_LINES, LINE_WIDTH = 8, 36


class Sketch(NamedTuple):
    lines: list[str]
    accepts: bool | None  # None where the outputs are not True or False
    edges: dict[int, list[str]]  # for each target, the lines of one merged edge
    dead: bool

    @property
    def shape(self) -> str:
        round = "circle" if max(map(len, self.lines)) <= 8 else "ellipse"
        return 'box, style="rounded,filled"' if self.accepts is None else round + ", peripheries=2" * self.accepts


def sketched_dot(machine: Machine) -> str:
    sketches = list(enumerate(map(machine.sketch, range(machine.n_states))))
    nodes = [
        f"s{q} [label={quoted(*sketch.lines)}, shape={sketch.shape.replace(',filled', '')}];" for q, sketch in sketches
    ]
    edges = [f"s{q} -> s{to} [label={quoted(*lines)}];" for q, sketch in sketches for to, lines in sketch.edges.items()]
    return dot_document(machine.kind, nodes + edges)


def machine_picture(machine: Machine, hide_dead: bool, word: Iterable[str] | None) -> Picture:
    steps = [] if word is None else machine.trace(word)
    path = [machine.state_of(config) for _, config, _ in steps]
    shown, hidden = _nearest(machine, path, hide_dead, MOST_STATES, MOST_EDGES)
    if any(to not in shown and to not in hidden for sketch in shown.values() for to in sketch.edges):
        shown, hidden = _nearest(machine, path, hide_dead, PART_STATES, PART_EDGES)
    taken: dict[tuple[int, int], list[str]] = {}
    for number, edge in enumerate(pairwise(path), 1):
        taken.setdefault(edge, []).append(str(number))
    statements, cut = ["start [shape=point, width=0.06, fillcolor=black];", "start -> s0;"], False
    if sum(len(sketch.edges) for sketch in shown.values()) > CROWDED and machine.kind in ("dfa", "moore"):
        shown = {q: _loop_inside(q, sketch) for q, sketch in shown.items()}
    for q, sketch in shown.items():
        style = f', color="{BLUE}", fillcolor="{PALE_BLUE}"' * bool(sketch.accepts)
        style += f', color="{GREY}", fontcolor="{GREY}"' * sketch.dead
        style += f', fillcolor="{PALE_ORANGE}", penwidth=2' * (path[-1:] == [q])
        if any(to not in shown and to not in hidden for to in sketch.edges):
            style, cut = style + f', style="filled,dashed{",rounded" * (sketch.accepts is None)}"', True
        statements.append(f"s{q} [id=s{q}, label={_label(sketch.lines)}, margin=0.05, shape={sketch.shape}{style}];")
    for q, to, lines in ((q, to, lines) for q, s in shown.items() for to, lines in s.edges.items() if to in shown):
        numbers = taken.get((q, to), [])
        style = f', color="{GREY}", fontcolor="{GREY}"' * shown[to].dead
        style = f', color="{RED}", fontcolor="{RED}", penwidth=2.4' if numbers else style
        marks = [f"(step {', '.join(numbers[:3])}{', …' * (len(numbers) > 3)})"] * bool(numbers)
        statements.append(f"s{q} -> s{to} [id=s{q}s{to}, label={_label([f' {x} ' for x in lines + marks])}{style}];")
    caption = [
        machine.summary()[0].upper()
        + machine.summary()[1:]
        + ("; double rings accept." if machine.is_acceptor else ".")
    ]
    caption += [
        f"Only the {len(shown)} nearest the start{' or on the path' * bool(path)} are drawn. Dashed ones lead further."
    ] * cut
    caption += ["Missing edges lead to the dead state."] * bool(hidden)
    if word is not None:
        caption.append(
            f"Bold: the path of {show_word([token for token, _, _ in steps if token], 30)}, which ends in orange."
        )
    return Picture.of(statements, caption)


def _nearest(
    machine: Machine, path: list[int], hide_dead: bool, most_states: int, most_edges: int
) -> tuple[dict[int, Sketch], set[int]]:
    """The path first, and then breadth first. Also gives the dead states that were met and hidden."""
    queue = list(dict.fromkeys([0, *path]))
    shown: dict[int, Sketch] = {}
    met, hidden, edges = set(queue), set(), 0
    for q in queue:
        sketch = machine.sketch(q)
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
    if len(loop[0]) <= 6:
        return sketch
    edges = {to: lines for to, lines in sketch.edges.items() if to != state}
    return sketch._replace(lines=[*sketch.lines, f"stays on: {loop[0]}", *loop[1:]], edges=edges)


def _label(lines: list[str]) -> str:
    lines = [line if line.isprintable() else ascii(line) for line in lines]  # which SVG could not hold
    lines = lines if len(lines) <= MOST_LINES else [*lines[: MOST_LINES - 1], f"… {len(lines) - MOST_LINES + 1} more"]
    return quoted(*(line if len(line) <= 2 * LINE_WIDTH else line[: 2 * LINE_WIDTH - 1] + "…" for line in lines))
