"""Which lines of a table are its rows of words: a row may run over several, and titles and totals are none."""

import re

from extractor.budget import paced, paced_closely
from extractor.formats.word_entries import TITLE_LINES, Lines, WordFile
from extractor.formats.word_labels import TRUTH_PATTERN, truth_values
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


def rows_of_text(file: WordFile) -> Lines:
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


def without_totals(file: WordFile, lines: Lines) -> Lines:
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


def without_titles(file: WordFile, lines: Lines) -> Lines:
    """A few first lines of prose, unless they may be a word and its label."""
    start = next((i for i, (_, line) in enumerate(lines[: TITLE_LINES + 1]) if not _is_prose(line)), 0)
    for i, (_, line) in enumerate(lines[:start]):
        cells = re.split(r"[\t;,]", line.strip())
        has_word = len(cells) == 2 and any(cell and _is_word(file, cell, lines[start:]) for cell in cells)
        if has_word or (len(cells) > 2 and truth_values([cells[1].strip('"')])):
            return lines[i:]
    return lines[start:]


def _is_prose(line: str) -> bool:
    if len(line) > TITLE_WIDTH or before_label(line) != line:
        return False
    return bool(TITLE.search(line)) and not truth_values(re.split(r"[\t;,|:]", line)[:1])


def _is_word(file: WordFile, text: str, others: Lines) -> bool:
    """With no alphabet, a word is what has only characters that the other lines have, apart from their labels."""
    if file.alphabet:
        return is_word_of(text, file.alphabet)
    return set(text) <= {character for _, line in paced_closely(others) for character in before_label(line)}


def before_label(line: str) -> str:
    found = LAST_LABEL.search(line, max(len(line) - LABEL_WIDTH, 0))
    return line[: found.start()] if found else line
