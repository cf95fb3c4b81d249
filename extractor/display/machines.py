"""A machine's picture and DOT, from a sketch of each state."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from extractor.display.pictures import BLUE, GREY, PALE_BLUE, PALE_ORANGE, RED, Picture
from extractor.formats.dot.text import dot_document, quoted
from extractor.labels import Label, is_refusal, show_output
from extractor.words import Word, show_word

WHOLE_STATES, WHOLE_EDGES = 50, 110  # the most that are drawn. Graphviz takes minutes over a few times as many
PART_STATES, PART_EDGES = 16, 32  # drawn of a machine that is larger
CROWDED = 12  # edges, past which long loops are written inside their states
MOST_LINES, LINE_WIDTH = 8, 36  # of a label
CIRCLE_WIDTH, LOOP_WIDTH = 8, 6  # characters that fit in a circle, and on a loop
GREYED = f', color="{GREY}", fontcolor="{GREY}"'


class Sketch(NamedTuple):
    lines: list[str]
    accepts: bool | None  # None where the outputs are not True or False
    edges: dict[int, list[str]]  # for each target, the lines of one merged edge
    dead: bool

    @classmethod
    def of(
        cls, name: str, outputs: list[tuple[str, Label]], is_acceptor: bool, edges: dict[int, list[str]], is_sink: bool
    ) -> Sketch:
        """For a state whose output depends on the memory. Each output comes with when it is given."""
        dead = is_sink and is_refusal(outputs[0][1])
        if is_acceptor:
            lines = [f"if {when}" for when, label in outputs if when and label]
            return cls([name, *lines], any(label for _, label in outputs), edges, dead)
        lines = [f"{when}: {show_output(label)}" if when else show_output(label) for when, label in outputs]
        return cls([name, *lines], None, edges, dead)

    @property
    def shape(self) -> str:
        if self.accepts is None:
            return 'box, style="rounded,filled"'
        outline = "circle" if max(map(len, self.lines)) <= CIRCLE_WIDTH else "ellipse"
        return f"{outline}, peripheries=2" if self.accepts else outline


def edge_text(token: str, when: str, does: str) -> str:
    condition = f"{token}, {when}" if when else token
    return f"{condition} / {does}" if does else condition


def wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, LINE_WIDTH, break_on_hyphens=False)


def sketched_dot(kind: str, sketches: Sequence[Sketch]) -> str:
    nodes, edges = [], []
    for q, sketch in enumerate(sketches):
        nodes.append(f"s{q} [label={quoted(*sketch.lines)}, shape={sketch.shape.replace(',filled', '')}];")
        edges += [f"s{q} -> s{to} [label={quoted(*lines)}];" for to, lines in sketch.edges.items()]
    return dot_document(kind, nodes + edges)


def machine_picture(
    sketch: Callable[[int], Sketch], title: str, word: Word, path: list[int], hide_dead: bool, fold_loops: bool
) -> Picture:
    """`path` has the states along a `word` to mark, from the start. It is empty if there is none."""
    for most_states, most_edges in ((WHOLE_STATES, WHOLE_EDGES), (PART_STATES, PART_EDGES)):
        shown, hidden = _nearest(sketch, path, hide_dead, most_states, most_edges)
        leading_on = {q for q, own in shown.items() if not own.edges.keys() <= shown.keys() | hidden}
        if not leading_on:
            break
    if fold_loops and sum(len(own.edges) for own in shown.values()) > CROWDED:
        shown = {q: _loop_inside(q, own) for q, own in shown.items()}
    statements = ["start [shape=point, width=0.06, fillcolor=black];", "start -> s0;"]
    statements += [_state(q, own, path[-1:] == [q], q in leading_on) for q, own in shown.items()]
    for q, own in shown.items():
        statements += [_edge(q, to, lines, shown[to].dead, path) for to, lines in own.edges.items() if to in shown]
    caption = [title[0].upper() + title[1:] + ("." if shown[0].accepts is None else "; double rings accept.")]
    if leading_on:
        near = "the start or on the path" if path else "the start"
        caption.append(f"Only the {len(shown)} nearest {near} are drawn. Dashed ones lead further.")
    if hidden:
        caption.append("Missing edges lead to the dead state.")
    if path:
        caption.append(f"Bold: the path of {show_word(word, 30)}, which ends in orange.")
    return Picture.of(statements, caption)


def _state(q: int, sketch: Sketch, ends_path: bool, leads_on: bool) -> str:
    style = f', color="{BLUE}", fillcolor="{PALE_BLUE}"' if sketch.accepts else ""
    if sketch.dead:
        style += GREYED
    if ends_path:
        style += f', fillcolor="{PALE_ORANGE}", penwidth=2'
    if leads_on:
        style += ', style="filled,dashed,rounded"' if sketch.accepts is None else ', style="filled,dashed"'
    return f"s{q} [id=s{q}, label={_label(sketch.lines)}, margin=0.05, shape={sketch.shape}{style}];"


def _edge(q: int, to: int, lines: list[str], dead: bool, path: list[int]) -> str:
    style = GREYED if dead else ""
    if numbers := [str(number) for number, edge in enumerate(pairwise(path), 1) if edge == (q, to)]:
        style = f', color="{RED}", fontcolor="{RED}", penwidth=2.4'
        lines = [*lines, f"(step {', '.join(numbers[:3])}{', …' if len(numbers) > 3 else ''})"]
    return f"s{q} -> s{to} [id=s{q}s{to}, label={_label([f' {line} ' for line in lines])}{style}];"


def _nearest(
    sketch_of: Callable[[int], Sketch], path: list[int], hide_dead: bool, most_states: int, most_edges: int
) -> tuple[dict[int, Sketch], set[int]]:
    """The path first, and then breadth first. Also gives the dead states that were met and hidden."""
    queue = list(dict.fromkeys([0, *path]))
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


def _label(lines: list[str]) -> str:
    lines = [line if line.isprintable() else ascii(line) for line in lines]  # which SVG could not hold
    lines = lines if len(lines) <= MOST_LINES else [*lines[: MOST_LINES - 1], f"… {len(lines) - MOST_LINES + 1} more"]
    return quoted(*(line if len(line) <= 2 * LINE_WIDTH else line[: 2 * LINE_WIDTH - 1] + "…" for line in lines))
