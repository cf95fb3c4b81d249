"""Nondeterministic automata, only as a way to a DFA."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from extractor.budget import keep_time, paced, paced_if_long
from extractor.errors import TooLarge
from extractor.machines.finite import FiniteMachine, crawl

LARGE_SUBSET = 64  # states; `crawl` looks at the clock often enough for smaller ones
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
        return list(dict.fromkeys(token for _, token in paced(self.arcs) if token is not None))

    def determinized(self, alphabet: Sequence[str], name: str) -> FiniteMachine:
        work, doing = 0, f"making {name} deterministic"
        keep_time(doing)

        def closure(states: Iterable[Hashable]) -> frozenset[Hashable]:
            nonlocal work
            reached = set(states)
            met = list(reached)
            for source in paced_if_long(met):
                for state in self.arcs.get((source, None), ()):
                    if state not in reached:
                        reached.add(state)
                        met.append(state)
            work += len(reached) - 1
            if work > MAX_SUBSET_WORK:
                raise TooLarge(
                    f"Stopped at the fixed limit of {MAX_SUBSET_WORK:,} states, summed over all subsets, while "
                    f"{doing}. Give the target as a DFA."
                )
            return frozenset(reached)

        def step(states: frozenset[Hashable], token: str) -> frozenset[Hashable]:
            if len(states) > LARGE_SUBSET:
                keep_time()
            return closure(to for state in states for to in self.arcs.get((state, token), ()))

        def accepts(states: frozenset[Hashable]) -> bool:
            return not self.finals.isdisjoint(states)

        return crawl(alphabet, closure(self.starts), step, accepts, doing=doing).minimized()
