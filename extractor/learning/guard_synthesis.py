"""Writes learned transitions, each for one region of the counters, as a few readable guards."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from extractor.labels import Label
from extractor.learning.counter_guesses import Counter, values_along
from extractor.learning.rpni import Table
from extractor.machines.counter import DEAD, CounterMachine
from extractor.machines.counter_guards import Guard, Test, show_guard, show_updates

Outcome = TypeVar("Outcome", bound=Hashable)


class Regions:
    """Numbers the values of some counters, each cut off at ±`reach`."""

    def __init__(self, counters: tuple[Counter, ...], reach: int) -> None:
        self.counters, k = counters, len(counters)
        self.reach, self.points = reach, list(itertools.product(range(-reach, reach + 1), repeat=k))
        self.names = ["c"] if k == 1 else [f"c{i + 1}" for i in range(k)]
        choices = []
        for unit in np.eye(k, dtype=int).tolist():
            bounds = sorted(range(1 - reach, reach), key=abs)
            choices.append(
                [None, *(Test(tuple(unit), r, b) for b in bounds for r in ("=", ">", "<", ">=", "<=", "!="))]
            )
        guards = sorted((tuple(filter(None, tests)) for tests in itertools.product(*choices)), key=len)
        self._guards = [(g, {i for i, p in enumerate(self.points) if all(t.holds(p) for t in g)}) for g in guards]

    def along(self, words: np.ndarray) -> np.ndarray:
        region = np.zeros((len(words), words.shape[1] + 1), dtype=np.int64)
        for counter in self.counters:
            region = (
                region * (2 * self.reach + 1) + values_along(counter, words).clip(-self.reach, self.reach) + self.reach
            )
        return region

    def cases(self, outcomes: Mapping[int, Outcome], otherwise: Outcome) -> list[tuple[Guard, Outcome]]:
        """Guards that give each known region its outcome. `otherwise` comes last, and needs none."""
        cases: list[tuple[Guard, Outcome]] = []
        for outcome in dict.fromkeys(o for o in outcomes.values() if o != otherwise):
            left, others = ({r for r, o in outcomes.items() if (o == outcome) == mine} for mine in (True, False))
            while left:
                guard, covered = max(
                    (g for g in self._guards if others.isdisjoint(g[1])), key=lambda g: len(left & g[1])
                )
                cases.append((guard, outcome))
                left -= covered
        return [*cases, ((), otherwise)]


def counter_machine(
    alphabet: Sequence[str],
    regions: Regions,
    transitions: Table,
    outputs: Table,
    usual: int,
    label: Callable[[int], Label],
) -> CounterMachine | None:
    """A letter is a region and a token. What was never seen goes wherever makes the guards simplest."""
    n, counters = len(alphabet), regions.names
    sinks = [set(row.values()) <= {q} and len(set(outputs[q].values())) <= 1 for q, row in enumerate(transitions)]
    dead = next((q for q, sink in enumerate(sinks) if q and sink and set(outputs[q].values()) <= {usual}), None)
    names = [DEAD if q == dead and not label(usual) else f"q{q}" for q in range(len(transitions))]
    edges, readout = [], {}
    for q, row in enumerate(transitions):
        for symbol, token in enumerate(alphabet):
            targets = {letter // n: to for letter, to in sorted(row.items()) if letter % n == symbol}
            last = (
                dead if dead in targets.values() else [q if dead is None or sinks[q] else dead, *targets.values()][-1]
            )
            for guard, to in regions.cases(targets, last or 0):
                updates = "" if sinks[to] else show_updates([c[symbol] for c in regions.counters], counters)
                edges.append((names[q], token, show_guard(guard, counters), updates, names[to]))
        seen = list(outputs[q].values())
        rejecting = [code for code in seen if label(code) is False]
        cases = regions.cases(outputs[q], (rejecting or ([usual] if usual in seen else seen) or [usual])[0])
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
