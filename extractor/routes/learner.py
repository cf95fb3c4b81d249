"""Angluin's observation table, filled a batch at a time, with Rivest and Schapire's use of counterexamples."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from extractor.machines.finite import FiniteMachine
from extractor.networks.oracles import NO_OUTPUT
from extractor.routes.queries import Queries
from extractor.routes.task import Symbols


class Learner:
    """A row for the empty word and for each state's successors, and a column for each suffix."""

    def __init__(self, queries: Queries) -> None:
        self.queries, self.n_tokens = queries, queries.task.n_tokens
        self.suffixes: list[Symbols] = [()]
        self.words: list[Symbols] = [()]
        self.table = self._ask(self.words, self.suffixes)
        self.states = [0]  # rows
        self.transitions = np.zeros((0, self.n_tokens), dtype=np.int64)

    @property
    def reach(self) -> int:
        """The length of word that it takes to get to the farthest state and to tell it from the others."""
        return max(len(self.words[row]) for row in self.states) + max(map(len, self.suffixes))

    def close(self, most_states: int) -> bool:
        """Add states until every row is like one. False if that takes more than `most_states`."""
        while len(self.states) <= most_states:
            expanded = (len(self.words) - 1) // self.n_tokens
            words = [(*self.words[row], a) for row in self.states[expanded:] for a in range(self.n_tokens)]
            if words:
                self.table = np.concatenate([self.table, self._ask(words, self.suffixes)])
                self.words += words
            rows = [row.tobytes() for row in self.table]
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
        return FiniteMachine(self.queries.oracle.alphabet, self.transitions, self.table[self.states, 0], int)

    def refine(self, counterexamples: Sequence[Symbols]) -> bool:
        """Add the suffix at which each counterexample's answer flips. False if none is new."""
        prefixes, suffixes = [], []
        for word in counterexamples:
            state = 0
            for i in range(len(word) + 1):
                prefixes.append(self.words[self.states[state]])
                suffixes.append(word[i:])
                state = self.transitions[state, word[i]] if i < len(word) else state
        answers = self.queries.ask(prefixes, suffixes)
        flips = [i for i in np.flatnonzero(answers[:-1] != answers[1:]).tolist() if suffixes[i]]
        ends = np.cumsum([len(word) + 1 for word in counterexamples])
        last_flips = dict(zip(np.searchsorted(ends, flips, side="right").tolist(), flips)).values()
        new = [s for s in dict.fromkeys(suffixes[i + 1] for i in last_flips) if s not in self.suffixes]
        if new:
            self.table = np.concatenate([self.table, self._ask(self.words, new)], 1)
            self.suffixes += new
        return bool(new)

    def _ask(self, words: Sequence[Symbols], suffixes: Sequence[Symbols]) -> np.ndarray:
        prefixes = [word for word in words for _ in suffixes]
        return self.queries.ask(prefixes, list(suffixes) * len(words)).reshape(len(words), len(suffixes))


def without_short_words(hypothesis: FiniteMachine, min_length: int, otherwise: int) -> FiniteMachine:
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
    codes[codes == NO_OUTPUT] = otherwise
    return FiniteMachine(machine.alphabet, stand_in[table], codes, int).from_state(int(stand_in[0])).minimized()
