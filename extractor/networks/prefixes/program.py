"""Runs steps on nodes of the tree, with no more work than their outputs need."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from extractor.networks.prefixes.attention import Nodes
from extractor.networks.prefixes.calls import Value
from extractor.networks.prefixes.steps import Step


class Program:
    def __init__(self, steps: list[Step], symbols: Value, wanted: Iterable[Value]) -> None:
        self._symbols = symbols
        self._steps: list[tuple[Step, set[Value]]] = []  # each with the inputs that no later one reads
        read = set(wanted)
        for step in reversed(steps):
            if read.intersection(step.results):
                self._steps.insert(0, (step, set(step.inputs) - read))
                read.update(step.inputs)

    @property
    def steps(self) -> list[Step]:
        return [step for step, _ in self._steps]

    def __call__(self, nodes: Nodes, symbols: np.ndarray) -> dict[Value, Tensor]:
        """The tensors that are wanted."""
        with torch.inference_mode():
            tensors = {self._symbols: torch.from_numpy(symbols)[None]}
            for (run, inputs, results), spent in self._steps:
                made = run(nodes, *[tensors[value] for value in inputs])
                if isinstance(made, Tensor):
                    tensors[results[0]] = made
                else:
                    tensors.update(zip(results, made))
                for value in spent:
                    del tensors[value]
        return tensors


def with_tables(steps: list[Step], symbols: Value, outputs: Value, n_symbols: int) -> list[Step]:
    """All that comes before the first attention depends only on a node's symbol and position. It is worked out here
    for each such pair, and the steps that are given back look it up."""
    early, later = {symbols}, []
    for step in steps:
        if early.issuperset(step.inputs) and all(len(result.time) == 1 for result in step.results):
            early.update(step.results)
        else:
            later.append(step)
    wanted = (early & {outputs, *(value for step in later for value in step.inputs)}) - {symbols}
    positions, own_symbols = np.divmod(np.arange(symbols.tensor.shape[1] * n_symbols), n_symbols)
    tables = Program(steps, symbols, wanted)(Nodes(0, positions, positions[:, None]), own_symbols)

    def look_up(value: Value) -> Callable[[Nodes, Tensor], Tensor]:
        table, axis = tables[value].contiguous(), value.time[0]
        return lambda _, rows: table.index_select(axis, rows.to(table.device))

    rows = Value(symbols.tensor)
    first = Step(lambda nodes, own: torch.from_numpy(nodes.positions * n_symbols + own.numpy()[0]), [symbols], [rows])
    return [first, *(Step(look_up(value), [rows], [value]) for value in wanted), *later]
