"""Learns a small counter or pushdown machine from outputs alone: guess the memory, then learn its control."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from extractor.learning.balanced_words import balanced_samples
from extractor.learning.candidates import CandidatePool
from extractor.learning.cells import counters_in_cells
from extractor.learning.control import MOST_CONTROL_STATES, LabelledWords, Memory
from extractor.learning.counter_guesses import likely_counters
from extractor.learning.guard_synthesis import Regions
from extractor.learning.heights import Heights, counter_heights, stack_heights
from extractor.learning.modes import Modes, likely_modes
from extractor.learning.score import SIGHTINGS
from extractor.learning.stack_synthesis import Tops
from extractor.learning.unbounded import is_unbounded
from extractor.machines import Machine
from extractor.machines.counter_guards import Update
from extractor.querying.firmness import Firmness

# These bound the search, and were chosen by trial.
# Work is nodes of the tree times states tried. Each way of guessing gets half of what is left, within these limits.
ALL_WORK, MOST_WORK, LEAST_WORK = 4_000_000, 1_500_000, 150_000
FEW_STATES = 6
GUIDED_WORDS, GUIDED_ROUNDS = 400, 4  # that the best machine adds to the evidence, and how often it may
WIDE_REACH, WIDE_TRIES = 3, 2  # of thresholds, tried for the best single counters in case signs alone do not do
STATES_PER_COUNTER = 2  # how many states a further counter, or thresholds, must save


class MemoryLearner:
    """It looks for the least `cost`, first among machines of few states, and goes on only if none of those `will_do`.
    While the best will do, the evidence grows by words that it guides."""

    def __init__(
        self,
        pool: CandidatePool,
        firmness: Firmness,
        length: int,
        cost: Callable[[Machine], float],
        will_do: Callable[[Machine], bool],
        stacks: bool = True,
    ) -> None:
        self.task, self.evidence, self.score, self.firmness = pool.task, pool.evidence, pool.score, firmness
        self.length, self.cost, self.will_do, self.stacks = length, cost, will_do, stacks
        self.from_cells = counters_in_cells(self.task)
        self.usual = self.evidence.output_counts().most_common(1)[0][0]
        self.leaders: list[Machine] = []  # each that was the best so far when it was found
        self._rng, self._work_left = self.task.rng("counters"), ALL_WORK
        self._best: Machine | None = None
        self._memory: Memory | None = None  # of the best
        self._size, self._settled = 0, False  # of its memory, and whether it will do
        self._counter: Machine | None = None  # the best with one counter
        self._tried: list[tuple[int, ...]] = []  # the memory's size, states and errors of each control so far

    def learn(self, most_states: int = MOST_CONTROL_STATES) -> Machine | None:
        """The machine with the least cost that was found. It need not fit."""
        most_states = min(most_states, MOST_CONTROL_STATES, self.task.budget.max_states)
        best = self._search(most_states)
        for _ in range(GUIDED_ROUNDS):
            if best is None or self.cost(best) == math.inf:
                break
            wrong = self.score(best).wrong
            self._guide(best)
            if self.score(best).wrong == wrong or (wrong and self.will_do(best)):
                break
            found = self._search(most_states)
            if self.rank(found) >= self.rank(best):
                break
            best = found
        return best

    def rank(self, machine: Machine | None) -> tuple[float, float]:
        return (self.cost(machine), self.score(machine).score) if machine else (math.inf, math.inf)

    def _search(self, allowed: int) -> Machine | None:
        self._best, self._counter, self._settled, self._tried = None, None, False, []
        words = LabelledWords(self.evidence, self.firmness, self.usual)
        guesses = [itertools.tee(self._by_balance()), itertools.tee(self._by_guessing())]
        for turn, most_states in enumerate(sorted({min(FEW_STATES, allowed), allowed})):
            if not self._settled:
                for memories in guesses:
                    self._try(words, memories[turn], most_states)
        if self._best and self._counts_with_errors(self._best) and isinstance(self._memory, Regions):
            self._try(words, self._as_one_stack(self._memory), allowed)
        # A stack can also hold what states would, and is given only for what a counter cannot do.
        best, counter = self._best, self._counter
        if best and counter and not best.n_counters and self.score(counter).wrong <= self.score(best).wrong:
            self._guide(best)
            return counter if self.score(counter).wrong <= self.score(best).wrong else best
        return best

    def _guide(self, machine: Machine) -> None:
        self.evidence.add(machine.guided_words(GUIDED_WORDS, self.length, self._rng))

    def _by_balance(self) -> Iterator[Memory]:
        """One counter or one stack, on which what a token does may depend on the state."""
        seen: set[tuple[bool, Heights]] = set()
        for sample in balanced_samples(self.evidence, self.firmness):
            for modes in likely_modes(sample):
                if self._best and self._settled and len(modes.table) > self._best.n_states:
                    break
                found = [(False, heights) for heights in counter_heights(sample, modes)]
                found += [(True, heights) for heights in stack_heights(sample, modes)] if self.stacks else []
                for is_stack, heights in (guess for guess in found if guess not in seen):
                    seen.add((is_stack, heights))
                    if is_stack:
                        yield from (Tops(heights, always_read) for always_read in (False, True))
                    else:
                        yield Regions(heights.modes, (tuple(Update(True, rise) for rise in heights.rises),))
            if self._settled:
                return

    def _by_guessing(self) -> Iterator[Memory]:
        """Up to three counters, which the token alone moves. They may be reset, go below zero, or have thresholds."""
        single = Modes.single(self.task.n_tokens)
        for sets in likely_counters(self.evidence, self.from_cells):
            yield from (Regions(single, counters) for counters in sets)
            yield from (Regions(single, counters, WIDE_REACH) for counters in sets[:WIDE_TRIES] if len(counters) == 1)

    def _as_one_stack(self, counted: Regions) -> Iterator[Memory]:
        """A counter for each kind of bracket passes for a stack, on all but the words whose brackets cross."""
        rises = np.array([[update.amount for update in counter] for counter in counted.counters])
        has_resets = not all(update.keeps for counter in counted.counters for update in counter)
        if self.stacks and len(rises) > 1 and not has_resets and abs(rises).sum(0).max() == 1:
            for signs in itertools.product((1, -1), repeat=len(rises)):  # a counter may count either way
                yield Tops(Heights(counted.modes, tuple((np.array(signs) @ rises).tolist())), always_read=False)

    def _counts_with_errors(self, machine: Machine) -> bool:
        return machine.n_counters > 0 and self.score(machine).wrong > 0

    def _try(self, words: LabelledWords, memories: Iterable[Memory], allowed: int) -> None:
        stop = self._work_left - min(max(self._work_left // 2, LEAST_WORK), MOST_WORK)
        for memory in memories:
            most_states = allowed
            if self._best and self._settled:  # only a simpler machine could do better
                most_states = self._best.n_states - STATES_PER_COUNTER * (memory.size - self._size)
                if memory.size == 1 and not self._best.n_counters:
                    most_states = self._best.n_states + FEW_STATES
                if isinstance(memory, Tops) and self._counts_with_errors(
                    self._best
                ):  # its errors may be what a stack would mend
                    most_states = max(most_states, self._best.n_states)
            if most_states < len(memory.modes.table):
                continue
            for control in words.controls(memory, most_states):
                if self._is_promising(memory.size, len(control.transitions), control.wrong):
                    machine = memory.machine(self.task.oracle, control.transitions, control.outputs, self.usual)
                    self._consider(machine, memory.size)
                    if machine is not None and machine is self._best:
                        self._memory = memory
                self._work_left -= control.work
                if self._work_left <= stop:
                    return

    def _consider(self, machine: Machine | None, size: int) -> None:
        if machine is None:
            return
        rank = self.rank(machine)
        leads, leads_counters = rank < self.rank(self._best), size == 1 and rank < self.rank(self._counter)
        if (leads or leads_counters) and is_unbounded(machine):
            if leads_counters:
                self._counter = machine
            if leads:
                self._best, self._size, self._settled = machine, size, self.will_do(machine)
                self.leaders.append(machine)

    def _is_promising(self, memory_size: int, states: int, wrong: int) -> bool:
        """Writing and scoring a machine is slow. It is not worth it where another is better and no larger, or where
        its errors alone would cost more than the best machine does."""
        if self._best and self._settled and wrong > SIGHTINGS * self.score(self._best).score:
            return False
        size = memory_size, states, wrong
        beaten = any(other != size and all(a <= b for a, b in zip(other, size)) for other in self._tried)
        self._tried.append(size)
        return not beaten
