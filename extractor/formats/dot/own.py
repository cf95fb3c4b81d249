"""Our own DOT for a DFA, a Moore or a Mealy machine, in which labels are tokens to the letter."""

import json
from collections.abc import Sequence

from extractor.budget import paced
from extractor.errors import InputError
from extractor.formats.automata import Reading, Table
from extractor.formats.dot.diagram import Arc, Diagram
from extractor.formats.dot.syntax import Attributes, DotGraph, Edge
from extractor.formats.dot.text import SIGNATURE, dot_document, escaped, quoted, unescaped
from extractor.labels import Label, edge_output, label_from_json, label_to_json, show_output


def table_dot(table: Table, merge: bool) -> str:
    """One statement to a line, as AALpy needs. `merge` draws parallel edges as one."""
    lines = []
    for state, output in enumerate(table.outputs):
        if table.is_acceptor:
            lines.append(f's{state} [label="s{state}", shape={"doublecircle" if output else "circle"}];')
        else:
            label = quoted(f"s{state}|{show_output(output)}")
            lines.append(f"s{state} [label={label}, shape=box, style=rounded, value={_value(output)}];")
    tokens = [escaped(token).replace(", ", "&#44; ") for token in table.alphabet]  # ", " parts merged tokens
    for state, row in enumerate(table.transitions):
        edges = list(zip(row, tokens))
        if merge:
            edges = [(to, ", ".join(t for q, t in edges if q == to)) for to in dict.fromkeys(row)]
        lines += [f's{state} -> s{to} [label="{label}"];' for to, label in edges]
    return dot_document("dfa" if table.is_acceptor else "moore", lines)


def mealy_dot(alphabet: Sequence[str], transitions: list[list[int]], outputs: list[list[Label]]) -> str:
    """Each edge is `token/output`, as AALpy needs."""
    lines = [f's{state} [label="s{state}", shape=circle];' for state in range(len(transitions))]
    tokens = [escaped(token).replace("/", "&#47;") for token in alphabet]
    for state, (row, said) in enumerate(zip(transitions, outputs)):
        for token, to, output in zip(tokens, row, said):
            lines.append(f's{state} -> s{to} [label="{token}/{escaped(edge_output(output))}", value={_value(output)}];')
    return dot_document("mealy", lines)


def own_kind(graph: DotGraph, name: str) -> str | None:
    """None for a file that we did not write."""
    comment = graph.attributes.get("comment", "").split()
    kind = comment[1] if len(comment) > 1 and comment[0] == SIGNATURE else None
    if kind not in (None, "dfa", "moore", "mealy"):
        raise InputError(f"{name} is a picture of a {kind} machine. Use the machine's .json file.")
    return kind


def read_own(diagram: Diagram, kind: str) -> Reading:
    if kind == "mealy":
        mealy = diagram.mealy([_mealy_arc(edge, diagram.name) for edge in paced(diagram.edges)])
        return Reading(mealy._replace(stays_mealy=True))
    labels = ((edge, edge.attributes["label"]) for edge in paced(diagram.edges))
    arcs = [Arc(edge, unescaped(token)) for edge, label in labels for token in label.split(", ")]
    if kind == "dfa":
        return Reading(diagram.nfa(arcs, diagram.finals))
    outputs = {state: _moore_output(node, diagram.name) for state, node in paced(diagram.states.items())}
    return Reading(diagram.moore(arcs, outputs))


def _value(output: Label) -> str:
    """A label is only text, so the attribute `value` keeps the output's type."""
    return quoted(json.dumps(label_to_json(output)))


def _read_value(value: str, name: str) -> Label:
    try:
        return label_from_json(json.loads(unescaped(value)))
    except (ValueError, RecursionError):
        raise InputError(f"{name}: {value[:40]!r} is not an output. Write the file again.") from None


def _mealy_arc(edge: Edge, name: str) -> Arc:
    token, slash, text = edge.attributes["label"].partition("/")
    if not (token and slash):
        raise InputError(f"{name}, line {edge.line}: label this edge token/output.")
    output = _read_value(edge.attributes["value"], name) if "value" in edge.attributes else unescaped(text)
    # Where the label has been edited, it counts.
    return Arc(edge, unescaped(token), output if edge_output(output) == unescaped(text) else unescaped(text))


def _moore_output(node: Attributes, name: str) -> Label:
    if "value" in node:
        return _read_value(node["value"], name)
    return unescaped(node.get("label", "").strip("{} ").partition("|")[2].strip())
