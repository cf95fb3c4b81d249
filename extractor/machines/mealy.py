"""Mealy machines, whose outputs are on their edges."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from extractor.budget import keep_time
from extractor.display.machines import Sketch, wrapped
from extractor.display.ranges import show_ranges
from extractor.display.transitions import Cell, Row
from extractor.errors import InputError
from extractor.formats.dot.own import mealy_dot
from extractor.labels import Label, edge_output, label_from_json, label_to_json, show_output
from extractor.machines.base import Machine
from extractor.machines.checks import checked_alphabet, checked_table, permutes
from extractor.machines.finite_minimize import breadth_first_order, equivalent_states

Config = tuple[int, Label]  # a state, and the output of the edge that led to it


class MealyMachine(Machine):
    """State 0 starts. On the a-th token, q goes to `transitions[q][a]` and gives `outputs[q][a]`.

    >>> running_parity = MealyMachine("01", [[0, 1], [1, 0]], [[0, 1], [1, 0]])
    """

    kind, saved_kinds = "mealy", ("mealy",)
    start = 0, None  # there is no output on the empty word

    def __init__(
        self, alphabet: Iterable[str], transitions: Any, outputs: Any, labels: Sequence[Label] | None = None
    ) -> None:
        """With `labels`, the outputs are given as places in that list."""
        self.alphabet = checked_alphabet(alphabet)
        self.transitions = checked_table(transitions, len(outputs), len(self.alphabet))
        if any(len(row) != len(self.alphabet) for row in outputs):
            raise InputError(f"Each state needs an output for each of the {len(self.alphabet)} tokens.")
        if labels is None:
            places: dict[Label, int] = {}
            outputs = [[places.setdefault(output, len(places)) for output in row] for row in outputs]
            labels = list(places)
        used = np.unique(outputs)
        self.codes, self.labels = np.searchsorted(used, outputs), tuple(labels[code] for code in used.tolist())

    @property
    def n_states(self) -> int:
        return len(self.transitions)

    def advance(self, config: Config, symbol: int) -> Config:
        return self.transitions.item(config[0], symbol), self.labels[self.codes.item(config[0], symbol)]

    def output(self, config: Config) -> Label:
        return config[1]

    def translate(self, word: Iterable[str]) -> list[Label]:
        """The output for each token of the word."""
        return [output for _, _, output in self.trace(word)[1:]]

    def mealy(self) -> MealyMachine:
        same_outputs = np.unique(self.codes, axis=0, return_inverse=True)[1].ravel()
        blocks = equivalent_states(self.transitions, same_outputs, keep_time)
        first = np.unique(blocks, return_index=True)[1]
        order, number = breadth_first_order(blocks[self.transitions[first]], 0)
        kept = first[order]
        return MealyMachine(self.alphabet, number[blocks[self.transitions[kept]]], self.codes[kept], self.labels)

    def show_config(self, config: Config) -> str:
        return f"s{config[0]}"

    def sketch(self, state: int) -> Sketch:
        tokens: dict[Config, list[str]] = {}
        for symbol, token in enumerate(self.alphabet):
            tokens.setdefault(self.advance((state, None), symbol), []).append(token)
        edges: dict[int, list[str]] = {}
        for (to, output), own in tokens.items():
            edges.setdefault(to, []).extend(wrapped(f"{show_ranges(own, self.alphabet)} / {edge_output(output)}"))
        # To hide a sink hides the edges into it too, so those must give the same output.
        is_sink = list(edges) == [state] and len(np.unique(self.codes[self.transitions == state])) == 1
        forever = edge_output(self.labels[self.codes[state, 0]]) if is_sink else ""
        return Sketch([f"s{state}"], None, edges, False, forever)

    def table_rows(self, state: int) -> list[Row]:
        steps = (self.advance((state, None), symbol) for symbol in range(len(self.alphabet)))
        return [Row([Cell(to, after=f" / {edge_output(output)}") for to, output in steps], {})]

    @property
    def is_group(self) -> bool:
        return permutes(self.transitions)

    def to_dot(self) -> str:
        """In the form that AALpy loads."""
        return mealy_dot(self.alphabet, self.transitions.tolist(), self._by_edge(self.labels))

    def page_tables(self) -> dict[str, Any]:
        outputs = self._by_edge([show_output(label) for label in self.labels])
        return {"kind": self.kind, "next": self.transitions.tolist(), "outputs": outputs}

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "alphabet": list(self.alphabet),
            "outputs": self._by_edge([label_to_json(label) for label in self.labels]),
            "transitions": self.transitions.tolist(),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> MealyMachine:
        if not all(isinstance(row, list) for row in fields["outputs"]):
            raise InputError("Each state needs a list of outputs.")
        outputs = [[label_from_json(output) for output in row] for row in fields["outputs"]]
        return cls(fields["alphabet"], fields["transitions"], outputs)

    def _by_edge(self, by_label: Sequence[Any]) -> list[list[Any]]:
        return [[by_label[code] for code in row] for row in self.codes.tolist()]
