"""Which dialect a DOT file is in."""

import re

from extractor.formats.automata import EMPTY_STACK, MachineFormat, Reading, TextFile
from extractor.formats.dot.diagram import AALPY, LEARNLIB, Diagram
from extractor.formats.dot.finite import KINDS, read_finite
from extractor.formats.dot.flexfringe import is_flexfringe, read_flexfringe
from extractor.formats.dot.own import own_kind, read_own
from extractor.formats.dot.pushdown import read_pushdown
from extractor.formats.dot.syntax import parse_dot
from extractor.words import counted

WRITERS = {"aalpy": AALPY, "learnlib": LEARNLIB}  # that a user may name


def is_dot(file: TextFile) -> bool:
    return file.ending in (".dot", ".gv") or bool(re.search(r"(?i)\bdigraph\b", file.head) and "{" in file.text)


def read_dot(file: TextFile) -> Reading:
    graph = parse_dot(file.text, file.name)
    kind = own_kind(graph, file.name)
    diagram = Diagram.of(graph, file.name, WRITERS.get(file.format or ""))
    reading = read_own(diagram, kind) if kind else _read_foreign(diagram, file.format)
    if not graph.merged:
        return reading
    lost = f"The graph is strict, so {counted(graph.merged, 'edge')} took the place of one between the same states."
    return reading._replace(caveats=[*reading.caveats, f"{lost} To keep them all, take out the word `strict`."])


def _read_foreign(diagram: Diagram, format: str | None) -> Reading:
    if is_flexfringe(diagram):
        return read_flexfringe(diagram, format)
    with_stack = None if format in KINDS else read_pushdown(diagram, format)
    return with_stack or read_finite(diagram, format)


DOT = MachineFormat(
    is_dot, read_dot, dict.fromkeys((".dot", ".gv"), lambda machine: machine.to_dot()), (*KINDS, *WRITERS, EMPTY_STACK)
)
