"""A beam search for words on which the network leaves a machine.

It keeps the words whose output is closest to flipping, and before them any that reach a hidden state that
it has not seen. So it also walks down chains that random words would never enter.
"""

from __future__ import annotations

import numpy as np
import torch

from extractor.circuits.heads import Head
from extractor.machines.base import Config, Machine
from extractor.networks.network import CPU
from extractor.routes.task import Symbols, Task

CANDIDATES = 192  # successors tried at each step
ENOUGH = 32


def hunted(task: Task, machine: Machine, length: int) -> list[Symbols]:
    """Words up to `length` on which the two differ, the shortest first."""
    if (machine, length) not in task.hunts:
        task.hunts[machine, length] = _hunt(task, machine, length)
    return task.hunts[machine, length]


def _hunt(task: Task, machine: Machine, length: int) -> list[Symbols]:
    network, n_tokens, head = task.network, task.n_tokens, task.network.framing.head
    runner = network.runner
    width = max(CANDIDATES // n_tokens, 8)
    words, configs = np.zeros((1, 0), dtype=np.int64), [machine.start]
    states = runner.start() if runner else torch.empty(0)
    mixer = torch.from_numpy(task.rng("hunt").random(states.shape[-1])).to(states.device)
    seen: set[object] = set()
    found: list[Symbols] = []
    while words.shape[1] < length and len(found) < ENOUGH and configs:
        task.budget.tick(f"searching the network for faults, at length {words.shape[1] + 1}")
        words = np.column_stack([words.repeat(n_tokens, 0), np.tile(np.arange(n_tokens), len(words))])
        usable = np.ones(len(words), dtype=bool)
        if head.predicts:
            allowed = _codes(machine, configs, head)
            usable = (allowed[:, None] & network.framing.token_bits > 0).ravel()
        configs = [config for row in machine.successors(configs) for config in row]
        if runner:
            states = runner.step_all(states).flatten(0, 1)
            scores, cells = (
                runner.scores(states).cpu(),
                ((2 * states.clamp(-3, 3)).round() * mixer).sum(1).tolist(),
            )
        else:
            scores, cells = network.scores_or_nan(words), [None] * len(words)
        expected = _codes(machine, configs, head)
        margins = head.margins(CPU, scores, torch.from_numpy(expected)).numpy()
        if words.shape[1] >= task.min_length:
            wrong = usable & (network.codes_of(scores) != expected) & ~np.isnan(margins)
            found += map(tuple, words[wrong].tolist())
            usable &= ~wrong
        turns: dict[object, int] = {}
        ranked = []
        for i in np.argsort(margins, kind="stable").tolist():
            if usable[i]:
                turns[configs[i]] = turns.get(configs[i], 0) + 1  # each state of the machine gets its share
                ranked.append(((configs[i], cells[i]) in seen, turns[configs[i]], i))
                seen.add((configs[i], cells[i]))
        novel = [i for stale, _, i in sorted(ranked) if not stale][: width // 2]
        kept = list(dict.fromkeys([*novel, *(i for _, _, i in sorted(ranked, key=lambda r: r[1:]))]))[:width]
        words, configs, states = words[kept], [configs[i] for i in kept], states[kept] if runner else states
    return found


def _codes(machine: Machine, configs: list[Config], head: Head) -> np.ndarray:
    distinct = list(dict.fromkeys(configs))
    codes = dict(zip(distinct, map(head.code, machine.outputs(distinct))))
    return np.array([codes[config] for config in configs])
