"""Which units N scales, and the circuit that is left when N grows without bound."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from extractor.circuit.backends import NUMPY
from extractor.circuit.circuit import BEYOND_STATE, WIRING, Builder, Circuit, Node
from extractor.circuit.evaluate import RULES, Evaluator
from extractor.circuit.functions import FUNCTIONS
from extractor.circuit.heads import Head


def is_squash(node: Node) -> bool:
    return node.op in ("softmax", "shares") or (node.op == "function" and FUNCTIONS[node.name].squash)


def marked(circuit: Circuit) -> Circuit:
    """Mark each squash that a weight feeds with no other squash between. The initial state is not scaled."""
    weighted = weighted_elements(circuit)
    stepping = set(circuit.cone([*circuit.nexts, circuit.output]))
    builder, new = Builder(), []  # type: ignore[var-annotated]
    for index, node in enumerate(circuit.nodes):
        args = [new[arg] for arg in node.args]
        fed = weighted[node.args[0]] if is_squash(node) and index in stepping else np.zeros(1, dtype=bool)
        if fed.all() or not fed.any() or node.op == "softmax":
            new.append(builder.copy(node, args, saturated=bool(fed.any())))
            continue
        places = np.flatnonzero(fed), np.flatnonzero(~fed)
        parts = [
            builder.copy(node, [builder.pick(args[0], place)], width=len(place), saturated=saturated)
            for place, saturated in zip(places, (True, False))
        ]
        new.append(builder.pick(builder.concat(parts), np.argsort(np.concatenate(places))))
    return builder.finish([slot.moved(new) for slot in circuit.slots], new[circuit.output], circuit.n_symbols)


def with_switches(circuit: Circuit) -> Circuit:
    """Replace each saturated unit by its limit."""
    from extractor.circuit.symbolic import limit_levels

    def limit(node: Node) -> Node:
        if node.op == "shares":
            return node
        if node.op == "softmax":
            return replace(node, op="hardmax", saturated=False)
        levels = limit_levels(node.name, tuple(node.data.tolist()))
        return replace(node, op="switch", data=np.array(levels), saturated=False)

    return replace(circuit, nodes=tuple(limit(node) if node.saturated else node for node in circuit.nodes))


def with_decision(circuit: Circuit, head: Head) -> Circuit:
    """End in a switch, so that the output's signs and ties are exact too."""
    builder, width = Builder(circuit.nodes), circuit.nodes[circuit.output].width
    if head.by_sign(width):
        decision = builder.sign(circuit.output)
    else:
        decision = builder.add(Node("hardmax", width, (circuit.output,)))
    return builder.finish(circuit.slots, decision, circuit.n_symbols)


def frozen(circuit: Circuit) -> Circuit:
    """Fix the initial state as numbers, and lay out each weight as it is used."""
    fixed = Evaluator(circuit, NUMPY).fixed
    single = all((n.data == n.data.astype(np.float32)).all() for n in circuit.nodes if n.op == "weight")
    builder = Builder()
    for index, node in enumerate(circuit.nodes):
        sources = [builder.nodes[arg] for arg in node.args]
        if node.op in WIRING and all(source.op in ("weight", "constant") for source in sources):
            op = "weight" if any(source.op == "weight" for source in sources) else "constant"
            node = Node(op, node.width, (), np.array(fixed[index]))
        builder.add(node)
    slots = []
    for slot in circuit.slots:
        values = fixed[slot.initial]  # in the model's own precision, as the model would work them out
        slots.append(replace(slot, initial=builder.constant(values.astype(np.float32) if single else values)))
    return builder.finish(slots, circuit.output, circuit.n_symbols)


def weighted_elements(circuit: Circuit) -> list[np.ndarray]:
    """For each node, which elements a weight feeds with no squash in between."""
    weighted = [np.full(node.width, node.op == "weight") for node in circuit.nodes]
    while True:
        for index, node in enumerate(circuit.nodes):
            args = [weighted[arg] for arg in node.args]
            if node.op in WIRING:
                weighted[index] = RULES[node.op](node, NUMPY)(*args)
            elif node.op in ("matmul", "layer_norm", "log_softmax"):
                weighted[index] = np.full(node.width, any(arg.any() for arg in args))
            elif node.op in BEYOND_STATE and not is_squash(node):
                weighted[index] = args[0]
            elif args and not is_squash(node):
                weighted[index] = np.logical_or.reduce(args)
        if all((weighted[slot.node] == weighted[slot.next]).all() for slot in circuit.slots):
            return weighted
        for slot in circuit.slots:
            weighted[slot.node] = weighted[slot.next]
