"""A DFA or Moore machine as DOT, one statement to a line."""

from __future__ import annotations

import json
from collections.abc import Sequence

from extractor.dot_text import dot_document, escaped, quoted
from extractor.machines.base import Label, show_output
from extractor.machines.serial import label_to_json


def finite_dot(
    kind: str, alphabet: Sequence[str], rows: Sequence[Sequence[int]], outputs: Sequence[Label], merge: bool
) -> str:
    lines = []
    for state, output in enumerate(outputs):
        if kind == "dfa":
            lines.append(f's{state} [label="s{state}", shape={"doublecircle" if output else "circle"}];')
        else:
            label, value = (
                quoted(f"s{state}|{show_output(output)}"),
                quoted(json.dumps(label_to_json(output))),
            )
            lines.append(f"s{state} [label={label}, shape=box, style=rounded, value={value}];")
    tokens = [escaped(token).replace(", ", "&#44; ") for token in alphabet]  # ", " parts merged tokens
    for state, row in enumerate(rows):
        edges = list(zip(row, tokens))
        if merge:
            edges = [(to, ", ".join(t for q, t in edges if q == to)) for to in dict.fromkeys(row)]
        lines += [f's{state} -> s{to} [label="{label}"];' for to, label in edges]
    return dot_document(kind, lines)
