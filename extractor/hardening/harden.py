"""Tunes a copy of the weights until its own limit is the machine that the network had learned."""

import math
from dataclasses import dataclass, replace

import numpy as np

from extractor.circuit.devices import reproducibly
from extractor.errors import TooLarge, UnsupportedModel, tolerating
from extractor.hardening.transitions import TransitionTable, transition_table
from extractor.hardening.tuning import Recipe, Tuner
from extractor.machines.sampling import random_words
from extractor.networks.copying import private_copy
from extractor.networks.network import Network
from extractor.querying.evidence import coded_along
from extractor.querying.limit_machine import SmallMachine, machine_vs_limit
from extractor.querying.task import Task
from extractor.verifying.verdict import Verdict

# The recipes and the sizes of the tests were chosen by trial.
FIRST = Recipe(steps=1600, ramp=1000, rate=0.02, noise=0.6)
FINITE_RECIPES = (FIRST, Recipe(2400, 1600, 0.03, 0.4), Recipe(2400, 1600, 0.01, 0.8))
COUNTER_RECIPES = (FIRST, replace(FIRST, cells="counting"), Recipe(1200, 600, 0.01, 1.0, 6, "free"))
QUICK = Recipe(steps=400, ramp=200, rate=0.02, noise=0.6)  # some seconds. It mends a limit that is nearly right
UNSETTLED_STEPS, PATIENCE = 40, 160  # of that: steps in which the limit gets worse, and that may bring no new low
WORK, OVERHEAD = 1.5e8, 25_000  # steps times (weights + OVERHEAD), over all recipes: under a minute on two cores
MOST_CODES, CODES_PER_TRANSITION = 3000, 4  # of a limit that is worth a proof: so many, and more for each transition
HIGHEST_CODE = 16  # a unit that gets higher is growing without bound
GUIDED_TESTS, RANDOM_TESTS, TEST_LENGTH = 200, 100, 48  # words that a limit with counters must get right
QUICK_STRIDE, QUICK_LENGTH = 3, 12  # the beginnings of a few of those come first, since most checks fail
STEPS_BETWEEN_PROOFS = 200


@dataclass(frozen=True)
class Hardened:
    network: Network
    verdict: Verdict  # the machine against the limit of `network`
    steps: int


def harden(task: Task, machine: SmallMachine, persistent: bool = True) -> Hardened | None:
    """None if it did not get there. It goes on for a proof, and settles for a check if it runs out of steps.

    Unless `persistent`, it has one short try, and gives that up once it makes no progress.
    """
    table = transition_table(machine, task.head)
    size = sum(weight.numel() for weight in task.network.module.parameters())
    allowed = max(int(WORK / (size + OVERHEAD)), FIRST.steps)
    recipes = COUNTER_RECIPES if machine.n_counters else FINITE_RECIPES
    tests = _counting_tests(task, machine) if machine.n_counters else None
    checked, total = None, 0
    for number, recipe in enumerate(recipes if persistent else [QUICK]):
        if checked or not size or allowed - total < recipe.ramp:
            break
        recipe = replace(recipe, steps=min(recipe.steps, allowed - total))
        tuner = Tuner(task, table, recipe, int(task.rng(f"hardening {number}").integers(2**62)))
        next_try, fewest, progressed = 0, math.inf, 0
        for step in tuner.train():
            if step < next_try:
                continue
            with reproducibly(tuner.xp.device):
                wrong = _wrong_words(tuner, *tests) if tests else int(not _closes(tuner, table))
            if step <= UNSETTLED_STEPS or wrong < fewest or not wrong:
                fewest, progressed = wrong, step
            elif not persistent and step - progressed >= PATIENCE:
                break
            if not wrong:
                found = _verified(task, tuner, machine, total + step, thorough=not checked)
                if found and found.verdict.status == "equal":
                    return found
                checked = checked or found
                next_try = step + STEPS_BETWEEN_PROOFS
        total += recipe.steps
    return checked


def _closes(tuner: Tuner, table: TransitionTable) -> bool:
    """Whether the tuned limit has only a few codes, each with the output of the state that it stands for."""
    runner = tuner.hard
    seen: set[tuple[bytes, int]] = set()
    states, configs = runner.start(), np.zeros(1, dtype=np.int64)
    if tuner.task.min_length == 0 and int(runner.codes(states)) != table.codes[0]:
        return False
    while len(configs) and len(seen) < MOST_CODES + CODES_PER_TRANSITION * table.following.size:
        states, configs = runner.step_all(states).flatten(0, 1), table.following[configs].ravel()
        wrong = (runner.xp.to_numpy(runner.codes(states)) != table.codes[configs]) & (configs >= 0)
        if wrong.any() or states.abs().max() > HIGHEST_CODE:
            return False
        rows = runner.xp.to_numpy(states + 0.0)  # the sum makes −0 into 0
        keys = {(row.tobytes(), q): i for i, (row, q) in enumerate(zip(rows, configs.tolist()))}
        new = [i for key, i in keys.items() if key not in seen and key[1] >= 0]
        seen.update(keys)
        states, configs = states[new], configs[new]
    return not len(configs)


def _counting_tests(task: Task, machine: SmallMachine) -> tuple[np.ndarray, np.ndarray]:
    rng = task.rng("hardening tests")
    guided = machine.guided_words(GUIDED_TESTS, TEST_LENGTH, rng)
    words = np.concatenate([guided, random_words(task.n_tokens, RANDOM_TESTS, TEST_LENGTH, rng)])
    return words, coded_along(task.head, machine, words)


def _wrong_words(tuner: Tuner, words: np.ndarray, codes: np.ndarray) -> int:
    """Among a few short ones, or among all if those are right."""
    for stride, length in ((QUICK_STRIDE, QUICK_LENGTH), (1, TEST_LENGTH)):
        some = words[::stride, :length]
        said = tuner.task.oracle.followed(some, tuner.hard.along(some))
        if wrong := (said != codes[::stride, : length + 1])[:, tuner.task.min_length :].any(1).sum():
            return int(wrong)
    return 0


def _verified(task: Task, tuner: Tuner, machine: SmallMachine, steps: int, thorough: bool) -> Hardened | None:
    """Trace the tuned module afresh, so that the verdict is about the very weights that the user gets."""
    module = private_copy(task.network.module)
    if steps:
        for name, weight in module.named_parameters():
            weight.detach().copy_(tuner.weights[name].detach())
    with tolerating(TooLarge, UnsupportedModel):
        network = task.network.with_module(module)
        if verdict := machine_vs_limit(replace(task, network=network), machine, thorough):
            return Hardened(network, verdict, steps)
    return None
