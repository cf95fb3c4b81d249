"""Writes learned transitions, each for one region of the counters, as a few readable guards."""

import itertools
from collections.abc import Hashable, Mapping
from typing import TypeVar

import numpy as np

from extractor.learning.counter_guesses import CounterUpdates, values_along
from extractor.learning.modes import Modes
from extractor.learning.rpni import Rows
from extractor.machines import CounterMachine
from extractor.machines.counter import DEAD
from extractor.machines.counter_guards import Guard, Test, counter_names, show_guard, show_updates
from extractor.networks.oracles import Oracle
from extractor.words import counted

Outcome = TypeVar("Outcome", bound=Hashable)
PLAINEST_FIRST = ("=", ">", "<", ">=", "<=", "!=")


class Regions:
    """Counters that have an update for each edge of the `modes`. A region is their values, each cut off at ±`reach`."""

    def __init__(self, modes: Modes, counters: tuple[CounterUpdates, ...], reach: int = 1) -> None:
        self.modes, self.counters, self.reach = modes, counters, reach
        k = len(counters)
        self.points = list(itertools.product(range(-reach, reach + 1), repeat=k))
        self.n_regions, self.size = len(self.points), k + (reach > 1)
        self.names = counter_names(k)
        bounds = sorted(range(1 - reach, reach), key=abs)
        units = np.eye(k, dtype=int).tolist()
        choices = [[None, *(Test(tuple(unit), r, b) for b in bounds for r in PLAINEST_FIRST)] for unit in units]
        guards = sorted((tuple(filter(None, tests)) for tests in itertools.product(*choices)), key=len)
        self._guards = [(g, {i for i, p in enumerate(self.points) if all(t.holds(p) for t in g)}) for g in guards]

    def __str__(self) -> str:
        return counted(len(self.counters), "counter")

    def read(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        edges = self.modes.edges_along(words)
        values = [values_along(counter, edges) + self.reach for counter in self.counters]
        regions = np.ravel_multi_index(values, [2 * self.reach + 1] * len(values), mode="clip")
        return regions[:, :-1] * self.modes.n_tokens + words, regions

    def machine(self, oracle: Oracle, transitions: Rows, outputs: Rows, usual: int) -> CounterMachine | None:
        return _without_idle_counters(_guarded_machine(oracle, self, transitions, outputs, usual))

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


def _guarded_machine(oracle: Oracle, regions: Regions, transitions: Rows, outputs: Rows, usual: int) -> CounterMachine:
    """What was never seen goes wherever makes the guards simplest."""
    alphabet, label, counters = oracle.alphabet, oracle.label, regions.names
    n, modes = len(alphabet), regions.modes.of_states(transitions)
    sinks = [set(row.values()) <= {q} and len(set(outputs[q].values())) <= 1 for q, row in enumerate(transitions)]
    dead = next((q for q, sink in enumerate(sinks) if q and sink and set(outputs[q].values()) <= {usual}), -1)
    names = [DEAD if q == dead and not label(usual) else f"q{q}" for q in range(len(transitions))]
    edges, readout = [], {}
    for q, row in enumerate(transitions):
        unseen = q if dead < 0 or sinks[q] else dead
        for symbol, token in enumerate(alphabet):
            targets = {letter // n: to for letter, to in sorted(row.items()) if letter % n == symbol}
            seen = list(targets.values()) or [unseen]
            updates = show_updates([c[modes[q] * n + symbol] for c in regions.counters], counters)
            for guard, to in regions.cases(targets, dead if dead in seen else seen[-1]):
                edges.append((names[q], token, show_guard(guard, counters), "" if sinks[to] else updates, names[to]))
        seen = list(outputs[q].values()) or [usual]
        rejecting = (code for code in seen if label(code) is False)
        cases = regions.cases(outputs[q], next(rejecting, usual if usual in seen else seen[0]))
        readout[names[q]] = [(show_guard(guard, counters), label(code)) for guard, code in cases]
    return CounterMachine(alphabet, counters, edges, outputs=readout)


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
