"""The one walk over a circuit. A domain says what each operation means for one kind of value."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from extractor.budget import keep_time
from extractor.circuit.circuit import Circuit, Node
from extractor.errors import UnsupportedModel

Rules = Mapping[str, Callable[..., Any]]


@dataclass(frozen=True)
class Domain:
    """Each of `OPERATIONS` has a rule or is refused. A rule is called as `rule(context, node, *argument_values)`."""

    name: str
    rules: Rules
    refused: tuple[str, ...] = ()
    refusal: Callable[[Node], Exception] | None = None  # the error for a refused node, in place of the usual one
    finish: Callable[[Any, int, Any], Any] = lambda context, index, value: value  # applied to each rule's result

    def apply(self, context: Any, node: Node, *args: Any) -> Any:
        """An unknown operation, as in a damaged file, is a KeyError."""
        if node.op in self.refused:
            usual = UnsupportedModel(f"The operation {node.op} has no meaning in the domain of {self.name}")
            raise self.refusal(node) if self.refusal else usual
        return self.rules[node.op](context, node, *args)


def interpret(
    circuit: Circuit,
    domain: Domain,
    context: Any,
    values: dict[int, Any],
    order: Iterable[int] | None = None,
    prepared: Mapping[Node, Callable[..., Any]] = {},
) -> dict[int, Any]:
    """Adds to `values` each node of `order`, by default of the circuit, that it lacks. It must hold the `INPUTS`.

    `prepared` has functions of the arguments alone, which stand in for the domain's rules at some nodes.
    """
    nodes = circuit.nodes
    for index in range(len(nodes)) if order is None else order:
        if index not in values:
            keep_time()
            node = nodes[index]
            args = [values[arg] for arg in node.args]
            if node in prepared:
                values[index] = prepared[node](*args)
            else:
                values[index] = domain.finish(context, index, domain.apply(context, node, *args))
    return values
