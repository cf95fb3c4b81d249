"""Links counters with the units of a network that keep them."""

from dataclasses import replace

import numpy as np

from extractor.learning.counter_guesses import CounterUpdates, upright
from extractor.machines import CounterMachine, Machine
from extractor.machines.counter_guards import Update
from extractor.machines.sampling import random_words
from extractor.querying.task import Task

LIMIT_LENGTH = 40  # of the words on which a limit's cells are found. It never drifts, so they can be long
# These were chosen by trial.
CELL_WORDS, CELL_LENGTH, CELL_HEIGHT = 128, 24, 3  # a unit that gets so high on such words may be a counter
LEAST_SLOPE, LEAST_FIT = 0.25, 0.95  # of a cell that follows a counter. The fit is the share of variance explained


def counters_in_cells(task: Task) -> list[CounterUpdates]:
    """What each token most often does to each cell that goes both ways."""
    runner = task.oracle.runner
    if runner is None:
        return []
    words = random_words(task.n_tokens, CELL_WORDS, CELL_LENGTH, task.rng("cells"))
    states = runner.states_along(words)
    found = []
    for unit in np.flatnonzero(np.abs(states).max((0, 1)) > CELL_HEIGHT):
        before, after = states[:, :-1, unit].round(), states[:, 1:, unit].round()
        updates = [_usual_update(before[words == s], after[words == s]) for s in range(task.n_tokens)]
        if min(u.amount for u in updates) < 0 < max(u.amount for u in updates):
            found.append(upright(tuple(updates)))
    return list(dict.fromkeys(found))


def _usual_update(before: np.ndarray, after: np.ndarray) -> Update:
    """The commonest addition or reset, and an addition if they tie."""
    options = [(0, True, 0)]
    for keeps in (True, False):
        amounts, counts = np.unique(after - keeps * before, return_counts=True)
        if len(counts):
            options.append((counts.max(), keeps, int(amounts[counts.argmax()])))
    return Update(*max(options)[1:])


def slopes(states: np.ndarray, counters: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Regress each unit on the counters within groups. Gives the (counters, units) slopes, and each unit's fit."""
    group = np.unique(groups, return_inverse=True)[1]
    members = np.eye(group.max() + 1)[group]
    x, y = (v - (members.T @ v / members.sum(0)[:, None])[group] for v in (counters, states))
    fitted = np.linalg.lstsq(x, y, rcond=None)[0]
    return fitted, 1 - ((y - x @ fitted) ** 2).sum(0) / ((y**2).sum(0) + 1e-9)  # a constant unit has no variance


def with_cells(task: Task, machine: CounterMachine, length: int) -> CounterMachine:
    """The machine, with the units whose values follow each counter while it is not in a sink."""
    runner = task.oracle.runner
    if runner is None:
        return machine
    words = machine.guided_words(CELL_WORDS, length, task.rng("cells"))
    configs = machine.configs_along(words)[:, 1:]
    live = ~machine.is_sink[configs[..., 0]]
    if not live.any():
        return machine
    states = runner.states_along(words)[:, 1:]
    fitted, fit = slopes(states[live], configs[live][:, 1:], (configs[..., 0] * task.n_tokens + words)[live])
    follows = (np.abs(fitted) > LEAST_SLOPE) & (fit > LEAST_FIT)
    units = [[runner.circuit.units[u] for u in np.flatnonzero(row)] for row in follows]
    return CounterMachine.from_dict(machine.to_dict() | {"cells": dict(zip(machine.counters, units))})


def has_cells(machine: Machine) -> bool:
    """Whether any counter that it has is known to be kept by some unit."""
    return not isinstance(machine, CounterMachine) or all(machine.cells.get(name) for name in machine.counters)


def with_limit_cells(task: Task, machine: Machine) -> Machine:
    """`with_cells` in the network's limit, for a machine of any kind."""
    if not isinstance(machine, CounterMachine):
        return machine
    return with_cells(replace(task, of_limit=True), machine, LIMIT_LENGTH)
