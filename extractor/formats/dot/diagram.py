"""A DOT graph as a state diagram: its states, which of them start and accept, and the tool that drew it."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from extractor.budget import paced
from extractor.errors import InputError
from extractor.formats.automata import Nfa, Transducer
from extractor.formats.dot.syntax import Attributes, DotGraph, Edge
from extractor.labels import Label

AALPY, LEARNLIB, PYFORMLANG = "AALpy", "LearnLib", "pyformlang"
AALPY_SINK = "ErrorSinkState"  # of its pushdown automata. Edges enter it, but it is never declared


class Arc(NamedTuple):
    """One token of an edge's label, with any output."""

    edge: Edge
    token: str
    output: Label = None


@dataclass
class Diagram:
    name: str  # of the file
    graph: DotGraph
    starts: list[str]
    states: dict[str, Attributes]
    edges: list[Edge]  # the transitions, each with a label
    writer: str | None
    is_stated: bool  # the user named the writer, so its habits are not in doubt

    @classmethod
    def of(cls, graph: DotGraph, name: str, writer: str | None = None) -> "Diagram":
        pointers = _pointers(graph)
        starts = [edge.target for edge in paced(graph.edges) if edge.source in pointers]
        starts = starts or [state for state, node in paced(graph.nodes.items()) if node.get("shape") == "hexagon"]
        if not starts:
            raise InputError(f"{name} marks no start state. Add an edge such as `__start0 -> s0`.")
        edges = [edge for edge in paced(graph.edges) if edge.source not in pointers]
        for edge in paced(edges):
            if not edge.attributes.get("label"):
                raise InputError(f"{name}, line {edge.line}: this edge has no label. Label it with its token.")
        ends = [state for edge in paced(edges) for state in (edge.source, edge.target)]
        states = {state: graph.nodes[state] for state in paced([*starts, *ends])}
        return cls(
            name, graph, list(dict.fromkeys(starts)), states, edges, writer or _writer(graph, states), bool(writer)
        )

    @cached_property
    def finals(self) -> set[Hashable]:
        """Beside double borders, a colour means something else."""
        doubled: set[Hashable] = {state for state, node in paced(self.graph.nodes.items()) if _is_doubled(node)}
        return doubled or {state for state, node in paced(self.states.items()) if node.get("color") == "green"}

    def error(self, edge: Edge, problem: str) -> InputError:
        return InputError(f"{self.name}, line {edge.line}: {problem}")

    def nfa(self, arcs: list[Arc], finals: set[Hashable], empty: Collection[str] = ()) -> Nfa:
        """The tokens in `empty` stand for the empty move."""
        nfa = Nfa(list(self.starts), finals & self.states.keys())
        for edge, token, _ in paced(arcs):
            nfa.add(edge.source, None if token in empty else token, edge.target)
        return nfa

    def moore(self, arcs: list[Arc], outputs: Mapping[str, Label]) -> Transducer:
        mealy = self.mealy([arc._replace(output=outputs[arc.edge.target]) for arc in paced(arcs)])
        return mealy._replace(start=(self.starts[0], outputs[self.starts[0]]))

    def mealy(self, arcs: list[Arc]) -> Transducer:
        if len(self.starts) > 1:
            raise InputError(f"{self.name} has {len(self.starts)} start states. A machine with outputs needs just one.")
        transducer = Transducer((self.starts[0], None), {})
        lines: dict[tuple[str, str], int] = {}
        for edge, token, output in paced(arcs):
            line = lines.setdefault((edge.source, token), edge.line)
            if transducer.moves.setdefault((edge.source, token), (edge.target, output)) != (edge.target, output):
                raise self.error(
                    edge,
                    f"{edge.source[:40]} already has an edge for {token[:40]!r}, on line {line}. A machine with "
                    "outputs must be deterministic.",
                )
        return transducer

    def is_complete(self, arcs: list[Arc]) -> bool:
        """Whether each state has just one edge for each token."""
        pairs = {(arc.edge.source, arc.token) for arc in paced(arcs)}
        return len(arcs) == len(pairs) == len(self.states) * len({token for _, token in paced(pairs)})


def _pointers(graph: DotGraph) -> set[str]:
    """The nodes that are there only to point at a start state."""
    entered = {edge.target for edge in paced(graph.edges)}
    labelled = {edge.source for edge in paced(graph.edges) if edge.attributes.get("label", "").strip()}
    pointers = {edge.source for edge in paced(graph.edges)} - entered - labelled
    return pointers | {node for node in paced(graph.nodes) if node.startswith("__start")}


def _is_doubled(node: Attributes) -> bool:
    return node.get("shape", "").startswith("double") or node.get("peripheries") == "2"


def _writer(graph: DotGraph, states: dict[str, Attributes]) -> str | None:
    """Each tool has habits that a person seldom has all of."""
    if all("is_final" in node for node in paced(states.values())):
        return PYFORMLANG
    if not graph.edges or not graph.edges[-1].source.startswith("__start") or graph.attributes:
        return None
    pointer = graph.nodes[graph.edges[-1].source]
    if graph.name == "g" and pointer == {"label": "", "shape": "none", "width": "0", "height": "0"}:
        return LEARNLIB
    labelled = all("label" in node or state == AALPY_SINK for state, node in paced(states.items()))
    if labelled and pointer == {"label": "", "shape": "none"} and graph.edges[-1].attributes == {"label": ""}:
        return AALPY
    return None
