"""Words in a table: CSV or TSV, with a header or without."""

import csv
import re
from collections import Counter

from extractor.budget import paced, paced_closely
from extractor.formats.word_entries import LABEL_NAME, TITLE_LINES, WORD_NAME, Entry, Lines, Reading, WordFile, typed
from extractor.formats.word_labels import NUMBER, TRUTH_PATTERN, normal_spelling, truth_values
from extractor.formats.word_marks import is_word_of

SEPARATORS = "\t;,|: "
# Group 1 is a label after a separator. Group 2 is a label alone on its line, as the empty word's may be.
ANY_LABEL, WITH_COMMA = TRUTH_PATTERN.format(r"\."), TRUTH_PATTERN.format(",")
LAST_LABEL = re.compile(rf'(?i)[\t;,|: ]\s*"?({ANY_LABEL})"?[\t;, ]*$|^\s*({ANY_LABEL})\s*$')
LAST_LABEL_WITH_COMMA = re.compile(rf'(?i)(?:[\t;]\s*"?|,")({WITH_COMMA})"?[\t;, ]*$|^\s*({WITH_COMMA})\s*$')
LABEL_WIDTH = 40  # characters at a line's end that are searched for its label; bounds time on long words
# A title is a comment, Excel's sep=, or prose that does not end in a mistyped TRUE or FALSE.
TITLE = re.compile(r"(?i)^\s*#|^sep=|^(?!.*[\t:,;](tr|fa)\w*$).*[^\W\d]{3}.*[\t;, ]\w")
TITLE_WIDTH = 2000  # characters; bounds the time that TITLE takes
QUOTED_CELL = re.compile(r'(?<![^\t;,|\n]) ?"(?:[^"\t]++|"")*+"(?= *(?:[\t;,|\n]|\Z))')
# Group 1 is the caption of a row of totals. Those that are common words fill their cell.
TOTALS = re.compile(
    r'(?i)[\t;,| ]*"?((?:grand )?total[se]?\b|(?:totaal|gesamt|summe|sum|count|average|mean)(?=[" ]*(?:[\t;,|:]|$)))'
)
Row = tuple[int, list[str]]


def read_table(file: WordFile) -> Reading | None:
    """Columns under a header, or else a word and its label on each line."""
    whole = _rows_of_text(file)
    lines = _without_totals(file, whole)
    reading = _with_header(file, lines) or _without_header(file, lines)
    if reading and len(lines) < len(whole):
        return reading._replace(dialect=f"{reading.dialect}, without the totals from line {whole[len(lines)][0]}")
    return reading


def _rows_of_text(file: WordFile) -> Lines:
    """The lines that are not blank. Those that a cell in quotes runs over are joined."""
    broken = {}  # for each line that ends inside such a cell, the line on which the cell ends
    number, place = 1, 0
    for cell in paced(QUOTED_CELL.finditer(file.text) if '"' in file.text else ()):
        number += file.text.count("\n", place, cell.start())
        place = cell.start()
        if breaks := cell[0].count("\n"):
            broken[number] = number + breaks
    if not broken:
        return file.filled
    rows, last = [], 0
    for number, _ in paced(file.filled):
        if number > last:
            last = number
            while last in broken:
                last = broken[last]
            rows.append((number, "\n".join(line for _, line in file.lines[number - 1 : last])))
    return rows


def _without_totals(file: WordFile, lines: Lines) -> Lines:
    """A spreadsheet may end in rows such as `Total,2`, where Total is no word of the alphabet."""
    end = len(lines)
    while end and (TOTALS.match(lines[end - 1][1]) or not lines[end - 1][1].strip(SEPARATORS)):
        end -= 1
    captions = [(i, match[1]) for i in paced(range(end, len(lines))) if (match := TOTALS.match(lines[i][1]))]
    # A caption that other rows have too is data: a token, or a class.
    if not end or not captions or any(TOTALS.match(line) for _, line in paced(lines[:end])):
        return lines
    place, caption = captions[0]
    if _is_word(file, caption, lines[1:end]):
        return lines
    return lines[:place] if all(re.search(r"[\d=]|^\W*\w+\W*$", lines[i][1]) for i, _ in captions) else lines


