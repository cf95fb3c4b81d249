"""Learns a small counter machine from outputs alone: guess the counters, then merge states given their signs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from extractor.learning.candidates import Observer
from extractor.learning.cells import counters_in_cells
from extractor.learning.counter_guesses import likely_counters
from extractor.learning.guard_synthesis import Regions, counter_machine
from extractor.learning.rpni import PrefixTree, Table
from extractor.machines.counter import Config, CounterMachine
from extractor.machines.crawl import Crawl, ancestors, one_by_one
from extractor.machines.sampling import all_words, exhaustive_length
from extractor.networks.oracles import NO_OUTPUT
from extractor.words import counted

MOST_STATES = 14
MOST_ROUNDS = 25
MOST_WORK = 1_500_000  # nodes of the tree times states tried, over all rounds: a few seconds
SEED_WORDS = 64
NEW_WORDS = 12  # counterexamples taken in at each round
LED_WORDS, MOST_LEADS = 400, 4  # words that the best machine adds to the evidence, and how often it may
WIDE_REACH = 3  # of thresholds, tried where signs alone do not explain the outputs
FAR_COUNT = 4  # how far past its number of states a machine must count, since it could hold so much in those
MOST_CONFIGS = 5000


class CounterLearner:
    """It looks for the least `cost`. While the best machine `fits`, the evidence grows by words that it leads."""

    def __init__(
        self,
        observer: Observer,
        length: int,
        cost: Callable[[CounterMachine], float],
        fits: Callable[[CounterMachine], bool],
    ) -> None:
        self.score, self.length, self.cost, self.fits = observer.score, length, cost, fits
        self.evidence, self.task, self.from_cells = observer.evidence, observer.task, counters_in_cells(observer.task)
        self.rng, self.work = self.task.rng("counters"), 0
        self.usual = self.evidence.output_counts().most_common(1)[0][0]
        self.most_states = MOST_STATES
        self.leaders: list[CounterMachine] = []  # each that was the best so far when it was found
        self._tried: list[tuple[int, ...]] = []  # the counters, states and errors of each automaton so far

    def learn(self, most_states: int = MOST_STATES) -> CounterMachine | None:
        """The machine with the least cost that was found. It need not fit."""
        self.most_states = min(most_states, MOST_STATES, self.task.budget.max_states)
        best = self._search()
        for _ in range(MOST_LEADS):
            if best is None or not self.fits(best):
                break
            wrong = self.score(best).wrong
            self.evidence.add(best.sample(LED_WORDS, self.length, self.rng))
            if self.score(best).wrong == wrong:
                break
            earlier, best = best, self._better(self._search(), best)
            if best is earlier or best.to_dict() == earlier.to_dict():  # type: ignore[union-attr]
                break
        return best

    def _better(self, a: CounterMachine | None, b: CounterMachine | None) -> CounterMachine | None:
        def rank(machine: CounterMachine) -> tuple[float, float]:
            return self.cost(machine), self.score(machine).score

        return min((machine for machine in (b, a) if machine), key=rank, default=None)

    def _search(self) -> CounterMachine | None:
        best, self.work, self._tried = None, 0, []
        for sets in likely_counters(self.evidence, self.from_cells):
            tries = [(s, 1) for s in sets] + [(s, WIDE_REACH) for s in sets[:2] if len(s) == 1]
            for counters, reach in tries:
                most_states = self.most_states
                if best and not self.score(best).wrong:  # only a simpler machine could do better
                    most_states = best.n_states - 2 * (len(counters) - best.n_counters + (reach > 1))
                if most_states < 1:
                    continue
                best = self._fit(Regions(counters, reach), most_states, best)
        return best

    def _fit(self, regions: Regions, most_states: int, best: CounterMachine | None) -> CounterMachine | None:
        """Take in the shortest counterexamples round by round, so that a network's drift comes in last. Gives
        `best`, or a better one."""
        n = self.task.n_tokens
        batches = []
        for batch in self.evidence.batches:
            region = regions.along(batch.words)
            batches.append((region[:, :-1] * n + batch.words, region, np.where(batch.asked, batch.codes, NO_OUTPUT)))
        tree, listed = PrefixTree(), all_words(n, exhaustive_length(n, SEED_WORDS, self.task.first_length))
        region, codes = regions.along(listed), self.task.oracle.codes_along(listed).copy()
        codes[:, : self.task.min_length] = NO_OUTPUT
        for labelled in zip((region[:, :-1] * n + listed).tolist(), region.tolist(), codes.tolist()):
            tree.add(*labelled)
        for _ in range(MOST_ROUNDS):
            self.task.budget.tick(f"looking for a machine with {counted(len(regions.counters), 'counter')}")
            self.work += len(tree.children) * MOST_STATES
            merged = tree.merged(most_states, self.usual) if self.work < MOST_WORK else None
            if merged is None:
                break
            wrong = [self._wrong(*merged, regions, *batch) for batch in batches]
            if self._is_promising(len(regions.counters), len(merged[0]), sum(int(u.sum()) for u in wrong)):
                oracle = self.task.oracle
                machine = counter_machine(oracle.alphabet, regions, *merged, self.usual, oracle.label)
                if machine and self._better(machine, best) is machine and counts_far(machine):
                    best = machine
                    self.leaders.append(machine)
            found = [(int(u[row].argmax()), b, int(row)) for b, u in enumerate(wrong) for row in _earliest(u)]
            if not found:
                break
            longest = max(min(found)[0], self.task.first_length)
            for length, b, row in sorted(error for error in found if error[0] <= longest)[:NEW_WORDS]:
                tree.add(*(column[row, : length + extra].tolist() for column, extra in zip(batches[b], (0, 1, 1))))
        return best

    def _is_promising(self, *size: int) -> bool:
        """Writing and scoring a machine is slow. It is not worth it where another is better, and no larger."""
        beaten = any(other != size and all(a <= b for a, b in zip(other, size)) for other in self._tried)
        self._tried.append(size)
        return not beaten

    def _wrong(
        self,
        transitions: Table,
        outputs: Table,
        regions: Regions,
        letters: np.ndarray,
        region: np.ndarray,
        codes: np.ndarray,
    ) -> np.ndarray:
        """Where the automaton is wrong, or does not know."""
        lost = len(transitions)
        steps = np.full((lost + 1, len(regions.points) * self.task.n_tokens), lost)
        says = np.full((lost + 1, len(regions.points)), NO_OUTPUT)
        for q, (row, seen) in enumerate(zip(transitions, outputs)):
            steps[q, list(row)], says[q, list(seen)] = list(row.values()), list(seen.values())
            if q and set(row.values()) == {q} and set(seen.values()) == {self.usual}:
                steps[q], says[q] = q, self.usual
        states = np.zeros(region.shape[::-1], dtype=np.int64)
        for t, column in enumerate(letters.T):
            states[t + 1] = steps[states[t], column]
        return (says[states.T, region] != codes) & (codes != NO_OUTPUT)


def _earliest(wrong: np.ndarray) -> np.ndarray:
    """Rows whose first mistake comes soonest, spread out since neighbours often share it."""
    rows = np.flatnonzero(wrong.any(1))
    rows = rows[np.argsort(wrong[rows].argmax(1), kind="stable")][: 16 * NEW_WORDS]
    return rows[:: len(rows) // NEW_WORDS + 1]


def counts_far(machine: CounterMachine) -> bool:
    """Whether the output can still go either way once a counter is high. If not, the machine is really finite."""
    step = machine.largest_update
    high = (machine.n_states + FAR_COUNT) * max(step, 1) + max(machine.bounds)

    def successors(config: Config) -> list[Config]:
        near = max(map(abs, config[1])) <= high + 2 * step
        return machine.successors([config])[0] if near and config[0] not in machine.sinks else []

    search = Crawl([machine.start], one_by_one(successors), MOST_CONFIGS)
    rows = search.finish()
    if not search.complete:
        return True
    outputs = machine.outputs(search.nodes)
    leading_to = [ancestors(rows, (i for i, own in enumerate(outputs) if own == label)) for label in machine.labels]
    far = (i for i, (_, counters) in enumerate(search.nodes) if max(map(abs, counters)) >= high)
    return any(sum(i in sources for sources in leading_to) > 1 for i in far)
