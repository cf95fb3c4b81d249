"""The limit of a stack network: a neural stack whose strengths are 0 or 1 is a stack."""

import numpy as np

from extractor.budget import Budget
from extractor.circuit import Role, Runner
from extractor.errors import UnsupportedModel
from extractor.labels import Label
from extractor.limit.discrete_state import ADVICE
from extractor.machines import PushdownMachine
from extractor.machines.pushdown import EMPTY, Move
from extractor.machines.pushdown_minimize import Moves, Outputs, minimized

MOST_SITUATIONS = 100_000  # pairs of a control state and a top; bounds the time
Vector = tuple[float, ...]


def pushdown_machine(limit: Runner, budget: Budget) -> PushdownMachine:
    return minimized(limit.framing.alphabet, *pushdown_tables(limit, budget))


def pushdown_tables(limit: Runner, budget: Budget) -> tuple[Moves, Outputs]:
    """A situation is a state of the controller and the top of the stack. After a pop, any symbol that was ever
    beneath the top may be the top."""
    framing, xp = limit.framing, limit.xp
    read, command = map(limit.circuit.span_of, (Role.STACK_TOP, Role.STACK_COMMAND))
    start = xp.to_numpy(limit.start())[0]
    if framing.bos is not None or framing.eos is not None or framing.head.predicts or start[read].any():
        problem = "it has a start or end symbol, a next-symbol head, or a first read that is not zero"
        raise UnsupportedModel("The limit of this stack network is not supported", [problem], ADVICE)
    controls: dict[Vector, int] = {tuple(start.tolist()): 0}
    symbols: dict[Vector | None, int] = {None: EMPTY}
    moves: dict[tuple[int, int], list[Move]] = {}
    outputs: dict[tuple[int, int], Label] = {}
    budget, waiting = budget.with_states(MOST_SITUATIONS), [(0, EMPTY)]
    while waiting:
        budget.tick(f"exploring the limit: {len(controls):,} states and {len(symbols) - 1:,} stack symbols")
        if len(moves) + len(waiting) > budget.max_states:
            raise budget.too_many_states(ADVICE)
        vectors, tops = list(controls), [top or np.zeros(read.stop - read.start) for top in symbols]
        states = np.array([vectors[q] for q, _ in waiting])
        states[:, read] = [tops[top] for _, top in waiting]
        outputs |= dict(zip(waiting, map(framing.head.label, limit.codes(xp.floats(states)).tolist())))
        following = xp.to_numpy(limit.step_all(xp.floats(states))).copy()
        orders = following[..., command].copy()
        if not np.isin(orders[..., -2:], (0, 1)).all():
            raise UnsupportedModel("The limit has no plain stack", ["a tie leaves a pop or a push at 1/2"], ADVICE)
        following[..., read] = following[..., command] = 0
        for situation, row, told in zip(waiting, following.tolist(), orders.tolist()):
            moves[situation] = []
            for control, (*value, pop, push) in zip(row, told):
                target = controls.setdefault(tuple(control), len(controls))
                pushed = symbols.setdefault(tuple(value), len(symbols)) if push else EMPTY
                moves[situation].append(Move(target, bool(pop) and situation[1] != EMPTY, pushed))
        waiting = sorted(_situations(moves) - moves.keys())
    return moves, outputs


def _situations(moves: dict[tuple[int, int], list[Move]]) -> set[tuple[int, int]]:
    """Where the moves may lead. `beneath` has the symbols that may lie just under each."""
    beneath: dict[int, set[int]] = {}
    steps = {(top, move) for (_, top), row in moves.items() for move in row}
    pushes = {(top, move.pop, move.push) for top, move in steps if move.push}
    before, size = -1, 0
    while before < size:
        for top, pop, push in pushes:
            beneath.setdefault(push, set()).update(set(beneath.get(top, ())) if pop else {top})
        before, size = size, sum(map(len, beneath.values()))
    popping = {(top, move) for top, move in steps if move.pop and not move.push}
    uncovered = {(move.target, below) for top, move in popping for below in beneath[top]}
    return uncovered | {(move.target, move.push or top) for top, move in steps - popping}
