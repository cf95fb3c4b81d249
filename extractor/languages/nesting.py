"""The built-in languages that need a stack."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from extractor.machines.pushdown import EMPTY, Move, PushdownMachine

TOPS = (EMPTY, 1, 2)


def dyck2(tokens: Sequence[str]) -> PushdownMachine:
    def move(state: int, top: int, symbol: int) -> Move | None:
        bracket, closes = symbol // 2 + 1, symbol % 2
        return (Move(0, pop=True) if top == bracket else None) if closes else Move(0, push=bracket)

    return _acceptor(tokens, 1, move)


def marked_reversal(tokens: Sequence[str]) -> PushdownMachine:
    def move(state: int, top: int, symbol: int) -> Move | None:
        if state == 0:
            return Move(1) if symbol == 2 else Move(0, push=symbol + 1)
        return Move(1, pop=True) if top == symbol + 1 else None

    return _acceptor(tokens, 2, move)


def _acceptor(tokens: Sequence[str], dead: int, move: Callable[[int, int, int], Move | None]) -> PushdownMachine:
    """It accepts on an empty stack in the last state before the dead one."""
    situations = [(state, top) for state in range(dead + 1) for top in TOPS]
    moves = {s: [(s[0] < dead and move(*s, symbol)) or Move(dead) for symbol in range(len(tokens))] for s in situations}
    return PushdownMachine(tokens, moves, {s: s == (dead - 1, EMPTY) for s in situations})
