"""Tests how far a network counts, on words that raise a machine's counters or stack n times and empty them again."""

import numpy as np

from extractor.machines import Machine
from extractor.machines.walks import Walks
from extractor.querying.evidence import Evidence, confirmed_faults
from extractor.querying.task import Task
from extractor.words import Symbols

Counts = range | tuple[int, ...]
# These bound time, and were chosen by trial.
COUNTS = (range(1, 33), (64, 128, 256), (512, 1024, 2048))  # each group is one batch
GAP_COUNTS = 16  # tried at once between a count that is right and one that fails
TRIED_PREFERENCES, KEPT_PREFERENCES, TRIAL_COUNT = 16, 4, 4  # those are kept that give distinct words for this n
STEPS_PER_COUNT = 8  # the most symbols that a walk may spend on each unit that it counts up and down
STACK_JITTER = 0.9  # added to preferences at random, and too little to outweigh the direction
MOST_CLOSINGS = 8  # tokens that are tried for the last pop
PAST_ZERO = 2  # symbols after the counters are back at zero


def first_miscount(task: Task, machine: Machine) -> tuple[int | None, int, list[Symbols]]:
    """The least n that fails, the greatest n tried, and a word that fails."""
    preferences = task.rng("counting").random((TRIED_PREFERENCES, 2, task.n_tokens))
    words, lengths = counting_words(machine, np.full(TRIED_PREFERENCES, TRIAL_COUNT), preferences)
    working = {words[i, :length].tobytes(): i for i, length in enumerate(lengths.tolist()) if length}
    preferences = preferences[list(working.values())[:KEPT_PREFERENCES]]
    groups: list[Counts] = list(COUNTS[: 3 if machine.n_counters else 2] if task.network.steps else COUNTS[:1])
    right, failing, faults = 0, None, list[Symbols]()
    while groups and len(preferences):
        counts = groups.pop(0)
        for n, suspects in _suspects(task, machine, counts, preferences).items():
            if found := confirmed_faults(task, machine, suspects):
                failing, faults = n, found
                break
            right = n
        if failing:  # look between the two, until there is nothing left there or nothing more can be tested
            between = range(right + 1, failing, (failing - right) // GAP_COUNTS + 1)
            groups = [between] if between and between != counts else []
    return failing, failing or right, faults[:1]


def _suspects(task: Task, machine: Machine, counts: Counts, prefers: np.ndarray) -> dict[int, list[Symbols]]:
    """The counterexamples at each of the counts that could be tested."""
    rows = np.repeat(counts, len(prefers))
    words, lengths = counting_words(machine, rows, np.tile(prefers, (len(counts), 1, 1)))
    usable = (lengths > 0) & (lengths <= task.longest_call(int(lengths.max())))
    if not usable.any():
        return {}
    rows, words, lengths = rows[usable], words[usable, : lengths[usable].max()], lengths[usable]
    if not machine.n_counters:
        rows, words, lengths = _with_wrong_closings(rows, words, lengths, task.n_tokens)
    evidence = Evidence(task, task.truth)
    evidence.add(words, lengths, long=task.network.steps)
    found: dict[int, list[Symbols]] = {n: [] for n in rows.tolist()}
    for n, word, wrong in zip(rows.tolist(), words.tolist(), evidence.wrong(machine)[0]):
        if wrong.any():
            found[n].append(tuple(word[: wrong.argmax()]))
    return found


def _with_wrong_closings(rows: np.ndarray, words: np.ndarray, lengths: np.ndarray, n_tokens: int) -> list[np.ndarray]:
    """Also with other tokens for the last pop, which a network that only counts would let pass."""
    others = min(n_tokens, MOST_CLOSINGS)
    rows, words, lengths = (array.repeat(others, 0) for array in (rows, words, lengths))
    places = np.arange(len(words)), lengths - PAST_ZERO - 1
    words[places] = (words[places] + places[0] % others) % n_tokens
    return [rows, words, lengths]


def counting_words(machine: Machine, counts: np.ndarray, prefers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each count n, a walk that raises the counters n times and brings them back to zero, as aⁿbⁿ does.

    A walk breaks ties by what it `prefers` (walks, 2, tokens), going up and going down. Gives the words and their
    lengths. The length is 0 where the walk shows nothing about counting: it died, and two dead states agree at any
    length; or it did not come back; or the machine's output never changed on the way down.
    """
    walks = Walks(machine, len(counts))
    left, ends, telling = counts.copy(), np.zeros_like(counts), np.zeros(len(counts), dtype=bool)
    outputs, rng = walks.outputs(), np.random.default_rng(0)
    for t in range(STEPS_PER_COUNT * (int(counts.max()) + PAST_ZERO)):
        rise, dead = walks.look()
        down, back = left <= 0, ends > 0
        # Preferences are below 1, so these weights put staying alive first, and then the direction.
        merit = np.where(down[:, None], prefers[:, 1] - 2 * rise, prefers[:, 0] + 2 * rise) - 8 * dead
        if not machine.n_counters:  # a stack of one symbol would only be a counter
            merit = merit + STACK_JITTER * rng.random(merit.shape)
        symbols = merit.argmax(1)
        if walks.taken:  # past zero, half of the walks overshoot with their last token
            symbols = np.where(back & (prefers[:, 0, 0] < 1 / 2), walks.taken[-1], symbols)
        heights = walks.heights
        walks.take(symbols)
        before, outputs = outputs, walks.outputs()
        alive = ~dead[walks.rows, symbols]
        left -= walks.heights > heights
        telling |= down & alive & (outputs != before) & (~back | (t < ends))
        ends[down & ~back & alive & (walks.heights == 0)] = t + 1 + PAST_ZERO
        if (np.where(ends > 0, ends <= t + 1, ~alive)).all():
            break
    return walks.words, np.where(telling, np.minimum(ends, len(walks.taken)), 0)
