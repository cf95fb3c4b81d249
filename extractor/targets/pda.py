"""A pushdown automaton from a file, which need not be deterministic.

Most that people draw guess only briefly, as when to leave a loop. So all their runs can share one stack, and differ in
a few symbols on top of it. That is the subset construction, with those symbols in the state.
"""

from collections import defaultdict
from collections.abc import Hashable
from functools import lru_cache

from extractor.budget import paced_if_long
from extractor.errors import TooLarge
from extractor.formats.automata import Pda, PdaMove
from extractor.machines import FiniteMachine, Machine
from extractor.machines.pushdown_building import as_pushdown
from extractor.machines.stacked import Config, OutOfReach, Settled, Stack, Stacked
from extractor.targets.predicate import Predicate

MOST_REACH = 8  # symbols by which one token may move the stack, and by which two runs may differ
MOST_SYMBOLS = 200_000  # on the stacks of all runs at once. It bounds time where empty moves push for ever
REMEMBERED_STEPS = 2**12  # since a predicate is asked about every prefix of a word
FLOOR = object()  # under the whole stack, which tells an empty one from one whose rest is out of sight
Runs = frozenset[tuple[Hashable, Stack]]


def pda_language(pda: Pda, name: str) -> Machine | Predicate:
    """A predicate where no machine that reads a token at each step was found, as for palindromes."""
    runner = _Runner(pda, name)
    if not runner.alphabet:
        return FiniteMachine((), [[]], [runner.accepts_word(())])
    for reach in range(1, MOST_REACH + 1):
        try:
            if machine := as_pushdown(runner.stacked(reach), runner.alphabet):
                return machine
        except (OutOfReach, _Endless):
            continue
    return Predicate(runner.accepts_word, runner.alphabet)


class _Endless(TooLarge):
    pass


class _Runner:
    """Runs are kept as they are just after a token, before any empty move."""

    def __init__(self, pda: Pda, name: str) -> None:
        self.pda, self.name, self.alphabet = pda, name, pda.alphabet
        self.moves: dict[tuple[Hashable, str | None], list[PdaMove]] = defaultdict(list)
        for move in _useful(pda):
            self.moves[move.source, move.token].append(move)
        self.start: Runs = frozenset({(pda.start, (FLOOR, *pda.stack))})
        self._closure = lru_cache(REMEMBERED_STEPS)(self._find_closure)
        self._after = lru_cache(REMEMBERED_STEPS)(self._find_after)

    def accepts_word(self, word: tuple[str, ...]) -> bool:
        runs = self.start
        for token in word:
            runs = self._after(runs, token)
        return self._accepts(runs)

    def stacked(self, reach: int) -> Stacked:
        def step(config: Config, symbol: int) -> Config:
            return _shared(self._after(_apart(config), self.alphabet[symbol]), reach)

        start = _shared(self.start, reach)
        return Stacked(start, reach, step, lambda config: self._accepts(_apart(config)), {}, len(self.alphabet))

    def _accepts(self, runs: Runs) -> bool:
        stacks = [stack for state, stack in self._closure(runs) if state in self.pda.finals]
        if not self.pda.accepts_only_empty:
            return bool(stacks)
        if () in stacks:
            raise OutOfReach
        return (FLOOR,) in stacks

    def _find_after(self, runs: Runs, token: str) -> Runs:
        return frozenset(after for run in self._closure(runs) for after in self._moved(*run, token))

    def _find_closure(self, runs: Runs) -> Runs:
        reached, met, symbols = set(runs), list(runs), 0
        for run in paced_if_long(met):
            symbols += len(run[1]) + 1
            if symbols > MOST_SYMBOLS:
                raise _Endless(
                    f"The runs of {self.name} hold over {MOST_SYMBOLS:,} stack symbols at once. Give a PDA that "
                    "guesses less, and whose empty moves cannot push for ever."
                )
            new = [after for after in dict.fromkeys(self._moved(*run, None)) if after not in reached]
            reached.update(new)
            met += new
        return frozenset(reached)

    def _moved(self, state: Hashable, stack: Stack, token: str | None) -> list[tuple[Hashable, Stack]]:
        following = []
        for move in self.moves.get((state, token), ()):
            kept = len(stack) - len(move.pop)
            if kept < 0 and move.pop[-kept:] == stack:
                raise OutOfReach
            if kept >= 0 and stack[kept:] == move.pop:
                following.append((move.target, stack[:kept] + move.push))
        return following


def _useful(pda: Pda) -> list[PdaMove]:
    """A run that can never accept would only keep the others from sharing their stack."""
    import networkx  # slow to import

    backwards = networkx.DiGraph([(move.target, move.source) for move in pda.moves])
    backwards.add_edges_from((FLOOR, state) for state in (FLOOR, *pda.finals))
    hopeful = networkx.descendants(backwards, FLOOR)
    return [move for move in pda.moves if move.target in hopeful]


def _shared(runs: Runs, reach: int) -> Config:
    """What the runs' stacks have in common is the stack, and the rest is the state."""
    if not runs:
        return Settled(False), ()
    stacks = [stack for _, stack in runs]
    height = next((i for i, level in enumerate(zip(*stacks)) if len(set(level)) > 1), min(map(len, stacks)))
    if max(map(len, stacks)) - height > reach:
        raise OutOfReach
    return frozenset((state, stack[height:]) for state, stack in runs), stacks[0][:height]


def _apart(config: Config) -> Runs:
    own, common = config
    return frozenset((state, common + top) for state, top in own)
