"""Angluin's L*, with its table filled a batch at a time, and with Rivest and Schapire's use of counterexamples."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import torch

from extractor.budget import keep_time
from extractor.circuit.torch_backend import Batches
from extractor.machines import FiniteMachine
from extractor.networks.oracles import NO_OUTPUT
from extractor.querying.evidence import Evidence, grouped
from extractor.querying.task import Task
from extractor.words import Symbols

VALUES_PER_BATCH = 2**20  # of hidden state. It bounds memory
REFINING_WORDS = 8  # of the shortest counterexamples, tried first so as to add few suffixes. Chosen by trial
STEPS_BEYOND = 2  # that test words should be able to take from every state
# Limits on the table, which keep it to some seconds and some hundreds of MB.
MOST_TABLE_STATES, MOST_TABLE_ROWS, MOST_TABLE_CELLS = 2000, 50_000, 2**20


class ObservationTable:
    """A row for the empty word and for each state's successors, and a column for each suffix."""

    def __init__(self, queries: MembershipQueries) -> None:
        self.queries, self.n_tokens = queries, queries.task.n_tokens
        self.suffixes: list[Symbols] = [()]
        self.words: list[Symbols] = [()]
        self.cells = self._ask(self.words, self.suffixes)
        self.states = [0]  # the row of each
        self.transitions = np.zeros((0, self.n_tokens), dtype=np.int64)

    @property
    def depth(self) -> int:
        """The length of word that it takes to get to the farthest state, go on from there, and tell where that led."""
        return max(len(self.words[row]) for row in self.states) + STEPS_BEYOND + max(map(len, self.suffixes))

    def close(self, most_states: int) -> bool:
        """Add states until every row is like one. False if that takes more than `most_states`."""
        while len(self.states) <= most_states:
            expanded = (len(self.words) - 1) // self.n_tokens
            words = [(*self.words[row], a) for row in self.states[expanded:] for a in range(self.n_tokens)]
            if words:
                self.cells = np.concatenate([self.cells, self._ask(words, self.suffixes)])
                self.words += words
            rows = [row.tobytes() for row in self.cells]
            known = {rows[row]: state for state, row in enumerate(self.states)}
            for row in sorted((r for r, key in enumerate(rows) if key not in known), key=lambda r: len(self.words[r])):
                if rows[row] not in known:
                    known[rows[row]] = len(self.states)
                    self.states.append(row)
            self.queries.task.budget.tick(f"learning from the network: {len(self.states):,} states")
            if len(self.words) == 1 + len(self.states) * self.n_tokens:
                self.transitions = np.array([known[key] for key in rows[1:]]).reshape(-1, self.n_tokens)
                return True
        return False

    def hypothesis(self) -> FiniteMachine:
        """With output codes for labels."""
        return FiniteMachine(self.queries.oracle.alphabet, self.transitions, self.cells[self.states, 0], int)

    def refine(self, counterexamples: Sequence[Symbols]) -> bool:
        """Add the suffix at which each counterexample's answer flips. False if none is new."""
        prefixes, suffixes = [], []
        for word in counterexamples:
            path = itertools.accumulate(word, self.transitions.item, initial=0)
            prefixes += [self.words[self.states[state]] for state in path]
            suffixes += [word[i:] for i in range(len(word) + 1)]
        answers = self.queries.ask(prefixes, suffixes)
        flips = [i for i in np.flatnonzero(answers[:-1] != answers[1:]).tolist() if suffixes[i]]
        ends = np.cumsum([len(word) + 1 for word in counterexamples])
        last_flips = dict(zip(np.searchsorted(ends, flips, side="right").tolist(), flips)).values()
        new = [s for s in dict.fromkeys(suffixes[i + 1] for i in last_flips) if s not in self.suffixes]
        if new:
            self.cells = np.concatenate([self.cells, self._ask(self.words, new)], 1)
            self.suffixes += new
        return bool(new)

    def _ask(self, words: Sequence[Symbols], suffixes: Sequence[Symbols]) -> np.ndarray:
        prefixes = [word for word in words for _ in suffixes]
        return self.queries.ask(prefixes, list(suffixes) * len(words)).reshape(len(words), len(suffixes))


def without_short_words(hypothesis: FiniteMachine, min_length: int) -> FiniteMachine:
    """Words that are too short have no output. Let them have whichever outputs make the machine smaller."""
    machine = hypothesis.minimized()
    table, codes = machine.transitions.copy(), np.array(machine.labels)[machine.codes]
    real = np.flatnonzero(codes != NO_OUTPUT)
    futures = [np.arange(len(table))]  # equal for states that the same k symbols always take to one state
    for _ in range(min_length):
        futures.append(np.unique(futures[-1][table], axis=0, return_inverse=True)[1].ravel())
    stand_in = np.arange(len(table))
    for state, word in machine.access.items():
        if len(word) < min_length:
            future = futures[min_length - len(word)]
            twins = real[future[real] == future[state]]
            stand_in[state] = twins[0] if len(twins) else state
    codes[codes == NO_OUTPUT] = codes[real].min() if len(real) else 0
    return FiniteMachine(machine.alphabet, stand_in[table], codes, int).from_state(int(stand_in[0])).minimized()


