"""DFAs and Moore machines, as tables."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from extractor.budget import DEFAULT_MAX_STATES, ITEMS_PER_TICK, Budget, keep_time, paced_closely, paced_if_long
from extractor.display.machines import LINE_WIDTH, Sketch
from extractor.errors import InputError, TooLarge
from extractor.labels import Label, is_refusal, label_from_json, label_to_json, show_output
from extractor.machines.base import Machine, checked_alphabet
from extractor.machines.finite_minimize import Guess, equivalent_states
from extractor.words import show_tokens

WIDE_FRONTIER = 32
QUICK_TABLE = 2**14  # transitions that take too little time to be worth a look at the clock
ROWS_AT_ONCE = 2**16


class FiniteMachine(Machine):
    """State 0 starts. `transitions[q, a]` follows q on the a-th token, and `labels[codes[q]]` is q's output.

    >>> parity = FiniteMachine("01", [[0, 1], [1, 0]], [True, False])
    """

    def __init__(
        self,
        alphabet: Iterable[str],
        transitions: Any,
        outputs: Any,
        label: Callable[[int], Label] | None = None,
    ) -> None:
        """`outputs` has a label for each state, or an integer code that `label` turns into one."""
        self.alphabet = checked_alphabet(alphabet)
        if label is None:
            places: dict[Label, int] = {}
            self.codes = np.array([places.setdefault(o, len(places)) for o in paced_if_long(outputs)], dtype=np.int64)
            self.labels = tuple(places)
        else:
            distinct = np.unique(outputs)
            self.codes, self.labels = np.searchsorted(distinct, outputs), tuple(map(label, distinct.tolist()))
        self.transitions = _checked_table(transitions, len(self.codes), len(self.alphabet))
        self.codes.setflags(write=False)

    @property
    def kind(self) -> str:
        return "dfa" if self.is_acceptor else "moore"

    @property
    def n_states(self) -> int:
        return len(self.codes)

    @property
    def start(self) -> int:
        return 0

    @property
    def is_acceptor(self) -> bool:
        return all(isinstance(label, bool) for label in self.labels)

    def advance(self, config: int, symbol: int) -> int:
        return self.transitions.item(config, symbol)

    def output(self, config: int) -> Label:
        return self.labels[self.codes.item(config)]

    def successors(self, configs: Sequence[int]) -> list[list[int]]:
        return self.transitions[list(configs)].tolist()

    def advance_all(self, configs: np.ndarray, symbols: np.ndarray) -> np.ndarray:
        """As for a counter machine: a configuration in each row."""
        return self.transitions[configs[:, 0], symbols, None]

    def codes_of(self, configs: np.ndarray) -> np.ndarray:
        return self.codes[configs[:, 0]]

    @cached_property
    def sinks(self) -> frozenset[int]:
        """The states that are never left."""
        return frozenset(np.flatnonzero((self.transitions == np.arange(self.n_states)[:, None]).all(1)).tolist())

    def over(self, alphabet: Sequence[str]) -> FiniteMachine:
        """The same machine over more tokens, which lead to a dead state."""
        if tuple(alphabet) == self.alphabet:
            return self
        columns = [self._symbols.get(token, -1) for token in alphabet]
        table = np.pad(self.transitions, (0, 1), constant_values=self.n_states)[:, columns]
        lost = False if self.is_acceptor else None
        labels = list(dict.fromkeys([*self.labels, lost]))
        return FiniteMachine(alphabet, table, np.append(self.codes, labels.index(lost)), labels.__getitem__)

    def states_along(self, words: np.ndarray) -> np.ndarray:
        states = np.zeros((words.shape[1] + 1, len(words)), dtype=np.int64)
        for t, symbols in enumerate(paced_if_long(words.T)):
            states[t + 1] = self.transitions[states[t], symbols]
        return states.T

    def along(self, words: np.ndarray) -> tuple[np.ndarray, list[Label]]:
        return self.codes[self.states_along(words)], list(self.labels)

    def show_config(self, config: int) -> str:
        return f"s{config}"

    @cached_property
    def access(self) -> dict[int, tuple[int, ...]]:
        """The first shortest word to each reachable state, as symbols, nearest states first."""
        words: dict[int, tuple[int, ...]] = {0: ()}
        queue, rows = [0], self.transitions.tolist()
        for state in paced_if_long(queue):
            for symbol, successor in enumerate(rows[state]):
                if successor not in words:
                    words[successor] = (*words[state], symbol)
                    queue.append(successor)
        return words

    def minimized(
        self, budget: Budget | None = None, free_start: bool = False, guess: Guess | None = None
    ) -> FiniteMachine:
        """The smallest machine with the same outputs, its states in breadth-first order.

        With `free_start`, the empty word takes whichever output makes the machine smaller.
        """
        whole = self.from_state(0)
        doing = f"minimizing {whole.n_states:,} states"

        def tick() -> None:
            if budget:
                budget.tick(doing)
            elif whole.transitions.size > QUICK_TABLE:
                keep_time(doing)

        blocks = equivalent_states(whole.transitions, whole.codes, tick, guess)
        first = np.flatnonzero(np.r_[True, blocks[1:] > np.maximum.accumulate(blocks)[:-1]])
        small = whole._with(blocks[whole.transitions[first]], whole.codes[first])
        if free_start and small.transitions.all():
            twins = np.flatnonzero((small.transitions[1:] == small.transitions[0]).all(1))
            if len(twins):
                return small.from_state(int(twins[0]) + 1)
        return small

    def relabelled(self, rename: Callable[[Label], Label]) -> FiniteMachine:
        renamed = [rename(label) for label in self.labels]
        return FiniteMachine(self.alphabet, self.transitions, [renamed[c] for c in self.codes.tolist()])

    def to_automata(self) -> Any:
        """The same DFA in automata-lib. Ask it with `accepts_input(word)`, since `in` takes only strings."""
        from automata.fa.dfa import DFA

        if not self.is_acceptor:
            raise InputError("This is a Moore machine, and automata-lib has none. Use the machine itself.")
        rows = self.transitions.tolist()
        return DFA(
            states=frozenset(range(self.n_states)),
            input_symbols=frozenset(self.alphabet),
            transitions={q: dict(zip(self.alphabet, row)) for q, row in enumerate(rows)},
            initial_state=0,
            final_states=frozenset(q for q in range(self.n_states) if self.output(q)),
        )

    def state_of(self, config: int) -> int:
        return config

    def sketch(self, state: int) -> Sketch:
        row, output, accepts = self.transitions[state].tolist(), self.output(state), self.is_acceptor
        tokens = {to: [token for token, q in zip(self.alphabet, row) if q == to] for to in dict.fromkeys(row)}
        edges = {
            to: textwrap.wrap(show_tokens(own, 24), LINE_WIDTH, break_on_hyphens=False) for to, own in tokens.items()
        }
        lines = [f"s{state}"] + [show_output(output)] * (not accepts)
        return Sketch(lines, bool(output) if accepts else None, edges, set(row) <= {state} and is_refusal(output))

    def to_dot(self, merge: bool = False) -> str:
        """By default in the form that AALpy loads. `merge` draws parallel edges as one."""
        from extractor.formats.dot import finite_dot

        outputs = [self.labels[code] for code in self.codes.tolist()]
        return finite_dot(self.kind, self.alphabet, self.transitions.tolist(), outputs, merge)

    def to_dict(self) -> dict[str, Any]:
        labels = [label_to_json(label) for label in self.labels]
        return {
            "kind": self.kind,
            "alphabet": list(self.alphabet),
            "outputs": [labels[code] for code in self.codes.tolist()],
            "transitions": self.transitions.tolist(),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> FiniteMachine:
        return cls(fields["alphabet"], fields["transitions"], map(label_from_json, fields["outputs"]))

    def _with(self, transitions: np.ndarray, codes: np.ndarray) -> FiniteMachine:
        return FiniteMachine(self.alphabet, transitions, codes, self.labels.__getitem__)

    def from_state(self, start: int) -> FiniteMachine:
        """The part that `start` reaches, in breadth-first order."""
        if start == 0 and _is_breadth_first(self.transitions):
            return self
        order, number = _breadth_first(self.transitions, start)
        return self._with(number[self.transitions[order]], self.codes[order])


def crawl(
    alphabet: Sequence[str],
    start: Hashable,
    step: Callable[[Any, str], Hashable],
    output: Callable[[Any], Label],
    budget: Budget | None = None,
    doing: str = "building a machine",
) -> FiniteMachine:
    """The machine whose states are all that `step` reaches from `start`.

    With no `budget`, it keeps the time of the one that is running, and its limit on states is fixed.
    """
    most = budget.max_states if budget else DEFAULT_MAX_STATES
    number, states, rows, steps = {start: 0}, [start], [], 0

    def tick() -> None:
        position = f"{doing}: {len(states):,} states"
        keep_time(position)
        if budget:
            budget.tick(position)

    for state in states:
        row = []
        for token in alphabet:
            successor = step(state, token)
            if successor not in number:
                number[successor] = len(states)
                states.append(successor)
            row.append(number[successor])
            steps += 1
            if steps % ITEMS_PER_TICK == 0:
                tick()
        rows.append(row)
        if len(states) > most:
            tick()
            if budget:
                raise budget.too_many_states()
            raise TooLarge(f"Stopped at the fixed limit of {most:,} states while {doing}. Use a smaller one.")
    return FiniteMachine(alphabet, rows, map(output, states))


def _breadth_first(table: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
    """The states in that order, and each one's place in it. A wide frontier is taken at once."""
    order, number, k = np.empty(len(table), dtype=np.int64), np.full(len(table), -1), table.shape[1]
    order[0], number[start], done, size = start, 0, 0, 1
    queue, places, successors = order.data, number.data, table.ravel().data  # quick to index one at a time
    while done < size:
        if size - done < WIDE_FRONTIER:
            for state in successors[queue[done] * k : queue[done] * k + k]:
                if places[state] < 0:
                    places[state], queue[size], size = size, state, size + 1
            done += 1
            if done % QUICK_TABLE == 0:
                keep_time()
            continue
        if done * k > QUICK_TABLE:
            keep_time()
        met = table[order[done:size]].ravel()
        met = met[number[met] < 0]
        number[met[::-1]] = np.arange(len(met))[::-1]  # the last write, so the first meeting, wins
        new = met[number[met] == np.arange(len(met))]
        order[size : size + len(new)], number[new] = new, np.arange(size, size + len(new))
        done, size = size, size + len(new)
    return order[:size], number


def _is_breadth_first(transitions: np.ndarray) -> bool:
    highest = np.maximum.accumulate(np.r_[0, transitions.ravel()])
    met_before_their_turn = highest[:: transitions.shape[1] or 1][: len(transitions)] >= np.arange(len(transitions))
    return bool(transitions.size and met_before_their_turn.all() and (np.diff(highest) <= 1).all())


def _checked_table(transitions: Any, n_states: int, n_tokens: int) -> np.ndarray:
    problem = InputError(
        f"The transitions need a row for each of the {n_states} states, and in each a state number for each "
        f"of the {n_tokens} tokens."
    )
    try:
        if isinstance(transitions, list) and len(transitions) > ROWS_AT_ONCE:
            starts = paced_closely(range(0, len(transitions), ROWS_AT_ONCE))
            table = np.concatenate([np.array(transitions[i : i + ROWS_AT_ONCE]) for i in starts])
        else:
            table = np.array(transitions)
    except ValueError:
        raise problem from None
    if not n_states or table.shape != (n_states, n_tokens):
        raise problem
    if table.size and (table.dtype.kind not in "iu" or table.min() < 0 or table.max() >= n_states):
        raise problem
    table = table.astype(np.int64, copy=False)
    table.setflags(write=False)
    return table
