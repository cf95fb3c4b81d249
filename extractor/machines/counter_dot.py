"""A counter machine as DOT, with edges such as `b, c>0 / c-1`."""

from __future__ import annotations

from typing import Any

from extractor.dot_text import quoted
from extractor.machines.base import show_output
from extractor.machines.finite_dot import dot_document
from extractor.machines.guards import Guard, show_guard, show_updates


def counter_dot(machine: Any) -> str:
    """Parallel edges are one, with a line for each. Edges into a rejecting sink are grey."""
    names, lines = machine.counters, []
    for state, cases in enumerate(machine.readout):
        lines.append(f"s{state} [{_node(machine, machine.states[state], cases)}];")
    for state, row in enumerate(machine.edges):
        texts: dict[int, list[str]] = {}
        for token, edges in zip(machine.alphabet, row):
            for i, edge in enumerate(edges):
                when = _condition([e.guard for e in edges[: i + 1]], names)
                does = show_updates(edge.updates, names)
                texts.setdefault(edge.target, []).append(token + f", {when}" * bool(when) + f" / {does}" * bool(does))
        for target, labels in texts.items():
            faint = ", color=gray50, fontcolor=gray40" * (target in machine.sinks and not machine.readout[target][0][1])
            lines.append(f"s{state} -> s{target} [label={quoted(*labels)}{faint}];")
    return dot_document("counter", lines)


def _node(machine: Any, name: str, cases: Any) -> str:
    if not machine.is_acceptor:
        whens = (_condition([guard for guard, _ in cases[: i + 1]], machine.counters) for i in range(len(cases)))
        texts = [f"{when}: " * bool(when) + show_output(label) for when, (_, label) in zip(whens, cases)]
        return f"label={quoted(name, *texts)}, shape=box, style=rounded"
    whens = (_condition([g for g, _ in cases[: i + 1]], machine.counters) for i in range(len(cases)) if cases[i][1])
    texts = [f"if {when}" for when in whens if when]
    return f"label={quoted(name, *texts)}, shape={'doublecircle' if any(label for _, label in cases) else 'circle'}"


def _condition(guards: list[Guard], names: tuple[str, ...]) -> str:
    """When the last of these cases is the first that holds."""
    *earlier, own = guards
    if own or not earlier:
        return show_guard(own, names)
    return (
        show_guard(tuple(guard[0].negated() for guard in earlier), names)
        if all(len(g) == 1 for g in earlier)
        else "else"
    )
