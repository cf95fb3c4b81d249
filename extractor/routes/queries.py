"""Asks the network about prefix + suffix, in batches."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from extractor.graph.batches import Batches
from extractor.networks.oracles import NO_OUTPUT
from extractor.routes.task import Symbols, Task

MOST_VALUES = 2**20  # of hidden state in one batch


class Queries:
    """Where there is a graph, the state after each prefix is kept. Words that are too short have no output."""

    def __init__(self, task: Task) -> None:
        self.task, self.oracle = task, task.oracle
        self.runner = None if self.oracle.framing.head.predicts else self.oracle.runner
        self._rows: dict[Symbols, int] = {(): 0}
        self._states = self.runner.start() if self.runner else torch.empty(0)
        self._answers: dict[Symbols, int] = {}

    def ask(self, prefixes: Sequence[Symbols], suffixes: Sequence[Symbols]) -> np.ndarray:
        """The output code of each prefix followed by its own suffix."""
        codes = self._from_states(prefixes, suffixes) if self.runner else self._from_calls(prefixes, suffixes)
        lengths = np.array([len(p) + len(s) for p, s in zip(prefixes, suffixes)])
        return np.where(lengths < self.task.min_length, NO_OUTPUT, codes)

    def _from_states(self, prefixes: Sequence[Symbols], suffixes: Sequence[Symbols]) -> np.ndarray:
        """Each prefix is one symbol longer than a prefix that was asked before."""
        assert self.runner
        runner, xp = self.runner, self.runner.xp
        new = [prefix for prefix in dict.fromkeys(prefixes) if prefix not in self._rows]
        if new:
            parents = self._states[xp.indices([self._rows[prefix[:-1]] for prefix in new])]
            self._rows |= {prefix: len(self._states) + i for i, prefix in enumerate(new)}
            self._states = torch.cat([self._states, runner.step(parents, xp.indices([p[-1] for p in new]))])
        rows = [self._rows[prefix] for prefix in prefixes]

        def answer(part: slice) -> torch.Tensor:
            self.task.budget.tick(self.task.budget.position)
            return runner.codes(runner.after(suffixes[part], self._states[xp.indices(rows[part])]))

        batches = Batches(runner.circuit, self._states.device, MOST_VALUES // self._states.shape[1])
        return xp.to_numpy(torch.cat(batches.map(answer, 0, len(rows))))

    def _from_calls(self, prefixes: Sequence[Symbols], suffixes: Sequence[Symbols]) -> np.ndarray:
        oracle, words = self.oracle, [p + s for p, s in zip(prefixes, suffixes)]
        groups: dict[int, list[Symbols]] = {}
        for word in dict.fromkeys(words):
            if word not in self._answers:
                groups.setdefault(len(word), []).append(word)
        for group in groups.values():
            self.task.budget.tick(self.task.budget.position)
            self._answers |= dict(zip(group, oracle.last_codes(np.array(group, dtype=np.int64)).tolist()))
        return np.array([self._answers[word] for word in words])
