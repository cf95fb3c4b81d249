"""Words, with labels or without, from a list or a file. A file's format is named, or told by its ending or content."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from extractor.budget import keep_time, paced, paced_closely
from extractor.errors import InputError, require_choice, tolerating
from extractor.files import PathLike, numbered_lines, read_text
from extractor.formats import word_readers
from extractor.formats.word_readers import Entry, WordFile
from extractor.words import Word, parse_word, symbols_of


class WordFormat(NamedTuple):
    endings: tuple[str, ...]
    read: Callable[[WordFile], list[Entry]]
    by_content: bool = True  # whether to try it on files with other endings


WORD_FORMATS = {  # tried in this order, so the stricter come first
    "flare": WordFormat((".tok",), word_readers.read_flare, by_content=False),
    "json": WordFormat((".json", ".jsonl"), word_readers.read_json),
    "abbadingo": WordFormat((), word_readers.read_abbadingo),
    "csv": WordFormat((".csv", ".tsv"), word_readers.read_table),
    "lines": WordFormat((), word_readers.read_lines),
}
WORD_ENDINGS = [ending for format in WORD_FORMATS.values() for ending in format.endings]


def read_words(data: Any, alphabet: Sequence[str], format: str | None = None) -> list[tuple[int, ...]]:
    """As symbols. Any labels are dropped. `format` is that of a file."""
    if isinstance(data, str | os.PathLike):
        entries = read_entries(data, alphabet, labelled=False, format=format)
        read = words_of(entries, alphabet, str(data), strict=True)
        return [tuple(symbols_of(word, alphabet)) for word in paced_closely(read)]
    if not isinstance(data, Iterable):
        raise InputError(f"data is a list of words, or a file of them, not {data!r:.40}.")
    words = []
    for number, word in enumerate(paced_closely(data), 1):
        try:
            words.append(tuple(symbols_of(word, alphabet)))
        except InputError as error:
            raise InputError(f"data, word {number}: {error}") from None
    return words


def read_entries(path: PathLike, alphabet: Sequence[str], labelled: bool, format: str | None = None) -> list[Entry]:
    """With `labelled`, a line that could be a bare word is read as a word and its label."""
    text = read_text(path)
    keep_time(f"reading {path}")
    lines = list(numbered_lines(text.removesuffix("\n")))
    filled = [(number, line) for number, line in paced(lines) if line.strip()]
    file = WordFile(str(path), text, lines, filled, tuple(alphabet), labelled, stated=format is not None)
    if format is None:
        by_content = (row.read(file) for row in WORD_FORMATS.values() if row.by_content)
        return _by_ending(file) or next(entries for entries in by_content if entries)
    require_choice("format", format, WORD_FORMATS)
    if entries := WORD_FORMATS[format].read(file):
        return entries
    raise InputError(f"{path} has no words in the format {format}. Give another --format, or leave it out.")


def _by_ending(file: WordFile) -> list[Entry]:
    """No entries if the ending says nothing, or is wrong."""
    ending, names = Path(file.name).suffix.lower(), list(WORD_FORMATS)
    own = next((name for name in names if ending in WORD_FORMATS[name].endings), None)
    if own is None:
        return []
    # A lax reader could misread a stricter format: a line of Abbadingo may end in 0 or 1, as a labelled word does.
    stricter = [name for name in names[: names.index(own)] if WORD_FORMATS[name].by_content]
    rival = next((name for name in stricter if _reads_as(file, name)), None)
    if rival and _reads_as(file, own):
        raise InputError(f"{file.name} reads both as {own} and as {rival}. Give --format {own} or --format {rival}.")
    return [] if rival else WORD_FORMATS[own].read(file)


def _reads_as(file: WordFile, format: str) -> bool:
    with tolerating(InputError):
        return bool(WORD_FORMATS[format].read(file))
    return False


def words_of(entries: list[Entry], alphabet: Sequence[str], name: str, strict: bool) -> list[Word]:
    """Numbers stand for the tokens in order, if the file has only numbers and the alphabet has none of them."""
    spaced = any(isinstance(entry.word, str) and " " in entry.word for entry in paced(entries))
    words = []
    for entry in paced_closely(entries):
        try:
            words.append(parse_word(entry.word, alphabet) if isinstance(entry.word, str) else entry.word)
        except InputError:
            words.append(tuple(str(entry.word).split() if spaced else entry.word))
    tokens = {token for word in paced_closely(words) for token in word}
    numbers = {str(i): token for i, token in enumerate(alphabet)}
    only_numbers = tokens <= numbers.keys() and numbers.keys().isdisjoint(alphabet)
    if only_numbers and all(isinstance(entry.word, tuple) for entry in paced(entries)):
        return [tuple(numbers[token] for token in word) for word in paced_closely(words)]
    if strict and not tokens <= set(alphabet):
        for entry in paced_closely(entries):
            try:
                symbols_of(entry.word, alphabet)
            except InputError as error:
                raise InputError(f"{name}, line {entry.line}: {error}") from None
    return words
