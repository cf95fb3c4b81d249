"""Real-time deterministic pushdown machines: on each token, at most one pop and then at most one push."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from extractor.budget import paced
from extractor.display.machines import Sketch
from extractor.errors import InputError
from extractor.labels import Label, is_refusal, label_from_json, label_to_json, show_output
from extractor.machines.base import Machine, checked_alphabet

EMPTY = 0  # the top of an empty stack, and the push of nothing
Situation = tuple[int, int]  # a state, and the top of the stack
Config = tuple[int, tuple[int, ...]]  # a state, and the stack with its top last


class Move(NamedTuple):
    target: int
    pop: bool = False
    push: int = EMPTY


class PushdownMachine(Machine):
    """State 0 starts, on an empty stack. Stack symbols are numbered from 1.

    `moves` has a row for each situation that can occur, with a move for each token. `outputs` has the same keys.
    """

    def __init__(
        self, alphabet: Iterable[str], moves: Mapping[Situation, Sequence[Move]], outputs: Mapping[Situation, Label]
    ) -> None:
        self.alphabet, self.readout = checked_alphabet(alphabet), dict(outputs)
        self.moves = {situation: tuple(Move(*move) for move in moves[situation]) for situation in sorted(moves)}
        if (
            (0, EMPTY) not in moves
            or moves.keys() != outputs.keys()
            or {len(r) for r in moves.values()} != {len(self.alphabet)}
        ):
            raise InputError("Each situation, (0, 0) among them, needs an output and a move for each token.")

    @property
    def kind(self) -> str:
        return "pushdown"

    @cached_property
    def n_states(self) -> int:
        return len({state for state, _ in self.moves})

    @cached_property
    def n_stack_symbols(self) -> int:
        return len({top for _, top in self.moves} - {EMPTY})

    @property
    def start(self) -> Config:
        return 0, ()

    @cached_property
    def is_acceptor(self) -> bool:
        return all(isinstance(label, bool) for label in self.readout.values())

    @cached_property
    def sinks(self) -> frozenset[int]:
        leaving = {q for (q, _), row in self.moves.items() if any(move.target != q for move in row)}
        said = {(q, label) for (q, _), label in self.readout.items()}
        return frozenset(q for q, _ in said if q not in leaving and sum(p == q for p, _ in said) == 1)

    def advance(self, config: Config, symbol: int) -> Config:
        move, stack = self.moves[self._situation(config)][symbol], config[1]
        return move.target, (stack[:-1] if move.pop else stack) + (move.push,) * bool(move.push)

    def output(self, config: Config) -> Label:
        return self.readout[self._situation(config)]

    def show_config(self, config: Config) -> str:
        return f"s{config[0]} [{' '.join(map(stack_symbol, config[1]))}]"

    def summary(self) -> str:
        return f"{super().summary()} and {self.n_stack_symbols} stack symbol{'s' * (self.n_stack_symbols != 1)}"

    def to_automata(self) -> Any:
        """An automata-lib DPDA that accepts by final state. Its state holds the top, and its stack the rest."""
        from automata.pda.dpda import DPDA

        if not self.is_acceptor:
            raise InputError("This machine's outputs are not True or False, so it is no DPDA.")
        tops = sorted({top for _, top in self.moves})

        def becomes(top: int, move: Move, below: int) -> tuple[Situation, tuple[str, ...]]:
            stack = [
                *[below] * (below != EMPTY),
                *[top] * (top != EMPTY and not move.pop),
                *[move.push] * bool(move.push),
            ]
            return (move.target, stack[-1] if stack else EMPTY), tuple(
                map(stack_symbol, [*stack[-2::-1], *[EMPTY] * (below == EMPTY)])
            )

        transitions = {
            (q, top): {
                token: {
                    stack_symbol(b): (after[0], after[1] or "")
                    for b in tops
                    if (after := becomes(top, move, b))[0] in self.moves
                }
                for token, move in zip(self.alphabet, row)
            }
            for (q, top), row in self.moves.items()
        }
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

    def sketch(self, state: int) -> Sketch:
        """Edges read `token, top / pop, push A`. The top is left out where it makes no difference."""
        tops = [top for q, top in self.moves if q == state]
        said = _grouped(tops, [self.readout[state, top] for top in tops])
        if self.is_acceptor:
            lines = [f"if {when}" for when in [said.get(True)] if when]
        else:
            lines = [f"{when}: " * bool(when) + show_output(label) for label, when in said.items()]
        edges: dict[int, list[str]] = {}
        for symbol, token in enumerate(self.alphabet):
            for move, when in _grouped(tops, [self.moves[state, top][symbol] for top in tops]).items():
                does = ", ".join(["pop"] * move.pop + [f"push {stack_symbol(move.push)}"] * bool(move.push))
                edges.setdefault(move.target, []).append(token + f", {when}" * bool(when) + f" / {does}" * bool(does))
        dead = state in self.sinks and all(map(is_refusal, said))
        return Sketch([f"s{state}", *lines], True in said if self.is_acceptor else None, edges, dead)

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

    def _situation(self, config: Config) -> Situation:
        situation = config[0], config[1][-1] if config[1] else EMPTY
        if situation not in self.moves:
            raise InputError(f"This pushdown machine has no moves for {self.show_config(config)}. Save it again.")
        return situation


def stack_symbol(number: int) -> str:
    return "⊥" if number == EMPTY else chr(64 + number) if number <= 26 else f"S{number}"


def _grouped(tops: list[int], outcomes: list[Any]) -> dict[Any, str]:
    """For each outcome, the tops that give it; no text if all do."""
    groups = {outcome: [stack_symbol(t) for t, o in zip(tops, outcomes) if o == outcome] for outcome in outcomes}
    return {outcome: "|".join(names) * (len(groups) > 1) for outcome, names in groups.items()}
