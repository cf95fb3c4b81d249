"""Learns a small counter machine from outputs alone: guess the counters, then merge states given their signs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from extractor.machines.counter import CounterMachine
from extractor.machines.sampling import all_words, counting_words, exhaustive_length
from extractor.networks.network import NO_OUTPUT
from extractor.routes.answer import Candidate
from extractor.routes.counter_control import Regions, counter_machine
from extractor.routes.counter_guesses import Counter, likely_counters
from extractor.routes.evidence import Evidence
from extractor.routes.merging import PrefixTree, Table
from extractor.routes.observer import STATE_COST, TOLERATED
from extractor.words import counted

COUNTER_COST = 3 * STATE_COST
MOST_STATES = 14
MOST_ROUNDS = 25
MOST_WORK = 1_500_000  # nodes of the tree times states tried, over all rounds: a few seconds
SEED_WORDS = 64
NEW_WORDS = 12  # counterexamples taken in at each round
WIDE_REACH = 3  # of thresholds, tried where signs alone do not explain the outputs


@dataclass(frozen=True)
class Fit:
    regions: Regions
    transitions: Table
    outputs: Table
    wrong: int

    @property
    def score(self) -> int:
        return STATE_COST * len(self.transitions) + COUNTER_COST * len(self.regions.counters) + self.wrong


class CounterLearner:
    """With `exact`, only a machine with no error at all will do. The evidence grows by words that machines lead."""

    def __init__(self, evidence: Evidence, length: int, from_cells: list[Counter], exact: bool = False) -> None:
        self.evidence, self.length, self.from_cells, self.exact = evidence, length, from_cells, exact
        self.task, self.rng = evidence.task, evidence.task.rng("counters")
        codes, counts = np.unique(np.concatenate([c[c != NO_OUTPUT] for _, c in evidence.batches]), return_counts=True)
        self.usual = int(codes[counts.argmax()])

    @property
    def room(self) -> float:
        """How many errors a machine may make, and still be said to explain the evidence."""
        return 0 if self.exact else TOLERATED * int(self.evidence.output_counts()[1:].sum())

    def learn(self, to_beat: float) -> Candidate | None:
        """The best machine whose score is under `to_beat`."""
        fit = self._search(to_beat)
        for _ in range(4):
            if fit is None or fit.wrong > self.room:
                return None
            machine, before = self._machine(fit), len(self.evidence.batches)
            self.evidence.add(counting_words(machine, 400, self.length, self.rng))
            if not self.evidence.count_wrong(machine, before):
                break
            to_beat += self.evidence.count_wrong(machine, before)
            shape = fit.regions.counters, len(fit.transitions)
            fit = self._search(to_beat)
            if fit and (fit.regions.counters, len(fit.transitions)) == shape:
                break
        if fit is None:
            return None
        machine = self._machine(fit)
        wrong = self.evidence.count_wrong(machine)
        return (
            None if wrong > self.room else Candidate(machine, wrong, self.evidence.size, fit.score - fit.wrong + wrong)
        )

    def _search(self, to_beat: float) -> Fit | None:
        best: Fit | None = None
        self.work = 0
        for sets in likely_counters(self.evidence, self.from_cells):
            tries = [(s, 1) for s in sets] + [(s, WIDE_REACH) for s in sets[:2] if len(s) == 1]
            for counters, reach in tries:
                if not (best and reach > 1 and not best.wrong):
                    best = self._fit(Regions(counters, reach), best.score if best else to_beat) or best
        return best

    def _fit(self, regions: Regions, to_beat: float) -> Fit | None:
        """Take in the shortest counterexamples round by round, so that a network's drift comes in last."""
        n, best = self.task.n_tokens, None
        batches = []
        for words, codes in self.evidence.batches:
            region = regions.along(words)
            batches.append((region[:, :-1] * n + words, region, codes))
        tree, listed = PrefixTree(), all_words(n, exhaustive_length(n, SEED_WORDS, self.task.first_length))
        region, codes = regions.along(listed), self.task.network.codes_along(listed).copy()
        codes[:, : self.task.min_length] = NO_OUTPUT
        for labelled in zip((region[:, :-1] * n + listed).tolist(), region.tolist(), codes.tolist()):
            tree.add(*labelled)
        for _ in range(MOST_ROUNDS):
            self.task.budget.tick(f"looking for a machine with {counted(len(regions.counters), 'counter')}")
            self.work += len(tree.children) * MOST_STATES
            affordable = (to_beat - 1 - COUNTER_COST * len(regions.counters)) // STATE_COST
            merged = (
                tree.merged(int(min(MOST_STATES, affordable)), self.usual)
                if affordable >= 1 and self.work < MOST_WORK
                else None
            )
            if merged is None:
                break
            wrong = [self._wrong(*merged, regions, *batch) for batch in batches]
            fit = Fit(regions, *merged, sum(int(w.sum()) for w in wrong))
            if fit.score < to_beat and not (self.exact and fit.wrong):
                best, to_beat = fit, fit.score
            found = [(int(u[row].argmax()), b, int(row)) for b, u in enumerate(wrong) for row in _earliest(u)]
            if not found:
                break
            for length, b, row in sorted(found)[:NEW_WORDS]:
                tree.add(*(column[row, : length + extra].tolist() for column, extra in zip(batches[b], (0, 1, 1))))
        return best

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

    def _machine(self, fit: Fit) -> CounterMachine:
        network = self.task.network
        return counter_machine(network.alphabet, fit.regions, fit.transitions, fit.outputs, self.usual, network.label)


def _earliest(wrong: np.ndarray) -> np.ndarray:
    """Rows whose first mistake comes soonest, spread out since neighbours often share it."""
    rows = np.flatnonzero(wrong.any(1))
    rows = rows[np.argsort(wrong[rows].argmax(1), kind="stable")][: 16 * NEW_WORDS]
    return rows[:: len(rows) // NEW_WORDS + 1]
