"""Finds every state that a limit can reach, a whole frontier at a time."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from extractor.budget import Budget
from extractor.circuit.backends import NumpyBackend
from extractor.circuit.circuit import Builder, Circuit, Slot
from extractor.circuit.exact import EverFiner, ExactEvaluator
from extractor.circuit.heads import Head
from extractor.circuit.runner import Framing, Runner
from extractor.circuit.ternary import NotTernary
from extractor.circuit.torch_backend import Batches, TorchBackend
from extractor.errors import ExtractorError, UnsupportedModel
from extractor.limit.bit_explore import explore_bits
from extractor.limit.row_set import RowSet
from extractor.machines.finite import FiniteMachine
from extractor.machines.finite_minimize import Tick, hashed_rounds
from extractor.words import show_word

LARGEST_FINITE = 32  # a unit that passes this is taken for a counter
CACHE_SIZED = 2**18  # state values to step at once on a CPU
TABLE_BATCH = 2**16  # successors to look up at once
WORTH_MOVING = 20_000  # states


class Unbounded(ExtractorError):
    """Some unit grows, so the states cannot be listed."""


class _NotHalves(Exception):
    """A state does not fit the compact packing."""


class _Packing:
    """A byte for each unit, where every value is a multiple of 1/2 or the unit's first value."""

    FIRST = 127

    def __init__(self, start: Tensor, certain: bool) -> None:
        self.start, self.units, self.certain = start, start.shape[-1], certain
        self.width = -(-self.units // 8)
        odd = ((2 * start).round() != 2 * start) | (start.abs() > LARGEST_FINITE)
        self.odd = odd if odd.any() else None

    def pack(self, states: Tensor) -> Tensor:
        halves = 2 * states
        if self.odd is not None:
            halves = torch.where(self.odd & (states == self.start), self.FIRST, halves)
        packed = torch.zeros((len(states), 8 * self.width), dtype=torch.int8, device=states.device)
        packed[:, : self.units] = halves
        if not self.certain and (packed[:, : self.units] != halves).any():
            raise _NotHalves
        return packed.view(torch.int64)

    def unpack(self, rows: Tensor) -> Tensor:
        halves = rows.view(torch.int8)[:, : self.units]
        states = halves.double() * 0.5
        return states if self.odd is None else torch.where(halves == self.FIRST, self.start, states)


class _RawPacking(_Packing):
    def __init__(self, start: Tensor) -> None:
        self.width = start.shape[-1]

    def pack(self, states: Tensor) -> Tensor:
        return (states + 0.0).contiguous().view(torch.int64)  # -0.0 and 0.0 are one state

    def unpack(self, rows: Tensor) -> Tensor:
        return rows.view(torch.float64)


def explore(runner: Runner, budget: Budget) -> FiniteMachine:
    """The limit's reachable states in breadth-first order, not minimized."""
    return reachable(runner, budget)[0]


def reachable(runner: Runner, budget: Budget, in_bits: bool = True) -> tuple[FiniteMachine, Callable[[], Tensor]]:
    """The same machine, and a function that unpacks the vector of each of its states."""
    start, nodes = runner.start(), runner.circuit.nodes
    if in_bits and start.device.type == "cpu":
        with suppress(NotTernary):
            machine, vectors = explore_bits(runner, budget)
            return machine, lambda: runner.xp.floats(vectors())
    plain = [nodes[i].op == "switch" and set(nodes[i].data) <= {-1, 0, 0.5, 1} for i in runner.circuit.nexts]
    try:
        return _explore(runner, budget, _Packing(start, all(plain)), bounded=all(plain))
    except _NotHalves:
        return _explore(runner, budget, _RawPacking(start), bounded=False)


def _explore(
    runner: Runner, budget: Budget, packing: _Packing, bounded: bool
) -> tuple[FiniteMachine, Callable[[], Tensor]]:
    start, framing = runner.start(), runner.framing
    n_tokens = len(framing.alphabet)
    batches = Batches(runner.circuit, start.device, CACHE_SIZED // (start.numel() * runner.circuit.n_symbols))
    ceiling = start.abs() + LARGEST_FINITE
    states = RowSet(packing.width, start.device)
    states.add(packing.pack(start))
    transitions: list[Tensor] = []
    codes: list[Tensor] = []
    done = level_end = depth = 0

    def expand(rows: slice) -> tuple[Tensor, Tensor]:
        budget.tick(f"exploring the limit: {states.size:,} states found, words of length {depth}")
        current = packing.unpack(states.rows[rows])
        try:
            said, following = runner.codes(current), runner.step_all(current)
        except EverFiner as error:
            state, symbol = divmod(error.row, runner.circuit.n_symbols)
            word = [*_symbols_to(rows.start + state, transitions, n_tokens), *[symbol] * (symbol < n_tokens)]
            raise ever_finer(error, [framing.alphabet[s] for s in word]) from None
        if framing.head.predicts and (rows.start or framing.bos is not None):
            allowed = (said[:, None] & runner.xp.indices(framing.token_bits)) > 0
            following = torch.where(allowed[..., None], following, start)  # those edges are cut later
        if not bounded and (following.abs() > ceiling).any():
            raise Unbounded("A unit of the limit grows without bound.")
        return said, packing.pack(following.reshape(-1, start.numel()))

    while done < states.size:
        if done >= level_end:
            level_end, depth = states.size, depth + 1
        end = min(done + max(min(batches.size, budget.max_states), TABLE_BATCH // n_tokens), level_end)
        said, packed = zip(*batches.map(expand, done, end))
        codes += said
        transitions.append(states.add(torch.cat(packed)))
        done = end
        if states.size > budget.max_states:
            budget.tick(f"exploring the limit: {states.size:,} states found, words of length {depth}")
            raise budget.too_many_states('Raise --max-states, or use the method "auto".')
    table = torch.cat(transitions).reshape(-1, n_tokens).cpu().numpy()
    machine = FiniteMachine(framing.alphabet, table, torch.cat(codes).cpu().numpy(), framing.head.label)
    return machine, lambda: packing.unpack(states.rows)


def ever_finer(error: EverFiner, word: list[str]) -> UnsupportedModel:
    return UnsupportedModel(
        "The limit is neither finite nor a counter machine",
        [
            f"unit {error.unit} takes ever finer fractions, and is {error.value!r} after {show_word(word)}. "
            "A tie in a gate that keeps old state does this, and so does a fixed leak"
        ],
        'The method "observed" finds the machine of the network itself.',
    )


def _symbols_to(state: int, transitions: list[Tensor], n_tokens: int) -> list[int]:
    flat = torch.cat(transitions).cpu().numpy() if transitions else np.zeros(0)
    symbols = []
    while state:
        state, symbol = divmod(int((flat == state).argmax()), n_tokens)
        symbols.append(symbol)
    return symbols[::-1]


def part_of(circuit: Circuit, slots: list[Slot], framing: Framing, xp: NumpyBackend) -> Runner:
    """Some slots of a limit that depend on no others, with no output."""
    builder = Builder(circuit.nodes)
    part = builder.finish(slots, builder.sign(builder.constant([0])), circuit.n_symbols)
    return Runner(ExactEvaluator(part, xp), replace(framing, head=Head("accept", (False, True))))


def minimized_on(machine: FiniteMachine, device: torch.device, budget: Budget) -> FiniteMachine:
    if device.type == "cpu" or machine.n_states < WORTH_MOVING:
        return machine.minimized(budget)
    return machine.minimized(budget, guess=partial(blocks_on, device))


def blocks_on(device: torch.device, transitions: np.ndarray, codes: np.ndarray, tick: Tick) -> np.ndarray:
    def distinct(signature: Tensor) -> int:
        return 1 + int(signature.sort().values.diff().count_nonzero())

    xp = TorchBackend(device)
    columns = list(xp.indices(transitions.T))
    return hashed_rounds(columns, xp.indices(codes), distinct, tick).cpu().numpy()
