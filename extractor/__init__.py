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
    from extractor.comparing import classify, compare, target
    from extractor.graph.graph import Graph
    from extractor.languages.machine_files import load
    from extractor.machines.base import Machine
    from extractor.machines.counter import CounterMachine
    from extractor.machines.finite import FiniteMachine
    from extractor.machines.pushdown import PushdownMachine
    from extractor.machines.verdict import Verdict
    from extractor.result import Result

_HOMES = {
    "extract": "api",
    "trace": "api",
    "compare": "comparing",
    "target": "comparing",
    "load": "languages.machine_files",
    "Graph": "graph.graph",
    "Machine": "machines.base",
    "CounterMachine": "machines.counter",
    "FiniteMachine": "machines.finite",
    "PushdownMachine": "machines.pushdown",
    "classify": "comparing",
    "attend": "api",
    "Verdict": "machines.verdict",
    "Result": "result",
}
__all__ = [
    "END",
    "CounterMachine",
    "ExtractorError",
    "FiniteMachine",
    "Graph",
    "InputError",
    "Machine",
    "PushdownMachine",
    "Result",
    "TooLarge",
    "UnsupportedModel",
    "Verdict",
    "__version__",
    "attend",
    "classify",
    "compare",
    "extract",
    "load",
    "target",
    "trace",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'extractor' has no attribute {name!r}")
    return getattr(import_module(f"extractor.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
