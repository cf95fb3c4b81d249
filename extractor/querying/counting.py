"""Tests how far a network counts."""

from __future__ import annotations

import numpy as np

from extractor.machines.counter import CounterMachine
from extractor.machines.walks import Walks
from extractor.querying.evidence import Evidence, confirmed_faults
from extractor.querying.task import Task, longest_call
from extractor.words import Symbols

STEPS_PER_COUNT = 8  # the most symbols that a walk may spend on each unit that it counts up and down
TAIL = 2  # symbols after the counters are back at zero
COUNTS = (range(1, 33), (64, 128, 256), (512, 1024, 2048))  # each group is one batch
TASTES, KEPT_TASTES = 16, 4  # ways to choose among like moves when winding counters: tried, and kept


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


def first_miscount(task: Task, machine: CounterMachine) -> tuple[int | None, int, list[Symbols]]:
    """The least n that fails, the greatest n tried, and a word that fails. Only words that the machine can tell from
    their neighbours by counting are tried, since two dead states agree at any length."""
    tastes = task.rng("counting").random((TASTES, 2, task.n_tokens))
    words, lengths = winding_words(machine, np.full(TASTES, 4), tastes, 64)
    working = {words[i, :length].tobytes(): i for i, length in enumerate(lengths.tolist()) if length}
    tastes = tastes[list(working.values())[:KEPT_TASTES]]

    def trial(counts: list[int]) -> dict[int, list[Symbols]]:
        """The faults at each of the counts that could be tested."""
        rows = np.repeat(counts, len(tastes))
        words, lengths = winding_words(machine, rows, np.tile(tastes, (len(counts), 1, 1)), 10**6)
        usable = (lengths > 0) & (lengths <= longest_call(task, int(lengths.max())))
        if not usable.any():
            return {}
        rows, words, lengths = rows[usable], words[usable, : lengths[usable].max()], lengths[usable]
        evidence, found = Evidence(task, task.truth), {n: list[Symbols]() for n in rows.tolist()}
        if task.network.steps:
            evidence.add_long(words, lengths)
        else:
            evidence.add(words, lengths)
        for n, word, wrong in zip(rows.tolist(), words.tolist(), evidence.wrong(machine)[0]):
            if wrong.any():
                found[n].append(tuple(word[: wrong.argmax()]))
        return found

    groups = [list(group) for group in (COUNTS if task.network.steps else COUNTS[:1])]
    right, failing, fault, between = 0, None, list[Symbols](), list[int]()
    while groups and len(tastes):
        for n, suspects in sorted(trial(groups.pop(0)).items()):
            if found := confirmed_faults(task, machine, suspects):
                failing, fault = n, found[:1]
                break
            right = n
        if failing:  # look between the two, until there is nothing left there or nothing more can be tested
            tried, between = between, list(range(right + 1, failing, (failing - right) // 16 + 1))
            groups = [between] if between and between != tried else []
    return failing, failing or right, fault
