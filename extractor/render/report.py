"""Headings and texts, laid out for a terminal or a notebook."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Sequence

Rows = Sequence[tuple[str, str]]


def as_text(rows: Rows, width: int = 110) -> str:
    indent = max(len(heading) for heading, _ in rows) + 2
    lines = []
    for heading, text in rows:
        room = max(width - indent, 40)
        parts = [
            p
            for line in text.split("\n")
            for p in textwrap.wrap(line, room, break_long_words=False, break_on_hyphens=False)
        ]
        lines += [(heading * (i == 0)).ljust(indent) + part for i, part in enumerate(parts)]
    return "\n".join(lines)


def as_html(rows: Rows) -> str:
    style = 'style="text-align: left; vertical-align: top; white-space: pre-wrap"'
    cells = (
        f"<tr><th {style}>{html.escape(heading)}</th><td {style}>{html.escape(text)}</td></tr>"
        for heading, text in rows
    )
    return f"<table>{''.join(cells)}</table>"
