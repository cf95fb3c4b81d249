"""Read a trained PyTorch sequence model and say which automaton it is.

Names are imported when they are first used, so that saved machines run without torch.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from extractor.errors import ExtractorError, InputError, TooLarge, UnsupportedModel
from extractor.version import __version__
from extractor.words import END

if TYPE_CHECKING:
    from extractor.api import attend, extract, trace
    from extractor.experiments.constructions import compile
    from extractor.experiments.examples import cnn_counterexample, example
    from extractor.experiments.reproduce import reproduce
    from extractor.experiments.scaling import find_scale
    from extractor.experiments.state_complexity import complexity
    from extractor.experiments.sweeps.sweep import sweep
    from extractor.experiments.training import train
    from extractor.graph.graph import Graph
    from extractor.graph.neural_stack import NeuralStack
    from extractor.machines.base import Machine
    from extractor.machines.counter import CounterMachine
    from extractor.machines.finite import FiniteMachine
    from extractor.machines.pushdown import PushdownMachine
    from extractor.networks.architectures import (
        AttentionAcceptor,
        BidirectionalAcceptor,
        ConvAcceptor,
        RecurrentAcceptor,
        StackAcceptor,
        TransformerAcceptor,
    )
    from extractor.result import Result
    from extractor.targets.files import load
    from extractor.targets.resolve import target
    from extractor.verifying.compare import compare
    from extractor.verifying.subregular import classify
    from extractor.verifying.verdict import Verdict

_EXPORTS = {
    "api": "attend extract trace",
    "experiments.constructions": "compile",
    "experiments.examples": "cnn_counterexample example",
    "experiments.reproduce": "reproduce",
    "experiments.scaling": "find_scale",
    "experiments.state_complexity": "complexity",
    "experiments.sweeps.sweep": "sweep",
    "experiments.training": "train",
    "graph.graph": "Graph",
    "graph.neural_stack": "NeuralStack",
    "targets.files": "load",
    "machines.base": "Machine",
    "machines.counter": "CounterMachine",
    "machines.finite": "FiniteMachine",
    "machines.pushdown": "PushdownMachine",
    "targets.resolve": "target",
    "verifying.compare": "compare",
    "verifying.subregular": "classify",
    "verifying.verdict": "Verdict",
    "networks.architectures": "AttentionAcceptor BidirectionalAcceptor ConvAcceptor RecurrentAcceptor StackAcceptor "
    "TransformerAcceptor",
    "result": "Result",
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names.split()}

__all__ = ["END", "ExtractorError", "InputError", "TooLarge", "UnsupportedModel", "__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("extractor.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'extractor' has no attribute {name!r}")
    return getattr(import_module(f"extractor.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "plots"]
