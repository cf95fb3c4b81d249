"""Rolls an aligned recording up into a circuit: an initial state, one step and a readout."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from extractor.circuits.circuit import WIRING, Builder, Circuit, Node, Slot
from extractor.tracing.alignment import Alignment
from extractor.tracing.emitter import Emitter
from extractor.tracing.tape import NONE, Tape, by_value


class NoSteadyStep(Exception):
    """The recording has no step that is like the one before it."""


@dataclass
class Register:
    """Units that are computed together. `history[i, t]` is unit i's scalar after position t, or NONE."""

    history: np.ndarray
    initial: np.ndarray | None  # constants; None where the first value is computed in a way of its own
    lags: list[int] = field(default_factory=list)  # state nodes: the last value, the one before it, ...

    @property
    def begins(self) -> int:
        return int((self.history[0] != NONE).argmax())


def roll_up(tape: Tape, alignment: Alignment, output: np.ndarray, last: int) -> Circuit:
    """`output` was read after position `last`."""
    return _Roller(tape, alignment, last).circuit(output)


class _Roller:
    def __init__(self, tape: Tape, alignment: Alignment, last: int) -> None:
        self.tape, self.last, self.builder = tape, last, Builder()
        self.weights: dict[int, int] = {}
        self.clock: list[Slot] = []  # flag t is set while position t is read
        self.symbol = self.builder.add(Node("symbol", tape.n_symbols))
        symbols = np.flatnonzero(tape.is_op(np.arange(tape.size), "symbol"))[::-1]
        self.symbols = Register(np.full((tape.n_symbols, last + 1), NONE), None)
        self.symbols.history[tape.index[symbols], tape.time[symbols]] = symbols  # the first of each is written last
        self.registers, self.now = self._registers(alignment)

    def circuit(self, output: np.ndarray) -> Circuit:
        builder = self.builder
        nexts = self._emit(self.now, [r.history[:, self.now] for r in self.registers], stepping=True)
        (readout,) = self._emit(self.last + 1, [output], stepping=False)
        nexts = [self._warmed_up(register, steady) for register, steady in zip(self.registers, nexts)]
        slots = []
        for register, first_next in zip([*self.registers, self.symbols], [*nexts, self.symbol]):
            if register.initial is None:
                initial = builder.constant(np.zeros(len(register.history)))
            else:
                (initial,) = self._emit(0, [register.initial], stepping=False)
            for lag, node in enumerate(register.lags):
                name = ("x" if register is self.symbols else "h") + "_old" * (lag > 0)
                slots.append(Slot(name, node, initial, register.lags[lag - 1] if lag else first_next))
        if not slots:
            raise NoSteadyStep
        return _named(builder.finish([*slots, *self.clock], readout, self.tape.n_symbols))

    def _registers(self, alignment: Alignment) -> tuple[list[Register], int]:
        tape = self.tape
        constant = tape.time[alignment.before] == NONE
        current = np.where(constant, alignment.after, alignment.before)
        history = np.full((len(current), self.last + 1), NONE)
        for _ in range(self.last + 1):
            units = np.flatnonzero(current != NONE)
            history[units, tape.time[current[units]]] = current[units]
            current = alignment.later[current]
        known = history != NONE
        steady = np.flatnonzero(known[:, 1:].all(0) & known[:, :-1].all(0)) + 1
        if not len(steady):
            raise NoSteadyStep
        now = int(steady[-1])
        order = np.argsort(history[:, now])
        history, constant, before = history[order], constant[order], alignment.before[order]
        keys = (tape.call[history[:, now]].astype(np.int64) * (now + 1) + known[order].argmax(1)) * 2 + constant
        return [Register(history[u], before[u] if constant[u[0]] else None) for _, u in by_value(keys)], now

    def _emit(self, now: int, targets: list[np.ndarray], stepping: bool) -> list[int]:
        """What was computed before position `now` is read from the state."""
        registers = [*self.registers, self.symbols]
        owner = np.full(self.tape.size + 1, NONE)
        unit = np.zeros(self.tape.size + 1, dtype=np.int64)
        for number, register in enumerate(registers):
            held = register.history[:, : now + (stepping and register is self.symbols)]
            owner[held], unit[held] = number, np.arange(len(held))[:, None]

        def place(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            nodes = np.empty(len(ids), dtype=np.int64)
            for key, places in by_value(owner[ids] * (now + 1) + self.tape.time[ids]):
                number, time = divmod(key, now + 1)
                nodes[places] = self.symbol if time == now else self._lagged(registers[number], now - 1 - time)
            return nodes, unit[ids]

        emitter = Emitter(self.tape, self.builder, self.weights, owner[:-1] != NONE, place)
        return emitter.emit(*targets) if targets else []

    def _lagged(self, register: Register, lag: int) -> int:
        while len(register.lags) <= lag:
            register.lags.append(self.builder.add(Node("state", len(register.history))))
        return register.lags[lag]

    def _warmed_up(self, register: Register, steady: int) -> int:
        """A register may begin late, as a filter does, or have a first step that is unlike the others."""
        begins, held = register.begins, self._lagged(register, 0)
        if register.initial is None:
            (first,) = self._emit(begins, [register.history[:, begins]], stepping=True)
            steady = self.builder.choose(self._at(begins), first, steady)
        for time in range(begins):
            steady = self.builder.choose(self._at(time), held, steady)
        return steady

    def _at(self, time: int) -> int:
        builder = self.builder
        while len(self.clock) <= time:
            if self.clock:
                node = builder.add(Node("state", 1))
                self.clock.append(Slot(f"after{len(self.clock)}", node, builder.constant([0]), self.clock[-1].node))
            else:
                self.clock.append(builder.start_flag())
        return self.clock[time].node


def _named(circuit: Circuit) -> Circuit:
    """A state that no matrix reads is a cell, c. Slots that would share a name are numbered."""
    read: set[int] = set()
    for index in reversed(range(len(circuit.nodes))):
        node = circuit.nodes[index]
        if node.op == "matmul" or (index in read and node.op in (*WIRING, "mul")):
            read.update(node.args)
    names = ["c" if slot.name == "h" and slot.node not in read else slot.name for slot in circuit.slots]
    numbered = [name + str(names[:i].count(name) + 1) * (names.count(name) > 1) for i, name in enumerate(names)]
    return replace(circuit, slots=tuple(replace(slot, name=name) for slot, name in zip(circuit.slots, numbered)))
