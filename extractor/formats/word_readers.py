"""A reader for each format of word file. Each gives no entries if it finds nothing of its kind."""

import csv
import re
from pathlib import Path
from typing import Any, NamedTuple

from extractor.budget import paced, paced_closely
from extractor.errors import InputError
from extractor.files import numbered_lines, paced_json, read_text
from extractor.labels import Label
from extractor.words import Word, parse_word

Lines = list[tuple[int, str]]
TRUTH = {"true": True, "1": True, "1.0": True, "yes": True, "accept": True}
TRUTH |= {"false": False, "0": False, "0.0": False, "no": False, "reject": False}
WORD_NAME = re.compile(r"(?i)(word|string|str|sequence|seq|input|text|token|sentence|trace|x)s?")
LABEL_NAME = re.compile(r"(?i)(label|accept(ed)?|class|target|output|member(ship)?|in_language|y)s?")
SEPARATORS = "\t;,|: "
# Group 1 is a label after a separator. Group 2 is a label alone on its line, as the empty word's may be.
LAST_LABEL = re.compile(rf'(?i)[\t;,|: ]\s*"?({"|".join(map(re.escape, TRUTH))})"?[\t;, ]*$|^\s*(true|false|0|1)\s*$')
LABEL_WIDTH = 40  # characters at a line's end that are searched for its label; bounds time on long words
# A title is a comment, Excel's sep=, or prose that does not end in a mistyped TRUE or FALSE.
TITLE = re.compile(r"(?i)^\s*#|^sep=|^(?!.*[\t:,;](tr|fa)\w*$).*[^\W\d]{3}.*[\t;, ]\w")
TITLE_LINES = 10  # the most that may stand above the words
TITLE_WIDTH = 2000  # characters; bounds the time that TITLE takes
LABELS_TO_SPOT_A_TYPO = 4  # among fewer, a lone odd label may well be a class


class Entry(NamedTuple):
    word: str | Word  # a text is split once the alphabet is known
    label: Label  # None where there is none
    line: int


class WordFile(NamedTuple):
    name: str
    text: str
    lines: Lines
    filled: Lines  # the lines that are not blank
    alphabet: Word
    labelled: bool  # labels are expected, so a line that could be a bare word is a word and its label
    stated: bool  # the user named the format, so the reader need not doubt it

    def error(self, line: int, problem: object) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}")


def read_lines(file: WordFile) -> list[Entry]:
    """A bare word on each line. A blank line is the empty word."""
    return [Entry(line.strip(), None, number) for number, line in paced(file.lines)]


def read_flare(file: WordFile) -> list[Entry]:
    """Tokens with spaces between them. Their labels are on the same lines of labels.txt."""
    if not file.labelled:
        return [Entry(tuple(line.split()), None, number) for number, line in paced_closely(file.lines)]
    path = Path(file.name).expanduser()
    beside = path.with_name("labels.txt")
    if not beside.is_file():
        raise InputError(f"{path} has words, and their labels belong in {beside}, which is not there.")
    labels = [label for _, label in numbered_lines(read_text(beside).rstrip())]
    if len(labels) > len(file.lines) or any(line.strip() for _, line in paced(file.lines[len(labels) :])):
        raise InputError(
            f"{path} has {len(file.lines):,} lines and {beside} has {len(labels):,}. Each word needs one label."
        )
    return [
        Entry(tuple(line.split()), _truth(label, str(beside), number), number)
        for (number, line), label in zip(paced_closely(file.lines), labels)
    ]


def read_json(file: WordFile) -> list[Entry]:
    """JSON Lines, or one array. A record is an object, a [word, label] pair, or a word."""
    if not (file.stated or re.match(r'\s*(\{\s*"|\[\s*[\[{"])', file.text)):
        return []
    array_on_each_line = len(file.filled) > 1 and file.filled[0][1].rstrip().endswith("]")
    if array_on_each_line or not file.text.lstrip().startswith("["):
        return _typed(file, [_record(file, _parsed(file, line, n), n) for n, line in paced_closely(file.filled)])
    array = _parsed(file, file.text, 1)
    records = [array] if _is_pair(array) else array
    return _typed(file, [_record(file, record, 1) for record in paced_closely(records)])


