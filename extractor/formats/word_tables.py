"""Words in a table: CSV or TSV, with a header or without."""

import csv
import re
from collections import Counter

from extractor.budget import paced, paced_closely
from extractor.formats.word_entries import LABEL_NAME, TITLE_LINES, WORD_NAME, Entry, Lines, Reading, WordFile, typed
from extractor.formats.word_labels import NUMBER, normal_spelling, truth_values
from extractor.formats.word_marks import is_word_of
from extractor.formats.word_rows import (
    LABEL_WIDTH,
    LAST_LABEL,
    LAST_LABEL_WITH_COMMA,
    SEPARATORS,
    TOTALS,
    before_label,
    rows_of_text,
    without_titles,
    without_totals,
)

SAMPLED_ROWS = 1000  # that are looked at to see which column has the words. It bounds time
Row = tuple[int, list[str]]


def read_table(file: WordFile) -> Reading | None:
    """Columns under a header, or else a word and its label on each line."""
    whole = rows_of_text(file)
    lines = without_totals(file, whole)
    reading = _with_header(file, lines) or _without_header(file, lines)
    if reading and len(lines) < len(whole):
        return reading._replace(dialect=f"{reading.dialect}, without the totals from line {whole[len(lines)][0]}")
    return reading


def _name(separator: str) -> str:
    return "TSV" if separator == "\t" else "CSV"


def _cells(line: str, separator: str) -> list[str]:
    if separator == " " and '"' not in line:
        return line.split()
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:  # a quote that is a token, or a very long word
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def _column(names: list[str], pattern: str) -> int | None:
    return next((i for i, name in enumerate(paced(names)) if re.fullmatch(pattern, name)), None)


def _with_header(file: WordFile, lines: Lines) -> Reading | None:
    """A header names a column of words, and perhaps one of labels. What stands above it is a title."""
    for start, (_, header) in enumerate(lines[:TITLE_LINES]):
        for separator in paced_closely(SEPARATORS):
            names = _cells(header, separator)
            word, label = _column(names, WORD_NAME), _column(names, LABEL_NAME)
            if word is None:
                continue
            # A lone `x`, or `x y`, may be a word.
            lone_name = start == 0 and len(names) == 1 and len(header.strip()) > 1
            both_names = label is not None and (separator != " " or len(names[word]) > 1)
            if lone_name or both_names:
                entries = _under_header(file, lines[start + 1 :], separator, names, word, label)
                dialect = f"{'CSV' if lone_name else _name(separator)} with a header"
                if _ends_in_sum(entries):
                    dialect += f", without the totals from line {entries.pop().line}"
                return typed(file, entries, dialect)
    if file.labelled and len(lines) > 1:
        _refuse_unnamed_labels(file, lines)
    return None


def _refuse_unnamed_labels(file: WordFile, lines: Lines) -> None:
    """Beside the words are several columns, and any could be meant."""
    (number, header), (_, row) = lines[:2]
    for separator in "\t;,":
        names = list(filter(None, _cells(header, separator)))
        word = _column(names, WORD_NAME)
        if word is not None and len(names[word]) > 1 and 2 < len(names) <= len(_cells(row, separator)):
            raise file.error(number, "no column is called label. Give that name to the one that has the labels.")


def _under_header(
    file: WordFile, lines: Lines, separator: str, names: list[str], word: int, label: int | None
) -> list[Entry]:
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
    return entries


def _ends_in_sum(entries: list[Entry]) -> bool:
    """Whether the last row has no word, or the word Total, and the number of true labels above it."""
    if not entries or (entries[-1].word and not TOTALS.fullmatch(str(entries[-1].word))):
        return False
    labels = [str(entry.label) for entry in paced(entries)]
    truth = truth_values(labels[:-1])
    total = sum(truth.get(label, False) for label in paced(labels[:-1]))
    is_caption = bool(entries[-1].word)  # with none, the sum 2 may be the class of the empty word, beside 0 and 1
    return total > (1 if is_caption else 2) and normal_spelling(labels[-1]) == str(total)


def _without_header(file: WordFile, lines: Lines) -> Reading | None:
    lines = [(number, line) for number, line in paced(lines) if line.strip(" \t;,")]
    expects_labels = file.labelled or file.stated
    has_tabs = all(line.count("\t") == 1 for _, line in paced(lines))
    may_be_bare = not expects_labels and all(
        is_word_of(line.strip(), file.alphabet) for _, line in paced_closely(file.filled)
    )
    if may_be_bare and not has_tabs:
        return None
    lines = without_titles(file, lines)
    may_be_table = expects_labels or has_tabs or file.name.lower().endswith(".csv")
    separator, rows = _two_columns(lines) if may_be_table else ("", [])
    if may_be_bare and not any(truth_values(_column_of(rows, i)) for i in (0, 1)):
        return None
    if rows and _label_is_first(file, rows, separator):
        swapped = [(number, cells[::-1]) for number, cells in paced(rows)]
        return _word_and_label(file, swapped, separator, ", the label first")
    if rows and _has_column_of_labels(file, rows, separator):
        return _word_and_label(file, rows, separator)
    if reading := _labels_last(file, lines):
        return reading
    if separator == "\t":
        return _word_and_label(file, rows, separator)
    return _with_more_columns(file, lines) if may_be_table else None


def _column_of(rows: list[Row], place: int) -> list[str]:
    return [cells[place] for _, cells in paced(rows)]


