"""Real-time counter machines: finite control, linear guards, and an update of each counter on each token."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, replace
from functools import cached_property, reduce
from itertools import zip_longest
from typing import Any

import numpy as np

from extractor.budget import Budget, paced_if_long
from extractor.display.machines import Sketch, edge_lines
from extractor.display.transitions import Cell, Row
from extractor.errors import InputError, TooLarge
from extractor.formats.automata import Pda
from extractor.labels import Label, allows, label_from_json, label_to_json, refusal_among, show_output
from extractor.machines.arrays import ArrayMachine
from extractor.machines.base import Machine, Proof
from extractor.machines.checks import checked_alphabet
from extractor.machines.counter_guards import (
    KEEP,
    NAME,
    Edge,
    Guard,
    GuardTable,
    Test,
    covers_all,
    is_zero_test,
    parse_guard,
    parse_updates,
    show_cases,
    show_guard,
    show_updates,
)
from extractor.machines.counter_invariants import find_invariant
from extractor.machines.counter_stack import counter_as_stack
from extractor.machines.finite import FiniteMachine, crawl
from extractor.machines.pushdown_building import as_pushdown
from extractor.machines.stacked import Stacked
from extractor.machines.walks import climbing_words
from extractor.words import END, joint_alphabet, show_tokens, symbols_of, unknown_token

Config = tuple[int, tuple[int, ...]]  # a state's number, and the counters
DEAD = "dead"
LARGEST_INT64 = 2**63 - 1
MOST_INVARIANT_STATES = 400  # past this, the search for an invariant would take minutes
STICKINESS, CAUTION = 50.0, 2  # see `climbing_words`. Long runs of one token are what counting languages have


class CounterMachine(ArrayMachine):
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
        self.labels = tuple(dict.fromkeys(label for cases in self.readout for _, label in cases))

    @classmethod
    def of(cls, machine: FiniteMachine | CounterMachine) -> CounterMachine:
        """A finite machine is one with no counters."""
        if isinstance(machine, CounterMachine):
            return machine
        table = machine.as_table()
        rows = enumerate(table.transitions)
        edges = [(f"s{q}", token, "", "", f"s{to}") for q, row in rows for token, to in zip(table.alphabet, row)]
        return cls(table.alphabet, [], edges, outputs={f"s{q}": label for q, label in enumerate(table.outputs)})

    @property
    def kind(self) -> str:
        if self.counters:
            return "counter"
        return "dfa" if self.is_acceptor else "moore"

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
    def sinks(self) -> frozenset[int]:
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
        return tuple(dict.fromkeys([*self._edge_guards.tests, *self._output_guards.tests]))

    @property
    def bounds(self) -> set[int]:
        return {abs(test.bound) for test in self.tests}

    @cached_property
    def largest_update(self) -> int:
        """The most by which one token can make a counter grow in size."""
        return int(np.abs(self._edge_table[:, 1 : 1 + len(self.counters)]).max(initial=0))

    def over(self, alphabet: Sequence[str]) -> CounterMachine:
        return self if tuple(alphabet) == self.alphabet else self.from_dict(self.to_dict() | {"alphabet": alphabet})

    def advance(self, config: Config, symbol: int) -> Config:
        state, counters = config
        edge = next(e for e in self.edges[state][symbol] if all(test.holds(counters) for test in e.guard))
        return edge.target, tuple(c * update.keeps + update.amount for c, update in zip(counters, edge.updates))

    def output(self, config: Config) -> Label:
        return next(label for guard, label in self.readout[config[0]] if all(t.holds(config[1]) for t in guard))

    def height(self, config: Config) -> int:
        return sum(map(abs, config[1]))

    def advance_all(self, configs: np.ndarray, symbols: np.ndarray) -> np.ndarray:
        counters = self._counters_in(configs, self.largest_update)
        edges = self._edge_guards.first_holding(configs[:, 0] * len(self.alphabet) + symbols, counters)
        result, k = self._edge_table.take(edges, 0), len(self.counters)
        result[:, 1 : k + 1] += configs[:, 1:] * result[:, k + 1 :]
        return result[:, : k + 1]

    def codes_of(self, configs: np.ndarray) -> np.ndarray:
        return self._label_table[self._output_guards.first_holding(configs[:, 0], self._counters_in(configs))]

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
        configs = self.starts(len(symbols))
        going = list(range(len(symbols)))
        for t in paced_if_long(range(longest)):
            going = [i for i in going if len(symbols[i]) > t]
            configs[going] = self.advance_all(configs[going], np.array([symbols[i][t] for i in going]))
        return [self.labels[code] for code in self.codes_of(configs).tolist()]

    def show_config(self, config: Config) -> str:
        return " ".join([self.states[config[0]], *(f"{n}={c}" for n, c in zip(self.counters, config[1]))])

    def guided_words(self, count: int, length: int, rng: np.random.Generator) -> np.ndarray:
        return climbing_words(self, count, length, rng, STICKINESS, CAUTION)

    @classmethod
    def prove_equal(cls, a: Machine, b: Machine, min_length: int, budget: Budget) -> Proof | None:
        if not isinstance(a, FiniteMachine | CounterMachine) or not isinstance(b, FiniteMachine | CounterMachine):
            return None
        if max(a.n_states, b.n_states) > MOST_INVARIANT_STATES:
            return None
        alphabet = joint_alphabet(a.alphabet, b.alphabet)
        invariant = find_invariant(cls.of(a).over(alphabet), cls.of(b).over(alphabet), min_length, budget)
        return None if invariant is None else Proof("an inductive invariant that z3 checked", invariant)

    def stacked(self) -> Stacked | None:
        return None if self.n_counters > 1 else counter_as_stack(self.edges, self.tests, self.output, self.sinks)

    def as_pda(self) -> Pda | None:
        stacked = self.stacked()
        pushdown = as_pushdown(stacked, self.alphabet) if stacked else None
        return pushdown.as_pda() if pushdown else None

    def as_acceptor(self, ends: bool) -> CounterMachine:
        """An edge is taken only under an output that allows its token."""
        names, edges, outputs = self.counters, [], {}
        silent = [q for q in self.sinks if q and not self.readout[q][0][1]]
        # With no end symbol, a word that has run into such a state is still allowed if its last symbol was.
        dead = self.states[silent[0]] if silent and ends else "refused"
        for state, row, cases in zip(self.states, self.edges, self.readout):
            outputs[state] = [(show_guard(guard, names), not ends or allows(label, END)) for guard, label in cases]
            for token, own in zip(self.alphabet, row):
                uniform = len({allows(label, token) for _, label in cases}) == 1
                for when, label in [((), cases[0][1])] if uniform else cases:
                    if not allows(label, token):
                        edges.append((state, token, show_guard(when, names), "", dead))
                        continue
                    for edge in own:
                        guard = tuple(dict.fromkeys(when + edge.guard))
                        edges.append(self._written(state, token, replace(edge, guard=guard)))
        return CounterMachine(self.alphabet, names, edges, outputs=outputs, cells=self.cells)

    def sketch(self, state: int, tidy: bool = False) -> Sketch:
        """Edges read `b, c>0 / c-1`. If `tidy`, it has ranges of tokens and signs such as ≤, which DOT files do not."""
        names, cases, show = self.counters, self.readout[state], _typeset_cases if tidy else show_cases
        moves = [
            (token, when, show_updates(edge.updates, names), edge.target)
            for token, edges in zip(self.alphabet, self.edges[state])
            for edge, when in zip(edges, show([edge.guard for edge in edges], names))
        ]
        outputs = zip(show([guard for guard, _ in cases], names), (label for _, label in cases))
        texts = edge_lines(moves, self.alphabet if tidy else None)
        return Sketch.of(self.states[state], list(outputs), self.is_acceptor, texts, state in self.sinks)

    def drawn_sketch(self, state: int) -> Sketch:
        return self.sketch(state, tidy=True)

    def table_rows(self, state: int) -> list[Row]:
        """Each column lists its own cases, from the top down. The first that holds applies."""

        def conditions(guards: list[Guard]) -> list[str]:
            return [f"{when}: " if when else "" for when in _typeset_cases(guards, self.counters)]

        def cell(edge: Edge, when: str) -> Cell:
            updates = show_updates(edge.updates, self.counters)
            return Cell(edge.target, when, f" / {updates}" if updates else "")

        columns = [list(map(cell, edges, conditions([edge.guard for edge in edges]))) for edges in self.edges[state]]
        guards, labels = zip(*self.readout[state])
        outputs = [when + show_output(label) for when, label in zip(conditions(list(guards)), labels)]
        lines = zip_longest(zip_longest(*columns, fillvalue=Cell()), outputs)
        return [Row(list(cells or [Cell()] * len(columns)), {"output": output or ""}) for cells, output in lines]

    def state_name(self, state: int) -> str:
        return self.states[state]

    def regex_within(self, max_length: int) -> str | None:
        if self.counters:
            return super().regex_within(max_length)
        return crawl(self.alphabet, self.start, self.step, self.output).regex_within(max_length)

    def details(self) -> list[tuple[str, str]]:
        kept = (f"{name} is kept in {show_tokens(units, 6) or 'no single unit'}" for name, units in self.cells.items())
        return [("counters", "; ".join(kept))]

    def page_tables(self) -> dict[str, Any]:
        def tests(guard: Guard) -> list[Any]:
            return [astuple(test) for test in guard]

        moves = [[[[tests(e.guard), [*map(astuple, e.updates)], e.target] for e in es] for es in r] for r in self.edges]
        outputs = [[[tests(guard), show_output(label)] for guard, label in cases] for cases in self.readout]
        return {"kind": "counter", "counters": self.counters, "states": self.states, "next": moves, "outputs": outputs}

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "alphabet": list(self.alphabet),
            "counters": list(self.counters),
            "cells": {name: list(cells) for name, cells in self.cells.items()},
            "start": self.states[0],
            "edges": [
                list(self._written(state, token, edge))
                for state, row in zip(paced_if_long(self.states), self.edges)
                for token, edges in zip(paced_if_long(self.alphabet), row)
                for edge in edges
            ],
            "outputs": [
                [state, show_guard(guard, self.counters), label_to_json(label)]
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

    @classmethod
    def recognises(cls, fields: dict[str, Any]) -> bool:
        """Its `kind` may be that of a finite machine, or of an unreduced one."""
        return "edges" in fields

    def _written(self, state: str, token: str, edge: Edge) -> tuple[str, str, str, str, str]:
        guard, updates = show_guard(edge.guard, self.counters), show_updates(edge.updates, self.counters)
        return state, token, guard, updates, self.states[edge.target]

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
                if crosses:
                    signs[i].add(int(np.sign(update.amount)))
        return signs

    def _readout(self, accept: Any, outputs: Mapping[Any, Any] | None) -> tuple[tuple[tuple[Guard, Label], ...], ...]:
        """For each state, (guard, label) pairs of which one always holds."""
        if outputs is None:
            if not isinstance(accept, Mapping):
                accept = dict.fromkeys([accept] if isinstance(accept, str) else accept, "")
            outputs = {state: [(guard, True)] for state, guard in accept.items()}
        given = {
            str(state): cases if isinstance(cases, list) else [("", cases)]
            for state, cases in paced_if_long(outputs.items())
        }
        if not given.keys() <= set(self.states):
            raise InputError(f"The state {min(given.keys() - set(self.states))!r} has an output, and is on no edge.")
        self._otherwise = refusal_among([label for cases in given.values() for _, label in cases])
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
        refusing = (q for q in paced_if_long(range(len(table))) if self.readout[q] == (((), self._otherwise),))
        dead = next((q for q in refusing if all(e.target == q for es in table[q] for e in es)), len(table))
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

    def _counters_in(self, configs: np.ndarray, growth: int = 0) -> np.ndarray:
        """As Python's integers, which have no limit, where the sum in a guard could overflow."""
        counters = configs[:, 1:]
        largest = int(np.abs(counters).max(initial=0))
        if growth and largest + growth > LARGEST_INT64:
            raise TooLarge("A counter passes 2^63, the limit for arrays of configurations. Use machine.run or trace.")
        return counters.astype(object) if max(largest, 1) * self._largest_weight > LARGEST_INT64 else counters

    @cached_property
    def _largest_weight(self) -> int:
        """No sum in a guard is larger than this times the largest counter."""
        return max((sum(map(abs, test.weights)) for test in self.tests), default=0)

    @cached_property
    def _edge_guards(self) -> GuardTable:
        return GuardTable([[edge.guard for edge in edges] for _, row in self._rows() for edges in row])

    @cached_property
    def _output_guards(self) -> GuardTable:
        return GuardTable([[guard for guard, _ in cases] for cases in paced_if_long(self.readout)])

    @cached_property
    def _edge_table(self) -> np.ndarray:
        """For each edge: its target, what it adds to each counter, and whether it keeps each."""
        edges = [edge for _, row in self._rows() for edges in row for edge in edges]
        table = np.zeros((len(edges), 1 + 2 * len(self.counters)), dtype=np.int64)
        for row, e in zip(table, paced_if_long(edges)):
            row[:] = e.target, *(u.amount for u in e.updates), *(u.keeps for u in e.updates)
        return table

    @cached_property
    def _label_table(self) -> np.ndarray:
        codes = {label: code for code, label in enumerate(self.labels)}
        return np.array([codes[label] for cases in self.readout for _, label in cases])


def _typeset_cases(guards: Sequence[Guard], names: Sequence[str]) -> list[str]:
    return [text.replace("<=", "≤").replace(">=", "≥").replace("!=", "≠") for text in show_cases(guards, names)]


def _until_certain(cases: list[Any], guards: list[Guard]) -> tuple[Any, ...]:
    """As many of the cases as it takes for one to hold. `guards` are those of all but the last, a default."""
    if () in guards:
        return tuple(cases[: guards.index(()) + 1])
    return tuple(cases[:-1] if covers_all(guards) else cases)
