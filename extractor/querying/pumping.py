"""Long test words that go round a machine's cycles, or wind its counters far up and down again."""

from __future__ import annotations

import numpy as np

from extractor.budget import keep_time
from extractor.machines.base import Machine
from extractor.machines.sampling import random_words
from extractor.querying.evidence import Evidence, confirmed_faults
from extractor.querying.task import Task, longest_call
from extractor.words import Symbols

Lasso = tuple[tuple[int, ...], tuple[int, ...]]  # a word that leads to a cycle, and the cycle
WALKS, WALK_LENGTH = 64, 24
PUMPS = ((192, 384), (24, 4096))  # how many cycles are pumped to what length: many some way, and then a few far
PUMP_PRODUCTS, LEAST_CYCLES = 2**34, 6  # a large model gets fewer: symbols times weights, for about a second
TAIL_LENGTH = 32


def lassos(machine: Machine, length: int, rng: np.random.Generator) -> list[Lasso]:
    """Cycles that walks of the machine go round, and runs of one token. The shortest and the nearest come first."""
    length = min(length, WALK_LENGTH)
    led, uniform = machine.sample(WALKS, length, rng), random_words(len(machine.alphabet), WALKS, length, rng)
    words = [tuple(word) for word in np.concatenate([led, uniform]).tolist()]
    found: dict[object, Lasso] = {}
    configs = [machine.start] * len(words)
    met: list[dict[object, int]] = [{} for _ in words]
    for t in range(length):
        keep_time()
        for word, config, seen in zip(words, configs, met):
            found.setdefault((config, word[t : t + 1]), (word[:t], word[t : t + 1]))
            if config in seen:
                found.setdefault((config, word[seen[config] : t]), (word[: seen[config]], word[seen[config] : t]))
            seen[config] = t
        configs = [machine.advance(config, word[t]) for config, word in zip(configs, words)]
    # A short piece repeated comes round to a cycle too, though it may take several turns to.
    pieces = [(word[: i % 4], word[i % 4 :][: 2 + i % 5]) for i, word in enumerate(words) if length >= 8]
    return sorted(dict.fromkeys([*found.values(), *pieces]), key=lambda lasso: (len(lasso[1]), len(lasso[0])))


def pumped_words(chosen: list[Lasso], length: int) -> np.ndarray:
    return np.array([(stem + cycle * (length // len(cycle) + 1))[:length] for stem, cycle in chosen], dtype=np.int64)


def pumped_faults(task: Task, machine: Machine, searched: int) -> tuple[list[Symbols], int]:
    """Drift adds up along a cycle, and random words leave every cycle soon. Gives the length reached as well."""
    rng, reached = task.rng("pumping"), 0
    cycles = lassos(machine, searched, rng)
    for most, wanted in PUMPS:
        length = longest_call(task, wanted)
        if length <= max(searched, reached):
            continue
        count = min(most, max(PUMP_PRODUCTS // (length * max(task.network.n_weights, 1)), LEAST_CYCLES))
        others = cycles[count * 2 // 3 :]
        chosen = cycles[: count * 2 // 3] + [others[i] for i in rng.permutation(len(others))[: count // 3]]
        tail = min(length // 16, TAIL_LENGTH)  # drift may show only once a word leaves its cycle
        words = np.hstack([pumped_words(chosen, length - tail), machine.sample(len(chosen), tail, rng)])
        evidence = Evidence(task, task.truth)
        evidence.add_long(words)
        if not evidence.batches[0].asked.any():
            break
        reached = length
        if found := confirmed_faults(task, machine, evidence.counterexamples(machine)):
            skipped = np.flatnonzero(~evidence.batches[0].asked[0, task.min_length : len(found[0])])
            return [*found, _first_along(task, machine, found[0], searched)] if len(skipped) else found, reached
    return [], reached


def _first_along(task: Task, machine: Machine, fault: Symbols, right: int) -> Symbols:
    """Where only some prefixes were asked, halve the gap between a length that is right and one that is wrong."""
    wrong = len(fault)
    while wrong - right > 1:
        middle = (right + wrong) // 2
        if found := confirmed_faults(task, machine, [fault[: middle - 1], fault[:middle]]):
            wrong = len(found[0])
        else:
            right = middle
    return fault[:wrong]
