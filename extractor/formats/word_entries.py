"""What a reader of word files is given, and what it gives."""

from collections.abc import Sequence
from typing import NamedTuple

from extractor.budget import paced
from extractor.errors import InputError
from extractor.formats.word_labels import NUMBER, PLAIN, normal_spelling, truth_values
from extractor.labels import Label
from extractor.words import Word

Lines = list[tuple[int, str]]
TITLE_LINES = 10  # the most that may stand above the words
WORD_NAME = r"(?i)(word|string|str|sequence|seq|input|text|token|sentence|trace|x)s?"
LABEL_NAME = r"(?i)(label|accept(ed)?|class|target|output|expected|member(ship)?|in[_ ]language|y)s?\??"
LABELS_TO_SPOT_A_TYPO = 4  # among fewer, a lone odd label may well be a class


class Entry(NamedTuple):
    word: str | Word  # a text is split once the alphabet is known
    label: Label  # None where there is none
    line: int
    spelling: str = ""  # of the label, in the file


class Reading(NamedTuple):
    entries: list[Entry]
    dialect: str  # what the file was taken as


class WordFile(NamedTuple):
    name: str
    text: str
    lines: Lines
    filled: Lines  # the lines that are not blank
    alphabet: Sequence[str]  # empty if it is not known
    labelled: bool  # labels are expected, so a line that could be a bare word is a word and its label
    stated: bool  # the user named the format, so the reader need not doubt it

    def error(self, line: int, problem: object) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}")


def typed(file: WordFile, entries: list[Entry], dialect: str) -> Reading | None:
    """Labels are True or False if they all read so, and otherwise classes. They come as text."""
    labelled = [entry for entry in paced(entries) if entry.label is not None]
    truth = truth_values(str(entry.label) for entry in labelled)
    if not truth:
        _refuse_typo(file, labelled)
    entries = [
        entry if entry.label is None else Entry(entry.word, truth.get(text, text), entry.line, text)
        for entry, text in ((entry, str(entry.label)) for entry in paced(entries))
    ]
    return Reading(entries, dialect) if entries else None


def _refuse_typo(file: WordFile, entries: list[Entry]) -> None:
    """An odd label beside TRUE or FALSE is no class. Nor is a lone one beside 1 and 0, unless it is a number."""
    spellings = [normal_spelling(str(entry.label)) for entry in paced(entries)]
    odd = [entry for entry, spelling in zip(paced(entries), spellings) if spelling not in PLAIN]
    if not odd:
        return
    label = str(odd[0].label)
    is_lone = len(odd) == 1 and not NUMBER.fullmatch(label) and len(entries) >= LABELS_TO_SPOT_A_TYPO
    if is_lone or "true" in spellings or "false" in spellings:
        raise file.error(odd[0].line, f"{label[:40]!r} is not a label like the others. Write TRUE or FALSE, or 1 or 0.")
