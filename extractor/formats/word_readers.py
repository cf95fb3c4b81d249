"""A reader for each format of word file but tables. Each gives None if it finds nothing of its kind."""

import re
from typing import Any

from extractor.budget import paced, paced_closely
from extractor.errors import InputError
from extractor.files import expanded, numbered_lines, paced_json, read_text
from extractor.formats.word_entries import LABEL_NAME, TITLE_LINES, WORD_NAME, Entry, Reading, WordFile, typed
from extractor.formats.word_labels import normal_spelling, truth_values
from extractor.words import counted


def read_lines(file: WordFile) -> Reading:
    """A bare word on each line. A blank line is the empty word."""
    return Reading([Entry(line.strip(), None, number) for number, line in paced(file.lines)], "a word on each line")


def read_flare(file: WordFile) -> Reading | None:
    """Tokens with spaces between them. Their labels are on the same lines of labels.txt."""
    if not file.labelled:
        entries = [Entry(tuple(line.split()), None, number) for number, line in paced_closely(file.lines)]
        return Reading(entries, "FLaRe")
    path = expanded(file.name)
    beside = path.with_name("labels.txt")
    if not beside.is_file():
        raise InputError(f"{path} has words, and their labels belong in {beside}, which is not there.")
    labels = [label.strip() for _, label in numbered_lines(read_text(beside).rstrip())]
    if len(labels) > len(file.lines) or any(line.strip() for _, line in paced(file.lines[len(labels) :])):
        raise InputError(
            f"{path} has {len(file.lines):,} lines and {beside} has {len(labels):,}. Each word needs one label."
        )
    of_labels = file._replace(name=str(beside))
    if "" in labels:
        raise of_labels.error(labels.index("") + 1, "there is no label. Write TRUE or FALSE, or 1 or 0.")
    entries = [Entry(tuple(line.split()), label, n) for (n, line), label in zip(paced_closely(file.lines), labels)]
    return typed(of_labels, entries, "FLaRe")


def read_json(file: WordFile) -> Reading | None:
    """JSON Lines, or one array. A record is an object, a [word, label] pair, or a word."""
    if not (file.stated or re.match(r'\s*(\{\s*"|\[\s*[\[{"])', file.text)):
        return None
    array_on_each_line = len(file.filled) > 1 and file.filled[0][1].rstrip().endswith("]")
    if array_on_each_line or not file.text.lstrip().startswith("["):
        dialect, records = "JSON Lines", [(n, _parsed(file, line, n)) for n, line in paced_closely(file.filled)]
    else:
        array = _parsed(file, file.text, 1)
        dialect, records = "a JSON array", [(1, record) for record in paced([array] if _is_pair(array) else array)]
    pairs = _are_pairs(file, [record for _, record in paced(records)])
    return typed(file, [_record(file, record, n, pairs) for n, record in paced_closely(records)], dialect)


def _parsed(file: WordFile, text: str, first_line: int) -> Any:
    try:
        return paced_json(text)
    except (ValueError, RecursionError) as error:
        raise file.error(first_line + getattr(error, "lineno", 1) - 1, "this is not valid JSON.") from None


def _record(file: WordFile, record: Any, line: int, is_pair: bool) -> Entry:
    word, label = record if is_pair or _is_pair(record) else (record, None)
    if isinstance(record, dict):
        word = next((record[key] for key in record if re.fullmatch(WORD_NAME, key)), None)
        label = next((record[key] for key in record if re.fullmatch(LABEL_NAME, key)), None)
    if isinstance(word, list) and all(isinstance(token, str | int) and token != "" for token in word):
        word = tuple(map(str, word))
    if not isinstance(word, str | tuple) or isinstance(label, list | dict):
        raise file.error(line, 'expected a record such as {"word": "001", "label": true}.')
    return Entry(word, None if label is None else str(label), line)


def _is_pair(record: Any, of_label: Any = int | float) -> bool:
    if not isinstance(record, list) or len(record) != 2:
        return False
    return isinstance(record[0], str | list) and isinstance(record[1], of_label)


def _are_pairs(file: WordFile, records: list[Any]) -> bool:
    """Whether records such as ["01", "T"] are each a word and its label, and not a word of two tokens."""
    if not all(_is_pair(record, str) for record in paced(records)):
        return False
    if all(word in file.alphabet and label in file.alphabet for word, label in paced(records)):
        return False
    return file.labelled or bool(truth_values(label for _, label in records))


def read_abbadingo(file: WordFile) -> Reading | None:
    """`count alphabet_size`, and then `label length symbol …`. PAutomaC is the same with no labels."""
    start = next((i for i, (_, line) in enumerate(file.filled[:TITLE_LINES]) if re.match(r"\s*\d", line)), None)
    if start is None:
        return None
    header_line, header = file.filled[start]
    if not re.fullmatch(r"\s*[1-9]\d{0,9}\s+[1-9]\d{0,9}\s*", header):
        return None
    count = header.split()[0]
    rows = [(number, line.split()) for number, line in paced_closely(file.filled[start + 1 :])]
    # Both columns give the length where words of one length begin with a bos that is one less. Those are no labels.
    bare, labelled = len(_miscounted(rows, 0)), len(_miscounted(rows, 1))
    has_labels = labelled < bare or (labelled == bare and (bare > 0 or all(f[0] == "1" for _, f in paced(rows))))
    wrong = _miscounted(rows, 1 if has_labels else 0)
    is_table = int(count) != len(rows) and all(len(fields) == 2 for _, fields in paced(rows))
    if not file.stated and (is_table or 2 * len(wrong) >= len(rows)):
        return None
    if wrong:
        raise file.error(wrong[0], "the length on this line is not the number of symbols after it.")
    if int(count) != len(rows):
        raise file.error(header_line, f"it promises {count} words, and {len(rows):,} follow. It may be cut short.")
    if not has_labels:
        return typed(file, [Entry(tuple(fields[1:]), None, number) for number, fields in paced(rows)], "PAutomaC")
    entries = [Entry(tuple(f[2:]), None if normal_spelling(f[0]) == "-1" else f[0], n) for n, f in paced(rows)]
    unknown = sum(entry.label is None for entry in paced(entries))
    remark = f", where the label -1 of {counted(unknown, 'word')} means unknown" if unknown else ""
    return typed(file, entries, f"Abbadingo{remark}")


def _miscounted(rows: list[tuple[int, list[str]]], column: int) -> list[int]:
    """The lines on which this column is not the number of fields after it."""
    return [n for n, fields in paced(rows) if fields[column : column + 1] != [str(len(fields) - column - 1)]]
