"""Finds every state that a limit can reach, a whole frontier at a time."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from extractor.budget import Budget
from extractor.circuit import Builder, Circuit, EverFiner, ExactEvaluator, Framing, Head, Runner, Slot
from extractor.circuit.backends import Array, NumpyBackend
from extractor.circuit.ternary import NotTernary
from extractor.circuit.torch_backend import Batches, TorchBackend
from extractor.errors import ExtractorError, UnsupportedModel
from extractor.limit.bit_explore import BitSearch
from extractor.limit.row_set import RowSet
from extractor.machines import FiniteMachine
from extractor.machines.finite_minimize import Tick, hashed_rounds
from extractor.threads import all_threads, callers_threads, one_thread
from extractor.words import Word, show_word, word_over

THREADED_STATES = 2**16  # a search that has found more is worth more than one thread
LARGEST_FINITE = 32  # a unit that passes this is taken for a counter; twice it still fits a byte
CACHE_SIZED = 2**18  # state values to step at once on a CPU
TABLE_BATCH = 2**16  # successors to look up at once
WORTH_MOVING = 20_000  # states; a smaller machine is minimized on the CPU


class Unbounded(ExtractorError):
    """Some unit grows, so the states cannot be listed."""


class _NotHalves(Exception):
    """A state does not fit the compact packing."""


class _Packing:
    """A byte for each unit, where every value is a multiple of 1/2 or the unit's first value."""

    FIRST = 127

    def __init__(self, start: Tensor, bounded: bool) -> None:
        self.start, self.units, self.bounded = start, start.shape[-1], bounded
        self.width = -(-self.units // 8)
        odd = ((2 * start).round() != 2 * start) | (start.abs() > LARGEST_FINITE)
        self.odd = odd if odd.any() else None

    def pack(self, states: Tensor) -> Tensor:
        halves = 2 * states
        if self.odd is not None:
            halves = torch.where(self.odd & (states == self.start), self.FIRST, halves)
        packed = torch.zeros((len(states), 8 * self.width), dtype=torch.int8, device=states.device)
        packed[:, : self.units] = halves
        if not self.bounded and (packed[:, : self.units] != halves).any():
            raise _NotHalves
        return packed.view(torch.int64)

    def unpack(self, rows: Tensor) -> Tensor:
        halves = rows.view(torch.int8)[:, : self.units]
        states = halves.double() * 0.5
        return states if self.odd is None else torch.where(halves == self.FIRST, self.start, states)


class _RawPacking(_Packing):
    def __init__(self, start: Tensor) -> None:
        self.start, self.width, self.bounded = start, start.shape[-1], False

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
        with suppress(NotTernary), one_thread():  # it has threads of its own, which sleep while they wait
            machine, vectors = breadth_first(BitSearch(runner, budget, callers_threads()), budget)
            return machine, lambda: runner.xp.floats(vectors())
    bounded = all(nodes[i].op == "switch" and set(nodes[i].data) <= {-1, 0, 0.5, 1} for i in runner.circuit.nexts)
    try:
        return breadth_first(_TensorSearch(runner, budget, _Packing(start, bounded)), budget)
    except _NotHalves:
        return breadth_first(_TensorSearch(runner, budget, _RawPacking(start)), budget)


def breadth_first(search: BitSearch | _TensorSearch, budget: Budget) -> tuple[FiniteMachine, Callable[[], Array]]:
    framing, expanded = search.framing, []
    done = level_end = depth = 0

    def tick() -> None:
        budget.tick(f"exploring the limit: {search.states.size:,} states found, words of length {depth}")

    while done < search.states.size:
        if done >= level_end:
            level_end, depth = search.states.size, depth + 1
        end = min(done + search.at_once, level_end)
        expanded.append(search.expand(done, end, tick))
        done = end
        if search.states.size > budget.max_states:
            tick()
            raise budget.too_many_states('Raise --max-states, or use the method "auto".')
    codes, table = (search.xp.to_numpy(search.xp.join(parts, 0)) for parts in zip(*expanded))
    return FiniteMachine(framing.alphabet, table.reshape(done, -1), codes, framing.head.label), search.vectors


class _TensorSearch:
    """As `BitSearch`, for any limit and on any device."""

    def __init__(self, runner: Runner, budget: Budget, packing: _Packing) -> None:
        self.runner, self.framing, self.packing, self.most = runner, runner.framing, packing, budget.max_states
        start, circuit = packing.start, runner.circuit
        self.batches = Batches(circuit, start.device, CACHE_SIZED // (start.numel() * circuit.n_symbols))
        self.xp = runner.xp
        self.states = RowSet(packing.width, start.device)
        self.states.add(packing.pack(start))
        self.transitions = [runner.xp.indices([])]

    @property
    def at_once(self) -> int:
        return max(min(self.batches.size, self.most), TABLE_BATCH // len(self.framing.alphabet))

    def vectors(self) -> Tensor:
        return self.packing.unpack(self.states.rows)

    def expand(self, first: int, end: int, tick: Callable[[], None]) -> tuple[Tensor, Tensor]:
        with all_threads() if self.states.size > THREADED_STATES else nullcontext():
            codes, packed = zip(*self.batches.map(partial(self._step, tick), first, end))
            self.transitions.append(self.states.add(torch.cat(packed)))
        return torch.cat(codes), self.transitions[-1]

    def _step(self, tick: Callable[[], None], rows: slice) -> tuple[Tensor, Tensor]:
        tick()
        runner, framing, start = self.runner, self.framing, self.packing.start
        current = self.packing.unpack(self.states.rows[rows])
        try:
            codes, following = runner.codes(current), runner.step_all(current)
        except EverFiner as error:
            state, symbol = divmod(error.row, runner.circuit.n_symbols)
            last = framing.alphabet[symbol : symbol + 1]  # none for a start or end symbol
            raise ever_finer(error, word_over([*self._word_to(rows.start + state), *last], framing.alphabet)) from None
        if framing.head.predicts and (rows.start or framing.bos is not None):
            allowed = (codes[:, None] & runner.xp.indices(framing.token_bits)) > 0
            following = torch.where(allowed[..., None], following, start)  # those edges are cut later
        if not self.packing.bounded and (following.abs() > start.abs() + LARGEST_FINITE).any():
            raise Unbounded("A unit of the limit grows without bound.")
        return codes, self.packing.pack(following.reshape(-1, start.numel()))

    def _word_to(self, state: int) -> list[str]:
        flat, tokens = torch.cat(self.transitions).cpu().numpy(), []
        while state:
            state, symbol = divmod(int((flat == state).argmax()), len(self.framing.alphabet))
            tokens.append(self.framing.alphabet[symbol])
        return tokens[::-1]


def ever_finer(error: EverFiner, word: Word) -> UnsupportedModel:
    problem = f"unit {error.unit} takes ever finer fractions, and is {error.value!r} after {show_word(word)}. "
    problem += "A tie in a gate that keeps old state does this, and so does a fixed leak"
    advice = 'The method "observed" finds the machine of the network itself.'
    return UnsupportedModel("The limit is neither finite nor a counter machine", [problem], advice)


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
