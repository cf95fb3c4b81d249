"""Words from a list, or from a file with one on each line."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from extractor.errors import InputError
from extractor.files import read_text
from extractor.words import symbols_of

LABELLED = re.compile(r"(?i)(.*?)\s*[:\t,;]\s*(true|false|0|1)\s*")


def read_words(data: Any, alphabet: Sequence[str]) -> list[tuple[int, ...]]:
    """As symbols. If every line ends in a label, as `0110:True` does, the labels are dropped."""
    if isinstance(data, str | os.PathLike):
        lines = read_text(data).removesuffix("\n").split("\n")
        places = [f"{data}, line {n}" for n in range(1, len(lines) + 1)]
        labelled = [LABELLED.fullmatch(line) for line in lines if line.strip()]
        if all(labelled) and not _all_words(lines, alphabet):
            lines = [match[1] if (match := LABELLED.fullmatch(line)) else line for line in lines]
        return [_symbols(line.strip(), alphabet, place) for line, place in zip(lines, places)]
    if not isinstance(data, Iterable):
        raise InputError(f"data is a list of words, or a file of them, not {data!r:.40}.")
    return [_symbols(word, alphabet, f"data, word {n}") for n, word in enumerate(data, 1)]


def _all_words(lines: list[str], alphabet: Sequence[str]) -> bool:
    try:
        for line in lines:
            symbols_of(line.strip(), alphabet)
    except InputError:
        return False
    return not any("\t" in line for line in lines)


def _symbols(word: Any, alphabet: Sequence[str], place: str) -> tuple[int, ...]:
    try:
        return tuple(symbols_of(word, alphabet))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
