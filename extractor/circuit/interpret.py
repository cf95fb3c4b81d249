"""The one walk over a circuit. A domain says what each operation means for one kind of value."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from extractor.budget import keep_time
from extractor.circuit.circuit import Circuit, Node
from extractor.errors import UnsupportedModel

Rule = Callable[..., Any]
Rules = Mapping[str, Rule]  # by operation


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
            raise self.refusal(node) if self.refusal else UnsupportedModel(f"The domain {self.name} refuses {node.op}")
        return self.rules[node.op](context, node, *args)


def interpret(
    circuit: Circuit, domain: Domain, context: Any, values: dict, order: Iterable[int], ready: Mapping[Node, Rule] = {}
) -> dict[int, Any]:
    """Adds to `values`, by index, each node of `order` that it lacks. The caller puts the `INPUTS` there.

    `ready` has functions of the arguments alone, which stand in for the domain's rules at some nodes.
    """
    nodes, value_of = circuit.nodes, values.__getitem__
    for index in order:
        if index not in values:
            keep_time()
            node = nodes[index]
            if node in ready:
                values[index] = ready[node](*map(value_of, node.args))
            else:
                values[index] = domain.finish(context, index, domain.apply(context, node, *map(value_of, node.args)))
    return values
