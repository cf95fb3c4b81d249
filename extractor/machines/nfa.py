"""Nondeterministic automata, only as a way to a DFA."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from extractor.errors import TooLarge
from extractor.machines.finite import FiniteMachine, crawl

MAX_SUBSET_WORK = 2_000_000  # NFA states, summed over all the subsets that are built


class Nfa:
    """A missing arc rejects. The token None is an ε-move."""

    def __init__(self) -> None:
        self.arcs: dict[tuple[Hashable, str | None], list[Hashable]] = defaultdict(list)
        self.starts: list[Hashable] = []
        self.finals: set[Hashable] = set()

    def add(self, source: Hashable, token: str | None, target: Hashable) -> None:
        self.arcs[source, token].append(target)

    @property
    def tokens(self) -> list[str]:
        return list(dict.fromkeys(token for _, token in self.arcs if token is not None))

    def determinized(self, alphabet: Sequence[str], name: str) -> FiniteMachine:
        work = 0

        def closure(states: Iterable[Hashable]) -> frozenset[Hashable]:
            nonlocal work
            reached = set(states)
            waiting = list(reached)
            while waiting:
                for state in self.arcs.get((waiting.pop(), None), ()):
                    if state not in reached:
                        reached.add(state)
                        waiting.append(state)
            work += len(reached) - 1
            if work > MAX_SUBSET_WORK:
                raise TooLarge(f"{name} is too large to make deterministic. Give the target as a DFA.")
            return frozenset(reached)

        def step(states: frozenset[Hashable], token: str) -> frozenset[Hashable]:
            return closure(to for state in states for to in self.arcs.get((state, token), ()))

        return crawl(alphabet, closure(self.starts), step, lambda s: not self.finals.isdisjoint(s)).minimized()
