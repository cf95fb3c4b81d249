"""Words, with labels or without, from a list or a file. A file's format is named, or told by its ending or content."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from extractor.budget import keep_time, paced, paced_closely
from extractor.errors import InputError, TooLarge, require_choice, tolerating
from extractor.files import MAX_TEXT_BYTES, PathLike, numbered_lines, read_text
from extractor.formats import word_readers, word_tables
from extractor.formats.word_entries import Entry, Reading, WordFile
from extractor.formats.word_marks import marks_hint, pieces, without_marks
from extractor.words import CUT_SHORT, Word, symbols_of, tokens_in


class WordFormat(NamedTuple):
    endings: tuple[str, ...]
    read: Callable[[WordFile], Reading | None]
    by_content: bool = True  # whether to try it on files with other endings


WORD_FORMATS = {  # tried in this order, so the stricter come first
    "flare": WordFormat((".tok",), word_readers.read_flare, by_content=False),
    "json": WordFormat((".json", ".jsonl"), word_readers.read_json),
    "abbadingo": WordFormat((), word_readers.read_abbadingo),
    "csv": WordFormat((".csv", ".tsv"), word_tables.read_table),
    "lines": WordFormat((), word_readers.read_lines),
}
WORD_ENDINGS = [ending for format in WORD_FORMATS.values() for ending in format.endings]


def read_words(data: Any, alphabet: Sequence[str], format: str | None = None) -> list[tuple[int, ...]]:
    """As symbols. Any labels are dropped. `format` is that of a file."""
    if isinstance(data, str | os.PathLike):
        entries = read_entries(data, alphabet, labelled=False, format=format)
        read, _ = words_of(entries, alphabet, str(data), strict=True)
        return [tuple(symbols_of(word, alphabet)) for word in paced_closely(read)]
    if not isinstance(data, Iterable):
        raise InputError(f"data is a list of words, or a file of them, not {data!r:.40}.")
    given, words = list(paced(data)), []
    for number, word in enumerate(paced_closely(given), 1):
        try:
            words.append(tuple(symbols_of(word, alphabet)))
        except InputError as error:
            as_fed = _as_pieces(given)
            if (unmarked := without_marks(as_fed, alphabet)) is None:
                raise InputError(f"data, word {number}: {error}{marks_hint(as_fed, alphabet)}") from None
            return [tuple(symbols_of(word, alphabet)) for word in paced_closely(unmarked)]
    return words


def _as_pieces(words: list[Any]) -> list[Word]:
    spaced = any(isinstance(word, str) and " " in word for word in paced(words))
    return [
        pieces(word, spaced) if isinstance(word, str) else tuple(map(str, word if isinstance(word, Iterable) else ()))
        for word in paced_closely(words)
    ]


def read_entries(path: PathLike, alphabet: Sequence[str], labelled: bool, format: str | None = None) -> list[Entry]:
    return read_word_file(path, alphabet, labelled, format).entries


def read_word_file(path: PathLike, alphabet: Sequence[str], labelled: bool, format: str | None) -> Reading:
    """With `labelled`, a line that could be a bare word is read as a word and its label."""
    text = read_text(path)
    keep_time(f"reading {path}")
    lines = list(numbered_lines(text.removesuffix("\n")))
    filled = [(number, line) for number, line in paced(lines) if line.strip()]
    file = WordFile(str(path), text, lines, filled, alphabet, labelled, stated=format is not None)
    if format is None:
        by_content = (row.read(file) for row in WORD_FORMATS.values() if row.by_content)
        return _by_ending(file) or next(reading for reading in by_content if reading)
    require_choice("format", format, WORD_FORMATS)
    if reading := WORD_FORMATS[format].read(file):
        return reading
    raise InputError(f"{path} has no words in the format {format}. Give another --format, or leave it out.")


def _by_ending(file: WordFile) -> Reading | None:
    """None if the ending says nothing, or is wrong."""
    ending, names = Path(file.name).suffix.lower(), list(WORD_FORMATS)
    own = next((name for name in names if ending in WORD_FORMATS[name].endings), None)
    if own is None:
        return None
    # A lax reader could misread a stricter format: a line of Abbadingo may end in 0 or 1, as a labelled word does.
    stricter = [name for name in names[: names.index(own)] if WORD_FORMATS[name].by_content]
    rival = next((name for name in stricter if _reads_as(file, name)), None)
    if rival and _reads_as(file, own):
        raise InputError(f"{file.name} reads both as {own} and as {rival}. Give --format {own} or --format {rival}.")
    return None if rival else WORD_FORMATS[own].read(file)


def _reads_as(file: WordFile, format: str) -> bool:
    with tolerating(InputError):
        return bool(WORD_FORMATS[format].read(file))
    return False


def words_of(entries: list[Entry], alphabet: Sequence[str], name: str, strict: bool) -> tuple[list[Word], str]:
    """The words, and a remark if they are not as they were written: with no bos and eos, or with tokens for numbers.

    Numbers stand for the tokens in order, if the file has only numbers and the alphabet has none of them.
    """
    words = _split(entries, alphabet, name)
    tokens = {token for word in paced_closely(words) for token in word}
    if tokens <= set(alphabet):
        return words, ""
    if (unmarked := without_marks(words, alphabet)) is not None:
        return unmarked, ", with the model's bos or eos taken off each word"
    numbers = {str(i): token for i, token in enumerate(alphabet)}
    only_numbers = tokens <= numbers.keys() and numbers.keys().isdisjoint(alphabet)
    if only_numbers and all(isinstance(entry.word, tuple) for entry in paced(entries)):
        in_order = [tuple(numbers[token] for token in word) for word in paced_closely(words)]
        return in_order, ", with numbers for the tokens in order"
    hint = marks_hint(words, alphabet)
    if strict or hint:
        # Where only some words have their marks, the first with none is the odd one.
        marked = [without_marks([word], alphabet) is not None for word in paced_closely(words)]
        if 2 * sum(marked) > len(marked) and not all(marked):
            odd = entries[marked.index(False)]
            raise InputError(f"{name}, line {odd.line}: the other words are tokens with bos or eos, and this is not.")
        for entry in paced_closely(entries):
            try:
                symbols_of(entry.word, alphabet)
            except InputError as error:
                raise InputError(f"{name}, line {entry.line}: {error}{hint}") from None
    return words, ""


def _split(entries: list[Entry], alphabet: Sequence[str], name: str) -> list[Word]:
    spaced = any(isinstance(entry.word, str) and " " in entry.word for entry in paced(entries))
    words, total = [], 0
    for entry in paced_closely(entries):
        try:
            words.append(tokens_in(entry.word, alphabet) if isinstance(entry.word, str) else entry.word)
        except InputError as error:
            if CUT_SHORT.search(str(entry.word)):
                raise InputError(f"{name}, line {entry.line}: {error}") from None
            words.append(pieces(str(entry.word), spaced))
        total += len(words[-1])
        if total > MAX_TEXT_BYTES:
            raise TooLarge(f"With its runs written out, {name} has more than {MAX_TEXT_BYTES:,} symbols.")
    return words
