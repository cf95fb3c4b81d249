"""What the control of a pushdown machine sees, and the machine that a learned control makes."""

import numpy as np

from extractor.learning.heights import Heights, tops_along
from extractor.learning.rpni import Rows
from extractor.machines import Machine
from extractor.machines.pushdown import EMPTY, Move
from extractor.machines.pushdown_minimize import minimized
from extractor.machines.stack_search import StackSearch
from extractor.networks.oracles import Oracle


class Tops:
    """A stack on which each edge that rises pushes a symbol of its own. A region is the symbol on top.

    Unless it is `always_read`, a move that does not pop sees only whether the stack is empty. That is all that most
    languages need, and it can be learned without meeting every token under every top.
    """

    size = 2  # it counts as two counters do

    def __init__(self, heights: Heights, always_read: bool) -> None:
        self.modes, self.rises, self.always_read = heights.modes, np.array(heights.rises), always_read
        self.pushed = (self.rises > 0).cumsum() * (self.rises > 0)
        self.n_regions = 1 + int(self.pushed.max())

    def __str__(self) -> str:
        return "a stack"

    def read(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        edges = self.modes.edges_along(words)
        tops = tops_along(self.rises[edges], self.pushed[edges])
        return self._seen(tops[:, :-1], edges) * self.modes.n_tokens + words, tops

    def machine(self, oracle: Oracle, transitions: Rows, outputs: Rows, usual: int) -> Machine | None:
        """What was never seen leads to a dead state. None if the stack is only a counter, with one symbol."""
        n, dead = self.modes.n_tokens, len(transitions)
        modes = self.modes.of_states(transitions)

        def move(state: int, top: int, symbol: int) -> Move:
            if state == dead:
                return Move(dead)
            edge = modes[state] * n + symbol
            target = transitions[state].get(int(self._seen(np.array(top), np.array(edge))) * n + symbol, dead)
            return Move(target, bool(self.rises[edge] < 0 and top), int(self.pushed[edge]))

        def row_of(state: int, top: int) -> list[Move]:
            return [move(state, top, symbol) for symbol in range(n)]

        moves = {situation: row_of(*situation) for situation in StackSearch((0, EMPTY), row_of).finish()}
        said = {(q, top): oracle.label([*outputs, {}][q].get(top, usual)) for q, top in moves}
        machine = minimized(oracle.alphabet, moves, said)
        return machine if machine.n_stack_symbols > 1 else None

    def _seen(self, tops: np.ndarray, edges: np.ndarray) -> np.ndarray:
        return tops if self.always_read else np.where(self.rises[edges] < 0, tops, tops.clip(max=1))
