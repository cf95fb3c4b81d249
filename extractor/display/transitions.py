"""A machine's transition table, for the terminal, Jupyter, Markdown and LaTeX."""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from extractor.display.latex import document, latex, latex_name
from extractor.display.ranges import show_ranges
from extractor.errors import InputError, TooLarge
from extractor.files import PathLike, write_atomically
from extractor.words import show_word

SHOWN_STATES = 60  # when it shows itself
MOST_SEPARATE_TOKENS = 10  # past this, tokens that act alike share a column
LATEX_ROWS, LATEX_WIDTH, LATEX_CELLS = (
    1000,
    1500,
    20_000,
)  # the width is in characters. TeX holds no box that is much larger
START = "→"


class Cell(NamedTuple):
    """Reads `c>0: B / c-1`: any condition, the next state, and what else happens."""

    target: int | None = None
    before: str = ""
    after: str = ""


class Row(NamedTuple):
    """A state may take several, for the tops of its stack or the cases of its guards."""

    cells: list[Cell]  # one for each token
    notes: dict[str, str]  # the other columns, by their headings. "top" comes before the tokens


@dataclass(frozen=True, repr=False)
class TransitionTable:
    """`print` gives all of it, and `markdown()` and `latex()` give it as those. An arrow marks the start."""

    alphabet: tuple[str, ...]
    states: Sequence[int]
    rows_of: Callable[[int], list[Row]]
    name_of: Callable[[int], str]
    title: str

    @cached_property
    def columns(self) -> list[list[int]]:
        """The symbols of each column of tokens."""
        if len(self.alphabet) <= MOST_SEPARATE_TOKENS:
            return [[symbol] for symbol in range(len(self.alphabet))]
        alike: dict[tuple[Cell, ...], list[int]] = {}
        for symbol, column in enumerate(zip(*(row.cells for q in self.states for row in self.rows_of(q)))):
            alike.setdefault(column, []).append(symbol)
        return list(alike.values())

    def grid(self, text: Callable[[str], str] = str, name: Callable[[str], str] | None = None) -> list[list[str]]:
        """The headings and the rows, as strings. `text` escapes them, and `name` the names of states."""

        def state(q: int) -> str:
            return (name or text)(printable(self.name_of(q)))

        def cell(own: Cell) -> str:
            target = "" if own.target is None else state(own.target)
            return text(printable(own.before)) + target + text(printable(own.after))

        def line(first: str, cells: list[str], notes: dict[str, str]) -> list[str]:
            texts = {heading: text(printable(note)) for heading, note in notes.items()}
            return [first, *([texts.pop("top")] if "top" in texts else []), *cells, *texts.values()]

        headings = [text(self._heading(symbols)) for symbols in self.columns]
        lines = [line("state", headings, {heading: heading for heading in self.rows_of(0)[0].notes})]
        for q in self.states:
            for i, row in enumerate(self.rows_of(q)):
                first = "" if i else (text(START) + " " if q == 0 else "") + state(q)
                lines.append(line(first, [cell(row.cells[symbols[0]]) for symbols in self.columns], row.notes))
        return lines

    @property
    def token_columns(self) -> range:
        """Their places in a line of the grid."""
        first = 1 + ("top" in self.rows_of(0)[0].notes)
        return range(first, first + len(self.columns))

    def text(self) -> str:
        lines = _padded(self.grid())
        parts = [["  ".join(line[a:b]) for a, b in self._blocks(len(line))] for line in lines]
        rule = "-+-".join("-" * display_width(part) for part in parts[0])
        head, *body = (" | ".join(line).rstrip() for line in parts)
        return "\n".join([head, rule, *body])

    def markdown(self) -> str:
        head, *body = _padded(self.grid(_markdown), least=3)
        rule = ["-" * display_width(cell) for cell in head]
        rule[0] = rule[0][1:] + ":"
        return "\n".join(f"| {' | '.join(line)} |" for line in (head, rule, *body))

    def latex(self) -> str:
        """A `tabular` that needs no package."""
        too_large = TooLarge(f"The table of this {self.title} is too large for LaTeX. Use Markdown, or a picture.")
        if len(self.states) > LATEX_ROWS:
            raise too_large
        grid = _padded(self.grid())
        if len(grid) > LATEX_ROWS or len("   ".join(grid[0])) > LATEX_WIDTH or len(grid) * len(grid[0]) > LATEX_CELLS:
            raise too_large
        grid = self.grid(latex, latex_name)
        alignment = "r" + "|".join("l" * (b - a) for a, b in self._blocks(len(grid[0])))[1:]
        head, *body = (f"  {' & '.join(line)} \\\\" for line in _padded(grid))
        lines = [f"\\begin{{tabular}}{{{alignment}}}", "  \\hline", head, "  \\hline", *body, "  \\hline"]
        return "\n".join([*lines, "\\end{tabular}"])

    def tex_file(self, caption: Sequence[str] = ()) -> str:
        return document(self.latex(), "", caption or [f"The transitions of a {self.title}."])

    def save(self, path: PathLike) -> None:
        """As .md, as .txt, or as a .tex file that compiles alone and can be \\input."""
        writers = {".md": self.markdown, ".txt": self.text, ".tex": self.tex_file}
        ending = Path(path).suffix.lower()
        if ending not in writers:
            raise InputError(f"{path}: end the name of a table in .md, .tex or .txt.")
        write_atomically(path, writers[ending]().rstrip("\n") + "\n")

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"{self._top().text()}\n{self._remark()}".rstrip()

    def _repr_html_(self) -> str:
        def line(tag: str, cells: list[str]) -> str:
            sides = ["right", *["left"] * len(cells)]
            return "".join(f'<{tag} style="text-align: {side}">{cell}</{tag}>' for side, cell in zip(sides, cells))

        # As code, a dollar sign starts no formula in Jupyter.
        head, *body = self._top().grid(lambda text: html.escape(text).replace("$", "<code>$</code>"))
        rows = [line("th", head), *(line("td", cells) for cells in body)]
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>{self._remark()}"

    def _top(self) -> TransitionTable:
        return TransitionTable(self.alphabet, self.states[:SHOWN_STATES], self.rows_of, self.name_of, self.title)

    def _remark(self) -> str:
        hidden = len(self.states) - SHOWN_STATES
        return f"… and {hidden:,} more, which print(table) shows." if hidden > 0 else ""

    def _heading(self, symbols: list[int]) -> str:
        tokens = [self.alphabet[symbol] for symbol in symbols]
        return show_word(tokens) if len(tokens) == 1 else show_ranges(tokens, self.alphabet)

    def _blocks(self, width: int) -> list[tuple[int, int]]:
        """The columns before the tokens, those of the tokens, and those after them. Rules go between these."""
        tokens = self.token_columns
        return [(a, b) for a, b in ((0, tokens.start), (tokens.start, tokens.stop), (tokens.stop, width)) if a < b]


def printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)


def display_width(text: str) -> int:
    """In the cells of a terminal, of which a Chinese character takes two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text)


def _padded(grid: list[list[str]], least: int = 0) -> list[list[str]]:
    """The states are set to the right, so that the arrow stands out."""
    widths = [max(least, *map(display_width, column)) for column in zip(*grid)]
    lines = []
    for line in grid:
        spaces = [" " * (width - display_width(cell)) for cell, width in zip(line, widths)]
        lines.append([spaces[0] + line[0], *(cell + space for cell, space in zip(line[1:], spaces[1:]))])
    return lines
