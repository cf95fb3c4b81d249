"""Reads a machine or labelled words from a file, whose format is told by its content.

Each reader is imported when it is needed, so that commands on saved machines start quickly.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from extractor.budget import keep_time
from extractor.errors import InputError
from extractor.files import PathLike, read_text
from extractor.machines.base import Machine
from extractor.machines.kinds import machine_from_json
from extractor.targets.labelled import LabelledWords, read_labelled

CHECKPOINT_ENDINGS = (".pt", ".pth", ".ckpt", ".safetensors", ".npz")
WORD_ENDINGS = (".tok", ".csv", ".tsv", ".jsonl")


def load(path: PathLike, symbols: PathLike | None = None) -> Machine:
    """A machine that `machine.save` wrote, or one in DOT, JFLAP's .jff, or OpenFst's .att with its `symbols`."""
    language = read_language(path, symbols=symbols)
    if isinstance(language, LabelledWords):
        raise InputError(f"{path} holds labelled words, and no machine. Give it as a target, or to compare.")
    return language


def read_language(
    path: PathLike, alphabet: Sequence[str] = (), symbols: PathLike | None = None, strict: bool = False
) -> Machine | LabelledWords:
    file, name = Path(path).expanduser(), str(path)
    suffix = file.suffix.lower()
    if suffix in CHECKPOINT_ENDINGS:
        raise InputError(f"{name} is a checkpoint. Make a machine of it with `extractor extract -o machine.json`.")
    text = read_text(path)
    keep_time(f"reading {name}")
    start = text[:4096].lstrip()
    if re.match(r"<\?xml|<!|<structure", start) or suffix == ".jff":
        from extractor.formats.jff import machine_from_jff

        return machine_from_jff(text, name)
    records = re.match(r'\[|\{.*\}[ \t]*\n\s*\{|\{[^\n]*"(word|string|sequence|input|text|tokens)"', start)
    if (re.match(r'\{\s*"', start) and (not records or '"extractor-machine"' in start)) or (
        suffix == ".json" and not records
    ):
        return machine_from_json(text, name)
    if suffix in (".dot", ".gv") or (re.search(r"(?i)\bdigraph\b", start) and "{" in text):
        from extractor.formats.dot import machine_from_dot

        return machine_from_dot(text, name)
    from extractor.formats.att import TABLE_ENDINGS, looks_like_att, machine_from_att

    if (
        suffix == ".att"
        or (symbols is not None and start[:1].isdigit())
        or (suffix not in WORD_ENDINGS and looks_like_att(text))
    ):
        beside = next(filter(Path.is_file, map(file.with_suffix, TABLE_ENDINGS)), None)
        return machine_from_att(text, name, symbols or beside)
    words = read_labelled(path, alphabet, strict)
    if words is None and re.fullmatch(r"(?i)<eps\w*>\s+0", start.partition("\n")[0].strip()):
        raise InputError(f"{name} is a symbol table. Give it with --symbols, beside its .att file.")
    if words is None:
        raise InputError(
            f"{name} is neither a machine nor labelled words. Give saved JSON, DOT, .att or .jff, or words with labels "
            "such as TRUE. Words with no labels go to --data."
        )
    return words
