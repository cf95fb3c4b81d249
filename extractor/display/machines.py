"""How a machine describes each of its states, for pictures and for DOT."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from extractor.display.ranges import range_parts
from extractor.formats.dot.text import dot_document, quoted
from extractor.labels import Label, is_refusal, show_output

LINE_WIDTH, CIRCLE_WIDTH = 36, 8  # characters that fit in a line of a label, and in a circle


class Sketch(NamedTuple):
    lines: list[str]
    accepts: bool | None  # None where the outputs are not True or False
    edges: dict[int, list[str]]  # for each target, the lines of one merged edge
    dead: bool
    forever: str = ""  # its output, if it is never left and that never changes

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
        return cls([name, *lines], None, edges, dead, show_output(outputs[0][1]) if is_sink else "")

    @property
    def shape(self) -> str:
        if self.accepts is None:
            return 'box, style="rounded,filled"'
        outline = "circle" if max(map(len, self.lines)) <= CIRCLE_WIDTH else "ellipse"
        return f"{outline}, peripheries=2" if self.accepts else outline


def edge_text(token: str, when: str, does: str) -> str:
    condition = f"{token}, {when}" if when else token
    return f"{condition} / {does}" if does else condition


def edge_lines(moves: Sequence[tuple[str, str, str, int]], alphabet: tuple[str, ...] | None) -> dict[int, list[str]]:
    """Each move is (token, when, what it does, target). Given the alphabet, tokens that act alike become ranges."""
    if alphabet is not None:
        alike: dict[tuple[str, str, int], list[str]] = {}
        for token, when, does, target in moves:
            alike.setdefault((when, does, target), []).append(token)
        moves = [(part, *move) for move, tokens in alike.items() for part in range_parts(tokens, alphabet)]
    edges: dict[int, list[str]] = {}
    for token, when, does, target in moves:
        edges.setdefault(target, []).append(edge_text(token, when, does))
    return edges


def shortened(line: str) -> str:
    return line if len(line) <= 2 * LINE_WIDTH else line[: 2 * LINE_WIDTH - 1] + "…"


def wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, LINE_WIDTH, break_on_hyphens=False)


def sketched_dot(kind: str, sketches: Sequence[Sketch]) -> str:
    nodes, edges = [], []
    for q, sketch in enumerate(sketches):
        nodes.append(f"s{q} [label={quoted(*sketch.lines)}, shape={sketch.shape.replace(',filled', '')}];")
        edges += [f"s{q} -> s{to} [label={quoted(*lines)}];" for to, lines in sketch.edges.items()]
    return dot_document(kind, nodes + edges)
