"""Pushdown machines from other descriptions: a function that gives the moves, another kind of stack, or prefixes."""

from collections.abc import Callable, Sequence
from typing import Any

from extractor.budget import paced
from extractor.labels import Label
from extractor.machines.base import Machine
from extractor.machines.finite import FiniteMachine
from extractor.machines.pushdown import EMPTY, Move, PushdownMachine
from extractor.machines.pushdown_minimize import minimized
from extractor.machines.stack_search import Row, Situation, StackSearch
from extractor.machines.stacked import Stacked, alone

MOST_STEPS = 200_000  # of the search for situations. It bounds time


def crawl_pushdown(
    alphabet: Sequence[str], start: Situation, row_of: Callable[[Any, Any], Row], output: Callable[[Any, Any], Label]
) -> PushdownMachine | None:
    """States and stack symbols may be anything hashable. None if there are too many, or a move is missing."""
    search = StackSearch(start, row_of, MOST_STEPS)
    situations = search.finish()
    if not search.complete:
        return None
    states, symbols = {start[0]: 0}, {start[1]: EMPTY}
    for state, top in situations:
        states.setdefault(state, len(states))
        symbols.setdefault(top, len(symbols))
    moves, outputs = {}, {}
    for state, top in paced(situations):
        key, row = states[state], symbols[top]
        moves[key, row] = [
            Move(states[to], pop, symbols[push]) for to, pop, push in filter(None, search.rows[state, top])
        ]
        outputs[key, row] = output(state, top)
    return minimized(alphabet, moves, outputs)


def as_pushdown(machine: Stacked, alphabet: Sequence[str]) -> PushdownMachine | None:
    chunked = alone(machine)
    return crawl_pushdown(alphabet, chunked.start, chunked.row, lambda *situation: chunked.outputs(*situation)[0])


def prefixes_of(acceptor: Machine) -> Machine | None:
    """The acceptor of the words that can still be completed to an accepted one, if the memory can be seen as a stack.

    That depends on the whole stack. So each symbol also holds the states in which its pop leaves a way to accept.
    """
    if isinstance(acceptor, FiniteMachine):
        return acceptor.prefixes()
    stacked = acceptor.stacked()
    machine = as_pushdown(stacked, acceptor.alphabet) if stacked else None
    if machine is None:
        return None
    exits, may_accept = _ways_on(machine)
    states = {state for state, _ in machine.moves}

    def is_live(state: int, top: Any) -> bool:
        symbol, good = top or (EMPTY, frozenset())
        return (state, symbol) in may_accept or not good.isdisjoint(exits.get((state, symbol), ()))

    def row_of(state: int, top: Any) -> Row:
        below = frozenset(q for q in states if is_live(q, top))
        return [
            (target, pop and bool(top), (push, top[1] if pop and top else below) if push else None)
            for target, pop, push in machine.moves[state, top[0] if top else EMPTY]
        ]

    return crawl_pushdown(machine.alphabet, (0, None), row_of, is_live)


def _ways_on(machine: PushdownMachine) -> tuple[dict[Situation, set[int]], set[Situation]]:
    """For each situation, the states in which its top can be popped; and those that can accept before it is."""
    exits: dict[Situation, set[int]] = {situation: set() for situation in machine.moves}
    may_accept = {situation for situation, label in machine.readout.items() if label}
    size = -1
    while size < (now := len(may_accept) + sum(map(len, exits.values()))):
        size = now
        for (state, top), row in paced(machine.moves.items()):
            for target, pop, push in row:
                if pop and top and not push:
                    exits[state, top].add(target)
                    continue
                first = target, push or top
                level = [(q, top) for q in exits[first]] if push and not (pop and top) else [first]
                exits[state, top].update(*(set(exits[situation]) for situation in level))
                if not may_accept.isdisjoint([first, *level]):
                    may_accept.add((state, top))
    return exits, may_accept
