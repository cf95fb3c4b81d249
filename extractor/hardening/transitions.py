"""A machine, laid out as the finite table of configurations from which hardening draws its examples."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from extractor.circuit.runner import Framing
from extractor.machines.base import Machine

MOST_CONFIGS = 3000
HIGHEST_COUNT = 8  # by when tanh no longer tells one count from the next


@dataclass(frozen=True)
class Lesson:
    table: np.ndarray  # (configurations, tokens): the next one, or -1 where the lesson does not go
    codes: np.ndarray  # the output of each
    counters: np.ndarray  # (configurations, counters)
    groups: np.ndarray  # equal for the same state with the same signs of the counters
    live: np.ndarray  # not in a sink
    words: list[tuple[int, ...]]  # a shortest word to each


def lesson_of(machine: Machine, framing: Framing) -> Lesson:
    number, configs, rows = {machine.start: 0}, [machine.start], []
    words: list[tuple[int, ...]] = [()]
    for place, config in enumerate(configs):
        row, output = [], machine.output(config)
        for symbol, token in enumerate(machine.alphabet):
            following = machine.advance(config, symbol)
            far = machine.n_counters and (max(map(abs, following[1])) > HIGHEST_COUNT or len(configs) > MOST_CONFIGS)
            forbidden = isinstance(output, frozenset) and token not in output
            if following not in number and not far and not forbidden:
                number[following] = len(configs)
                configs.append(following)
                words.append((*words[place], symbol))
            row.append(-1 if forbidden else number.get(following, -1))
        rows.append(row)
    states = np.array([config[0] if machine.n_counters else config for config in configs])
    counters = np.array([config[1] if machine.n_counters else () for config in configs], dtype=float)
    groups = np.unique(np.column_stack([states, np.sign(counters)]), axis=0, return_inverse=True)[1].ravel()
    codes = np.array([framing.head.code(label) for label in machine.outputs(configs)])
    return Lesson(np.array(rows), codes, counters, groups, ~np.isin(states, list(getattr(machine, "sinks", ()))), words)
