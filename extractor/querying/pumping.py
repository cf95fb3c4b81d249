"""Long test words that go round a machine's cycles, or wind its counters far up and down again."""

from __future__ import annotations

import numpy as np

from extractor.budget import keep_time
from extractor.machines.base import Machine
from extractor.machines.counter import Config, CounterMachine
from extractor.machines.crawl import Crawl, ancestors, one_by_one
from extractor.machines.sampling import random_words
from extractor.machines.walks import Walks

Lasso = tuple[tuple[int, ...], tuple[int, ...]]  # a word that leads to a cycle, and the cycle
WALKS, WALK_LENGTH = 64, 24
STEPS_PER_COUNT = 8  # the most symbols that a walk may spend on each unit that it counts up and down
FAR_COUNT = 4  # how far past its number of states a machine must count, since it could hold so much in those
MOST_CONFIGS = 5000
TAIL = 2  # symbols after the counters are back at zero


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


def counts_far(machine: CounterMachine) -> bool:
    """Whether the output can still go either way once a counter is high. If not, the machine is really finite."""
    step = machine.largest_update
    high = (machine.n_states + FAR_COUNT) * max(step, 1) + max(machine.bounds)

    def successors(config: Config) -> list[Config]:
        near = max(map(abs, config[1])) <= high + 2 * step
        return machine.successors([config])[0] if near and config[0] not in machine.sinks else []

    search = Crawl([machine.start], one_by_one(successors), MOST_CONFIGS)
    rows = search.finish()
    if not search.complete:
        return True
    outputs = machine.outputs(search.nodes)
    leading_to = [ancestors(rows, (i for i, own in enumerate(outputs) if own == label)) for label in machine.labels]
    far = (i for i, (_, counters) in enumerate(search.nodes) if max(map(abs, counters)) >= high)
    return any(sum(i in sources for sources in leading_to) > 1 for i in far)


def winding_words(
    machine: CounterMachine, counts: np.ndarray, tastes: np.ndarray, longest: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each count n, a walk that raises the counters n times and brings them back to zero, as aⁿbⁿ does.

    Where moves are alike, a walk takes the token that its `tastes` (walks, 2, tokens) rank highest, going up and
    going down. Gives the words and their lengths. The length is 0 where the walk shows nothing about counting: it
    died, or did not come back, or the machine's output never changed on the way down.
    """
    walks = Walks(machine, len(counts))
    left, ends, telling = counts.copy(), np.zeros_like(counts), np.zeros(len(counts), dtype=bool)
    codes = machine.codes_of(walks.configs)
    for t in range(min(STEPS_PER_COUNT * (int(counts.max()) + TAIL), longest)):
        rise, dead = walks.look()
        down, back = left <= 0, ends > 0
        # Tastes are below 1, so they only break ties: staying alive comes first, and then the direction.
        merit = np.where(down[:, None], tastes[:, 1] - 2 * rise, tastes[:, 0] + 2 * rise) - 8 * dead
        symbols = merit.argmax(1)
        if walks.taken:  # past zero, half of the walks overshoot with their last token
            symbols = np.where(back & (tastes[:, 0, 0] < 0.5), walks.taken[-1], symbols)
        walks.take(symbols)
        before, codes = codes, machine.codes_of(walks.configs)
        alive = ~dead[walks.rows, symbols]
        left -= rise[walks.rows, symbols] > 0
        telling |= down & alive & (codes != before) & (~back | (t < ends))
        ends[down & ~back & alive & (walks.heights == 0)] = t + 1 + TAIL
        if (np.where(ends > 0, ends <= t + 1, ~alive)).all():
            break
    return walks.words, np.where(telling, np.minimum(ends, len(walks.taken)), 0)
