"""The minimal finite machine for an NFA, by the subset construction, or for a transducer."""

from collections.abc import Hashable, Iterable

from extractor.budget import keep_time, paced, paced_if_long
from extractor.errors import TooLarge
from extractor.formats.automata import Nfa, Transducer
from extractor.machines.finite import FiniteMachine, crawl

LARGE_SUBSET = 64  # states; `crawl` looks at the clock often enough for smaller ones
MAX_SUBSET_WORK = 2_000_000  # NFA states, summed over all the subsets that are built. It bounds memory


def determinized(nfa: Nfa, name: str) -> FiniteMachine:
    work, doing = 0, f"making {name} deterministic"
    keep_time(doing)

    def closure(states: Iterable[Hashable]) -> frozenset[Hashable]:
        nonlocal work
        reached = set(states)
        met = list(reached)
        for source in paced_if_long(met):
            for state in nfa.arcs.get((source, None), ()):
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
        return closure(to for state in states for to in nfa.arcs.get((state, token), ()))

    def accepts(states: frozenset[Hashable]) -> bool:
        return not nfa.finals.isdisjoint(states)

    return crawl(nfa.alphabet, closure(nfa.starts), step, accepts, doing=doing).minimized()


def moore_machine(transducer: Transducer, name: str) -> FiniteMachine:
    """Each state remembers the last output. After a missing move there is none."""
    alphabet = list(dict.fromkeys(token for _, token in paced(transducer.moves)))

    def step(state: tuple[Hashable, Hashable], token: str) -> Hashable:
        return transducer.moves.get((state[0], token), (None, None))

    doing = f"building the machine in {name}"
    return crawl(alphabet, transducer.start, step, lambda state: state[1], doing=doing).minimized()
