"""Machines whose output is the set of symbols that may come next, and the languages that they allow."""

from __future__ import annotations

from collections.abc import Iterable

from extractor.errors import InputError
from extractor.labels import Label
from extractor.machines.base import Machine
from extractor.machines.counter import CounterMachine
from extractor.machines.counter_guards import show_guard, show_updates
from extractor.machines.finite import FiniteMachine, crawl
from extractor.machines.pushdown import Move, PushdownMachine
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


def allowed_language(machine: Machine, ends: bool | None = None) -> Machine:
    """The words that may end, or with no end symbol, the words of which every symbol was predicted."""
    if not isinstance(machine, FiniteMachine | CounterMachine | PushdownMachine):
        raise InputError("An unreduced next-symbol machine cannot be made into an acceptor.")
    if ends is None:
        labels = machine.readout.values() if isinstance(machine, PushdownMachine) else machine.labels
        ends = any(_allows(label, END) for label in labels)
    if isinstance(machine, CounterMachine):
        return _counter_language(machine, ends)
    if isinstance(machine, PushdownMachine):
        return _pushdown_language(machine, ends)

    def step(state: int | None, token: str) -> int | None:
        return None if state is None or not _allows(machine.output(state), token) else machine.step(state, token)

    def accepts(state: int | None) -> bool:
        return state is not None and (not ends or _allows(machine.output(state), END))

    return crawl(machine.alphabet, 0, step, accepts).minimized()


def _allows(label: Label, token: str) -> bool:
    return isinstance(label, frozenset) and token in label


def _counter_language(machine: CounterMachine, ends: bool) -> CounterMachine:
    """An edge is taken only under an output that allows its token. The first guard that holds decides, as ever."""
    names, edges, outputs = machine.counters, [], {}
    silent = [q for q in machine.sinks if q and not machine.readout[q][0][1]]
    # With no end symbol, a word that has run into such a state is still allowed if its last symbol was.
    dead = machine.states[silent[0]] if silent and ends else "refused"
    for state, row, cases in zip(machine.states, machine.edges, machine.readout):
        outputs[state] = [(show_guard(guard, names), not ends or _allows(label, END)) for guard, label in cases]
        for token, own in zip(machine.alphabet, row):
            uniform = len({_allows(label, token) for _, label in cases}) == 1
            for when, label in [((), cases[0][1])] if uniform else cases:
                if not _allows(label, token):
                    edges.append((state, token, show_guard(when, names), "", dead))
                    continue
                for edge in own:
                    guard = show_guard(tuple(dict.fromkeys(when + edge.guard)), names)
                    edges.append((state, token, guard, show_updates(edge.updates, names), machine.states[edge.target]))
    return CounterMachine(machine.alphabet, names, edges, outputs=outputs, cells=machine.cells)


def _pushdown_language(machine: PushdownMachine, ends: bool) -> PushdownMachine:
    dead = 1 + max(state for state, _ in machine.moves)
    moves, outputs = {}, {}
    for (state, top), row in machine.moves.items():
        label = machine.readout[state, top]
        moves[state, top] = [move if _allows(label, t) else Move(dead) for t, move in zip(machine.alphabet, row)]
        outputs[state, top] = not ends or _allows(label, END)
        moves[dead, top], outputs[dead, top] = [Move(dead)] * len(row), False
    return PushdownMachine(machine.alphabet, moves, outputs)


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
