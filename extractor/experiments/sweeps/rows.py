"""The columns of a sweep's rows, in each version of their format, and what goes into them."""

import json
import math
import re
from typing import Any

from extractor.experiments.journal import Row, Version
from extractor.experiments.sweeps.columns import NO_NUMBER
from extractor.experiments.sweeps.identity import fingerprint
from extractor.machines import CounterMachine, Machine, PushdownMachine
from extractor.words import show_word

VERDICTS = ("machine_vs_target", "network_vs_target", "machine_vs_network", "limit_vs_network")
FOUND: dict[str, type] = {"file": str, "status": str, "group": str, "kind": str, "n_states": int, "n_counters": int}
FOUND |= {"method": str, "explained": bool, **dict.fromkeys(VERDICTS, str), "witness": str, "first_fault": int}
FOUND |= {"error": str, "seconds": float}
RECORDED: dict[str, type] = dict.fromkeys(("epoch", "step", "loss", "val_loss"), float)
COLUMNS_1: dict[str, type] = FOUND | {"job": str}
COLUMNS: dict[str, type] = FOUND | {"run": str} | RECORDED
COLUMNS |= {"agreement": float, "tested_to": int, "certified": str, "machine": str, "job": str}
FORMAT = "extractor-sweep 2"
LONGEST_CELL = 32_767  # characters that a spreadsheet keeps


def row_of(result: Any) -> Row:
    machine = result.machine
    row: Row = {"status": "ok", "group": fingerprint(machine), "error": " ".join(result.cut_short) or None}
    row |= {"kind": machine.kind, "n_states": machine.n_states, "n_counters": machine.n_counters}
    row |= {"method": result.method, "explained": result.explained, "machine": _as_cell(machine)}
    row |= {name: getattr(result, name).status for name in VERDICTS if getattr(result, name) is not None}
    for verdict in result.machine_vs_target, result.network_vs_target:
        if verdict is not None and verdict.witness is not None:
            row.setdefault("witness", show_word(verdict.witness, None))
    # Where the machine does not explain the network, a difference between them may be the machine's own error.
    if result.explained and result.faults is not None:
        row["tested_to"] = result.faults.length or None
        if result.faults.shortest is not None:
            row["first_fault"] = len(result.faults.shortest)
    if result.agreement is not None:
        row["agreement"] = min((own.share for own in result.agreement.by_output.values()), default=None)
    if result.certified is not None and result.repaired is None:  # after a repair, it is about a copy
        row["certified"] = result.certified.status
    return row


def own_columns(notes: Row) -> Row:
    """A manifest's own columns. Its run, epoch, step and losses stand in ours. Other names of ours get a prefix."""
    row: Row = {}
    for name, value in notes.items():
        column = re.sub(r"[-\s]", "_", name).lower()
        is_gap = value is None or str(value).lower() in NO_NUMBER
        # A loss may have a decimal comma. In a step, a comma could as well mark thousands.
        text = str(value).replace(",", ".") if column.endswith("loss") else str(value)
        meant: Any = _number(text) if column in RECORDED else None
        if column == "run" and value is not None:
            meant = str(value)
        if meant is not None:
            row[column] = meant
        if name not in COLUMNS:
            row[name] = value
        elif name not in ("run", *RECORDED) or (meant is None and not is_gap):
            row[f"manifest_{name}"] = value
    return row


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    if not math.isfinite(number):
        return None
    return int(number) if number.is_integer() else number


def _as_cell(machine: Machine) -> str | None:
    """A machine that only a proof can group is kept in its row, so that a later sweep can compare others with it."""
    if not isinstance(machine, CounterMachine | PushdownMachine):
        return None
    text = json.dumps(machine.to_dict(), separators=(",", ":"))
    return text if len(text) <= LONGEST_CELL else None


def _from_version_1(row: Row) -> Row:
    notes = {name: value for name, value in row.items() if name not in (*COLUMNS_1, "format")}
    return dict.fromkeys(COLUMNS) | {name: row[name] for name in COLUMNS_1} | own_columns(notes)


OLDER = [Version("extractor-sweep 1", COLUMNS_1, _from_version_1)]
