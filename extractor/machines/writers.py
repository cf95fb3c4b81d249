"""A machine in the format that a file's name asks for."""

from __future__ import annotations

from extractor.display.pictures import IMAGES
from extractor.errors import InputError
from extractor.formats.att import machine_to_att, symbols_text
from extractor.formats.jff import machine_to_jff
from extractor.formats.machine_json import machine_json
from extractor.machines.base import Machine
from extractor.machines.finite import FiniteMachine

ENDINGS = (".json", ".dot", ".gv", ".att", ".syms", ".jff", *IMAGES)


def content_for(machine: Machine, suffix: str) -> str | bytes:
    """JSON, unless the suffix names another format."""
    tables = {".att": machine_to_att, ".syms": symbols_text, ".jff": machine_to_jff}
    if suffix in tables:
        if not isinstance(machine, FiniteMachine):
            raise InputError(f"A {suffix} file cannot hold a {machine.summary()}. Write .json.")
        return tables[suffix](machine)
    if suffix in IMAGES:
        return machine.draw().image(suffix[1:])
    return machine.to_dot() if suffix in (".dot", ".gv") else machine_json(machine.to_dict())
