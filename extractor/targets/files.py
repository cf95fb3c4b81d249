"""The machine, or the labelled words, in a file."""

import logging
import re
from collections.abc import Sequence

from extractor.budget import keep_time
from extractor.errors import InputError, require_choice
from extractor.files import PathLike, expanded, read_text
from extractor.formats.automata import Pda, Reading, TextFile
from extractor.formats.checkpoints import meant_as_checkpoint
from extractor.formats.machine_files import MACHINE_CHOICES, WRITERS, read_automaton
from extractor.formats.word_files import WORD_FORMATS
from extractor.machines import Machine
from extractor.machines.kinds import machine_from
from extractor.targets.labelled_words import LabelledWords, read_labelled
from extractor.targets.pda import pda_language
from extractor.targets.predicate import Predicate

Language = Machine | Predicate | LabelledWords

log = logging.getLogger(__name__)


def load(path: PathLike, symbols: PathLike | None = None, *, format: str | None = None) -> Machine:
    """A machine that `machine.save` wrote, or one in DOT, JFLAP's .jff, or OpenFst's .att with its `symbols`.

    `format` settles how a file is read where it can be read in two ways: see docs/formats.md.
    """
    language = read_language(path, symbols=symbols, format=format)
    if isinstance(language, LabelledWords):
        raise InputError(f"{path} holds labelled words, and no machine. Give it as a target, or to compare.")
    if isinstance(language, Predicate):
        raise no_machine_in(path)
    return language


def no_machine_in(path: PathLike) -> InputError:
    return InputError(
        f"The PDA in {path} guesses what its stack holds, or takes too much off it on one token, so it has no "
        "deterministic machine here. Give it as a target, or to compare, where it is run on words."
    )


def read_language(
    path: PathLike,
    alphabet: Sequence[str] = (),
    symbols: PathLike | None = None,
    strict: bool = False,
    format: str | None = None,
) -> Language:
    return read_file(path, alphabet, symbols, strict, format)[0]


def read_file(
    path: PathLike, alphabet: Sequence[str], symbols: PathLike | None, strict: bool, format: str | None
) -> tuple[Language, str]:
    """With a remark on what the file was taken for, to follow the word "file"."""
    name = str(path)
    format_of_words = word_format(format)
    if meant_as_checkpoint(expanded(path)):
        raise InputError(f"{name} is a checkpoint. Make a machine of it with `extractor extract -o machine.json`.")
    file = TextFile(name, expanded(path), read_text(path), symbols, format)
    keep_time(f"reading {name}")
    may_be_machine = format not in WORD_FORMATS or file.ending in WRITERS
    if may_be_machine and (reading := read_automaton(file)) is not None:
        return _language(reading, name)
    words = read_labelled(path, alphabet, strict, format_of_words)
    if words is not None:
        log.info(f"Read {name} as labelled words: {words.dialect}.")
        return words, f" of labelled words: {words.dialect}"
    if re.fullmatch(r"(?i)<eps\w*>\s+0", file.head.partition("\n")[0].strip()):
        raise InputError(f"{name} is a symbol table. Give it with --symbols, beside its .att file.")
    raise InputError(
        f"{name} is neither a machine nor labelled words. Give saved JSON, DOT, .att or .jff, or words with labels "
        "such as TRUE. Words with no labels go to --data."
    )


def word_format(format: str | None) -> str | None:
    """One `format` serves all the files of a call, and bears on those that it can."""
    if format is not None:
        require_choice("format", format, [*WORD_FORMATS, *MACHINE_CHOICES])
    return None if format in MACHINE_CHOICES else format


def _language(reading: Reading, name: str) -> tuple[Language, str]:
    automaton, dialect, caveats = reading
    language = pda_language(automaton, name) if isinstance(automaton, Pda) else machine_from(automaton, name)
    if isinstance(language, Predicate):
        dialect += "; it is only run, having no deterministic machine here"
    elif isinstance(automaton, Pda) and dialect:
        dialect += "; it is rebuilt as a deterministic machine, with other states and stack symbols"
    if dialect:
        log.info(f"Read {name} as {dialect}.")
    for caveat in caveats:
        log.warning(f"{name}: {caveat}")
    return language, f", read as {dialect}" if dialect else ""
