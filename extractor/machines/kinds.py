"""Reads saved machines."""

from __future__ import annotations

import json
from typing import Any

from extractor.errors import InputError, first_line
from extractor.files import paced_json
from extractor.formats.machine_json import FORMAT, VERSION
from extractor.machines.base import Machine
from extractor.machines.counter import CounterMachine
from extractor.machines.finite import FiniteMachine
from extractor.machines.pushdown import PushdownMachine
from extractor.machines.unreduced import ExactCounterMachine


def machine_from_json(text: str, name: str) -> Machine:
    try:
        fields = paced_json(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {error.lineno}: this is not valid JSON ({error.msg}). It may be cut short."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{name} is not a saved machine.") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise InputError(f"{name} is JSON, but not a saved machine. Save one with `-o machine.json`.")
    if fields.get("version") != VERSION:
        raise InputError(
            f"{name} has format version {fields.get('version')!r}, and this extractor reads version "
            f"{VERSION}. Upgrade extractor."
        )
    try:
        return _from_fields(fields)
    except KeyError as error:
        raise InputError(f"{name} is damaged: {error} is missing or unknown. Save the machine again.") from None
    except (InputError, ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        cause = str(error) if isinstance(error, InputError) else first_line(error) + "."
        raise InputError(f"{name} is damaged. {cause} Save the machine again.") from None


def _from_fields(fields: dict[str, Any]) -> Machine:
    if "edges" in fields:
        return CounterMachine.from_dict(fields)
    if fields["kind"] in ("dfa", "moore"):
        return FiniteMachine.from_dict(fields)
    if fields["kind"] == "pushdown":
        return PushdownMachine.from_dict(fields)
    if fields["kind"] == "counter":
        return ExactCounterMachine.from_dict(fields)
    raise KeyError(fields["kind"])
