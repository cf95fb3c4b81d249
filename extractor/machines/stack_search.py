"""Finds every situation that a pushdown machine can be in, the nearest first, though its stack has no bound.

What a machine does above a stack symbol cannot depend on what lies below it. So the ways from a push to its pop are
worked out once, and serve wherever that push is made (the summaries of Sharir and Pnueli, 1981).
"""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from extractor.budget import ITEMS_PER_TICK, keep_time

Situation = tuple[Any, Any]  # a state, and the top of the stack, which is false where the stack is empty
Row = Sequence[
    tuple[Any, bool, Any] | None
]  # for each token: the target, whether to pop, and what to push, if anything
# A word, as a symbol or a tuple of such pieces. Words share pieces, since a shortest one can be exponentially long.
Trail = int | tuple["Trail", ...]


class StackSearch:
    """`row_of` gives a situation's moves. A move that is None is not followed, and nor is any after `most` steps of
    the search. `complete` is then False. A search is run once.

    A level is known by the situation just after the push that began it. `inside` has the situations on each level.
    """

    def __init__(self, start: Situation, row_of: Callable[[Any, Any], Row], most: float = math.inf) -> None:
        self.row_of, self.most, self.complete = row_of, most, True
        self.rows: dict[Situation, Row] = {}
        self.inside: dict[Situation, dict[Situation, None]] = defaultdict(dict)
        self._ways_in: dict[Situation, tuple[int, Trail]] = {start: (0, ())}
        # For each level: the shortest way through it to each state, and to its push from each level and top below.
        self._ways_out: dict[Situation, dict[Any, tuple[int, Trail]]] = defaultdict(dict)
        self._pushes: dict[Situation, dict[tuple[Situation, Any], tuple[int, Trail]]] = defaultdict(dict)
        self._order = itertools.count()
        self._waiting: list[tuple[int, int, Situation, Situation, Trail]] = []
        self._reach(0, start, start, ())

    def __iter__(self) -> Iterator[tuple[Situation, int, Trail]]:
        """Each situation once, with the length of a word that leads to it, and the word. While the search is
        `complete`, no word is shorter."""
        for step in itertools.count(1):
            if not self._waiting or step > self.most:
                self.complete &= not self._waiting
                return
            if step % ITEMS_PER_TICK == 0:
                keep_time()
            length, _, level, situation, trail = heapq.heappop(self._waiting)
            if situation in self.inside[level]:
                continue
            self.inside[level][situation] = None
            if situation not in self.rows:
                yield situation, length, (self._ways_in[level][1], trail)
                self.rows[situation] = self.row_of(*situation)
            for symbol, move in enumerate(self.rows[situation]):
                if move is None:
                    self.complete = False
                else:
                    self._follow(level, situation[1], move, length + 1, (trail, symbol))

    def finish(self) -> list[Situation]:
        return [situation for situation, _, _ in self]

    def _follow(self, level: Situation, top: Any, move: tuple[Any, bool, Any], length: int, trail: Trail) -> None:
        """`length` is that of the whole word, and `trail` is the part of it since the level began."""
        target, pop, push = move
        pops = bool(pop and top)
        if push and not pops:
            self._enter((target, push), level, top, length, trail)
        elif pops and not push:
            self._leave(level, target, length - self._ways_in[level][0], trail)
        else:
            self._reach(length, level, (target, push or top), trail)

    def _enter(self, level: Situation, below: Situation, top: Any, length: int, trail: Trail) -> None:
        if level not in self._ways_in:
            self._ways_in[level] = length, (self._ways_in[below][1], trail)
            self._reach(length, level, level, ())
        if (below, top) not in self._pushes[level]:
            self._pushes[level][below, top] = length, trail
            for state, (more, through) in self._ways_out[level].items():
                self._reach(length + more, below, (state, top), (trail, through))

    def _leave(self, level: Situation, state: Any, more: int, through: Trail) -> None:
        if state not in self._ways_out[level]:
            self._ways_out[level][state] = more, through
            for (below, top), (length, trail) in self._pushes[level].items():
                self._reach(length + more, below, (state, top), (trail, through))

    def _reach(self, length: int, level: Situation, situation: Situation, trail: Trail) -> None:
        if situation not in self.inside[level]:
            heapq.heappush(self._waiting, (length, next(self._order), level, situation, trail))


def spelt(trail: Trail) -> tuple[int, ...]:
    symbols, pieces = [], [trail]
    while pieces:
        piece = pieces.pop()
        if isinstance(piece, int):
            symbols.append(piece)
        else:
            pieces += reversed(piece)
    return tuple(symbols)
