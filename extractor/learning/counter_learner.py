"""Learns a small counter machine from outputs alone: guess the counters, then merge states given their signs."""

import math
from collections.abc import Callable

import numpy as np

from extractor.learning.candidates import CandidatePool
from extractor.learning.cells import counters_in_cells
from extractor.learning.counter_guesses import likely_counters
from extractor.learning.guard_synthesis import Regions, guarded_machine
from extractor.learning.rpni import PrefixTree, Rows
from extractor.machines import CounterMachine, Machine
from extractor.machines.counter import Config
from extractor.machines.crawl import Crawl, ancestors, one_by_one
from extractor.machines.sampling import all_words, exhaustive_length
from extractor.networks.oracles import NO_OUTPUT
from extractor.querying.evidence import earliest_wrong_rows
from extractor.words import counted

# These bound the search, and were chosen by trial.
MOST_CONTROL_STATES, MOST_ROUNDS = 14, 25
MOST_WORK = 1_500_000  # nodes of the tree times states tried, over all rounds: a few seconds
SEED_WORDS, NEW_WORDS = 64, 12  # short words that the tree starts with, and counterexamples taken in at each round
COUNTER_GUIDED_WORDS, GUIDED_ROUNDS = 400, 4  # that the best machine adds to the evidence, and how often it may
WIDE_REACH, WIDE_TRIES = 3, 2  # of thresholds, tried for the best single counters in case signs alone do not do
STATES_PER_COUNTER = 2  # how many states a further counter, or thresholds, must save
FAR_COUNT = 4  # how far past its number of states a machine must count, since it could hold so much in those
MOST_NEAR_CONFIGS = 5000  # a machine with more below that count is taken to count
Sample = tuple[np.ndarray, np.ndarray, np.ndarray]  # for some words: letters, and each prefix's region and output code


