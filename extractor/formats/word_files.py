"""Words, with labels or without, from a list or from a file whose layout is told by its content."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from extractor.budget import keep_time, paced, paced_closely
from extractor.errors import InputError
from extractor.files import PathLike, numbered_lines, read_text
from extractor.formats.word_readers import (
    TRUTH,
    Entry,
    _are_words,
    _counted,
    _flare,
    _json,
    _with_header,
    _without_header,
)
from extractor.words import Word, parse_word, symbols_of

TRUTH |= {"false": False, "0": False, "0.0": False, "no": False, "reject": False}


def read_words(data: Any, alphabet: Sequence[str]) -> list[tuple[int, ...]]:
    """As symbols. Any labels are dropped."""
    if isinstance(data, str | os.PathLike):
        entries = read_entries(data, alphabet, labelled=False)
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


def read_entries(path: PathLike, alphabet: Sequence[str], labelled: bool) -> list[Entry]:
    """With `labelled`, a line that could be a bare word is read as a word and its label."""
    text, name, file = read_text(path), str(path), Path(path).expanduser()
    keep_time(f"reading {name}")
    every = list(numbered_lines(text.removesuffix("\n")))
    lines = [(number, line) for number, line in paced(every) if line.strip()]
    if file.suffix.lower() == ".tok":
        return _flare(every, file, labelled)
    if lines and re.match(r'\s*(\{\s*"|\[\s*[\[{"])', text):
        return _json(text, lines, name)
    if counted := _counted(lines, name):
        return counted
    if tabled := _with_header(lines, name):
        return tabled
    bare = [Entry(line.strip(), None, number) for number, line in paced(every)]
    if not labelled and _are_words(lines, alphabet):
        return bare
    return _without_header(lines, name, labelled) or ([] if labelled else bare)


def words_of(entries: list[Entry], alphabet: Sequence[str], name: str, strict: bool) -> list[Word]:
    """Numbers stand for the tokens in order, if the file has only numbers and the alphabet has none of them."""
    spaced = any(isinstance(entry.word, str) and " " in entry.word for entry in paced(entries))
    known, words = set(alphabet), []
    for entry in paced_closely(entries):
        try:
            words.append(parse_word(entry.word, alphabet) if isinstance(entry.word, str) else entry.word)
        except InputError:
            words.append(tuple(str(entry.word).split() if spaced else entry.word))
    tokens = {token for word in paced_closely(words) for token in word}
    numbers = {str(i): t for i, t in enumerate(alphabet)}
    if (
        known.isdisjoint(numbers)
        and tokens <= numbers.keys()
        and all(isinstance(e.word, tuple) for e in paced(entries))
    ):
        return [tuple(numbers[token] for token in word) for word in paced_closely(words)]
    for entry in paced_closely(entries) if strict and not tokens <= known else ():
        try:
            symbols_of(entry.word, alphabet)
        except InputError as error:
            raise InputError(f"{name}, line {entry.line}: {error}") from None
    return words
