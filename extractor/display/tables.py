"""Headings and texts, laid out for a terminal or a notebook."""

import html
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Rows = Sequence[tuple[str, str]]
STATUS_COLOURS = {"equal": "#009E73", "agrees": "#2B8CC4", "different": "#D55E00"}
LEAST_WIDTH = 40  # of a text beside its heading
STYLE = 'style="text-align: left; vertical-align: top; white-space: pre-wrap"'


class Shown:
    """Shows itself as a few lines in a terminal, and as a table in a notebook."""

    def rows(self) -> list[tuple[str, str]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self.rows())

    def _repr_html_(self) -> str:
        return as_html(self.rows())


def as_text(rows: Rows, width: int = 110, lead: int = 0) -> str:
    """A blank line follows the `lead` first rows. A command is kept on one line, so that it can be copied."""
    indent = max(len(heading) for heading, _ in rows) + 2
    room, lines = max(width - indent, LEAST_WIDTH), []
    for number, (heading, text) in enumerate(rows):
        if lead and number == lead:
            lines.append("")
        for line in text.split("\n"):
            parts = textwrap.wrap(line, room, break_long_words=False, break_on_hyphens=False)
            for part in [line] if line.startswith("extractor ") else parts:
                lines.append(heading.ljust(indent) + part)
                heading = ""
    return "\n".join(lines)


def as_html(rows: Rows) -> str:
    cells = (
        f"<tr><th {STYLE}>{html.escape(heading)}</th><td {STYLE}>{_marked(text)}</td></tr>" for heading, text in rows
    )
    return f"<table>{''.join(cells)}</table>"


def as_grid(records: Sequence[Mapping[str, Any]]) -> str:
    """A column for each key. A heading such as `accuracy: ours` takes two lines."""
    columns = [[*key.rpartition(": ")[::2], *(_cell(record[key]) for record in records)] for key in records[0]]
    for later, earlier in list(zip(columns[1:], columns))[::-1]:
        if later[0] == earlier[0]:
            later[0] = ""
    lines = zip(*([cell.ljust(max(map(len, column))) for cell in column] for column in columns))
    return "\n".join(filter(None, ("  ".join(line).rstrip() for line in lines)))


def as_html_grid(records: Sequence[Mapping[str, Any]]) -> str:
    def line(tag: str, cells: Iterable[Any]) -> str:
        return "<tr>" + "".join(f"<{tag} {STYLE}>{html.escape(_cell(cell))}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{line('th', records[0])}{''.join(line('td', record.values()) for record in records)}</table>"


def _cell(value: Any) -> str:
    if value is None:
        return ""
    return f"{value:.2f}" if isinstance(value, float) else str(value)


def _marked(text: str) -> str:
    """A verdict's status stands out by weight and by a colour that reads on light and on dark."""
    status, colon, rest = text.partition(":")
    if status not in STATUS_COLOURS:
        return html.escape(text)
    return f'<b style="color: {STATUS_COLOURS[status]}">{status}</b>{colon}{html.escape(rest)}'
