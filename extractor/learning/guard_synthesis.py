"""Writes learned transitions, each for one region of the counters, as a few readable guards."""

import itertools
from collections.abc import Hashable, Mapping
from typing import TypeVar

import numpy as np

from extractor.learning.counter_guesses import CounterUpdates, values_along
from extractor.learning.rpni import Rows
from extractor.machines import CounterMachine
from extractor.machines.counter import DEAD
from extractor.machines.counter_guards import Guard, Test, counter_names, show_guard, show_updates
from extractor.networks.oracles import Oracle

Outcome = TypeVar("Outcome", bound=Hashable)
PLAINEST_FIRST = ("=", ">", "<", ">=", "<=", "!=")


class Regions:
    """Numbers the values of some counters, each cut off at ±`reach`."""

    def __init__(self, counters: tuple[CounterUpdates, ...], reach: int) -> None:
        self.counters, self.reach = counters, reach
        k = len(counters)
        self.points = list(itertools.product(range(-reach, reach + 1), repeat=k))
        self.names = counter_names(k)
        bounds = sorted(range(1 - reach, reach), key=abs)
        units = np.eye(k, dtype=int).tolist()
        choices = [[None, *(Test(tuple(unit), r, b) for b in bounds for r in PLAINEST_FIRST)] for unit in units]
        guards = sorted((tuple(filter(None, tests)) for tests in itertools.product(*choices)), key=len)
        self._guards = [(g, {i for i, p in enumerate(self.points) if all(t.holds(p) for t in g)}) for g in guards]

    def along(self, words: np.ndarray) -> np.ndarray:
        """The place in `points` after each of length + 1 prefixes."""
        values = [values_along(counter, words) + self.reach for counter in self.counters]
        return np.ravel_multi_index(values, [2 * self.reach + 1] * len(values), mode="clip")

    def cases(self, outcomes: Mapping[int, Outcome], otherwise: Outcome) -> list[tuple[Guard, Outcome]]:
        """Guards that give each known region its outcome. `otherwise` comes last, and needs none."""
        cases: list[tuple[Guard, Outcome]] = []
        for outcome in dict.fromkeys(o for o in outcomes.values() if o != otherwise):
            left = {region for region, own in outcomes.items() if own == outcome}
            others = outcomes.keys() - left
            safe = [(guard, covered) for guard, covered in self._guards if others.isdisjoint(covered)]
            while left:  # a greedy set cover
                guard, covered = max(safe, key=lambda g: len(left & g[1]))
                cases.append((guard, outcome))
                left -= covered
        return [*cases, ((), otherwise)]


def guarded_machine(
    oracle: Oracle, regions: Regions, transitions: Rows, outputs: Rows, usual: int
) -> CounterMachine | None:
    """A letter is a region and a token. What was never seen goes wherever makes the guards simplest."""
    alphabet, label, counters = oracle.alphabet, oracle.label, regions.names
    n = len(alphabet)
    sinks = [set(row.values()) <= {q} and len(set(outputs[q].values())) <= 1 for q, row in enumerate(transitions)]
    dead = next((q for q, sink in enumerate(sinks) if q and sink and set(outputs[q].values()) <= {usual}), -1)
    names = [DEAD if q == dead and not label(usual) else f"q{q}" for q in range(len(transitions))]
    edges, readout = [], {}
    for q, row in enumerate(transitions):
        unseen = q if dead < 0 or sinks[q] else dead
        for symbol, token in enumerate(alphabet):
            targets = {letter // n: to for letter, to in sorted(row.items()) if letter % n == symbol}
            seen = list(targets.values()) or [unseen]
            for guard, to in regions.cases(targets, dead if dead in seen else seen[-1]):
                updates = "" if sinks[to] else show_updates([c[symbol] for c in regions.counters], counters)
                edges.append((names[q], token, show_guard(guard, counters), updates, names[to]))
        seen = list(outputs[q].values()) or [usual]
        rejecting = (code for code in seen if label(code) is False)
        cases = regions.cases(outputs[q], next(rejecting, usual if usual in seen else seen[0]))
        readout[names[q]] = [(show_guard(guard, counters), label(code)) for guard, code in cases]
    return _without_idle_counters(CounterMachine(alphabet, counters, edges, outputs=readout))


def _without_idle_counters(machine: CounterMachine) -> CounterMachine | None:
    """A counter that no guard tests changes nothing. None if no counter is left, as the machine is then finite."""
    kept = [i for i in range(machine.n_counters) if any(test.weights[i] for test in machine.tests)]
    if len(kept) in (0, machine.n_counters):
        return machine if kept else None
    names, fields = [machine.counters[i] for i in kept], machine.to_dict()
    edges = [edge for row in machine.edges for edges in row for edge in edges]
    for written, edge in zip(fields["edges"], edges):
        written[3] = show_updates([edge.updates[i] for i in kept], names)
    return CounterMachine.from_dict(fields | {"counters": names})
