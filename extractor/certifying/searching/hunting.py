"""Searches for faults that go further than those of every extraction."""

import math
from dataclasses import replace

import numpy as np

from extractor.certifying.searching.prover import Obstacle
from extractor.machines import Machine
from extractor.querying.beam_search import beam_counterexamples
from extractor.querying.evidence import Evidence, confirmed_faults
from extractor.querying.faults import search_length
from extractor.querying.pumping import Lasso, faults_on_lassos, pumped_faults
from extractor.querying.task import Task
from extractor.words import Symbols

# These bound time, and were chosen by trial.
FARTHEST, FARTHEST_IN_PYTHON = 2**18, 2**14  # that a cycle is repeated: in PyTorch's layers, and in a module's own loop
MOST_LENGTHS = 5  # all the cycles together get so many times that
TIME_CONSTANTS = 100  # of a cycle, after which a drift has died away or overflowed
LEAST_LENGTH, LENGTH_FACTOR = 512, 8
ROWS, SYMBOLS = 32, 2**16  # copies of a cycle with different endings, and the symbols that they may have together
FIRMER_SHARES, PERIODS = (1 / 256, 1 / 16), 60  # of a fault that is said again; every short cycle divides its length
SKEWED_WORDS, LONGER, FAR_PUMPS = 256, 4, ((512, 1024), (64, 8192))


class CycleHunt:
    """Where sets will not close on a cycle, the network may be drifting along it. So it is repeated on the module."""

    def __init__(self, task: Task, machine: Machine) -> None:
        self.task, self.machine = task, machine
        self.farthest = FARTHEST if task.network.is_ours else FARTHEST_IN_PYTHON
        self.left = MOST_LENGTHS * self.farthest
        self.reached: dict[tuple[object, Symbols], int] = {}  # by the machine's state and the cycle

    def faults(self, obstacle: Obstacle) -> list[Symbols]:
        if obstacle.lasso is None:
            return []
        key = self._key(obstacle.lasso)
        wanted = TIME_CONSTANTS * len(obstacle.lasso[1]) / max(abs(1 - obstacle.kept), 1e-9)
        length = LEAST_LENGTH
        while length <= min(self.left, self.farthest, self.task.longest_call(length)):
            if length > self.reached.get(key, 0):
                self.reached[key], self.left = length, self.left - length
                copies = [obstacle.lasso] * min(max(SYMBOLS // length, 2), ROWS)
                if found := faults_on_lassos(self.task, self.machine, copies, length, self.task.rng("cycles"))[0]:
                    return found
            if length >= wanted:
                break
            length *= LENGTH_FACTOR
        return []

    def remark(self, obstacle: Obstacle) -> str:
        length = obstacle.lasso and self.reached.get(self._key(obstacle.lasso))
        return f" Repeated to length {length:,}, it shows no fault." if length else ""

    def _key(self, lasso: Lasso) -> tuple[object, Symbols]:
        config = self.machine.start
        for symbol in lasso[0]:
            config = self.machine.advance(config, symbol)
        return config, lasso[1]


def firm_fault(task: Task, machine: Machine, faults: list[Symbols]) -> Symbols | None:
    """One that the graph has in float64 too, and that is therefore likely to show on any device.

    The first word on which a drift shows is wrong by no more than rounding, so it is also tried with more turns.
    """
    first, middle = faults[0], len(faults[0]) // 2
    lengths = {PERIODS * math.ceil(share * len(first) / PERIODS) for share in FIRMER_SHARES}
    words = [*faults, *(first[:middle] + first[middle - n :] for n in sorted(lengths) if n <= middle)]
    assert task.network.stand_in
    runner = task.network.stand_in.quick(np.float64)
    codes = task.oracle.codes_of(runner.xp.to_numpy(runner.scores(runner.after(words))))
    wrong = [word for word, code in zip(words, codes) if task.oracle.label(code) != machine.run(task.tokens(word))]
    firm = (word for word in wrong if word in faults or confirmed_faults(task, machine, [word]))
    return next(firm, None)


def faults_on_longer_words(task: Task, machine: Machine) -> tuple[list[Symbols], int]:
    """It needs no graph, and takes any machine. Also gives the length that was reached."""
    task = replace(task, seed=task.seed + 1)  # for other words than those that have been tried
    length, rng = task.longest_call(LONGER * search_length(task, machine)), task.rng("skewed words")
    odds = (rng.random((SKEWED_WORDS, 1, task.n_tokens)) ** 3).cumsum(2)  # each word has its own favourite tokens
    draws = rng.random((SKEWED_WORDS, length, 1)) * odds[..., -1:]
    evidence = Evidence(task, task.truth)
    evidence.add(np.concatenate([(draws > odds).sum(2), machine.guided_words(SKEWED_WORDS, length, rng)]), long=True)
    found = confirmed_faults(task, machine, evidence.counterexamples(machine))
    if not found and task.oracle.runner:
        found = confirmed_faults(task, machine, beam_counterexamples(task, machine, length))
    if found:
        return found, length
    found, pumped_to = pumped_faults(task, machine, length, FAR_PUMPS)
    return found, max(length, pumped_to)
