"""Real-time counter machines: finite control, linear guards, and an update of each counter on each token."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from extractor.budget import keep_time, paced_if_long
from extractor.display.machines import Sketch
from extractor.errors import InputError, TooLarge
from extractor.labels import Label, is_refusal, label_from_json, label_to_json, show_output
from extractor.machines.base import Machine, checked_alphabet
from extractor.machines.counter_guards import (
    KEEP,
    NAME,
    Guard,
    Test,
    Update,
    covers_all,
    is_zero_test,
    parse_guard,
    parse_updates,
    show_guard,
    show_updates,
)
from extractor.words import symbols_of, unknown_token

Config = tuple[int, tuple[int, ...]]  # a state's number, and the counters
DEAD = "dead"
LARGEST_INT64 = 2**63 - 1
TESTS_AT_ONCE = 2**20  # rows times tests, between two ticks


@dataclass(frozen=True)
class Edge:
    guard: Guard
    updates: tuple[Update, ...]
    target: int


class CounterMachine(Machine):
    """Each edge is (source, token, guard, updates, target). The first source starts, with all counters at 0.

    Guards test the counters before the update, and the first edge whose guard holds is taken. Where none
    does, the machine goes to a dead state. `accept` maps states to guards; or `outputs` maps each state to
    a label, or to (guard, label) pairs.

    >>> anbn = CounterMachine(
    ...     "ab",
    ...     ["c"],
    ...     [("A", "a", "", "c+1", "A"), ("A", "b", "c>0", "c-1", "B"), ("B", "b", "c>0", "c-1", "B")],
    ...     accept={"B": "c=0"},
    ... )
    """

    def __init__(
        self,
        alphabet: Iterable[str],
        counters: Iterable[str],
        edges: Iterable[Sequence[Any]],
        accept: Mapping[Any, str] | Iterable[Any] | None = None,
        *,
        outputs: Mapping[Any, Any] | None = None,
        start: Any = None,
        cells: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.alphabet, self.counters, rows = checked_alphabet(alphabet), tuple(counters), list(edges)
        if not all(re.fullmatch(NAME, name) for name in self.counters) or len(set(self.counters)) < len(self.counters):
            raise InputError(f"Counters need distinct names such as c or depth, unlike {list(self.counters)}.")
        if any(len(row) != 5 for row in paced_if_long(rows)) or (not rows and start is None):
            raise InputError('Give edges as (source, token, guard, updates, target): ("A", "b", "c>0", "c-1", "B").')
        if (accept is None) == (outputs is None):
            raise InputError('Give either accept, as in {"B": "c=0"}, or outputs.')
        self.cells = {name: tuple((cells or {}).get(name, ())) for name in self.counters}
        named = [rows[0][0] if start is None else start, *(row[0] for row in rows), *(row[4] for row in rows)]
        self.states = tuple(dict.fromkeys(map(str, paced_if_long(named))))
        self.readout = self._readout(accept, outputs)
        self.edges = self._edges(rows)

    @property
    def kind(self) -> str:
        return "counter" if self.counters else "dfa" if self.is_acceptor else "moore"

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_counters(self) -> int:
        return len(self.counters)

    @property
    def start(self) -> Config:
        return 0, (0,) * len(self.counters)

    @cached_property
    def labels(self) -> tuple[Label, ...]:
        return tuple(dict.fromkeys(label for cases in self.readout for _, label in cases))

    @property
    def is_acceptor(self) -> bool:
        return all(isinstance(label, bool) for label in self.labels)

    @cached_property
    def sinks(self) -> frozenset[int]:
        """The states that are never left, and whose output no counter changes."""
        stuck = [all(edge.target == q for edges in row for edge in edges) for q, row in self._rows()]
        return frozenset(
            q for q, cases in enumerate(self.readout) if stuck[q] and len({label for _, label in cases}) == 1
        )

    @property
    def is_simplified(self) -> bool:
        """In the sense of Weiss et al. (2018): the token alone chooses +1, −1, reset or keep for each
        counter, and guards only tell zero from not zero. Edges into a sink do not count."""
        live = [edges for q, row in enumerate(self.edges) if q not in self.sinks for edges in row]
        for symbol in range(len(self.alphabet)):
            used = {
                e.updates for edges in live[symbol :: len(self.alphabet)] for e in edges if e.target not in self.sinks
            }
            if len(used) > 1 or any(abs(u.amount) > u.keeps for updates in used for u in updates):
                return False
        signs = self._signs()
        return all(is_zero_test(test, signs) for test in self.tests)

    @cached_property
    def tests(self) -> tuple[Test, ...]:
        return tuple(dict.fromkeys(test for _, tests, _ in self._guard_tables for test in tests))

    @cached_property
    def largest_update(self) -> int:
        """The most by which one token can make a counter grow in size."""
        return int(np.abs(self._edge_table[:, 1 : 1 + len(self.counters)]).max(initial=0))

    def over(self, alphabet: Sequence[str]) -> CounterMachine:
        """The same machine over more tokens, which lead to the dead state."""
        return self if tuple(alphabet) == self.alphabet else self.from_dict(self.to_dict() | {"alphabet": alphabet})

    def advance(self, config: Config, symbol: int) -> Config:
        state, counters = config
        edge = next(e for e in self.edges[state][symbol] if all(test.holds(counters) for test in e.guard))
        return edge.target, tuple(c * update.keeps + update.amount for c, update in zip(counters, edge.updates))

    def output(self, config: Config) -> Label:
        return next(label for guard, label in self.readout[config[0]] if all(t.holds(config[1]) for t in guard))

    def advance_all(self, configs: np.ndarray, symbols: np.ndarray) -> np.ndarray:
        """A configuration in each row, the state first and then the counters, each with its own symbol."""
        largest = _largest_counter(configs)
        if largest + self.largest_update > LARGEST_INT64:
            raise TooLarge("A counter passes 2^63, the limit for arrays of configurations. Use machine.run or trace.")
        groups = configs[:, 0] * len(self.alphabet) + symbols
        result = self._edge_table[self._first_holding(configs, largest, groups, 0)]
        k = len(self.counters)
        result[:, 1 : k + 1] += configs[:, 1:] * result[:, k + 1 :]
        return result[:, : k + 1]

    def codes_of(self, configs: np.ndarray) -> np.ndarray:
        """The place in `labels` of each row's output."""
        return self._label_table[self._first_holding(configs, _largest_counter(configs), configs[:, 0], 1)]

    def configs_along(self, words: np.ndarray) -> np.ndarray:
        configs = np.zeros((words.shape[1] + 1, len(words), 1 + len(self.counters)), dtype=np.int64)
        for t, symbols in enumerate(paced_if_long(words.T)):
            configs[t + 1] = self.advance_all(configs[t], symbols)
        return configs.swapaxes(0, 1)

    def along(self, words: np.ndarray) -> tuple[np.ndarray, list[Label]]:
        if not self._fits_int64(words.shape[1]):
            return super().along(words)
        configs = self.configs_along(words)
        return self.codes_of(configs.reshape(-1, configs.shape[2])).reshape(configs.shape[:2]), list(self.labels)

    def run_batch(self, words: Iterable[Iterable[str]]) -> list[Label]:
        symbols = [symbols_of(word, self.alphabet) for word in paced_if_long(words)]
        longest = max(map(len, symbols), default=0)
        if not self._fits_int64(longest):
            return [self.output(reduce(self.advance, word, self.start)) for word in symbols]
        configs = np.zeros((len(symbols), 1 + len(self.counters)), dtype=np.int64)
        going = list(range(len(symbols)))
        for t in paced_if_long(range(longest)):
            going = [i for i in going if len(symbols[i]) > t]
            configs[going] = self.advance_all(configs[going], np.array([symbols[i][t] for i in going]))
        return [self.labels[code] for code in self.codes_of(configs).tolist()]

    def show_config(self, config: Config) -> str:
        return " ".join([self.states[config[0]], *(f"{n}={c}" for n, c in zip(self.counters, config[1]))])

    def sketch(self, state: int) -> Sketch:
        return counter_sketch(self, state)

    def to_dict(self) -> dict[str, Any]:
        names = self.counters
        return {
            "kind": self.kind,
            "alphabet": list(self.alphabet),
            "counters": list(names),
            "cells": {name: list(cells) for name, cells in self.cells.items()},
            "start": self.states[0],
            "edges": [
                [
                    state,
                    token,
                    show_guard(edge.guard, names),
                    show_updates(edge.updates, names),
                    self.states[edge.target],
                ]
                for state, row in zip(paced_if_long(self.states), self.edges)
                for token, edges in zip(paced_if_long(self.alphabet), row)
                for edge in edges
            ],
            "outputs": [
                [state, show_guard(guard, names), label_to_json(label)]
                for state, cases in zip(self.states, self.readout)
                for guard, label in cases
            ],
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> CounterMachine:
        outputs: dict[str, list[tuple[str, Label]]] = {}
        for state, guard, label in paced_if_long(fields["outputs"]):
            outputs.setdefault(state, []).append((guard, label_from_json(label)))
        given = fields["alphabet"], fields["counters"], fields["edges"]
        return cls(*given, outputs=outputs, start=fields["start"], cells=fields["cells"])

    def _rows(self) -> Iterable[tuple[int, tuple[tuple[Edge, ...], ...]]]:
        return enumerate(paced_if_long(self.edges))

    def _fits_int64(self, length: int) -> bool:
        """Whether the counters do, on every word of this length."""
        return length * self.largest_update <= LARGEST_INT64

    def _signs(self) -> list[set[int]]:
        """The signs that each counter may have outside the sinks, judged by the edges that move it."""
        signs: list[set[int]] = [{0} for _ in self.counters]
        for edge in (e for row in self.edges for edges in row for e in edges if e.target not in self.sinks):
            for i, update in enumerate(edge.updates):
                alone = [t for t in edge.guard if t.weights[i] and sum(map(abs, t.weights)) == 1]
                crosses = all(test.holds([0] * len(signs)) for test in alone) or not update.keeps
                signs[i].add(int(np.sign(update.amount)) * crosses)
        return signs

    def _readout(self, accept: Any, outputs: Mapping[Any, Any] | None) -> tuple[tuple[tuple[Guard, Label], ...], ...]:
        """For each state, (guard, label) pairs of which one always holds."""
        if outputs is None:
            accept = (
                accept
                if isinstance(accept, Mapping)
                else dict.fromkeys([accept] if isinstance(accept, str) else accept, "")
            )
            outputs = {state: [(guard, True)] for state, guard in accept.items()}
        given = {
            str(state): cases if isinstance(cases, list) else [("", cases)]
            for state, cases in paced_if_long(outputs.items())
        }
        if not given.keys() <= set(self.states):
            raise InputError(f"The state {min(given.keys() - set(self.states))!r} has an output, and is on no edge.")
        labels = [label for cases in given.values() for _, label in cases]
        self._otherwise: Label = False if all(isinstance(label, bool) for label in labels) else None
        if labels and all(isinstance(label, frozenset) for label in labels):
            self._otherwise = frozenset()
        parsed = (
            [(parse_guard(guard, self.counters), label) for guard, label in paced_if_long(given.get(s, []))]
            for s in paced_if_long(self.states)
        )
        return tuple(_until_certain([*cases, ((), self._otherwise)], [g for g, _ in cases]) for cases in parsed)

    def _edges(self, rows: list[Sequence[Any]]) -> tuple[tuple[tuple[Edge, ...], ...], ...]:
        """For each state and token, edges of which one always applies."""
        number, keep = {state: q for q, state in enumerate(self.states)}, (KEEP,) * len(self.counters)
        table: list[list[list[Edge]]] = [[[] for _ in paced_if_long(self.alphabet)] for _ in paced_if_long(self.states)]
        for source, token, guard, updates, target in paced_if_long(rows):
            if not isinstance(token, str) or token not in self._symbols:
                raise unknown_token(token, self.alphabet)
            edge = Edge(parse_guard(guard, self.counters), parse_updates(updates, self.counters), number[str(target)])
            table[number[str(source)]][self._symbols[token]].append(edge)
        dead = next(
            (
                q
                for q, row in enumerate(paced_if_long(table))
                if all(e.target == q for es in row for e in es) and self.readout[q] == (((), self._otherwise),)
            ),
            len(table),
        )
        complete = [
            tuple(_until_certain([*es, Edge((), keep, dead)], [e.guard for e in es]) for es in paced_if_long(row))
            for row in paced_if_long(table)
        ]
        if any(edges[-1].target == len(table) for row in paced_if_long(complete) for edges in row):
            name = DEAD
            while name in number:
                name += "'"
            self.states += (name,)
            self.readout += ((((), self._otherwise),),)
            complete.append(((Edge((), keep, dead),),) * len(self.alphabet))
        return tuple(complete)

    def _first_holding(self, configs: np.ndarray, largest: int, groups: np.ndarray, which: int) -> np.ndarray:
        """The number of the first edge (0) or output (1) in each row's group whose guard holds.

        `largest` is the size of the largest counter.
        """
        firsts, tests, needs = self._guard_tables[which]
        chosen = firsts[groups]
        if not tests:
            return chosen
        overflows = max(largest, 1) * self._largest_weight > LARGEST_INT64
        at_once = max(1, TESTS_AT_ONCE // len(tests))
        for start in range(0, len(configs), at_once):
            if start:
                keep_time()
            counters, part = configs[start : start + at_once, 1:].T, chosen[start : start + at_once]
            if overflows:
                counters = counters.astype(object)  # Python's integers have no limit
            failing = ~np.stack([test.holds(counters) for test in paced_if_long(tests)], 1)
            for _ in paced_if_long(range(len(needs))):
                blocked = (needs[part] & failing).any(1)
                if not blocked.any():
                    break
                part += blocked
        return chosen

    @cached_property
    def _largest_weight(self) -> int:
        """No sum in a guard is larger than this times the largest counter."""
        return max((sum(map(abs, test.weights)) for test in self.tests), default=0)

    @cached_property
    def _guard_tables(self) -> list[tuple[np.ndarray, list[Any], np.ndarray]]:
        """For edges and for outputs: where each group starts, the tests, and which of them each guard needs."""
        tables = []
        for groups in (
            [[e.guard for e in es] for _, row in self._rows() for es in row],
            [[g for g, _ in cs] for cs in paced_if_long(self.readout)],
        ):
            guards = [guard for group in groups for guard in group]
            tests = list(dict.fromkeys(test for guard in paced_if_long(guards) for test in guard))
            columns = {test: i for i, test in enumerate(tests)}
            needs = np.zeros((len(guards), len(tests)), dtype=bool)
            for row, guard in enumerate(paced_if_long(guards)):
                for test in guard:
                    needs[row, columns[test]] = True
            tables.append((np.cumsum([0, *map(len, groups)]), tests, needs))
        return tables

    @cached_property
    def _edge_table(self) -> np.ndarray:
        edges = [edge for _, row in self._rows() for edges in row for edge in edges]
        table = np.zeros((len(edges), 1 + 2 * len(self.counters)), dtype=np.int64)
        for row, e in zip(table, paced_if_long(edges)):
            row[:] = e.target, *(u.amount for u in e.updates), *(u.keeps for u in e.updates)
        return table

    @cached_property
    def _label_table(self) -> np.ndarray:
        codes = {label: code for code, label in enumerate(self.labels)}
        return np.array([codes[label] for cases in self.readout for _, label in cases])


def _largest_counter(configs: np.ndarray) -> int:
    return int(np.abs(configs[:, 1:]).max(initial=0))


def _until_certain(cases: list[Any], guards: list[Guard]) -> tuple[Any, ...]:
    """As many of the cases as it takes for one to hold. `guards` are those of all but the last, a default."""
    if () in guards:
        return tuple(cases[: guards.index(()) + 1])
    return tuple(cases[:-1] if covers_all(guards) else cases)


def counter_sketch(machine: CounterMachine, state: int) -> Sketch:
    names, cases = machine.counters, machine.readout[state]
    texts: dict[int, list[str]] = {}
    for token, edges in zip(machine.alphabet, machine.edges[state]):
        for i, edge in enumerate(edges):
            when, does = _condition([e.guard for e in edges[: i + 1]], names), show_updates(edge.updates, names)
            texts.setdefault(edge.target, []).append(token + f", {when}" * bool(when) + f" / {does}" * bool(does))
    whens = [(_condition([guard for guard, _ in cases[: i + 1]], names), label) for i, (_, label) in enumerate(cases)]
    if machine.is_acceptor:
        lines, accepts = [f"if {when}" for when, label in whens if when and label], any(label for _, label in cases)
    else:
        lines, accepts = [f"{when}: " * bool(when) + show_output(label) for when, label in whens], None
    dead = state in machine.sinks and is_refusal(cases[0][1])
    return Sketch([machine.states[state], *lines], accepts, texts, dead)


def _condition(guards: list[Guard], names: tuple[str, ...]) -> str:
    """When the last of these cases is the first that holds."""
    *earlier, own = guards
    if own or not earlier:
        return show_guard(own, names)
    return show_guard(tuple(g[0].negated() for g in earlier), names) if all(len(g) == 1 for g in earlier) else "else"
