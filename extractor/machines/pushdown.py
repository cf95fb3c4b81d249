"""Real-time deterministic pushdown machines: on each token, at most one pop and then at most one push."""

from __future__ import annotations

import itertools
import string
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from extractor.budget import paced, paced_if_long
from extractor.display.machines import Sketch, edge_lines
from extractor.display.transitions import Cell, Row
from extractor.errors import InputError
from extractor.formats.automata import Pda, PdaMove
from extractor.labels import Label, allows, label_from_json, label_to_json, show_output
from extractor.machines.base import Machine
from extractor.machines.checks import checked_alphabet
from extractor.machines.stacked import Stacked
from extractor.machines.walks import climbing_words
from extractor.words import END, counted

EMPTY = 0  # the top of an empty stack, and the push of nothing
NAMES = "⊥" + string.ascii_uppercase  # of the first stack symbols
Situation = tuple[int, int]  # a state, and the top of the stack
Config = tuple[int, tuple[int, ...]]  # a state, and the stack with its top last
LONGEST_BRACKET = 4  # in tokens, that a walk looks ahead through
STICKINESS, CAUTION = 1.0, 4  # see `climbing_words`. No token is favoured, so that stacks hold all their symbols


class Move(NamedTuple):
    target: int
    pop: bool = False
    push: int = EMPTY

    def applied(self, stack: tuple[int, ...]) -> tuple[int, ...]:
        kept = stack[:-1] if self.pop else stack
        return (*kept, self.push) if self.push else kept

    def show(self) -> str:
        actions = ["pop"] if self.pop else []
        if self.push:
            actions.append(f"push {stack_symbol(self.push)}")
        return ", ".join(actions)