def _parsed(file: WordFile, text: str, first_line: int) -> Any:
    try:
        return paced_json(text)
    except (ValueError, RecursionError) as error:
        raise file.error(first_line + getattr(error, "lineno", 1) - 1, "this is not valid JSON.") from None


def _record(file: WordFile, record: Any, line: int) -> Entry:
    word, label = record if _is_pair(record) else (record, None)
    if isinstance(record, dict):
        word = next((record[key] for key in record if WORD_NAME.fullmatch(key)), None)
        label = next((record[key] for key in record if LABEL_NAME.fullmatch(key)), None)
    if isinstance(word, list) and all(isinstance(token, str | int) and token != "" for token in word):
        word = tuple(map(str, word))
    if not isinstance(word, str | tuple) or isinstance(label, list | dict):
        raise file.error(line, 'expected a record such as {"word": "001", "label": true}.')
    return Entry(word, None if label is None else str(label), line)


def _is_pair(record: Any) -> bool:
    if not isinstance(record, list) or len(record) != 2:
        return False
    return isinstance(record[0], str | list) and isinstance(record[1], int)


def read_abbadingo(file: WordFile) -> list[Entry]:
    """`count alphabet_size`, and then `label length symbol …`. PAutomaC is the same with no labels."""
    start = next((i for i, (_, line) in enumerate(file.filled[:TITLE_LINES]) if re.match(r"\s*\d", line)), None)
    if start is None:
        return []
    header_line, header = file.filled[start]
    if not re.fullmatch(r"\s*[1-9]\d{0,9}\s+[1-9]\d{0,9}\s*", header):
        return []
    count = header.split()[0]
    rows = [(number, line.split()) for number, line in paced_closely(file.filled[start + 1 :])]
    has_labels = len(_miscounted(rows, 1)) <= len(_miscounted(rows, 0))
    wrong = _miscounted(rows, 1 if has_labels else 0)
    is_table = int(count) != len(rows) and all(len(fields) == 2 for _, fields in paced(rows))
    if not file.stated and (is_table or 2 * len(wrong) >= len(rows)):
        return []
    if wrong:
        raise file.error(wrong[0], "the length on this line is not the number of symbols after it.")
    if int(count) != len(rows):
        raise file.error(header_line, f"it promises {count} words, and {len(rows):,} follow. It may be cut short.")
    if not has_labels:
        return [Entry(tuple(fields[1:]), None, number) for number, fields in paced(rows)]
    return _typed(file, [Entry(tuple(f[2:]), None if f[0] == "-1" else f[0], number) for number, f in paced(rows)])


def _miscounted(rows: list[tuple[int, list[str]]], column: int) -> list[int]:
    """The lines on which this column is not the number of fields after it."""
    return [n for n, fields in paced(rows) if fields[column : column + 1] != [str(len(fields) - column - 1)]]


def read_table(file: WordFile) -> list[Entry]:
    """Columns under a header, or a word and then its label on each line."""
    if entries := _with_header(file):
        return entries
    lines = [(number, line) for number, line in paced(file.filled) if line.strip(" \t;,")]
    has_columns = file.labelled or file.stated
    if not has_columns and _are_words(file) and not _one_tab_each(file.filled):
        return []
    found = [LAST_LABEL.search(line, max(len(line) - LABEL_WIDTH, 0)) for _, line in paced(lines)]
    if 2 * sum(bool(match and match[1]) for match in paced(found)) >= max(len(lines), 1):
        return _labels_last(file, lines, found)
    return _two_columns(file, lines) if has_columns and _one_tab_each(lines) else []


def _are_words(file: WordFile) -> bool:
    try:
        for _, line in paced_closely(file.filled):
            parse_word(line.strip(), file.alphabet)
    except InputError:
        return False
    return True


def _one_tab_each(lines: Lines) -> bool:
    return all(line.count("\t") == 1 for _, line in paced(lines))


def _cells(line: str, separator: str) -> list[str]:
    if separator == " " and '"' not in line:
        return line.split()
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:  # a quote that is a token, or a very long word
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def _column(names: list[str], pattern: re.Pattern[str]) -> int | None:
    return next((i for i, name in enumerate(paced(names)) if pattern.fullmatch(name)), None)


