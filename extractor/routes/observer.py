"""The simplest finite machine that explains the network itself, at N = 1."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from extractor.machines.base import Machine
from extractor.machines.finite import FiniteMachine
from extractor.machines.sampling import guided_words, random_words
from extractor.networks.network import CPU, NO_OUTPUT
from extractor.routes.answer import Candidate
from extractor.routes.evidence import Evidence
from extractor.routes.faults import long_words, search_length
from extractor.routes.hunt import hunted
from extractor.routes.learner import Learner, without_short_words
from extractor.routes.queries import Queries
from extractor.routes.task import Symbols, Task

STATE_COST = 4  # wrong outputs that a state must mend to be worth having
MOST_STATES = 2000
SMALL = 32  # the most states of a machine that is shown although it does not explain the network
TOLERATED = 0.03  # of the outputs that the best constant answer gets wrong
KNEE = 10  # how many times fewer errors the answer makes than any smaller machine
SURE_LENGTH = 9  # an error on a word this short is hardly drift
SHARP = 0.4  # the least margin, as a share of the median, of a network that decides every word firmly
LONGEST = 64


@dataclass(frozen=True)
class Observation:
    machine: Machine
    explained: bool
    length: int  # of the test words
    candidates: tuple[Candidate, ...]
    grows: bool = False  # each further state mends a few more errors, and none settles them


class Observer:
    """The learner passes through ever larger machines. Each is scored on all the evidence so far."""

    def __init__(self, task: Task) -> None:
        self.task, self.rng = task, task.rng("observed")
        self.length = task.first_length
        self.evidence = Evidence.usual(task, self.length, self.rng)
        self.learner = Learner(Queries(task))
        self.most_states = min(MOST_STATES, task.budget.max_states)
        self.machines: list[FiniteMachine] = []
        self.reaches: list[int] = []
        self._wrong: list[tuple[int, int]] = []  # for each machine: batches counted, and errors in them
        self._current = False  # the last machine is the learner's hypothesis
        self.sizes: list[tuple[int, int]] = []

    def first_look(self) -> bool:
        """Learn from short words. True if the machine is so deep that longer ones are called for."""
        best = self.settle()
        self.sizes.append((self.length, self.machines[best].n_states))
        return (
            self.reaches[best] + 2 > self.length
            and self.length < (self.task.max_length or LONGEST)
            and self._fits(best)
        )

    @property
    def settled(self) -> bool:
        best = self.best()
        grown = len(self.sizes) > 1 and self.sizes[-1][1] > self.sizes[-2][1]
        return self._fits(best) and self._stands_out(best) and not (grown and self.reaches[best] + 2 > self.length)

    @property
    def clearly_finite(self) -> bool:
        """No error at all, or only a few on words far longer than it takes to tell the states apart."""
        best = self.best()
        first = self.evidence.counterexamples(self.machines[best])[:1]
        return self.settled and all(len(word) > max(SURE_LENGTH, self.reaches[best] + 2) for word in first)

    def lengthen(self, learn: bool = True) -> bool:
        self.length = min(self.length * 3 // 2, self.task.max_length or LONGEST)
        self.evidence.add(random_words(self.task.n_tokens, 500, self.length, self.rng))
        return learn and self.first_look()

    def conclude(self) -> Observation:
        best = self.best()
        explained = self.settled
        candidates = self.candidates()
        exact = self._exact(best) if self._fits(best) or self.machines[best].n_states <= SMALL else None
        if exact is not None and exact != best:
            best, explained, candidates = exact, True, self.candidates()
            self.length = max(self.length, min(self.reaches[best] + 2, self.task.max_length or 10**6))
        elif not explained and exact is None:
            small = [i for i, machine in enumerate(self.machines) if machine.n_states <= SMALL or not i]
            best = min(small, key=lambda i: candidates[i].score)
        explained |= exact is not None
        return Observation(
            self.machines[best], explained, self.length, candidates, not explained and self._fits(self.best())
        )

    def settle(self) -> int:
        """Learn until no larger machine can score better, and the best has led test words of its own."""
        led: set[int] = set()
        while True:
            while self._advance(
                self.most_states
                if not self.machines
                else int(self.score(self.best()) // STATE_COST) + self.task.min_length
            ):
                pass
            best = self.best()
            if best in led:
                return best
            led.add(best)
            machine = self.machines[best]
            self.evidence.add(
                guided_words(machine, min(300 + 2 * machine.transitions.size, 5000), self.length, self.rng)
            )

    def _advance(self, most_states: int) -> bool:
        """Go on to the next larger machine, if there is evidence for one."""
        if self._current:
            found = self.evidence.counterexamples(self.machines[-1])
            shortest = [word for word in found if len(word) == len(found[0])]
            if not found or not (self.learner.refine(shortest[:8]) or self.learner.refine(found)):
                return False
            self._current = False
        if not self.learner.close(
            max(min(most_states, self.most_states), 1 + self.task.min_length * self.task.n_tokens)
        ):
            if not self.machines:
                raise self.task.budget.too_many_states()
            return False
        hypothesis, network = self.learner.hypothesis(), self.task.network
        filler = next((code for code in hypothesis.labels if code != NO_OUTPUT), 0)
        machine = without_short_words(hypothesis, self.task.min_length, filler)  # type: ignore[arg-type]
        self.machines.append(machine.relabelled(network.label))  # type: ignore[arg-type]
        self.reaches.append(self.learner.reach)
        self._wrong.append((0, 0))
        self._current = True
        return True

    def _errors(self, i: int) -> int:
        counted, errors = self._wrong[i]
        self._wrong[i] = (
            len(self.evidence.batches),
            errors + self.evidence.count_wrong(self.machines[i], counted),
        )
        return self._wrong[i][1]

    def score(self, i: int) -> int:
        return STATE_COST * self.machines[i].n_states + self._errors(i)

    def best(self) -> int:
        return min(range(len(self.machines)), key=self.score)

    def candidates(self) -> tuple[Candidate, ...]:
        size = self.evidence.size
        return tuple(Candidate(m, self._errors(i), size, self.score(i)) for i, m in enumerate(self.machines))

    def _fits(self, i: int) -> bool:
        """Few errors, and far fewer than the states that a machine spends on memorizing them."""
        errors, states = self._errors(i), self.machines[i].n_states
        room = TOLERATED * int(self.evidence.output_counts()[1:].sum())
        return not errors or errors + STATE_COST * max(states - SMALL, 0) <= room

    def _stands_out(self, i: int) -> bool:
        """Where a network counts, each further state mends a like share of the errors, and none settles them."""
        smaller = [j for j in range(i) if self.machines[j].n_states < self.machines[i].n_states]
        return all(KNEE * self._errors(i) < self._errors(j) for j in smaller)

    def _exact(self, best: int) -> int | None:
        """A machine that has no fault at all, where the best one's faults do not look like drift."""
        machine = self.machines[best]
        faults = self.faults(machine)
        if not faults:
            return best
        constant = machine.n_states == 1
        if not (
            constant or len(faults[0]) <= max(SURE_LENGTH, self.reaches[best] + 2) or self.is_sharp(machine, faults)
        ):
            return None
        return self.mend(faults, 4 * machine.n_states + 2 * LONGEST)

    def mend(self, faults: list[Symbols], most: int) -> int | None:
        """Learn on, taking every fault in, until none is found. None if that takes more than `most` states."""
        for _ in range(12):
            self.evidence.add_words(faults[:64])
            while self._advance(most):
                pass
            if not self._current or self._errors(len(self.machines) - 1):
                return None
            faults = self.faults(self.machines[-1])
            if not faults:
                return len(self.machines) - 1
        return None

    def faults(self, machine: Machine) -> list[Symbols]:
        """With `max_length`, only within it."""
        task, longest = self.task, self.task.max_length or 10**6
        evidence = Evidence(task)
        evidence.add(long_words(task, machine))
        found = [*self.evidence.counterexamples(machine), *evidence.counterexamples(machine)]
        return sorted(
            (w for w in [*found, *hunted(task, machine, search_length(task, machine))] if len(w) <= longest),
            key=len,
        )

    def is_sharp(self, machine: Machine, faults: list[Symbols]) -> bool:
        """Drift passes through doubt. A network that is never in doubt, even near its faults, means them."""
        network, head = self.task.network, self.task.network.framing.head
        near = np.array([(*word, *word, *[word[-1]] * 8)[: len(faults[0]) + 4] for word in faults[:64]])
        margins = []
        for words in (long_words(self.task, machine)[:, : self.task.max_length], near):
            scores = network.scores_along(words)[:, self.task.min_length :]
            margins.append(head.margins(CPU, scores, CPU.indices(network.codes_of(scores))).numpy().ravel())
        return not head.predicts and bool(np.nanmin(np.concatenate(margins)) >= SHARP * np.nanmedian(margins[0]))
