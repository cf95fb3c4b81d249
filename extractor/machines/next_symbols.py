"""Machines whose output is the set of symbols that may come next, and the languages that they allow."""

from __future__ import annotations

from collections.abc import Iterable

from extractor.machines.base import Machine
from extractor.machines.finite import FiniteMachine, crawl
from extractor.words import END

UNFED = -1


def predicts(machine: Machine) -> bool:
    return isinstance(machine.output(machine.start), frozenset)


def following_allowed(machine: FiniteMachine, first: Iterable[str] | None) -> FiniteMachine:
    """A symbol that was not predicted leads to a dead state. `first` replaces the first prediction."""

    def output(state: int | None) -> frozenset[str]:
        if state == UNFED:
            return frozenset(first or ())
        return frozenset() if state is None else machine.output(state)  # type: ignore[return-value]

    def step(state: int | None, token: str) -> int | None:
        return machine.step(max(state or 0, 0), token) if token in output(state) else None

    return crawl(machine.alphabet, 0 if first is None else UNFED, step, output).minimized()


def allowed_language(machine: FiniteMachine, ends: bool | None = None) -> FiniteMachine:
    """The words that may end, or with no end symbol, the words of which every symbol was predicted."""
    if ends is None:
        ends = any(END in label for label in machine.labels if isinstance(label, frozenset))

    def step(state: int | None, token: str) -> int | None:
        return None if state is None or token not in machine.output(state) else machine.step(state, token)  # type: ignore[operator]

    def accepts(state: int | None) -> bool:
        return state is not None and (not ends or END in machine.output(state))  # type: ignore[operator]

    return crawl(machine.alphabet, 0, step, accepts).minimized()


def prefixes(machine: FiniteMachine) -> FiniteMachine:
    """The words that can still be completed to an accepted one."""
    import networkx as nx

    graph = nx.DiGraph((to, q) for q, row in enumerate(machine.transitions.tolist()) for to in row)
    graph.add_node("accept")
    graph.add_edges_from(("accept", q) for q in range(machine.n_states) if machine.output(q))
    live = nx.descendants(graph, "accept")
    return FiniteMachine(
        machine.alphabet, machine.transitions, [q in live for q in range(machine.n_states)]
    ).minimized()
