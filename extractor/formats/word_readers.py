"""A reader for each format of word file."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from extractor.budget import paced, paced_closely
from extractor.errors import InputError
from extractor.files import numbered_lines, paced_json, read_text
from extractor.labels import Label
from extractor.words import Word, parse_word

Lines = list[tuple[int, str]]
TRUTH = {"true": True, "1": True, "1.0": True, "yes": True, "accept": True}
WORD_NAME = re.compile(r"(?i)(word|string|str|sequence|seq|input|text|token|sentence|trace|x)s?")
LABEL_NAME = re.compile(r"(?i)(label|accept(ed)?|class|target|output|member(ship)?|in_language|y)s?")
SEPARATORS = "\t;,|: "
TITLE_LINES = 10
TITLE_WIDTH = 2000  # characters
TITLE = re.compile(r"(?i)^\s*#|^sep=|^(?!.*[\t:,;](tr|fa)\w*$).*[^\W\d]{3}.*[\t;, ]\w")  # and no mistyped label


class Entry(NamedTuple):
    word: str | Word  # a text is split once the alphabet is known
    label: Label  # None where there is none
    line: int


def _flare(lines: Lines, file: Path, labelled: bool) -> list[Entry]:
    beside = file.with_name("labels.txt")
    if not labelled:
        return [Entry(tuple(line.split()), None, number) for number, line in paced_closely(lines)]
    if not beside.is_file():
        raise InputError(f"{file} has words, and their labels belong in {beside}, which is not there.")
    labels = [label for _, label in numbered_lines(read_text(beside).rstrip())]
    if len(labels) > len(lines) or any(line.strip() for _, line in paced(lines[len(labels) :])):
        raise InputError(
            f"{file} has {len(lines):,} lines and {beside} has {len(labels):,}. Each word needs one label."
        )
    return [
        Entry(tuple(line.split()), _truth(label, str(beside), number), number)
        for (number, line), label in zip(paced_closely(lines), labels)
    ]


def _truth(text: str, name: str, line: int) -> bool:
    if text.strip().lower() not in TRUTH:
        raise InputError(f"{name}, line {line}: {text.strip()[:40]!r} is not a label. Write TRUE or FALSE, or 1 or 0.")
    return TRUTH[text.strip().lower()]


def _json(text: str, lines: Lines, name: str) -> list[Entry]:
    """JSON Lines, or one array. A record is an object, a [word, label] pair, or a word."""
    whole = text.lstrip().startswith("[") and not (len(lines) > 1 and lines[0][1].rstrip().endswith("]"))
    entries = []
    for number, line in [(1, text)] if whole else paced_closely(lines):
        try:
            value = paced_json(line)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{name}, line {number + getattr(error, 'lineno', 1) - 1}: this is not valid JSON."
            ) from None
        for record in paced_closely(value) if whole and not _is_pair(value) else [value]:
            word, label = record if _is_pair(record) else (record, None)
            if isinstance(record, dict):
                word, label = (
                    next((v for k, v in record.items() if p.fullmatch(k)), None) for p in (WORD_NAME, LABEL_NAME)
                )
            tokens = isinstance(word, list) and all(isinstance(t, str | int) and t != "" for t in word)
            if not (tokens or isinstance(word, str)) or isinstance(label, list | dict):
                raise InputError(f'{name}, line {number}: expected a record such as {{"word": "001", "label": true}}.')
            entries.append(
                Entry(tuple(map(str, word)) if tokens else word, None if label is None else str(label), number)
            )
    return _typed(entries, name)


def _is_pair(record: Any) -> bool:
    return (
        isinstance(record, list)
        and len(record) == 2
        and isinstance(record[0], str | list)
        and isinstance(record[1], int)
    )


def _counted(lines: Lines, name: str) -> list[Entry] | None:
    """Abbadingo, or with no label column PAutomaC: `count size`, and then `label length symbol …`."""
    start = next((i for i, (_, line) in enumerate(lines[:TITLE_LINES]) if re.match(r"\s*\d", line)), 0)
    header = re.fullmatch(r"\s*([1-9]\d{0,9})\s+([1-9]\d{0,9})\s*", lines[start][1]) if lines else None
    rows = [(number, line.split()) for number, line in paced_closely(lines[start + 1 :])] if header else []

    def fits(fields: list[str], skip: int) -> bool:
        return fields[skip : skip + 1] == [str(len(fields) - skip - 1)]

    skip = max((1, 0), key=lambda skip: sum(fits(fields, skip) for _, fields in paced(rows)))
    good = sum(fits(fields, skip) for _, fields in paced(rows))
    if (
        not header
        or 2 * good <= len(rows)
        or (int(header[1]) != len(rows) and all(len(f) == 2 for _, f in paced(rows)))
    ):
        return None
    for number, fields in paced(rows):
        if not fits(fields, skip):
            raise InputError(f"{name}, line {number}: the length on this line is not the number of symbols after it.")
    if int(header[1]) != len(rows):
        raise InputError(
            f"{name}, line {lines[start][0]}: it promises {header[1]} words, and {len(rows):,} follow. It may "
            "be cut short."
        )
    entries = [Entry(tuple(f[skip + 1 :]), f[0] if skip and f[0] != "-1" else None, n) for n, f in paced(rows)]
    return _typed(entries, name)


def _cells(line: str, separator: str) -> list[str]:
    if separator == " " and '"' not in line:
        return line.split()
    try:
        return [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
        ]
    except csv.Error:  # a quote that is a token, or a very long word
        return [cell.strip() for cell in line.split(separator)]


def _with_header(lines: Lines, name: str) -> list[Entry] | None:
    """A header names a column of words, and perhaps one of labels. What stands above it is a title."""
    for start, (_, header) in enumerate(lines[:TITLE_LINES]):
        for separator in paced_closely(SEPARATORS):
            names = _cells(header, separator)
            word, label = (
                next((i for i, n in enumerate(paced(names)) if p.fullmatch(n)), None) for p in (WORD_NAME, LABEL_NAME)
            )
            alone = label is None and not start and len(names) == 1 and len(header.strip()) > 1
            if word is None or not (alone or (label is not None and (separator != " " or len(names[word]) > 1))):
                continue
            entries = []
            for number, line in paced_closely(lines[start + 1 :]):
                cells = _cells(line, separator)
                if separator == " " and len(names) == 2 and word == 0 and '"' not in line:
                    cells = [" ".join(cells[:-1]), cells[-1]]
                if label is not None and (not any(cells) or cells == names):
                    continue
                if (
                    len(cells) <= max(word, label or 0)
                    or any(cells[len(names) :])
                    or (label is not None and not cells[label])
                ):
                    raise InputError(
                        f"{name}, line {number}: expected {' and '.join(filter(None, names))}, and found "
                        f"{line.strip()[:40]!r}."
                    )
                entries.append(Entry(cells[word], None if label is None else cells[label], number))
            return _typed(entries, name)
    return None


def _without_header(lines: Lines, name: str, labelled: bool) -> list[Entry] | None:
    """The label is what follows the last separator. Up to a few first lines with no label are a title."""
    ending = re.compile(
        r'(?i)[\t;,|: ]\s*"?(' + "|".join(map(re.escape, TRUTH)) + r')"?[\t;, ]*$|^\s*(true|false|0|1)\s*$'
    )
    lines = [(number, line) for number, line in paced(lines) if line.strip(" \t;,")]
    found = [ending.search(line, max(len(line) - 40, 0)) for _, line in paced(lines)]
    if 2 * sum(bool(match and match[1]) for match in paced(found)) < max(len(lines), 1):
        if labelled and lines and all(line.count("\t") == 1 for _, line in paced(lines)):
            return _two_columns(lines, name)
        return None
    start = next(i for i, match in enumerate(found) if match)
    for number, line in lines[:start]:
        if start > TITLE_LINES or len(line) > TITLE_WIDTH or not TITLE.search(line):
            raise InputError(f"{name}, line {number}: this line does not end in a label such as TRUE or 0.")
    marks = [line[match.start()] for (_, line), match in zip(paced(lines), found) if match and match[1]]
    separator, entries = max(SEPARATORS, key=marks.count), []
    for (number, line), match in zip(paced(lines[start:]), found[start:]):
        if not match or (match[2] and separator not in " \t"):
            raise InputError(f"{name}, line {number}: this line does not end in a label such as TRUE or 0.")
        word = line[: match.start()].strip() if match[1] else ""
        if re.fullmatch(r'"(?:[^"]++|"")*"', word) and (separator in ",;" or line.rstrip(" \t;,").endswith('"')):
            word = word[1:-1].replace('""', '"')
        entries.append(Entry(word, TRUTH[(match[1] or match[2]).lower()], number))
    return entries


def _two_columns(lines: Lines, name: str) -> list[Entry]:
    """A word, a tab and a class; or TRUE or FALSE, a tab and a word."""
    rows = [[cell.strip() for cell in line.split("\t")] for _, line in paced(lines)]
    if all(first.lower() in ("true", "false") for first, _ in paced(rows)):
        rows = [row[::-1] for row in paced(rows)]
    for (number, _), (_, label) in zip(paced(lines), rows):
        if not label:
            raise InputError(f"{name}, line {number}: there is no label after the tab.")
    return _typed([Entry(word, label, number) for (number, _), (word, label) in zip(paced(lines), rows)], name)


def _typed(entries: list[Entry], name: str) -> list[Entry]:
    """Labels are True or False if they all read so, and otherwise classes. A lone odd one among them is a slip."""
    labels = [str(entry.label) for entry in paced(entries) if entry.label is not None]
    odd = [label for label in paced(labels) if label.lower() not in TRUTH]
    worded = any(label.lower() in ("true", "false") for label in paced(labels))
    if odd and not worded and (len(odd) > 1 or odd[0].isdigit() or len(labels) < 4):
        return entries
    return [e if e.label is None else e._replace(label=_truth(str(e.label), name, e.line)) for e in paced(entries)]


def _are_words(lines: Lines, alphabet: Sequence[str]) -> bool:
    try:
        for _, line in paced_closely(lines):
            parse_word(line.strip(), alphabet)
    except InputError:
        return False
    return not (lines and all(line.count("\t") == 1 for _, line in paced(lines)))
