"""An automata-lib DPDA as a target. It may push many symbols at once, and move without reading a token."""

import itertools
from collections.abc import Iterator
from typing import Any

from extractor.budget import paced
from extractor.machines import PushdownMachine
from extractor.machines.pushdown_building import as_pushdown
from extractor.machines.stacked import Config, OutOfReach, Settled, Stacked
from extractor.targets.predicate import Predicate

MOST_REACH = 8  # symbols that one token, with the moves that follow it, may take off the stack or add
NOTHING = ""  # what automata-lib calls the top of an empty stack, and the token of a move that reads none
UNSTARTED = object()  # the state before any move
DEAD: Config = Settled(False), ()


def dpda_language(dpda: Any) -> PushdownMachine | Predicate:
    """A predicate where no machine that reads a token at each step will do, as when it empties its stack at once."""
    runner = _Runner(dpda)
    for reach in range(1, MOST_REACH + 1):
        stacked = Stacked(runner.start, reach, runner.step, runner.accepts, {}, len(runner.alphabet))
        try:
            if machine := as_pushdown(stacked, runner.alphabet):
                return machine
        except OutOfReach:
            continue
    return Predicate(runner.run, runner.alphabet)


class _Runner:
    """A configuration is that just after a token. Each symbol on the stack is paired with whether it is the lowest."""

    def __init__(self, dpda: Any) -> None:
        self.dpda, self.tokens = dpda, sorted(dpda.input_symbols, key=str)
        self.alphabet = [str(token) for token in self.tokens]
        self.start: Config = UNSTARTED, ()

    def run(self, word: tuple[str, ...]) -> bool:
        config = self.start
        for token in word:
            config = self.step(config, self.alphabet.index(token))
            if config == DEAD:
                return False
        return self.accepts(config)

    def step(self, config: Config, symbol: int) -> Config:
        *_, last = self._without_reading(config)
        return self._moved(last, self.tokens[symbol]) or DEAD

    def accepts(self, config: Config) -> bool:
        mode, passed = self.dpda.acceptance_mode, list(self._without_reading(config))
        if config == self.start:
            passed = passed[1:] or passed  # automata-lib makes a first move, if it can, before it looks
        by_state = mode != "empty_stack" and any(state in self.dpda.final_states for state, _ in passed)
        return by_state or (mode != "final_state" and _top(passed[-1])[0] == NOTHING)

    def _without_reading(self, config: Config) -> Iterator[Config]:
        """This one and those that follow it, until they end or are seen to go round for ever."""
        following: Config | None = config
        if config == self.start:
            following = self.dpda.initial_state, ((self.dpda.initial_stack_symbol, True),)
        heights: dict[tuple[Any, Any], int] = {}  # of each state and top that the stack has not since fallen below
        for _ in paced(itertools.count()):
            if following is None:
                return
            yield following
            height, situation = len(following[1]), (following[0], _top(following)[0])
            heights = {other: own for other, own in heights.items() if own <= height}
            if situation in heights:
                return
            heights[situation] = height
            following = self._moved(following, NOTHING)

    def _moved(self, config: Config, token: Any) -> Config | None:
        top, is_lowest = _top(config)
        move = self.dpda.transitions.get(config[0], {}).get(token, {}).get(top)
        if move is None:
            return None
        pushed = list(reversed(move[1])) or [NOTHING] * is_lowest
        return move[0], (*config[1][:-1], *((symbol, is_lowest and not i) for i, symbol in enumerate(pushed)))


def _top(config: Config) -> tuple[Any, bool]:
    if not config[1]:
        raise OutOfReach
    return config[1][-1]
