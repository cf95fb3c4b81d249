"""The machine, or the labelled words, in a file."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from extractor.budget import keep_time, paced, paced_closely, paced_sorted
from extractor.errors import InputError
from extractor.files import CHECKPOINT_ENDINGS, PathLike, read_text
from extractor.formats.automata import TextFile
from extractor.formats.machine_files import WRITERS, read_automaton
from extractor.formats.word_files import read_entries, words_of
from extractor.labels import Label, show_output
from extractor.machines import Machine
from extractor.machines.kinds import machine_from
from extractor.words import Word, show_word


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


class LabelledWords:
    refusal = False

    def __init__(self, labels: dict[Word, Label]) -> None:
        self.labels = {word: labels[word] for word in paced_sorted(list(labels), lambda word: (len(word), word))}
        self.alphabet = tuple(sorted({token for word in paced_closely(labels) for token in word}))

    def run_batch(self, words: Sequence[Word]) -> list[Label]:
        return [self.labels[word] for word in words]


def read_labelled(path: PathLike, alphabet: Sequence[str], strict: bool, format: str | None) -> LabelledWords | None:
    """None if the file has no labelled words. With `strict`, a token outside the alphabet is an error."""
    entries = read_entries(path, alphabet, labelled=True, format=format)
    entries = [entry for entry in paced(entries) if entry.label is not None]
    first: dict[Word, tuple[Label, int]] = {}
    for entry, word in zip(paced_closely(entries), words_of(entries, alphabet, str(path), strict)):
        label, line = first.setdefault(word, (entry.label, entry.line))
        if label != entry.label:
            raise InputError(
                f"{path}, line {entry.line}: {show_word(word)} has the label {show_output(entry.label)}, and on line "
                f"{line} it has {show_output(label)}. Keep one. A spreadsheet may have dropped leading zeros."
            )
    return LabelledWords({word: label for word, (label, _) in paced_closely(first.items())}) if first else None