class CounterLearner:
    """It looks for the least `cost`. While the best machine `fits`, the evidence grows by words that it guides."""

    def __init__(
        self, pool: CandidatePool, length: int, cost: Callable[[Machine], float], fits: Callable[[Machine], bool]
    ) -> None:
        self.task, self.evidence, self.score = pool.task, pool.evidence, pool.score
        self.length, self.cost, self.fits = length, cost, fits
        self.from_cells = counters_in_cells(self.task)
        self.work = 0
        self.usual = self.evidence.output_counts().most_common(1)[0][0]
        self.leaders: list[CounterMachine] = []  # each that was the best so far when it was found
        self._tried: list[tuple[int, ...]] = []  # the counters, states and errors of each automaton so far

    def learn(self, most_states: int = MOST_CONTROL_STATES) -> CounterMachine | None:
        """The machine with the least cost that was found. It need not fit."""
        most_states = min(most_states, MOST_CONTROL_STATES, self.task.budget.max_states)
        rng = self.task.rng("counters")
        best = self._search(most_states)
        for _ in range(GUIDED_ROUNDS):
            if best is None or not self.fits(best):
                break
            wrong = self.score(best).wrong
            self.evidence.add(best.sample(COUNTER_GUIDED_WORDS, self.length, rng))
            if self.score(best).wrong == wrong:
                break
            found = self._search(most_states)
            if self._rank(found) >= self._rank(best):
                break
            best = found
        return best

    def _rank(self, machine: Machine | None) -> tuple[float, float]:
        return (self.cost(machine), self.score(machine).score) if machine else (math.inf, math.inf)

    def _search(self, allowed: int) -> CounterMachine | None:
        best = None
        self.work, self._tried = 0, []
        for sets in likely_counters(self.evidence, self.from_cells):
            tries = [(s, 1) for s in sets] + [(s, WIDE_REACH) for s in sets[:WIDE_TRIES] if len(s) == 1]
            for counters, reach in tries:
                most_states = allowed
                if best and not self.score(best).wrong:  # only a simpler machine could do better
                    more = len(counters) - best.n_counters + int(reach > 1)
                    most_states = best.n_states - STATES_PER_COUNTER * more
                if most_states > 0:
                    best = self._fit(Regions(counters, reach), most_states, best)
        return best

    def _fit(self, regions: Regions, most_states: int, best: CounterMachine | None) -> CounterMachine | None:
        """Take in the shortest counterexamples round by round, so that a network's drift comes in last. Gives
        `best`, or a better one."""
        tree = self._seed_tree(regions)
        samples = [self._sample(regions, b.words, np.where(b.asked, b.codes, NO_OUTPUT)) for b in self.evidence.batches]
        for _ in range(MOST_ROUNDS):
            self.task.budget.tick(f"looking for a machine with {counted(len(regions.counters), 'counter')}")
            self.work += len(tree.children) * MOST_CONTROL_STATES
            merged = tree.merged(most_states, self.usual) if self.work < MOST_WORK else None
            if merged is None:
                break
            wrong = [self._wrong(*merged, regions, sample) for sample in samples]
            if self._is_promising(len(regions.counters), len(merged[0]), sum(int(u.sum()) for u in wrong)):
                machine = guarded_machine(self.task.oracle, regions, *merged, self.usual)
                if machine and self._rank(machine) < self._rank(best) and counts_far(machine):
                    best = machine
                    self.leaders.append(machine)
            found = [(int(u[row].argmax()), b, int(row)) for b, u in enumerate(wrong) for row in _spread_rows(u)]
            if not found:
                break
            longest = max(min(found)[0], self.task.first_length)
            for length, b, row in sorted(error for error in found if error[0] <= longest)[:NEW_WORDS]:
                letters, region, codes = (column[row].tolist() for column in samples[b])
                tree.add(letters[:length], region, codes)
        return best

    def _sample(self, regions: Regions, words: np.ndarray, codes: np.ndarray) -> Sample:
        region = regions.along(words)
        return region[:, :-1] * self.task.n_tokens + words, region, codes

    def _seed_tree(self, regions: Regions) -> PrefixTree:
        task, tree = self.task, PrefixTree()
        words = all_words(task.n_tokens, exhaustive_length(task.n_tokens, SEED_WORDS, task.first_length))
        codes = task.oracle.codes_along(words).copy()
        codes[:, : task.min_length] = NO_OUTPUT
        for labelled in zip(*(column.tolist() for column in self._sample(regions, words, codes))):
            tree.add(*labelled)
        return tree

    def _is_promising(self, *size: int) -> bool:
        """Writing and scoring a machine is slow. It is not worth it where another is better, and no larger."""
        beaten = any(other != size and all(a <= b for a, b in zip(other, size)) for other in self._tried)
        self._tried.append(size)
        return not beaten

    def _wrong(self, transitions: Rows, outputs: Rows, regions: Regions, sample: Sample) -> np.ndarray:
        """Where the automaton is wrong, or does not know."""
        letters, region, codes = sample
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


def _spread_rows(wrong: np.ndarray) -> np.ndarray:
    """Rows whose first mistake comes soonest, spread out since neighbours often share it."""
    rows = earliest_wrong_rows(wrong, NEW_WORDS)
    return rows[:: len(rows) // NEW_WORDS + 1]


def counts_far(machine: CounterMachine) -> bool:
    """Whether the output can still go either way once a counter is high. If not, the machine is really finite."""
    step = machine.largest_update
    high = (machine.n_states + FAR_COUNT) * max(step, 1) + max(machine.bounds)

    def successors(config: Config) -> list[Config]:
        near = max(map(abs, config[1])) <= high + 2 * step
        return machine.successors([config])[0] if near and config[0] not in machine.sinks else []

    search = Crawl([machine.start], one_by_one(successors), MOST_NEAR_CONFIGS)
    rows = search.finish()
    if not search.complete:
        return True
    outputs = machine.outputs(search.nodes)
    leading_to = [ancestors(rows, (i for i, own in enumerate(outputs) if own == label)) for label in machine.labels]
    far = (i for i, (_, counters) in enumerate(search.nodes) if max(map(abs, counters)) >= high)
    return any(sum(i in sources for sources in leading_to) > 1 for i in far)
