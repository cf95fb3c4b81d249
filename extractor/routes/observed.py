"""The simplest machine that explains the network itself, at N = 1: finite, or else with counters."""

from __future__ import annotations

from dataclasses import replace

from extractor.machines.counter import CounterMachine
from extractor.routes.cells import counters_in_cells, with_cells
from extractor.routes.counter_learner import COUNTER_COST, CounterLearner
from extractor.routes.observer import Observation, Observer
from extractor.routes.task import Task


def observe(task: Task) -> Observation:
    observer = Observer(task)
    deep = observer.first_look()
    if deep or not observer.clearly_finite:
        counting = _counting(task, observer)
        if counting:
            return counting
    while deep:
        deep = observer.lengthen()
    return observer.conclude()


def _counting(task: Task, observer: Observer) -> Observation | None:
    """A counter machine, if one explains longer words too, and better than any finite machine of its cost."""
    finite = observer.best()
    rival = Observer(task)
    rival.lengthen(learn=False)
    found = CounterLearner(rival.evidence, rival.length, counters_in_cells(task)).learn(
        8 * observer.score(finite) + 4 * COUNTER_COST
    )
    if found is None or rival.score(rival.settle()) <= found.score:
        return None
    faults = rival.faults(found.machine)
    if faults and rival.is_sharp(found.machine, faults) and rival.mend(faults, 200) is not None:
        return rival.conclude()  # it counts to a fixed depth, and means to
    assert isinstance(found.machine, CounterMachine)
    found = replace(found, machine=with_cells(task, found.machine, rival.length))
    return Observation(found.machine, True, rival.length, (*rival.candidates(), found))