def _word_and_label(file: WordFile, rows: list[Row], separator: str, remark: str = "") -> Reading | None:
    for number, cells in paced(rows):
        if not cells[1]:
            raise file.error(number, "there is no label beside this word.")
    entries = [Entry(cells[0], cells[1], number) for number, cells in paced(rows)]
    return typed(file, entries, f"{_name(separator)} with no header{remark}")


def _with_more_columns(file: WordFile, lines: Lines) -> Reading | None:
    """A word, a truth value, and then notes."""
    for separator in "\t;,":
        if lines and all(separator in line for _, line in paced(lines)):
            rows = [(number, [*_cells(line, separator), ""]) for number, line in paced_closely(lines)]
            if truth_values(_column_of(rows, 1)) and _mostly_words(file, _column_of(rows, 0)):
                return _word_and_label(file, rows, separator, ", by its first two columns")
    return None


def _has_column_of_labels(file: WordFile, rows: list[Row], separator: str) -> bool:
    """A tab is sign enough, but many a text has a comma or a colon on each line."""
    words, labels = _column_of(rows, 0), _column_of(rows, 1)
    if separator == " " or "" in labels:
        return False
    return separator == "\t" or (_are_names(labels) and _mostly_words(file, words))


def _are_names(labels: list[str]) -> bool:
    return all(re.fullmatch(r"[\w.+−-]+", label) for label in paced(set(paced(labels))))


def _two_columns(lines: Lines) -> tuple[str, list[Row]]:
    """The separator that gives each line two cells, and those cells. No rows if there is none."""
    all_quoted = all(line.startswith('"') or line.endswith('"') for _, line in paced(lines))
    for separator in SEPARATORS:
        rows = []
        for number, line in paced_closely(lines):
            uses_quotes = '"' in line and (separator in ",;" or all_quoted or "\n" in line)  # or else it is a token
            cells = _cells(line, separator) if uses_quotes else [cell.strip() for cell in line.split(separator)]
            if len(cells) == 1 and separator in " \t":  # white space at the end of a line may have gone missing
                cells.append("")
            if len(cells) < 2 or any(cells[2:]):
                break
            rows.append((number, cells[:2]))
        if len(rows) == len(lines) and 2 * sum(separator in line for _, line in paced(lines)) >= len(lines):
            return separator, rows
    return "", []


def _label_is_first(file: WordFile, rows: list[Row], separator: str) -> bool:
    """The word comes first, unless the other order makes more sense."""
    first, second = _column_of(rows, 0), _column_of(rows, 1)
    if "" in first or (separator == " " and not (file.labelled and truth_values(first))):
        return False
    if separator != "\t" and not (_are_names(first) or truth_values(first)):
        return False
    if separator != "\t" and all(before_label(cell) != cell and cell[-1].isalpha() for cell in paced(second)):
        return False  # as in `1,0 TRUE`, where the comma is in the word
    if truth_values(filter(None, second)) and _mostly_words(file, first):
        return False
    usual, other = _sense(file, first, second), _sense(file, second, first)
    either_way = usual[:2] == other[:2] == (True, True) and other[2] and file.alphabet
    if either_way and all(NUMBER.fullmatch(cell) for cell in paced(second)):
        raise file.error(rows[0][0], "either column could be the words. Add a header, such as word,label.")
    return other > usual and (other[0] or other[2])


def _sense(file: WordFile, words: list[str], labels: list[str]) -> tuple[bool, bool, bool]:
    """The signs that the columns are these, the strongest first: words, one label for each, and truth values."""
    consistent = len(set(zip(paced(words), labels))) == len(set(words))
    return _mostly_words(file, words), consistent, bool(truth_values(labels))


def _mostly_words(file: WordFile, cells: list[str]) -> bool:
    """With no alphabet, anything may be a word but a truth value that is written in letters."""
    cells = cells[:SAMPLED_ROWS]
    if file.alphabet:
        return 2 * sum(is_word_of(cell, file.alphabet) for cell in paced_closely(cells)) > len(cells)
    return not (truth_values(cells) and all(cell.isalpha() for cell in paced(cells)))


def _labels_last(file: WordFile, lines: Lines) -> Reading | None:
    """Each line ends in a truth value. The word before it may have separators of its own."""
    found = _last_labels(lines, LAST_LABEL_WITH_COMMA) if "," in file.text else []
    if not all(found) or not any(match and match[1] for match in paced(found)):
        found = _last_labels(lines, LAST_LABEL)
    separators = Counter(match[0][0] for match in paced(found) if match and match[1])
    if 2 * separators.total() < max(len(lines), 1):
        return None
    separator = max(SEPARATORS, key=separators.__getitem__)
    entries = []
    for (number, line), match in zip(paced(lines), found):
        if not match or (match[2] and separator not in " \t"):  # only white space can go missing before a label
            raise file.error(number, "this line does not end in a label such as TRUE or 0.")
        word = line[: match.start()].strip() if match[1] else ""
        uses_quotes = separator in ",;" or line.rstrip(" \t;,").endswith('"') or "\n" in word
        if uses_quotes and re.fullmatch(r'"(?:[^"]++|"")*"', word):  # otherwise a quote is a token
            word = word[1:-1].replace('""', '"')
        entries.append(Entry(word, match[1] or match[2], number))
    return typed(file, entries, f"{_name(separator)} with no header")


def _last_labels(lines: Lines, pattern: re.Pattern[str]) -> list[re.Match[str] | None]:
    return [pattern.search(line, max(len(line) - LABEL_WIDTH, 0)) for _, line in paced(lines)]