def _with_header(file: WordFile) -> list[Entry]:
    """A header names a column of words, and perhaps one of labels. What stands above it is a title."""
    for start, (_, header) in enumerate(file.filled[:TITLE_LINES]):
        for separator in paced_closely(SEPARATORS):
            names = _cells(header, separator)
            word, label = _column(names, WORD_NAME), _column(names, LABEL_NAME)
            if word is None:
                continue
            # A lone `x`, or `x y`, may be a word.
            lone_name = start == 0 and len(names) == 1 and len(header.strip()) > 1
            both_names = label is not None and (separator != " " or len(names[word]) > 1)
            if lone_name or both_names:
                return _rows(file, file.filled[start + 1 :], separator, names, word, label)
    return []


def _rows(file: WordFile, lines: Lines, separator: str, names: list[str], word: int, label: int | None) -> list[Entry]:
    entries = []
    for number, line in paced_closely(lines):
        cells = _cells(line, separator)
        if separator == " " and len(names) == 2 and word == 0 and '"' not in line:  # the word may have spaces too
            cells = [" ".join(cells[:-1]), cells[-1]]
        if label is not None and (not any(cells) or cells == names):  # an empty row, or the header again
            continue
        fits = len(cells) > max(word, label or 0) and not any(cells[len(names) :])
        if not fits or (label is not None and not cells[label]):
            raise file.error(number, f"expected {' and '.join(filter(None, names))}, and found {line.strip()[:40]!r}.")
        entries.append(Entry(cells[word], None if label is None else cells[label], number))
    return _typed(file, entries)


def _labels_last(file: WordFile, lines: Lines, found: list[re.Match[str] | None]) -> list[Entry]:
    """`found` has the LAST_LABEL of each line. A few first lines with none are a title."""
    no_label = "this line does not end in a label such as TRUE or 0."
    start = next(i for i, match in enumerate(found) if match)
    for number, line in lines[:start]:
        if start > TITLE_LINES or len(line) > TITLE_WIDTH or not TITLE.search(line):
            raise file.error(number, no_label)
    separator = max(SEPARATORS, key=[match[0][0] for match in paced(found) if match and match[1]].count)
    entries = []
    for (number, line), match in zip(paced(lines[start:]), found[start:]):
        if not match or (match[2] and separator not in " \t"):  # only white space can go missing before a label
            raise file.error(number, no_label)
        word = line[: match.start()].strip() if match[1] else ""
        uses_quotes = separator in ",;" or line.rstrip(" \t;,").endswith('"')  # otherwise a quote is a token
        if uses_quotes and re.fullmatch(r'"(?:[^"]++|"")*"', word):
            word = word[1:-1].replace('""', '"')
        entries.append(Entry(word, TRUTH[(match[1] or match[2]).lower()], number))
    return entries


def _two_columns(file: WordFile, lines: Lines) -> list[Entry]:
    """A word, a tab and a class; or TRUE or FALSE, a tab and a word."""
    rows = [[cell.strip() for cell in line.split("\t")] for _, line in paced(lines)]
    if all(first.lower() in ("true", "false") for first, _ in paced(rows)):
        rows = [row[::-1] for row in paced(rows)]
    for (number, _), (_, label) in zip(paced(lines), rows):
        if not label:
            raise file.error(number, "there is no label after the tab.")
    return _typed(file, [Entry(word, label, number) for (number, _), (word, label) in zip(paced(lines), rows)])


def _typed(file: WordFile, entries: list[Entry]) -> list[Entry]:
    """Labels are True or False if they all read so, and otherwise classes. A lone odd one among them is a typo."""
    labels = [str(entry.label) for entry in paced(entries) if entry.label is not None]
    odd = [label for label in paced(labels) if label.lower() not in TRUTH]
    says_true_or_false = any(label.lower() in ("true", "false") for label in paced(labels))
    has_typo = len(odd) == 1 and not odd[0].isdigit() and len(labels) >= LABELS_TO_SPOT_A_TYPO
    if odd and not says_true_or_false and not has_typo:
        return entries
    return [e if e.label is None else e._replace(label=_truth(str(e.label), file.name, e.line)) for e in paced(entries)]


def _truth(text: str, name: str, line: int) -> bool:
    if text.strip().lower() not in TRUTH:
        raise InputError(f"{name}, line {line}: {text.strip()[:40]!r} is not a label. Write TRUE or FALSE, or 1 or 0.")
    return TRUTH[text.strip().lower()]
