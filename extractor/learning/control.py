"""Learns the finite control that goes with a given memory, by merging states."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from extractor.learning.modes import Modes
from extractor.learning.rpni import PrefixTree, Rows
from extractor.machines import Machine
from extractor.machines.sampling import all_words, exhaustive_length
from extractor.networks.oracles import NO_OUTPUT, Oracle
from extractor.querying.evidence import Evidence
from extractor.querying.firmness import Firmness

# These bound the search, and were chosen by trial.
MOST_CONTROL_STATES, MOST_ROUNDS = 14, 40
SEED_WORDS, NEW_WORDS = 64, 12  # short words that the tree starts with, and counterexamples taken in at each round
LEEWAY, SPREAD = 1, 8  # those are at most so much longer than the shortest, and are picked from so many times more
DOUBT_DELAY = 3  # a word on which the network is in doubt waits as if it were so much longer
LONGEST_READ = 64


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


class LabelledWords:
    """The evidence as it stands, in one array, with a column for each length."""

    def __init__(self, evidence: Evidence, firmness: Firmness, usual: int) -> None:
        self.task, self.usual = evidence.task, usual
        # Long words of data add little, and would make every row as long.
        width = min(max(batch.words.shape[1] for batch in evidence.batches), LONGEST_READ + self.task.min_length)

        def joined(arrays: Iterable[np.ndarray], columns: int, padding: int) -> np.ndarray:
            cut = (array[:, :columns] for array in arrays)
            return np.concatenate(
                [np.pad(a, ((0, 0), (0, columns - a.shape[1])), constant_values=padding) for a in cut]
            )

        batches = evidence.batches
        codes = joined((np.where(b.asked, b.codes, NO_OUTPUT) for b in batches), width + 1, NO_OUTPUT)
        is_new = joined((b.new for b in batches), width + 1, False)
        rows = is_new.any(1)
        self.words, self.codes = joined((b.words for b in batches), width, 0)[rows], codes[rows]
        # The distinct prefixes that have an output, and their places in an array that has a row for each length.
        self.rows, self.lengths = np.nonzero(is_new[rows] & (self.codes != NO_OUTPUT))
        self.places, self.due = self.lengths * len(self.words) + self.rows, self.codes[self.rows, self.lengths]
        firm = joined(map(firmness.along, batches), width + 1, False)[rows]
        self.lateness = np.arange(width + 1) + DOUBT_DELAY * ~firm

    def controls(self, memory: Memory, most_states: int) -> Iterator[Control]:
        """One for each round. Each round takes in a few counterexamples: the shortest, and the firmest, so that a
        network's drift comes in last."""
        tree, (letters, regions) = self._seed_tree(memory), memory.read(self.words)
        columns, seen = letters.T.copy(), regions[self.rows, self.lengths]
        states = np.zeros(regions.shape[::-1], dtype=np.int64)
        for _ in range(MOST_ROUNDS):
            self.task.budget.tick(f"looking for a machine with {memory}")
            merged = tree.merged(most_states, self.usual, memory.modes.table)
            if merged is None:
                return
            steps, says = _tables(*merged, memory, self.usual)
            for t, column in enumerate(columns):
                states[t + 1] = steps.take(states[t] * steps.shape[1] + column)
            wrong = np.flatnonzero(says.take(states.take(self.places) * says.shape[1] + seen) != self.due)
            rows, lengths = self.rows[wrong], self.lengths[wrong]
            yield Control(*merged, len(rows), len(tree.children) * MOST_CONTROL_STATES)
            if not len(rows):
                return
            lateness = self.lateness[rows, lengths]
            soonest = np.flatnonzero(lateness <= lateness.min() + LEEWAY)
            soonest = soonest[lateness[soonest].argsort(kind="stable")][: SPREAD * NEW_WORDS]
            for i in soonest[:: len(soonest) // NEW_WORDS + 1]:  # neighbours often share their mistake
                row = rows[i]
                tree.add(letters[row, : lengths[i]].tolist(), regions[row].tolist(), self.codes[row].tolist())

    def _seed_tree(self, memory: Memory) -> PrefixTree:
        task, tree = self.task, PrefixTree()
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
