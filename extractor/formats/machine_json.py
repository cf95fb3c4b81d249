"""The JSON text of a saved machine. docs/formats.md describes it."""

from __future__ import annotations

import json
from typing import Any

FORMAT = "extractor-machine"
VERSION = 1


def machine_json(fields: dict[str, Any]) -> str:
    """A field on each line, and each row of a table on its own."""
    encode = json.JSONEncoder().encode
    lines = []
    for key, value in {"format": FORMAT, "version": VERSION, **fields}.items():
        if isinstance(value, list) and 0 < len(value) <= 10_000 and isinstance(value[0], list | dict):
            lines.append(f'  "{key}": [\n    ' + ",\n    ".join(map(encode, value)) + "\n  ]")
        else:
            lines.append(f'  "{key}": {encode(value)}')
    return "{\n" + ",\n".join(lines) + "\n}\n"
