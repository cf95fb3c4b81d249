"""The machine, or the labelled words, in a file."""

import re
from collections.abc import Sequence
from pathlib import Path

from extractor.budget import keep_time
from extractor.errors import InputError
from extractor.files import CHECKPOINT_ENDINGS, PathLike, read_text
from extractor.formats.automata import TextFile
from extractor.formats.machine_files import WRITERS, read_automaton
from extractor.machines import Machine
from extractor.machines.kinds import machine_from
from extractor.targets.labelled_words import LabelledWords, read_labelled


def load(path: PathLike, symbols: PathLike | None = None) -> Machine:
    """A machine that `machine.save` wrote, or one in DOT, JFLAP's .jff, or OpenFst's .att with its `symbols`."""
    language = read_language(path, symbols=symbols)
    if isinstance(language, LabelledWords):
        raise InputError(f"{path} holds labelled words, and no machine. Give it as a target, or to compare.")
    return language


def read_language(
    path: PathLike,
    alphabet: Sequence[str] = (),
    symbols: PathLike | None = None,
    strict: bool = False,
    format: str | None = None,
) -> Machine | LabelledWords:
    name = str(path)
    if Path(path).suffix.lower() in CHECKPOINT_ENDINGS:
        raise InputError(f"{name} is a checkpoint. Make a machine of it with `extractor extract -o machine.json`.")
    file = TextFile(name, Path(path).expanduser(), read_text(path), symbols)
    keep_time(f"reading {name}")
    may_be_machine = format is None or file.ending in WRITERS
    if may_be_machine and (automaton := read_automaton(file)) is not None:
        return machine_from(automaton, name)
    words = read_labelled(path, alphabet, strict, format)
    if words is not None:
        return words
    if re.fullmatch(r"(?i)<eps\w*>\s+0", file.head.partition("\n")[0].strip()):
        raise InputError(f"{name} is a symbol table. Give it with --symbols, beside its .att file.")
    raise InputError(
        f"{name} is neither a machine nor labelled words. Give saved JSON, DOT, .att or .jff, or words with labels "
        "such as TRUE. Words with no labels go to --data."
    )
