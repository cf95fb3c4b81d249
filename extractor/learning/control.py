"""Learns the finite control that goes with a given memory, by merging states."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from extractor.learning.modes import Modes
from extractor.learning.rpni import PrefixTree, Rows
from extractor.machines import Machine
from extractor.machines.sampling import all_words, exhaustive_length
from extractor.networks.oracles import NO_OUTPUT, Oracle
from extractor.querying.evidence import Evidence, earliest_wrong_rows

# These bound the search, and were chosen by trial.
MOST_CONTROL_STATES, MOST_ROUNDS = 14, 25
SEED_WORDS, NEW_WORDS = 64, 12  # short words that the tree starts with, and counterexamples taken in at each round
Labelled = tuple[np.ndarray, np.ndarray, np.ndarray]  # for some words: letters, and each prefix's region and output


class Memory(Protocol):
    """Counters or a stack, which the tokens alone drive. The control sees which of a few regions it is in.

    A letter is a token together with what the control sees as it reads it: region × tokens + token.
    """

    modes: Modes
    n_regions: int
    size: int  # in counters

    def read(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The letters, and the region after each of length + 1 prefixes."""

    def machine(self, oracle: Oracle, transitions: Rows, outputs: Rows, usual: int) -> Machine | None:
        """None if the control makes no use of the memory."""


class Control(NamedTuple):
    transitions: Rows
    outputs: Rows
    wrong: int  # prefixes in the evidence
    work: int  # that it took: nodes of the tree times states tried


def controls(evidence: Evidence, memory: Memory, most_states: int, usual: int) -> Iterator[Control]:
    """One for each round. Each round takes in the shortest counterexamples, so that a network's drift comes last."""
    task, tree = evidence.task, _seed_tree(evidence, memory)
    samples = [(*memory.read(b.words), np.where(b.asked, b.codes, NO_OUTPUT)) for b in evidence.batches]
    for _ in range(MOST_ROUNDS):
        task.budget.tick(f"looking for a machine with {memory}")
        merged = tree.merged(most_states, usual, memory.modes.table)
        if merged is None:
            return
        steps, says = _tables(*merged, memory, usual)
        wrong = [_wrong(steps, says, sample) for sample in samples]
        yield Control(*merged, sum(int(u.sum()) for u in wrong), len(tree.children) * MOST_CONTROL_STATES)
        found = [(int(u[row].argmax()), b, int(row)) for b, u in enumerate(wrong) for row in _spread_rows(u)]
        if not found:
            return
        longest = max(min(found)[0], task.first_length)
        for length, b, row in sorted(error for error in found if error[0] <= longest)[:NEW_WORDS]:
            letters, regions, codes = (column[row].tolist() for column in samples[b])
            tree.add(letters[:length], regions, codes)


def _seed_tree(evidence: Evidence, memory: Memory) -> PrefixTree:
    task, tree = evidence.task, PrefixTree()
    words = all_words(task.n_tokens, exhaustive_length(task.n_tokens, SEED_WORDS, task.first_length))
    codes = task.oracle.codes_along(words).copy()
    codes[:, : task.min_length] = NO_OUTPUT
    for labelled in zip(*(column.tolist() for column in (*memory.read(words), codes))):
        tree.add(*labelled)
    return tree


def _tables(transitions: Rows, outputs: Rows, memory: Memory, usual: int) -> tuple[np.ndarray, np.ndarray]:
    """As arrays, with one more state, which has no output, for whatever was never seen."""
    lost = len(transitions)
    steps = np.full((lost + 1, memory.n_regions * memory.modes.n_tokens), lost)
    says = np.full((lost + 1, memory.n_regions), NO_OUTPUT)
    for q, (row, seen) in enumerate(zip(transitions, outputs)):
        steps[q, list(row)], says[q, list(seen)] = list(row.values()), list(seen.values())
        if q and set(row.values()) == {q} and set(seen.values()) == {usual}:
            steps[q], says[q] = q, usual
    return steps, says


def _wrong(steps: np.ndarray, says: np.ndarray, sample: Labelled) -> np.ndarray:
    """Where the control is wrong, or does not know."""
    letters, regions, codes = sample
    states = np.zeros(regions.shape[::-1], dtype=np.int64)
    for t, column in enumerate(letters.T):
        states[t + 1] = steps[states[t], column]
    return (says[states.T, regions] != codes) & (codes != NO_OUTPUT)


def _spread_rows(wrong: np.ndarray) -> np.ndarray:
    """Rows whose first mistake comes soonest, spread out since neighbours often share it."""
    rows = earliest_wrong_rows(wrong, NEW_WORDS)
    return rows[:: len(rows) // NEW_WORDS + 1]