class PushdownMachine(Machine):
    """State 0 starts, on an empty stack. Stack symbols are numbered from 1.

    `moves` has a row for each situation that can occur, with a move for each token. `outputs` has the same keys.
    """

    kind = "pushdown"
    saved_kinds = (kind,)
    start: Config = 0, ()

    def __init__(
        self, alphabet: Iterable[str], moves: Mapping[Situation, Sequence[Move]], outputs: Mapping[Situation, Label]
    ) -> None:
        self.alphabet, self.readout = checked_alphabet(alphabet), dict(outputs)
        self.moves = {situation: tuple(Move(*move) for move in moves[situation]) for situation in sorted(moves)}
        self.labels = tuple(dict.fromkeys(self.readout.values()))
        complete = moves.keys() == outputs.keys() and all(len(row) == len(self.alphabet) for row in moves.values())
        if (0, EMPTY) not in moves or not complete:
            raise InputError("Each situation, (0, 0) among them, needs an output and a move for each token.")

    @cached_property
    def n_states(self) -> int:
        return len({state for state, _ in self.moves})

    @cached_property
    def n_stack_symbols(self) -> int:
        return len({top for _, top in self.moves} - {EMPTY})

    @cached_property
    def sinks(self) -> frozenset[int]:
        leaving = {q for (q, _), row in self.moves.items() if any(move.target != q for move in row)}
        said = {(q, label) for (q, _), label in self.readout.items()}
        return frozenset(q for q, _ in said if q not in leaving and sum(p == q for p, _ in said) == 1)

    @cached_property
    def is_sink(self) -> np.ndarray:
        """The states need not be numbered without gaps."""
        return np.isin(np.arange(1 + max(move.target for row in self.moves.values() for move in row)), list(self.sinks))

    @cached_property
    def leanings(self) -> np.ndarray:
        live = {(q, m.target, bool(m.push) - m.pop) for (q, _), row in self.moves.items() for m in row}
        live = {move for move in live if move[1] not in self.sinks}
        ways: list[set[int]] = [set() for _ in self.is_sink]
        for _ in range(LONGEST_BRACKET):
            for state, target, rise in live:
                ways[state] |= {rise} if rise else ways[target]
        return np.array([sum(way) for way in ways])

    def advance(self, config: Config, symbol: int) -> Config:
        move = self.moves[self._situation(config)][symbol]
        return move.target, move.applied(config[1])

    def height(self, config: Config) -> int:
        return len(config[1])

    def situations_along(self, words: np.ndarray) -> np.ndarray:
        """(n, length + 1) places in `moves`, or −1 from where a damaged machine has no move."""
        places, targets, pops, pushes = self._tables
        rows, heights = np.arange(len(words)), np.zeros(len(words), dtype=np.int64)
        stacks = np.zeros((len(words), words.shape[1] + 1), dtype=np.int64)
        found = np.full(stacks.shape[::-1], places[0, EMPTY])
        for t, symbols in enumerate(paced_if_long(words.T)):
            here = found[t], symbols
            heights += (pushes[here] > 0).astype(np.int64) - pops[here]
            stacks[rows, heights] = tops = np.where(pushes[here], pushes[here], stacks[rows, heights])
            found[t + 1] = np.where(found[t] < 0, -1, places[targets[here], tops])
            heights[found[t + 1] < 0] = 1
        return found.T

    def along(self, words: np.ndarray) -> tuple[np.ndarray, list[Label]]:
        if (found := self.situations_along(words)).min(initial=0) < 0:
            return super().along(words)
        codes = {label: code for code, label in enumerate(self.labels)}
        return np.array([codes[self.readout[situation]] for situation in self.moves])[found], list(self.labels)

    def guided_words(self, count: int, length: int, rng: np.random.Generator) -> np.ndarray:
        return climbing_words(self, count, length, rng, STICKINESS, CAUTION)

    def stacked(self) -> Stacked:
        sinks = {state: label for (state, _), label in self.readout.items() if state in self.sinks}
        return Stacked(self.start, 1, self.advance, self.output, sinks, len(self.alphabet))

    def as_acceptor(self, ends: bool) -> PushdownMachine:
        # With no end symbol, a word that has run into a silent state is still allowed if its last symbol was.
        taken = ((s, token, move) for s, row in self.moves.items() for token, move in zip(self.alphabet, row))
        entered = {move.target for s, token, move in taken if allows(self.readout[s], token)}
        silent = (q for (q, _), label in self.readout.items() if q in self.sinks and q and not label)
        dead = next((q for q in silent if ends or q not in entered), 1 + max(state for state, _ in self.moves))
        moves, outputs = {}, {}
        for (state, top), row in self.moves.items():
            label = self.readout[state, top]
            moves[state, top] = [move if allows(label, t) else Move(dead) for t, move in zip(self.alphabet, row)]
            outputs[state, top] = not ends or allows(label, END)
        for _, top in self.moves:
            moves[dead, top], outputs[dead, top] = [Move(dead)] * len(self.alphabet), False
        return PushdownMachine(self.alphabet, moves, outputs)

    def output(self, config: Config) -> Label:
        return self.readout[self._situation(config)]

    def show_config(self, config: Config) -> str:
        return f"s{config[0]} [{' '.join(map(stack_symbol, config[1]))}]"

    def summary(self) -> str:
        return f"{super().summary()} and {counted(self.n_stack_symbols, 'stack symbol')}"

    def to_automata(self) -> Any:
        """An automata-lib DPDA that accepts by final state. Its state holds the top, and its stack the rest."""
        from automata.pda.dpda import DPDA

        if not self.is_acceptor:
            raise InputError("This machine's outputs are not True or False, so it is no DPDA.")
        tops = sorted({top for _, top in self.moves})
        transitions: dict[Situation, dict[str, dict[str, Any]]] = {}
        for (state, top), row in self.moves.items():
            transitions[state, top] = {token: {} for token in self.alphabet}
            for (token, move), below in itertools.product(zip(self.alphabet, row), tops):
                known = (below, top) if top else (below,)  # the bottom, ⊥, is never popped
                stack = move._replace(pop=move.pop and top != EMPTY).applied(known)
                situation, rest = (move.target, stack[-1]), stack[:-1]
                if stack == (EMPTY,):
                    rest = stack
                if situation in self.moves:
                    pushed = tuple(map(stack_symbol, reversed(rest)))
                    transitions[state, top][token][stack_symbol(below)] = situation, pushed or ""
        return DPDA(
            states=set(self.moves),
            input_symbols=set(self.alphabet),
            stack_symbols=set(map(stack_symbol, tops)),
            transitions=transitions,
            initial_state=(0, EMPTY),
            initial_stack_symbol=stack_symbol(EMPTY),
            final_states={situation for situation, label in self.readout.items() if label},
            acceptance_mode="final_state",
        )

    def as_pda(self) -> Pda | None:
        """As in `to_automata`, its state holds the top, and its stack the rest."""
        if not self.is_acceptor:
            return None
        tops, moves = sorted({top for _, top in self.moves}), []
        for (state, top), row in paced(self.moves.items()):
            for token, (target, pop, push) in zip(self.alphabet, row):
                if pop and top and not push:
                    uncovered = [below for below in tops if (target, below) in self.moves]
                    moves += [PdaMove((state, top), token, (x,), () if x else (x,), (target, x)) for x in uncovered]
                else:
                    covered = (top,) if push and top and not pop else ()
                    moves.append(PdaMove((state, top), token, (), covered, (target, push or top)))
        return Pda((0, EMPTY), (EMPTY,), moves, {situation for situation, label in self.readout.items() if label})

    def sketch(self, state: int, tidy: bool = False) -> Sketch:
        """Edges read `token, top / pop, push A`. The top is left out where it makes no difference."""
        tops = [top for q, top in self.moves if q == state]
        said = _grouped(tops, [self.readout[state, top] for top in tops])
        moves = [
            (token, when, move.show(), move.target)
            for symbol, token in enumerate(self.alphabet)
            for move, when in _grouped(tops, [self.moves[state, top][symbol] for top in tops]).items()
        ]
        edges = edge_lines(moves, self.alphabet if tidy else None)
        outputs = [(when, label) for label, when in said.items()]
        return Sketch.of(f"s{state}", outputs, self.is_acceptor, edges, state in self.sinks)

    def drawn_sketch(self, state: int) -> Sketch:
        return self.sketch(state, tidy=True)

    def table_rows(self, state: int) -> list[Row]:
        """Tops that act alike share a row."""
        tops = [top for q, top in self.moves if q == state]
        rows = []
        for (moves, label), when in _grouped(
            tops, [(self.moves[state, t], self.readout[state, t]) for t in tops]
        ).items():
            cells = [Cell(move.target, after=f" / {move.show()}" if move.show() else "") for move in moves]
            rows.append(Row(cells, {"top": when or "any", "output": show_output(label)}))
        return rows

    @property
    def state_numbers(self) -> list[int]:
        return sorted({state for state, _ in self.moves})

    def page_tables(self) -> dict[str, Any]:
        return {
            "kind": "pushdown",
            "next": {f"{q},{top}": row for (q, top), row in self.moves.items()},
            "outputs": {f"{q},{top}": show_output(label) for (q, top), label in self.readout.items()},
            "symbols": {top: stack_symbol(top) for _, top in self.moves},
        }

    def to_dict(self) -> dict[str, Any]:
        rows = [
            [*key, label_to_json(self.readout[key]), [list(move) for move in row]] for key, row in self.moves.items()
        ]
        return {"kind": self.kind, "alphabet": list(self.alphabet), "situations": rows}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> PushdownMachine:
        rows = {(int(q), int(top)): (output, row) for q, top, output, row in paced(fields["situations"])}
        moves = {
            key: [Move(int(to), bool(pop), int(push)) for to, pop, push in row] for key, (_, row) in paced(rows.items())
        }
        return cls(fields["alphabet"], moves, {key: label_from_json(output) for key, (output, _) in rows.items()})

    @cached_property
    def _tables(self) -> tuple[np.ndarray, ...]:
        """The place of each state and top in `moves`; and for each place and token, the target, pop and push."""
        states, tops = np.array(list(self.moves)).T
        moves = np.array(list(self.moves.values()), dtype=np.int64).reshape(len(states), len(self.alphabet), 3)
        targets, pops, pushes = moves.transpose(2, 0, 1)
        places = np.full((1 + max(states.max(), targets.max()), 1 + max(tops.max(), pushes.max())), -1)
        places[states, tops] = np.arange(len(states))
        return places, targets, pops * (tops != EMPTY)[:, None], pushes

    def _situation(self, config: Config) -> Situation:
        situation = config[0], config[1][-1] if config[1] else EMPTY
        if situation not in self.moves:
            raise InputError(f"This pushdown machine has no moves for {self.show_config(config)}. Save it again.")
        return situation


def stack_symbol(number: int) -> str:
    return NAMES[number] if 0 <= number < len(NAMES) else f"S{number}"


def _grouped(tops: list[int], outcomes: list[Any]) -> dict[Any, str]:
    """For each outcome, the tops that give it; no text if all do."""
    groups = {outcome: [stack_symbol(t) for t, o in zip(tops, outcomes) if o == outcome] for outcome in outcomes}
    return {outcome: "|".join(names) if len(groups) > 1 else "" for outcome, names in groups.items()}
