"""Writes a machine in the format that a file's name asks for."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterable
from pathlib import Path

from extractor.errors import InputError, TooLarge
from extractor.files import require_writable, write_atomically
from extractor.machines.base import Machine
from extractor.machines.finite import FiniteMachine

PICTURES = (".svg", ".png", ".pdf")
MOST_DRAWN_STATES = 80  # Graphviz takes minutes over 200


def check_outputs(paths: Iterable[Path], inputs: Iterable[object]) -> None:
    """Before any long work begins."""
    for path in paths:
        if path.suffix.lower() not in (".json", ".dot", ".gv", *PICTURES):
            raise InputError(f"-o {path}: end the name in .json, .dot, .svg, .png or .pdf.")
        if path.suffix.lower() in PICTURES and not importlib.util.find_spec("pygraphviz"):
            raise InputError(f"-o {path} needs Graphviz. Install the extra [notebook], or write .dot.")
        require_writable(path, inputs)


def export(machine: Machine, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix == ".json":
        machine.save(path)
    else:
        write_atomically(path, picture(machine, suffix[1:]) if suffix in PICTURES else machine.to_dot())


def picture(machine: Machine, format: str) -> bytes:
    import pygraphviz

    if machine.n_states > MOST_DRAWN_STATES and not hasattr(machine, "circuit"):
        raise TooLarge(f"A picture can have {MOST_DRAWN_STATES} states, and this is a {machine.summary()}. Write .dot.")
    dot = machine.to_dot(merge=True) if isinstance(machine, FiniteMachine) else machine.to_dot()
    return pygraphviz.AGraph(string=dot).draw(format=format, prog="dot")
