"""Tunes a copy of the weights until its own limit is the machine that the network had learned."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch

from extractor.errors import TimedOut, TooLarge, UnsupportedModel
from extractor.hardening.transitions import Lesson, lesson_of
from extractor.hardening.tuning import Recipe, Tuner
from extractor.machines.counter import CounterMachine
from extractor.machines.sampling import random_words
from extractor.networks.network import Network
from extractor.networks.opening import private_copy
from extractor.querying.evidence import coded_along
from extractor.querying.limit_machine import Small, machine_vs_limit
from extractor.querying.task import Task
from extractor.verifying.verdict import Verdict

FIRST = Recipe(1600, 1000, 0.02, 0.6)
FINITE_RECIPES = (FIRST, Recipe(2400, 1600, 0.03, 0.4), Recipe(2400, 1600, 0.01, 0.8))
COUNTER_RECIPES = (FIRST, replace(FIRST, cells="counting"), Recipe(1200, 600, 0.01, 1.0, 6, "free"))
WORK = 1.5e8  # steps times (weights + OVERHEAD), over all recipes: under a minute on two cores
OVERHEAD = 25_000
MOST_CODES = 3000
STEPS_BETWEEN_PROOFS = 200


@dataclass(frozen=True)
class Hardened:
    network: Network
    verdict: Verdict  # the machine against the limit of `network`
    steps: int


def harden(task: Task, machine: Small, persistent: bool = True) -> Hardened | None:
    """None if it did not get there. It goes on for a proof, and settles for a check if it runs out of steps."""
    lesson, total = lesson_of(machine, task.network.framing), 0
    size = sum(weight.numel() for weight in task.network.module.parameters())
    allowed = max(int(WORK / (size + OVERHEAD)), FIRST.steps)
    checked = None
    for number, recipe in enumerate(COUNTER_RECIPES if machine.n_counters else FINITE_RECIPES):
        if checked or (number and not persistent) or not size or allowed - total < recipe.ramp:
            break
        recipe = replace(recipe, steps=min(recipe.steps, allowed - total))
        tuner, next_try = Tuner(task, lesson, recipe, int(task.rng(f"hardening {number}").integers(2**62))), 0
        tests = _counting_tests(task, machine) if isinstance(machine, CounterMachine) else None
        for step in tuner.train():
            if step < next_try or not (_passes(tuner, *tests) if tests else _closes(tuner, lesson)):
                continue
            found, next_try = (
                _verified(task, tuner, machine, total + step, thorough=not checked),
                step + STEPS_BETWEEN_PROOFS,
            )
            if found and found.verdict.status == "equal":
                return found
            checked = checked or found
        total += recipe.steps
    return checked


def _closes(tuner: Tuner, lesson: Lesson) -> bool:
    """Whether the tuned limit has only a few codes, each with the output of the state that it stands for."""
    runner = tuner.hard
    seen: set[tuple[bytes, int]] = set()
    states, configs = runner.start(), np.zeros(1, dtype=np.int64)
    if tuner.task.min_length == 0 and int(runner.codes(states)) != lesson.codes[0]:
        return False
    while len(configs) and len(seen) < MOST_CODES + 4 * lesson.table.size:
        states, configs = runner.step_all(states).flatten(0, 1), lesson.table[configs].ravel()
        if (
            (runner.xp.to_numpy(runner.codes(states)) != lesson.codes[configs]) & (configs >= 0)
        ).any() or states.abs().max() > 16:
            return False
        keys = {
            (row.tobytes(), q): i for i, (row, q) in enumerate(zip(runner.xp.to_numpy(states + 0.0), configs.tolist()))
        }
        new = [i for key, i in keys.items() if key not in seen and key[1] >= 0]
        seen.update(keys)
        states, configs = states[new], configs[new]
    return not len(configs)


def _counting_tests(task: Task, machine: CounterMachine) -> tuple[np.ndarray, np.ndarray]:
    rng = task.rng("hardening tests")
    words = np.concatenate([machine.sample(200, 48, rng), random_words(task.n_tokens, 100, 48, rng)])
    return words, coded_along(task, machine, words)


def _passes(tuner: Tuner, words: np.ndarray, codes: np.ndarray) -> bool:
    """The beginnings of a few words come first, since most checks fail."""

    def right(words: np.ndarray, codes: np.ndarray) -> bool:
        said = tuner.task.oracle.followed(words, tuner.hard.along(words))
        return bool((said == codes)[:, tuner.task.min_length :].all())

    return right(words[::3, :12], codes[::3, :13]) and right(words, codes)


def _verified(task: Task, tuner: Tuner, machine: Small, steps: int, thorough: bool) -> Hardened | None:
    """Trace the tuned module afresh, so that the verdict is about the very weights that the user gets."""
    module = private_copy(task.network.module)
    with torch.no_grad():
        for name, weight in module.named_parameters() if steps else ():
            weight.copy_(tuner.weights[name])
    try:
        network = task.network.with_module(module)
        verdict = machine_vs_limit(replace(task, network=network), machine, thorough)
    except TimedOut:
        raise
    except (TooLarge, UnsupportedModel):
        return None
    return Hardened(network, verdict, steps) if verdict else None