def _is_word(file: WordFile, text: str, others: Lines) -> bool:
    """With no alphabet, a word is what has only characters that the other lines have, apart from their labels."""
    if file.alphabet:
        return is_word_of(text, file.alphabet)
    return set(text) <= {character for _, line in paced_closely(others) for character in _before_label(line)}


def _before_label(line: str) -> str:
    found = LAST_LABEL.search(line, max(len(line) - LABEL_WIDTH, 0))
    return line[: found.start()] if found else line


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
    return None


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
    has_columns = file.labelled or file.stated or all(line.count("\t") == 1 for _, line in paced(lines))
    if not has_columns and all(is_word_of(line.strip(), file.alphabet) for _, line in paced_closely(file.filled)):
        return None
    lines = _without_titles(file, lines)
    separator, rows = _two_columns(lines)
    dialect = f"{_name(separator)} with no header"
    is_table = bool(rows) and (has_columns or file.name.lower().endswith(".csv"))
    if is_table and _label_is_first(file, rows, separator):
        entries = [_entry(file, number, word, label) for number, (label, word) in paced(rows)]
        return typed(file, entries, f"{dialect}, the label first")
    has_classes = is_table and _has_classes(file, rows, separator)
    if not has_classes and (reading := _labels_last(file, lines)):
        return reading
    if has_classes or (is_table and separator == "\t"):
        return typed(file, [_entry(file, number, word, label) for number, (word, label) in paced(rows)], dialect)
    return None


def _has_classes(file: WordFile, rows: list[Row], separator: str) -> bool:
    """In the second column. A tab is sign enough, but many a text has a comma or a colon on each line."""
    words, labels = ([cells[i] for _, cells in paced(rows)] for i in (0, 1))
    if separator == " " or "" in labels or truth_values(labels):
        return False
    return separator == "\t" or (_are_names(labels) and _mostly_words(file, words))


def _are_names(labels: list[str]) -> bool:
    return all(re.fullmatch(r"[\w.+−-]+", label) for label in paced(labels))


def _entry(file: WordFile, line: int, word: str, label: str) -> Entry:
    if not label:
        raise file.error(line, "there is no label beside this word.")
    return Entry(word, label, line)


def _without_titles(file: WordFile, lines: Lines) -> Lines:
    """A few first lines of prose, unless they may be a word and its label."""
    start = next((i for i, (_, line) in enumerate(lines[: TITLE_LINES + 1]) if not _is_prose(line)), 0)
    for i, (_, line) in enumerate(lines[:start]):
        cells = re.split(r"[\t;,]", line.strip())
        if len(cells) == 2 and any(cell and _is_word(file, cell, lines[start:]) for cell in cells):
            return lines[i:]
    return lines[start:]


def _is_prose(line: str) -> bool:
    if len(line) > TITLE_WIDTH or _before_label(line) != line:
        return False
    return bool(TITLE.search(line)) and not truth_values(re.split(r"[\t;,|:]", line)[:1])


def _two_columns(lines: Lines) -> tuple[str, list[Row]]:
    """The separator that gives each line two cells, and those cells. No rows if there is none."""
    for separator in SEPARATORS:
        rows = []
        for number, line in paced_closely(lines):
            cells = _cells(line, separator) if separator in ",;" else [cell.strip() for cell in line.split(separator)]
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
    first, second = ([cells[i] for _, cells in paced(rows)] for i in (0, 1))
    if "" in first or (separator == " " and not (file.labelled and truth_values(first))):
        return False
    if separator != "\t" and not (_are_names(first) or truth_values(first)):
        return False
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
    if file.alphabet:
        return 2 * sum(is_word_of(cell, file.alphabet) for cell in paced_closely(cells)) > len(cells)
    return not (truth_values(cells) and all(cell.isalpha() for cell in paced(cells)))


def _labels_last(file: WordFile, lines: Lines) -> Reading | None:
    """Each line ends in a truth value. The word before it may have separators of its own."""
    found = _last_labels(lines, LAST_LABEL_WITH_COMMA) if "," in file.text else [None]
    if not all(found):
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
