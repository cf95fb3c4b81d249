"""Reads a machine from a file, whose format is told by its content."""

from __future__ import annotations

import re
from pathlib import Path

from extractor.errors import InputError
from extractor.files import PathLike, read_text
from extractor.languages.att_file import machine_from_att
from extractor.languages.dot_file import machine_from_dot
from extractor.machines.base import Machine
from extractor.machines.storage import machine_from_json


def load(path: PathLike) -> Machine:
    """A machine that `machine.save` wrote, or one in a DOT or OpenFst .att file."""
    suffix, name = Path(path).suffix.lower(), str(path)
    if suffix in (".pt", ".pth", ".ckpt"):
        raise InputError(f"{name} is a checkpoint. Make a machine of it with `extractor extract -o machine.json`.")
    text = read_text(path)
    if re.match(r"\s*[{\[]", text):
        return machine_from_json(text, name)
    if re.match(r"\s*\d", text) and suffix not in (".dot", ".gv"):
        return machine_from_att(text, name)
    if suffix in (".dot", ".gv") or re.search(r"(?i)\bdigraph\b", text):
        return machine_from_dot(text, name)
    if suffix == ".att":
        return machine_from_att(text, name)
    raise InputError(f"{name} is not a machine that extractor reads. Give saved JSON, DOT or OpenFst .att.")
