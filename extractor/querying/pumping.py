"""Long test words that go round a machine's cycles, or wind its counters far up and down again."""

from __future__ import annotations

import numpy as np

from extractor.budget import keep_time, paced
from extractor.machines.base import Machine
from extractor.machines.counter import Config, CounterMachine
from extractor.machines.sampling import leading_words, random_words

Lasso = tuple[tuple[int, ...], tuple[int, ...]]  # a word that leads to a cycle, and the cycle
WALKS, WALK_LENGTH = 64, 24
STEPS_PER_COUNT = 8  # the most symbols that a walk may spend on each unit that it counts up and down
FAR_COUNT = 4  # how far past its number of states a machine must count, since it could hold so much in those
MOST_CONFIGS = 5000
TAIL = 2  # symbols after the counters are back at zero


def lassos(machine: Machine, length: int, rng: np.random.Generator) -> list[Lasso]:
    """Cycles that walks of the machine go round, and runs of one token. The shortest and the nearest come first."""
    length = min(length, WALK_LENGTH)
    led, uniform = leading_words(machine, WALKS, length, rng), random_words(len(machine.alphabet), WALKS, length, rng)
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
    step = max(abs(u.amount) for row in machine.edges for edges in row for edge in edges for u in edge.updates)
    high = (machine.n_states + FAR_COUNT) * max(step, 1) + max(abs(test.bound) for test in machine.tests)
    configs, sources = [machine.start], {machine.start: list[Config]()}
    for config in paced(configs):
        if len(configs) > MOST_CONFIGS:
            return True
        if config[0] not in machine.sinks and max(map(abs, config[1])) <= high + 2 * step:
            for following in machine.successors([config])[0]:
                if following not in sources:
                    configs.append(following)
                sources.setdefault(following, []).append(config)
    ahead = {config: {machine.output(config)} for config in configs}  # the outputs that can follow
    waiting = list(configs)
    while waiting:
        config = waiting.pop()
        for source in sources[config]:
            if not ahead[config] <= ahead[source]:
                ahead[source] |= ahead[config]
                waiting.append(source)
    return any(len(outputs) > 1 and max(map(abs, config[1])) >= high for config, outputs in ahead.items())


def winding_words(
    machine: CounterMachine, counts: np.ndarray, tastes: np.ndarray, longest: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each count n, a walk that raises the counters n times and brings them back to zero, as aⁿbⁿ does.

    Where moves are alike, a walk takes the token that its `tastes` (walks, 2, tokens) rank highest, going up and
    going down. Gives the words and their lengths. The length is 0 where the walk shows nothing about counting: it
    died, or did not come back, or the machine's output never changed on the way down.
    """
    n_tokens, rows = len(machine.alphabet), np.arange(len(counts))
    dead = np.isin(np.arange(machine.n_states), list(machine.sinks))
    configs = np.zeros((len(counts), 1 + machine.n_counters), dtype=np.int64)
    left, ends, telling = counts.copy(), np.zeros_like(counts), np.zeros(len(counts), dtype=bool)
    codes, columns = machine.codes_of(configs), list[np.ndarray]()
    for t in range(min(STEPS_PER_COUNT * (int(counts.max()) + TAIL), longest)):
        keep_time()
        following = machine.advance_all(configs.repeat(n_tokens, 0), np.tile(np.arange(n_tokens), len(counts)))
        following = following.reshape(len(counts), n_tokens, -1)
        rise = np.sign(np.abs(following[..., 1:]).sum(-1) - np.abs(configs[:, None, 1:]).sum(-1))
        down, back = left <= 0, ends > 0
        merit = np.where(down[:, None], tastes[:, 1] - 2 * rise, tastes[:, 0] + 2 * rise) - 8 * dead[following[..., 0]]
        symbols = merit.argmax(1)
        if columns:  # past zero, some walks overshoot with their last token
            symbols = np.where(back & (tastes[:, 0, 0] < 0.5), columns[-1], symbols)
        columns.append(symbols)
        configs, before = following[rows, symbols], codes
        codes, alive = machine.codes_of(configs), ~dead[configs[:, 0]]
        left -= rise[rows, symbols] > 0
        telling |= down & alive & (codes != before) & (~back | (t < ends))
        ends[down & ~back & alive & ~configs[:, 1:].any(1)] = t + 1 + TAIL
        if (np.where(ends > 0, ends <= t + 1, ~alive)).all():
            break
    return np.array(columns, dtype=np.int64).T, np.where(telling, np.minimum(ends, len(columns)), 0)
