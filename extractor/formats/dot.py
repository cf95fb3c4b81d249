"""A DFA, Moore or Mealy machine from DOT, in our own dialect and those of other tools."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence

from extractor.budget import paced
from extractor.errors import InputError
from extractor.formats.dot_syntax import Attributes, DotGraph, Edge, parse_dot
from extractor.formats.dot_text import SIGNATURE, dot_document, escaped, quoted, unescaped
from extractor.labels import Label, label_from_json, label_to_json, show_output
from extractor.machines.determinize import Nfa
from extractor.machines.finite import FiniteMachine, crawl
from extractor.words import EMPTY

Arc = tuple[Edge, str]


def machine_from_dot(text: str, name: str) -> FiniteMachine:
    graph = parse_dot(text, name)
    comment = graph.attributes.get("comment", "").split()
    kind = comment[1] if len(comment) > 1 and comment[0] == SIGNATURE else None
    if kind not in (None, "dfa", "moore"):
        raise InputError(f"{name} is a picture of a {kind} machine. Use the machine's .json file.")
    starts, edges = _starts(graph, name)
    ends = [node for edge in paced(edges) for node in (edge.source, edge.target)]
    states = {node: graph.nodes[node] for node in paced([*starts, *ends])}
    for edge in paced(edges):
        if not edge.attributes.get("label"):
            raise InputError(f"{name}, line {edge.line}: this edge has no label. Label it with its token.")
    labels = [edge.attributes["label"] for edge in paced(edges)]
    marked = any(map(_accepts, paced(states.values())))

    if kind is None and not marked and labels and all("/" in label.strip()[1:] for label in paced(labels)):
        return _mealy(starts, edges, name)
    arcs = [(e, t) for e, label in zip(paced(edges), labels) for t in (_own_tokens(label) if kind else _tokens(label))]
    if kind == "moore" or (
        kind is None and not marked and all("|" in s.get("label", "") for s in paced(states.values()))
    ):
        outputs = {node: _moore_output(attributes, name) for node, attributes in paced(states.items())}
        table = _table(starts, arcs, name)
        return _crawled(
            arcs, starts[0], lambda q, t: table[q, t].target if (q, t) in table else None, outputs.get, name
        )
    nfa = Nfa()
    nfa.starts, nfa.finals = (
        list(starts),
        {node for node, attributes in paced(states.items()) if _accepts(attributes)},
    )
    for edge, token in paced(arcs):
        nfa.add(edge.source, None if kind is None and token == EMPTY else token, edge.target)
    return nfa.determinized(nfa.tokens, name)


def _starts(graph: DotGraph, name: str) -> tuple[list[str], list[Edge]]:
    """The start states, and the edges that are transitions."""
    entered = {edge.target for edge in paced(graph.edges)}
    labelled = {edge.source for edge in paced(graph.edges) if edge.attributes.get("label", "").strip()}
    pointers = {edge.source for edge in paced(graph.edges)} - entered - labelled
    pointers |= {node for node in paced(graph.nodes) if node.startswith("__start")}
    starts = [edge.target for edge in paced(graph.edges) if edge.source in pointers]
    starts = starts or [node for node, attributes in paced(graph.nodes.items()) if attributes.get("shape") == "hexagon"]
    if not starts:
        raise InputError(f"{name} marks no start state. Add an edge such as `__start0 -> s0`.")
    return list(dict.fromkeys(starts)), [edge for edge in paced(graph.edges) if edge.source not in pointers]


def _accepts(node: Attributes) -> bool:
    doubled = node.get("shape", "").startswith("double") or node.get("peripheries") == "2"
    return doubled or node.get("color") == "green"


def _own_tokens(label: str) -> list[str]:
    return [unescaped(token) for token in label.split(", ")]


def _tokens(label: str) -> list[str]:
    """`a`, `b,d`, `a-c`, or a token on each line."""
    parts = [part.strip() for part in re.split(r",|\\n|\n", label)]
    tokens: list[str] = []
    for part in paced(parts) if all(parts) else [label.strip() or label]:
        span = re.fullmatch(r"[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]", part) and range(ord(part[0]), ord(part[2]) + 1)
        tokens += map(chr, span) if span else [unescaped(part)]
    return tokens


def _moore_output(node: Attributes, name: str) -> Label:
    if "value" in node:
        try:
            return label_from_json(json.loads(unescaped(node["value"])))
        except (ValueError, RecursionError):
            raise InputError(f"{name}: {node['value'][:40]!r} is not an output. Write the file again.") from None
    return unescaped(node.get("label", "").strip("{} ").partition("|")[2].strip())


def _table(starts: list[str], arcs: list[Arc], name: str) -> dict[tuple[str, str], Edge]:
    if len(starts) > 1:
        raise InputError(f"{name} has {len(starts)} start states. A machine with outputs needs just one.")
    table: dict[tuple[str, str], Edge] = {}
    for edge, token in paced(arcs):
        other = table.setdefault((edge.source, token), edge)
        if (other.target, other.attributes.get("output")) != (edge.target, edge.attributes.get("output")):
            raise InputError(
                f"{name}, line {edge.line}: {edge.source} already has an edge for {token!r}, on line "
                f"{other.line}. A machine with outputs must be deterministic."
            )
    return table


def _mealy(starts: list[str], edges: list[Edge], name: str) -> FiniteMachine:
    """As a Moore machine that remembers its last output. The empty word has none."""
    arcs = []
    for edge in paced(edges):
        for line in filter(str.strip, re.split(r"\\n|\n", edge.attributes["label"])):
            line = line.strip()
            inputs, _, output = line[1:].partition("/")
            edge = edge._replace(attributes={"output": unescaped(output.strip())})
            arcs += [(edge, token) for token in _tokens(line[0] + inputs)]
    table = {key: (edge.target, edge.attributes["output"]) for key, edge in paced(_table(starts, arcs, name).items())}
    return _crawled(arcs, (starts[0], None), lambda q, t: table.get((q[0], t), (None, None)), lambda q: q[1], name)


def _crawled(
    arcs: list[Arc], start: Label, step: Callable[..., Label], output: Callable[..., Label], name: str
) -> FiniteMachine:
    alphabet = list(dict.fromkeys(token for _, token in paced(arcs)))
    return crawl(alphabet, start, step, output, doing=f"building the machine in {name}").minimized()


def finite_dot(
    kind: str, alphabet: Sequence[str], rows: Sequence[Sequence[int]], outputs: Sequence[Label], merge: bool
) -> str:
    lines = []
    for state, output in enumerate(outputs):
        if kind == "dfa":
            lines.append(f's{state} [label="s{state}", shape={"doublecircle" if output else "circle"}];')
        else:
            label, value = (
                quoted(f"s{state}|{show_output(output)}"),
                quoted(json.dumps(label_to_json(output))),
            )
            lines.append(f"s{state} [label={label}, shape=box, style=rounded, value={value}];")
    tokens = [escaped(token).replace(", ", "&#44; ") for token in alphabet]  # ", " parts merged tokens
    for state, row in enumerate(rows):
        edges = list(zip(row, tokens))
        if merge:
            edges = [(to, ", ".join(t for q, t in edges if q == to)) for to in dict.fromkeys(row)]
        lines += [f's{state} -> s{to} [label="{label}"];' for to, label in edges]
    return dot_document(kind, lines)
