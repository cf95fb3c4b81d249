"""The limit of a network with unbounded cells, unreduced: its circuit of switches, run exactly."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from extractor.budget import paced
from extractor.circuit import Circuit, ExactEvaluator, Framing, Head, Node, Runner, Slot
from extractor.circuit.heads import HEADS
from extractor.display.circuits import by_layer, circuit_dot
from extractor.display.pictures import Picture
from extractor.display.tikz import boxes_file
from extractor.errors import InputError
from extractor.labels import Label, label_from_json
from extractor.machines.base import Machine
from extractor.machines.checks import checked_alphabet
from extractor.machines.state_names import Names

Vector = tuple[float, ...] | None
UNFED: Vector = ()  # a next-symbol model with no start symbol, before its first symbol
REMEMBERED_CONFIGS = 2**14  # since one step alone costs as much as a batch
WIDEST_SYMBOL, WIDEST_NODE = 20_000, 10**7  # past any real circuit, so that a damaged width cannot exhaust memory


class ExactCounterMachine(Machine):
    """A configuration is the state vector. Its units in `cells` are counters, and the others are control.

    `n_states` counts the settings of the control that were met on test words; there may be more.
    For a next-symbol model, None is the configuration after a symbol that was not allowed, and `labels` has
    only the least and the greatest of the sets that it may predict.
    """

    kind = "counter"
    saved_kinds = (kind,)
    is_listed = False

    def __init__(self, circuit: Circuit, framing: Framing, cells: Sequence[int], n_states: int) -> None:
        self.circuit, self.framing, self.alphabet = circuit, framing, checked_alphabet(framing.alphabet)
        self.cells, self._n_states = tuple(cells), n_states
        self.labels = (frozenset(self.alphabet), frozenset()) if framing.head.predicts else framing.head.labels
        self.runner = Runner(ExactEvaluator(circuit), framing)
        self._successors = lru_cache(REMEMBERED_CONFIGS)(lambda config: self.successors([config])[0])
        self._output = lru_cache(REMEMBERED_CONFIGS)(lambda config: self.outputs([config])[0])

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.circuit, self.framing, self.cells, self._n_states)

    @property
    def n_states(self) -> int:
        return self._n_states

    @property
    def n_counters(self) -> int:
        return len(self.cells)

    @property
    def start(self) -> Vector:
        return UNFED if self.framing.head.predicts and self.framing.bos is None else self._initial

    def advance(self, config: Vector, symbol: int) -> Vector:
        return self._successors(config)[symbol]

    def output(self, config: Vector) -> Label:
        return self._output(config)

    def successors(self, configs: Sequence[Vector]) -> list[list[Vector]]:
        rows = [list(map(tuple, row)) for row in self.runner.step_all(self._states(configs)).tolist()]
        if not self.framing.head.predicts:
            return rows  # type: ignore[return-value]
        return [
            [vector if token in allowed else None for token, vector in zip(self.alphabet, row)]  # type: ignore[operator]
            for row, allowed in zip(rows, self.outputs(configs))
        ]

    def outputs(self, configs: Sequence[Vector]) -> list[Label]:
        special: dict[Vector, Label] = {None: frozenset(), UNFED: frozenset(self.alphabet)}
        codes = self.runner.codes(self._states(configs)).tolist()
        return [self.framing.head.label(code) if c else special[c] for c, code in zip(configs, codes)]

    def along(self, words: np.ndarray) -> tuple[np.ndarray, list[Label]]:
        if self.framing.head.predicts:
            return super().along(words)
        return self.runner.along(words), list(self.framing.head.labels)

    def show_config(self, config: Vector) -> str:
        return "(" + ", ".join(f"{config[i] + 0:g}" for i in self.cells) + ")" if config else "-"

    def summary(self) -> str:
        return "unreduced " + super().summary().replace(" with ", " with at least ")

    def to_dot(self) -> str:
        """The circuit, since a drawing of the states could not be read."""
        return circuit_dot(self.circuit)

    def draw(
        self,
        hide_dead: bool | None = None,
        word: Iterable[str] | None = None,
        *,
        layout: str = "auto",
        names: Names = None,
        caption: bool = True,
    ) -> Picture:
        if layout not in ("auto", "horizontal") or names is not None:
            raise InputError(f"An {self.summary()} is drawn as its circuit, which takes no layout and no names.")
        title = f"An {self.summary()}, drawn as its circuit."
        picture = by_layer(self.circuit, title)
        picture = replace(picture, write_tex=partial(boxes_file, picture.dot, title))
        return picture if caption else picture.without_caption()

    def to_dict(self) -> dict[str, Any]:
        head = self.framing.head
        return {
            "kind": self.kind,
            "alphabet": list(self.alphabet),
            "head": {"kind": head.kind, "labels": list(head.labels)},
            "bos": self.framing.bos,
            "eos": self.framing.eos,
            "n_symbols": self.circuit.n_symbols,
            "n_states": self.n_states,
            "cells": list(self.cells),
            "slots": [[self.circuit.names[s.node], s.node, s.initial, s.next] for s in self.circuit.slots],
            "output": self.circuit.output,
            "circuit": [[n.op, n.width, list(n.args), n.name, n.data.tolist()] for n in self.circuit.nodes],
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> ExactCounterMachine:
        nodes = tuple(_node(index, *row) for index, row in enumerate(paced(fields["circuit"])))
        slots = tuple(Slot(*row) for row in fields["slots"])
        circuit = Circuit(nodes, slots, fields["output"], fields["n_symbols"])
        widest = {"symbol": min(circuit.n_symbols, WIDEST_SYMBOL)}
        if any(n.width > widest.get(n.op, WIDEST_NODE) for n in nodes) or fields["head"]["kind"] not in HEADS:
            raise ValueError("its circuit does not hang together")
        head = Head(fields["head"]["kind"], tuple(map(label_from_json, fields["head"]["labels"])))
        framing = Framing(tuple(fields["alphabet"]), head, fields["bos"], fields["eos"])
        machine = cls(circuit, framing, fields["cells"], int(fields["n_states"]))
        for token in machine.alphabet:  # anything that does not fit fails here, and not in the middle of a word
            machine.show_config(machine.step(machine.start, token))
            machine.run([token])
        return machine

    @cached_property
    def _initial(self) -> Vector:
        return tuple(self.runner.start()[0].tolist())

    def _states(self, configs: Sequence[Vector]) -> np.ndarray:
        return np.array([config or self._initial for config in configs]).reshape(-1, len(self.circuit.units))


def _node(index: int, op: str, width: int, args: list[int], name: str, data: list[float]) -> Node:
    values = np.array(data, dtype=np.int64 if op in ("pick", "matmul") else np.float64)
    if not all(0 <= arg < index for arg in args) or np.isnan(values).any():
        raise ValueError(f"node {index} of its circuit is broken")
    return Node(op, width, tuple(args), values, name)
