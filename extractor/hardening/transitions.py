"""A machine, laid out as the finite table of configurations from which hardening draws its examples."""

import math
from dataclasses import dataclass

import numpy as np

from extractor.circuit import Head
from extractor.machines import Machine
from extractor.machines.base import Config
from extractor.machines.crawl import NOWHERE, Crawl, one_by_one
from extractor.words import Symbols

MOST_COUNTING_NODES = 3002  # of the search through a machine with counters. It bounds memory
HIGHEST_COUNT = 8  # by when tanh no longer tells one count from the next


@dataclass(frozen=True)
class TransitionTable:
    following: np.ndarray  # (configurations, tokens): the next one, or NOWHERE if the table does not go there
    codes: np.ndarray  # the output of each
    counters: np.ndarray  # (configurations, counters)
    groups: np.ndarray  # equal for the same state with the same signs of the counters
    live: np.ndarray  # not in a sink
    words: list[Symbols]  # a shortest word to each


def transition_table(machine: Machine, head: Head) -> TransitionTable:
    def counters_of(config: Config) -> tuple[int, ...]:
        return config[1] if machine.n_counters else ()

    def move(config: Config, symbol: int) -> Config:
        """None stands for all that is left out: high counts, and what follows a token that was not predicted."""
        output = frozenset() if config is None else machine.output(config)
        if isinstance(output, frozenset) and machine.alphabet[symbol] not in output:
            return None
        following = machine.advance(config, symbol)
        return following if all(abs(count) <= HIGHEST_COUNT for count in counters_of(following)) else None

    moves = one_by_one(lambda config: [move(config, symbol) for symbol in range(len(machine.alphabet))])
    search = Crawl([None, machine.start], moves, MOST_COUNTING_NODES if machine.n_counters else math.inf)
    following = np.maximum(np.array(search.finish()[1:]) - 1, NOWHERE)  # the numbers close up without None
    configs = search.nodes[1:]
    states = np.array(list(map(machine.state_of, configs)))
    counters = np.array(list(map(counters_of, configs)), dtype=float)
    groups = np.unique(np.column_stack([states, np.sign(counters)]), axis=0, return_inverse=True)[1].ravel()
    codes = np.array([head.code(label) for label in machine.outputs(configs)])
    return TransitionTable(following, codes, counters, groups, ~machine.is_sink[states], search.paths()[1:])
