"""DFAs and Moore machines, as tables."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from extractor.budget import DEFAULT_MAX_STATES, Budget, keep_time, paced_if_long
from extractor.display.machines import Sketch, wrapped
from extractor.display.ranges import show_ranges
from extractor.display.transitions import Cell, Row
from extractor.errors import InputError, TooLarge
from extractor.formats.automata import Table
from extractor.formats.dot.own import table_dot
from extractor.labels import Label, allows, label_from_json, label_to_json, show_output
from extractor.machines.arrays import ArrayMachine
from extractor.machines.checks import checked_alphabet, checked_table, permutes
from extractor.machines.crawl import Crawl, ancestors, one_by_one
from extractor.machines.finite_minimize import (
    QUICK_TABLE,
    Guess,
    breadth_first_order,
    equivalent_states,
    is_breadth_first,
)
from extractor.machines.mealy import MealyMachine
from extractor.machines.regex_text import regex_of
from extractor.machines.stacked import Stacked
from extractor.words import END

DEAD, UNFED = -1, -2  # stand for the dead state, and for the start before any prediction
MOST_GUIDING_STATES = 20_000  # past this, a word to each state takes too long to list


class FiniteMachine(ArrayMachine):
    """State 0 starts. `transitions[q, a]` follows q on the a-th token, and `labels[codes[q]]` is q's output.

    >>> parity = FiniteMachine("01", [[0, 1], [1, 0]], [True, False])
    """

    saved_kinds = ("dfa", "moore")
    start = 0

    def __init__(
        self, alphabet: Iterable[str], transitions: Any, outputs: Any, label: Callable[[int], Label] | None = None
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
        self.transitions = checked_table(transitions, len(self.codes), len(self.alphabet))
        self.codes.setflags(write=False)

    @property
    def kind(self) -> str:
        return "dfa" if self.is_acceptor else "moore"

    @property
    def n_states(self) -> int:
        return len(self.codes)

    def advance(self, config: int, symbol: int) -> int:
        return self.transitions.item(config, symbol)

    def output(self, config: int) -> Label:
        return self.labels[self.codes.item(config)]

    def successors(self, configs: Sequence[int]) -> list[list[int]]:
        return self.transitions[list(configs)].tolist()

    def advance_all(self, configs: np.ndarray, symbols: np.ndarray) -> np.ndarray:
        return self.transitions[configs[:, 0], symbols, None]

    def branch(self, configs: np.ndarray) -> np.ndarray:
        return self.transitions[configs[:, 0], :, None]

    def codes_of(self, configs: np.ndarray) -> np.ndarray:
        return self.codes[configs[:, 0]]

    @cached_property
    def sinks(self) -> frozenset[int]:
        return frozenset(np.flatnonzero((self.transitions == np.arange(self.n_states)[:, None]).all(1)).tolist())

    def over(self, alphabet: Sequence[str]) -> FiniteMachine:
        if tuple(alphabet) == self.alphabet:
            return self
        columns = [self._symbols.get(token, -1) for token in alphabet]
        table = np.pad(self.transitions, (0, 1), constant_values=self.n_states)[:, columns]
        labels = list(dict.fromkeys([*self.labels, self.refusal]))
        return FiniteMachine(alphabet, table, np.append(self.codes, labels.index(self.refusal)), labels.__getitem__)

    def along(self, words: np.ndarray) -> tuple[np.ndarray, list[Label]]:
        states = np.zeros((words.shape[1] + 1, len(words)), dtype=np.int64)
        edges = self.transitions.ravel()
        for t, symbols in enumerate(paced_if_long(words.T)):
            states[t + 1] = edges.take(states[t] * len(self.alphabet) + symbols)
        return self.codes.take(states.T), list(self.labels)

    def guided_words(self, count: int, length: int, rng: np.random.Generator) -> np.ndarray:
        """Each goes straight to a state picked at random, and walks on from there."""
        if self.n_states > MOST_GUIDING_STATES:
            return super().guided_words(count, length, rng)
        live = [word for state, word in self.access.items() if state not in self.sinks and len(word) < length]
        stems = live or list(self.access.values())
        routes = np.full((len(stems), length), -1)
        for route, word in zip(routes, stems):
            route[: len(word)] = word[:length]
        words, states = routes[rng.integers(len(stems), size=count)], np.zeros(count, dtype=np.int64)
        # Past its route, each seldom goes into a sink.
        ends = np.where(self.is_sink[self.transitions], 1 / max(length, 2), 1.0).cumsum(1).T
        for symbols, chances in zip(words.T, paced_if_long(rng.random((length, count)))):
            own = ends.take(states, 1)
            np.copyto(symbols, (own < chances * own[-1]).sum(0), where=symbols < 0)
            states = self.transitions[states, symbols]
        return words

    def show_config(self, config: int) -> str:
        return f"s{config}"

    @cached_property
    def access(self) -> dict[int, tuple[int, ...]]:
        """The first shortest word to each reachable state, as symbols, nearest states first."""
        search = Crawl([0], self.successors)
        search.finish()
        return dict(zip(search.nodes, search.paths()))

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

    def mealy(self) -> MealyMachine:
        return MealyMachine(self.alphabet, self.transitions, self.codes[self.transitions], self.labels).mealy()

    def stacked(self) -> Stacked:
        sinks = {state: self.output(state) for state in self.sinks}
        step, output = (lambda c, symbol: (self.advance(c[0], symbol), ())), (lambda c: self.output(c[0]))
        return Stacked((0, ()), 0, step, output, sinks, len(self.alphabet))

    def as_acceptor(self, ends: bool) -> FiniteMachine:
        def step(state: int, token: str) -> int:
            return self.step(state, token) if state != DEAD and allows(self.output(state), token) else DEAD

        def accepts(state: int) -> bool:
            return state != DEAD and (not ends or allows(self.output(state), END))

        return crawl(self.alphabet, 0, step, accepts).minimized()

    def following_predictions(self, first: Iterable[str] | None) -> FiniteMachine:
        """A symbol that was not predicted leads to a dead state. `first` replaces the first prediction."""
        special = {DEAD: frozenset[str](), UNFED: frozenset(first or ())}

        def output(state: int) -> Label:
            return special[state] if state in special else self.output(state)

        def step(state: int, token: str) -> int:
            return self.step(0 if state == UNFED else state, token) if allows(output(state), token) else DEAD

        return crawl(self.alphabet, 0 if first is None else UNFED, step, output).minimized()

    def prefixes(self) -> FiniteMachine:
        """The acceptor of the words that can still be completed to an accepted one."""
        live = ancestors(self.transitions.tolist(), [q for q in range(self.n_states) if self.output(q)])
        return FiniteMachine(self.alphabet, self.transitions, [q in live for q in range(self.n_states)]).minimized()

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
        row, output = self.transitions[state].tolist(), self.output(state)
        tokens = {to: [token for token, q in zip(self.alphabet, row) if q == to] for to in dict.fromkeys(row)}
        edges = {to: wrapped(show_ranges(own, self.alphabet)) for to, own in tokens.items()}
        return Sketch.of(f"s{state}", [("", output)], self.is_acceptor, edges, set(row) <= {state})

    def table_rows(self, state: int) -> list[Row]:
        return [Row([Cell(to) for to in self.transitions[state].tolist()], {"output": show_output(self.output(state))})]

    @property
    def is_group(self) -> bool:
        return permutes(self.transitions)

    def regex_within(self, max_length: int) -> str | None:
        small = self.minimized()
        return regex_of(self.alphabet, small.transitions, np.array(small.labels, dtype=bool)[small.codes], max_length)

    def to_dot(self, merge: bool = False) -> str:
        """By default in the form that AALpy loads. `merge` draws parallel edges as one."""
        return table_dot(self.as_table(), merge)

    def as_table(self) -> Table:
        outputs = [self.labels[code] for code in self.codes.tolist()]
        return Table(self.alphabet, self.transitions.tolist(), outputs, self.is_acceptor)

    def page_tables(self) -> dict[str, Any]:
        table = self.as_table()
        return {"kind": "finite", "next": table.transitions, "outputs": list(map(show_output, table.outputs))}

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
        if start == 0 and is_breadth_first(self.transitions):
            return self
        order, number = breadth_first_order(self.transitions, start)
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

    def tick(count: int) -> None:
        position = f"{doing}: {count:,} states"
        keep_time(position)
        if budget:
            budget.tick(position)

    search, rows = Crawl([start], one_by_one(lambda state: (step(state, t) for t in alphabet)), most, tick), []
    for row in search.rows():
        rows.append(row)
        if not search.complete:
            tick(most)
            if budget:
                raise budget.too_many_states()
            raise TooLarge(f"Stopped at the fixed limit of {most:,} states while {doing}. Use a smaller one.")
    return FiniteMachine(alphabet, rows, map(output, search.nodes))
