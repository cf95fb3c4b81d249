"""What can be said of a checkpoint without extracting from it."""

from __future__ import annotations

from typing import Any

from extractor.errors import UnsupportedModel
from extractor.files import PathLike
from extractor.networks.opening import checkpoint_from, open_network
from extractor.networks.options import ModelOptions


def describe_checkpoint(path: PathLike, options: ModelOptions) -> dict[str, Any]:
    """Its tensors, and then as much as can be worked out: the network, its graph and its limit."""
    checkpoint = checkpoint_from(path, options)
    facts: dict[str, Any] = {
        "tensors": {key: list(tensor.shape) for key, tensor in checkpoint.weights.items()},
        "parameters": sum(tensor.numel() for tensor in checkpoint.weights.values()),
    }
    try:
        network = open_network(checkpoint, options)
        facts |= {"network": network.name, "assumed": "; ".join(network.assumed)}
        facts["graph"] = repr(network.graph).strip("<>").removeprefix("Graph ")
        circuit = network.graph.limit_circuit
        facts["limit"] = "state " + ", ".join(f"{s.name}[{circuit.nodes[s.node].width}]" for s in circuit.slots)
    except UnsupportedModel as error:
        facts[next(key for key in ("network", "graph", "limit") if key not in facts)] = str(error)
    return facts
