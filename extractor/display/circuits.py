"""A circuit as a networkx graph and as DOT, with a node for each operation on vectors."""

from functools import cache
from typing import Any

from extractor.circuit import Circuit
from extractor.circuit.circuit import SWITCHES, WIRING
from extractor.display.pictures import PALE_BLUE, PALE_ORANGE, Picture
from extractor.formats.dot.text import quoted

SIGNS = {"add": "+", "sub": "−", "mul": "×", "div": "÷", "matmul": "·"}
SHAPES = {"symbol": "invhouse", "state": "box3d", "weight": "note", "constant": "plaintext"}
DELAYED = " [style=dashed, constraint=false]"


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
        function = node.name if node.op in ("function", "switch") else ""
        graph.add_node(index, op=node.op, name=circuit.names.get(index, node.name), width=node.width)
        graph.add_node(index, source=node.source, function=function, saturated=node.saturated or node.op in SWITCHES)
        graph.add_edges_from(((i, index) for arg in node.args for i in origins(arg)), delay=0)
    for slot in circuit.slots:
        graph.add_edges_from(((i, slot.node) for i in origins(slot.next)), delay=1)
    graph.add_node("output", op="output", name="output", width=circuit.nodes[circuit.output].width)
    graph.add_edges_from(((i, "output") for i in origins(circuit.output)), delay=0)
    return graph


def circuit_dot(circuit: Circuit) -> str:
    graph = to_networkx(circuit)
    lines = ["digraph circuit {", 'node [fontname="Helvetica"];']
    for index, node in graph.nodes(data=True):
        op, saturated = node["op"], node.get("saturated", False)
        text = [SIGNS.get(op) or node["name"] or op]
        shape = SHAPES.get(op, "circle" if op in SIGNS else "box")
        if saturated:
            text.append(f"{node['width']} {node.get('function') or op}, saturated")
        elif op in ("state", "weight", "symbol", "output"):
            text.append(f"{node['width']}")
        lines.append(f"n{index} [label={quoted(*text)}, shape={shape}{', style=bold' if saturated else ''}];")
    for source, target, delay in graph.edges(data="delay"):
        lines.append(f"n{source} -> n{target}{DELAYED if delay else ''};")
    return "\n".join([*lines, "}\n"])


def by_layer(circuit: Circuit, title: str) -> Picture:
    """A box for each named vector. A slot and its next value are one box."""
    merged = {slot.next: slot.node for slot in circuit.slots if circuit.nodes[slot.next].args}
    boxes = {i: name for i, name in circuit.names.items() if i not in circuit.nexts or i in circuit.spans}
    boxes = {index: "last x" if name == "x" else name for index, name in boxes.items()}
    boxes |= dict.fromkeys(circuit.having("symbol"), "x")

    @cache
    def sources(index: int, below: bool = False) -> frozenset[int]:
        if (index in boxes or index in merged) and not below:
            return frozenset({index})
        return frozenset().union(*map(sources, circuit.nodes[index].args))

    statements = [f'output [label="output", shape=ellipse, fillcolor="{PALE_ORANGE}"];']
    wires = {("output", source) for source in sources(circuit.output)}
    for index, name in boxes.items():
        made = next((slot.next for slot in circuit.slots if slot.node == index), index)
        node = circuit.nodes[made]
        kind, shape = "state" if index in circuit.spans else "soft", 'box, style="rounded,filled"'
        if circuit.nodes[index].op == "symbol":
            kind, shape = "one-hot", "ellipse"
        elif node.saturated or node.op in SWITCHES:
            kind, shape = "switch", f'{shape}, fillcolor="{PALE_BLUE}", penwidth=2'
        statements.append(f"n{index} [label={quoted(name, f'{node.width} × {kind}')}, shape={shape}];")
        wires |= {(f"n{index}", source) for source in sources(made, below=made == index or made in merged)}
    stepping = {f"n{index}" for index in [*circuit.cone(circuit.nexts), *circuit.spans]}
    for target, source in sorted(wires):
        late = source in circuit.spans and target in stepping
        statements.append(f"n{merged.get(source, source)} -> {target}{DELAYED if late else ''};")
    legend = ["Bold boxes are switches in the limit.", "Dashed edges carry the last step's value."]
    return Picture.of(statements, [title, *legend])
