"""Gathers evidence on the network itself, at N = 1, and ranks candidate machines on it."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from extractor.learning.lstar import MOST_STATES, Hypotheses
from extractor.learning.score import Candidate, Scorer, machine_bits
from extractor.machines.base import Machine
from extractor.machines.finite import FiniteMachine
from extractor.querying.agreement import SHARP, SURE_LENGTH, Share, data_sample, is_high, shares_of
from extractor.querying.beam_search import hunted
from extractor.querying.evidence import Evidence
from extractor.querying.faults import long_words, search_length
from extractor.querying.rare_words import add_near_misses, add_network_words
from extractor.querying.task import Task
from extractor.words import Symbols

FIRST_WORDS, LONGER_WORDS, MOST_DATA = 1500, 500, 2000  # random words at the first length and at each further one
LONGEST = 64  # of the test words, unless `max_length` says otherwise
CHAIN_STATES = 2 * LONGEST  # what a chain as long as those words may need, whatever its score
MENDING_ROUNDS = 12
# Where an output has a handful of words, as in aⁿbⁿ, a single stray word takes its share below what counts as high.
MOST_STRAYS, NEAR = 2, 0.8
W_WORDS = 10_000
KNEE = 10  # how many times fewer errors the answer makes than any smaller machine. Chosen on trained networks


class Observer:
    """All candidates are scored on the same evidence, which has words up to `length`."""

    def __init__(self, task: Task) -> None:
        self.task, self.rng, self.length = task, task.rng("observed"), task.first_length
        self.evidence = Evidence(task)
        add_network_words(self.evidence, self.length, FIRST_WORDS, self.rng)
        add_near_misses(self.evidence, self.length, self.rng)
        self.evidence.add_words(data_sample(task, MOST_DATA, self.rng))
        self.score = Scorer(self.evidence)
        self.scorers = [self.score]  # shared with the observers of longer words
        self.finite = Hypotheses(task)
        self.counting: list[Machine] = []
        self.shorter: Observer | None = None  # what was seen before the words last grew
        commonest = task.oracle.label(next(iter(self.evidence.output_counts().most_common(1)), (0,))[0])
        self.finite.add(FiniteMachine(task.network.alphabet, [[0] * task.n_tokens], [commonest]), 0)

    def lengthened(self) -> Observer | None:
        """An observer with words half as long again. None if they may grow no more."""
        task = self.task
        length = task.network.longest_within(min(self.length * 3 // 2, task.max_length or LONGEST + task.min_length))
        if length <= self.length:
            return None
        longer = copy.copy(self)
        longer.length, longer.shorter, longer.evidence = length, self, self.evidence.copy()
        longer.score = Scorer(longer.evidence)
        self.scorers.append(longer.score)
        add_network_words(longer.evidence, length, LONGER_WORDS, self.rng)
        add_near_misses(longer.evidence, length, self.rng)
        return longer

    def candidates(self) -> tuple[Candidate, ...]:
        return tuple(map(self.score, [*self.finite.machines, *self.counting]))

    def best_finite(self) -> FiniteMachine:
        """The one with the least score, among those that fit if any does."""
        return min(self.finite.machines, key=lambda machine: (not self.fits(machine), self.score(machine).score))

    def best_so_far(self) -> Machine:
        """Of any kind, for a timeout: the least score among those that fit the longest words, if any does."""
        head = self.task.network.framing.head
        for scorer in reversed(self.scorers):
            if fitting := [c for confusion, c in scorer.counted() if is_high(shares_of(confusion, head))]:
                return min(fitting, key=lambda c: c.score).machine
        scored = [candidate for _, candidate in self.score.counted()]
        return min(scored, key=lambda c: c.score).machine if scored else self.finite.machines[-1]

    def fits(self, machine: Machine) -> bool:
        """Whether it matches each output, on the evidence that it was learned from."""
        return is_high(self.shares(machine))

    def shares(self, machine: Machine) -> dict[str, Share]:
        return shares_of(self.score.confusion(machine), self.task.network.framing.head)

    def depth(self, machine: FiniteMachine) -> int:
        """The length that it takes to get to its farthest state, go on from there, and tell where that led."""
        return self.finite.reach[machine] + 2

    def is_deep(self, machine: FiniteMachine) -> bool:
        """Whether the words are too short to go on from its farthest state, so that it may only have memorized them."""
        return self.depth(machine) > self.length

    def stands_out(self, machine: FiniteMachine) -> bool:
        """A finite network's machine mends nearly all errors at once. Where a network counts or nests, each further
        state mends a like share of them."""
        smaller = [other for other in self.finite.machines if other.n_states < machine.n_states]
        return self.fits(machine) and self._far_better(machine, smaller)

    def is_settled(self, machine: FiniteMachine) -> bool:
        """It stands out, and did not just grow with the words."""
        grown = self.shorter is not None and self.shorter.best_finite().n_states < machine.n_states
        return self.stands_out(machine) and not (grown and self.is_deep(machine))

    def counter_stands_out(self, machine: Machine) -> bool:
        """As `stands_out`. Counters that follow only the top of a stack also get better by degrees."""
        bits, score = machine_bits(machine), self.score(machine).score
        if any(self.score(other).score < score and self.fits(other) for other in self.finite.machines):
            return False
        finite = [other for other in self.finite.machines if not self.is_deep(other)]
        simpler = [other for other in (*finite, *self.counting) if machine_bits(other) < bits]
        if self.first_stray(machine):
            return all(self.score(machine).wrong < self.score(other).wrong for other in simpler)
        return self.fits(machine) and self._far_better(machine, simpler)

    def first_stray(self, machine: Machine) -> Symbols | None:
        """The shortest error of a machine that misses a fit only by a word or two, both too long to be a rule."""
        if self.fits(machine) or self.score(machine).wrong > MOST_STRAYS or not is_high(self.shares(machine), NEAR):
            return None
        first = self.evidence.counterexamples(machine)[0]
        return first if len(first) > SURE_LENGTH else None

    def is_clearly_finite(self, machine: FiniteMachine) -> bool:
        """No error at all, or only a few on words far longer than it takes to tell the states apart."""
        first = self.evidence.counterexamples(machine)[:1]
        return self.is_settled(machine) and not self.is_deep(machine) and not self._too_short_for_drift(machine, first)

    def learn_finite(self) -> FiniteMachine:
        """Learn until no larger machine can score better, and the best has led test words of its own."""
        led: set[FiniteMachine] = set()
        while True:
            while self.finite.advance(self.evidence, self._affordable_states()):
                pass
            best = self.best_finite()
            if best in led:
                return best
            led.add(best)
            self.evidence.add(best.sample(min(300 + 2 * best.transitions.size, 5000), self.length, self.rng))

    def faultless(self, machine: FiniteMachine, most_states: int) -> FiniteMachine | None:
        """A machine with no fault at all: this one, or a larger one where its faults do not look like drift."""
        faults = self.faults(machine)
        if not faults:
            return machine
        if machine.n_states == 1 or self._too_short_for_drift(machine, faults) or self.is_sharp(machine, faults):
            return self.mend(faults, most_states)
        return None

    def mend(self, faults: list[Symbols], most_states: int) -> FiniteMachine | None:
        """Learn on, taking every fault in, until none is found. None if that takes more than `most_states`."""
        trial = self.evidence.copy()  # drift on long words must not count against the candidates if this fails
        for _ in range(MENDING_ROUNDS):
            trial.add_words(faults[:64])
            while self.finite.advance(trial, most_states):
                pass
            machine = self.finite.machines[-1]
            if not self.finite.closed or trial.counterexamples(machine):
                return None
            faults = self._missing_states(machine) or self.faults(machine)
            if not faults:
                self.evidence.batches = trial.batches
                return machine
        return None

    def faults(self, machine: Machine) -> list[Symbols]:
        """The shortest first. With `max_length`, only those within it."""
        task, long = self.task, Evidence(self.task, self.task.truth)
        long.add(long_words(task, machine))
        found = [*self.evidence.counterexamples(machine), *long.counterexamples(machine)]
        found += hunted(task, machine, search_length(task, machine))
        return sorted((word for word in found if len(word) <= (task.max_length or len(word))), key=len)

    def is_sharp(self, machine: Machine, faults: list[Symbols]) -> bool:
        """Drift passes through doubt. A network that is never in doubt, even near its faults, was trained to them."""
        task = self.task
        if task.network.framing.head.predicts:
            return False
        length = task.network.longest_within(len(faults[0]) + 4)
        near = np.array([(*word, *word, *(word[-1:] or (0,)) * 8)[:length] for word in faults[:64]])
        usual, close = (
            task.truth.margins_along(words)[:, task.min_length :]
            for words in (long_words(task, machine)[:, : task.max_length], near)
        )
        return bool(min(usual.min(), close.min()) >= SHARP * np.median(usual))

    def _missing_states(self, machine: FiniteMachine) -> list[Symbols]:
        """A sample of Chow's W-method: go to a state, take a few steps more, and end in a suffix that tells states
        apart. Walks seldom find their way out of a state that the machine lacks."""
        task, stems, suffixes = self.task, list(machine.access.values()), self.finite.learner.suffixes
        picks = self.rng.integers([len(stems), 4, len(suffixes)], size=(W_WORDS, 3)).tolist()
        middles = self.rng.integers(task.n_tokens, size=(W_WORDS, 3)).tolist()
        words = [(*stems[q], *middle[:steps], *suffixes[s]) for (q, steps, s), middle in zip(picks, middles)]
        longest = task.network.longest_within(task.max_length or max(map(len, words)))
        evidence = Evidence(task)
        evidence.add_words([word[:longest] for word in words])
        return evidence.counterexamples(machine)

    def _far_better(self, machine: Machine, rivals: Sequence[Machine]) -> bool:
        return all(KNEE * self.score(machine).wrong < self.score(rival).wrong for rival in rivals)

    def _too_short_for_drift(self, machine: FiniteMachine, faults: list[Symbols]) -> bool:
        return bool(faults) and len(faults[0]) <= max(SURE_LENGTH, self.depth(machine))

    def _affordable_states(self) -> int:
        """A machine with more states would take more bits by itself than the best one does with its errors. Until
        one fits, there may be a state for each error."""
        if len(self.finite.machines) == 1 and not self.finite.closed:
            return MOST_STATES
        best, last = self.best_finite(), self.finite.machines[-1]
        affordable = int(self.score(best).score * last.n_states / machine_bits(last)) + 1
        return affordable if self.fits(best) else max(affordable, CHAIN_STATES, self.score(best).wrong)
