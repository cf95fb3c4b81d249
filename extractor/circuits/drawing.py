"""A circuit as a networkx graph and as DOT, with a node for each operation on vectors."""

from __future__ import annotations

from typing import Any

from extractor.circuits.circuit import WIRING, Circuit
from extractor.dot_text import quoted

SIGNS = {"add": "+", "sub": "−", "mul": "×", "div": "÷", "matmul": "·"}
SHAPES = {"symbol": "invhouse", "state": "box3d", "weight": "note", "constant": "plaintext"}


def to_networkx(circuit: Circuit) -> Any:
    """A DiGraph. An edge with `delay=1` leads from a next state back to its slot."""
    import networkx as nx

    def origins(index: int) -> list[int]:
        node = circuit.nodes[index]
        return [i for arg in node.args for i in origins(arg)] if node.op in WIRING else [index]

    graph = nx.DiGraph()
    for index in circuit.cone([circuit.output, *circuit.nexts, *circuit.spans]):
        node = circuit.nodes[index]
        if node.op in WIRING:
            continue
        name = circuit.names.get(index, node.name)
        graph.add_node(index, op=node.op, name=name, width=node.width, source=node.source)
        graph.nodes[index].update(function=node.name * (node.op in ("function", "switch")))
        graph.nodes[index].update(saturated=node.saturated or node.op in ("switch", "hardmax"))
        graph.add_edges_from(((i, index) for arg in node.args for i in origins(arg)), delay=0)
    for slot in circuit.slots:
        graph.add_edges_from(((i, slot.node) for i in origins(slot.next)), delay=1)
    graph.add_node("output", op="output", name="output", width=circuit.nodes[circuit.output].width)
    graph.add_edges_from(((i, "output") for i in origins(circuit.output)), delay=0)
    return graph


def to_dot(circuit: Circuit) -> str:
    graph = to_networkx(circuit)
    lines = ["digraph circuit {", 'node [fontname="Helvetica"];']
    for index, node in graph.nodes(data=True):
        op, saturated = node["op"], node.get("saturated", False)
        text = [SIGNS.get(op) or node["name"] or op]
        if saturated or op in ("state", "weight", "symbol", "output"):
            text.append(f"{node['width']} {node.get('function') or op}, saturated" if saturated else f"{node['width']}")
        shape = SHAPES.get(op, "circle" if op in SIGNS else "box")
        lines.append(f"n{index} [label={quoted(*text)}, shape={shape}{', style=bold' * saturated}];")
    for source, target, delay in graph.edges(data="delay"):
        lines.append(f"n{source} -> n{target}{' [style=dashed, constraint=false]' * delay};")
    return "\n".join([*lines, "}\n"])
