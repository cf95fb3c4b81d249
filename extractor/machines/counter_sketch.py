"""A state of a counter machine, with edges such as `b, c>0 / c-1`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from extractor.machines.base import is_refusal, show_output
from extractor.machines.guards import Guard, show_guard, show_updates
from extractor.machines.sketch import Sketch

if TYPE_CHECKING:
    from extractor.machines.counter import CounterMachine


def counter_sketch(machine: CounterMachine, state: int) -> Sketch:
    names, cases = machine.counters, machine.readout[state]
    texts: dict[int, list[str]] = {}
    for token, edges in zip(machine.alphabet, machine.edges[state]):
        for i, edge in enumerate(edges):
            when, does = _condition([e.guard for e in edges[: i + 1]], names), show_updates(edge.updates, names)
            texts.setdefault(edge.target, []).append(token + f", {when}" * bool(when) + f" / {does}" * bool(does))
    whens = [(_condition([guard for guard, _ in cases[: i + 1]], names), label) for i, (_, label) in enumerate(cases)]
    if machine.is_acceptor:
        lines, accepts = [f"if {when}" for when, label in whens if when and label], any(label for _, label in cases)
    else:
        lines, accepts = [f"{when}: " * bool(when) + show_output(label) for when, label in whens], None
    dead = state in machine.sinks and is_refusal(cases[0][1])
    return Sketch([machine.states[state], *lines], accepts, texts, dead)


def _condition(guards: list[Guard], names: tuple[str, ...]) -> str:
    """When the last of these cases is the first that holds."""
    *earlier, own = guards
    if own or not earlier:
        return show_guard(own, names)
    return show_guard(tuple(g[0].negated() for g in earlier), names) if all(len(g) == 1 for g in earlier) else "else"