class MembershipQueries:
    """Where there is a graph, the state after each prefix is kept. Words that are too short have no output."""

    def __init__(self, task: Task) -> None:
        self.task, self.oracle = task, task.oracle
        self.runner = None if self.oracle.framing.head.predicts else self.oracle.runner
        self._rows: dict[Symbols, int] = {(): 0}
        self._states = self.runner.start() if self.runner else np.empty((0, 0))
        self._answers: dict[Symbols, int] = {}

    def ask(self, prefixes: Sequence[Symbols], suffixes: Sequence[Symbols]) -> np.ndarray:
        """The output code of each prefix followed by its own suffix."""
        codes = self._from_states(prefixes, suffixes) if self.runner else self._from_calls(prefixes, suffixes)
        lengths = np.array([len(p) + len(s) for p, s in zip(prefixes, suffixes)])
        return np.where(lengths < self.task.min_length, NO_OUTPUT, codes)

    def _from_states(self, prefixes: Sequence[Symbols], suffixes: Sequence[Symbols]) -> np.ndarray:
        """Each prefix is one symbol longer than a prefix that was asked before."""
        assert self.runner
        runner, xp = self.runner, self.runner.xp
        new = [prefix for prefix in dict.fromkeys(prefixes) if prefix not in self._rows]
        if new:
            parents = xp.rows(self._states, xp.indices([self._rows[prefix[:-1]] for prefix in new]))
            self._rows |= {prefix: len(self._states) + i for i, prefix in enumerate(new)}
            self._states = xp.join([self._states, runner.step(parents, xp.indices([p[-1] for p in new]))], 0)
        rows = [self._rows[prefix] for prefix in prefixes]

        def answer(part: slice) -> np.ndarray:
            keep_time()
            starts = xp.rows(self._states, xp.indices(rows[part]))
            return xp.to_numpy(runner.codes(runner.after(suffixes[part], starts)))

        batches = Batches(runner.circuit, torch.device(xp.device), VALUES_PER_BATCH // self._states.shape[1])
        return np.concatenate(batches.map(answer, 0, len(rows)))

    def _from_calls(self, prefixes: Sequence[Symbols], suffixes: Sequence[Symbols]) -> np.ndarray:
        words = [p + s for p, s in zip(prefixes, suffixes)]
        groups = grouped(word for word in dict.fromkeys(words) if word not in self._answers)
        batches = [np.array(group, dtype=np.int64) for group in groups]
        self.oracle.expect(batches)
        for group, batch in zip(groups, batches):
            keep_time()
            self._answers |= dict(zip(group, self.oracle.last_codes(batch).tolist()))
        return np.array([self._answers[word] for word in words])


class LStar:
    """Keeps every hypothesis, the smallest first. The evidence answers its equivalence queries."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.table = ObservationTable(MembershipQueries(task))
        self.hypotheses: list[FiniteMachine] = []
        self.depths: dict[FiniteMachine, int] = {}  # of the table that gave each
        self.limit = ""  # the limit on size that has stopped the learner, if one has
        self.closed = False  # the last hypothesis is the table's

    def advance(self, evidence: Evidence, most_states: int) -> bool:
        """Go on to the next larger hypothesis, if there is evidence for one within `most_states`."""
        task, table = self.task, self.table
        if self.closed:
            found = evidence.counterexamples(self.hypotheses[-1])
            shortest = [word for word in found if len(word) == len(found[0])]
            if not found or not (table.refine(shortest[:REFINING_WORDS]) or table.refine(found)):
                return False
            self.closed = False
        own = min(MOST_TABLE_STATES, min(MOST_TABLE_ROWS, MOST_TABLE_CELLS // len(table.suffixes)) // task.n_tokens)
        allowed = min(own, task.budget.max_states)
        too_short = task.min_length * (task.n_tokens if task.min_length > 1 else 1)  # states that are merged away
        if not table.close(min(most_states, allowed) + too_short):
            if allowed <= most_states:
                self.limit = f"max_states = {allowed:,}" if allowed < own else f"its own limit of {own:,} states"
            return False
        coded = without_short_words(table.hypothesis(), task.min_length)
        self.add(coded.relabelled(task.oracle.label), table.depth)  # type: ignore[arg-type]
        self.closed = True
        return True

    def add(self, machine: FiniteMachine, depth: int) -> None:
        if self.hypotheses and self.hypotheses[-1].to_dict() == machine.to_dict():
            return  # a state that the table has found may be lost again in minimizing
        self.hypotheses.append(machine)
        self.depths[machine] = depth
