"""Our own versioned JSON, which holds a machine of any kind. docs/formats.md describes it."""

import json
import re
from typing import Any

from extractor.errors import InputError
from extractor.files import paced_json
from extractor.formats.automata import MachineFormat, Reading, Savable, TextFile

FORMAT, CERTIFICATE = "extractor-machine", "extractor-certificate"  # the second holds one of the first
VERSION = 1
MOST_ROWS_APART = 10_000  # a longer table goes on one line, as nobody will read it
WORD_RECORDS = re.compile(r'\[|\{.*\}[ \t]*\n\s*\{|\{[^\n]*"(word|string|sequence|input|text|tokens)"')


def is_machine_json(file: TextFile) -> bool:
    is_object = bool(re.match(r'\{\s*"', file.head))
    if WORD_RECORDS.match(file.head):
        return is_object and f'"{FORMAT}"' in file.head
    return is_object or file.ending == ".json"


def read_json(file: TextFile) -> dict[str, Any]:
    name = file.name
    try:
        fields = paced_json(file.text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {error.lineno}: this is not valid JSON ({error.msg}). It may be cut short."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{name} is not a saved machine.") from None
    if isinstance(fields, dict) and fields.get("format") == CERTIFICATE and isinstance(fields.get("machine"), dict):
        fields = fields["machine"]
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise InputError(f"{name} is JSON, but not a saved machine. Save one with `-o machine.json`.")
    if not isinstance(fields.get("version"), int):
        raise InputError(
            f'{name} is damaged: its "version" must be a number, such as {VERSION}. Save the machine again.'
        )
    if fields["version"] != VERSION:
        raise InputError(
            f"{name} has format version {fields.get('version')!r}, and this extractor reads version "
            f"{VERSION}. Upgrade extractor."
        )
    return fields


def write_json(machine: Savable) -> str:
    """A field on each line, and each row of a table on its own."""
    encode = json.JSONEncoder().encode
    lines = []
    for key, value in {"format": FORMAT, "version": VERSION, **machine.to_dict()}.items():
        if isinstance(value, list) and 0 < len(value) <= MOST_ROWS_APART and isinstance(value[0], list | dict):
            lines.append(f'  "{key}": [\n    ' + ",\n    ".join(map(encode, value)) + "\n  ]")
        else:
            lines.append(f'  "{key}": {encode(value)}')
    return "{\n" + ",\n".join(lines) + "\n}\n"


JSON = MachineFormat(is_machine_json, lambda file: Reading(read_json(file)), {".json": write_json})
