"""Joins the groups of counter and pushdown machines that are written differently, and are proved equal."""

import json
from collections.abc import Sequence
from pathlib import Path

from extractor.budget import Budget
from extractor.errors import ExtractorError, tolerating
from extractor.experiments.journal import Row
from extractor.files import write_atomically
from extractor.formats.machine_files import machine_text
from extractor.labels import show_output
from extractor.machines import Machine
from extractor.machines.kinds import machine_from
from extractor.targets.files import load
from extractor.verifying.equivalence import compare_machines
from extractor.verifying.sides import Side
from extractor.verifying.word_tests import listed_words

SHORT_LENGTH = 10  # machines that differ on words this short are told apart with no prover


def grouped(rows: Sequence[Row], folder: Path | None, budget: Budget) -> dict[str, str]:
    """For each group that is the same machine as an earlier one on all non-empty words, the name of that one."""
    machines: dict[str, Machine] = {}
    for row in rows:
        if row["group"] not in machines and (machine := _machine_of(row, folder)):
            machines[row["group"]] = machine
    joined: dict[str, str] = {}
    alike: dict[object, list[str]] = {}
    for done, (name, machine) in enumerate(machines.items()):
        budget.tick(f"grouping: {done:,} of {len(machines):,} machines", done / len(machines))
        earlier = alike.setdefault(_on_short_words(machine), [])
        if twin := next((other for other in earlier if _proved_equal(machines[other], machine)), None):
            joined[name] = twin
        else:
            earlier.append(name)
    return joined


def save_machines(rows: Sequence[Row], folder: Path) -> None:
    """Those that rows hold, one for each group."""
    for row in rows:
        file = folder / f"{row['group']}.json"
        if row["machine"] and not file.exists() and (machine := _machine_of(row, None)):
            write_atomically(file, machine_text(machine, ".json"))


def _machine_of(row: Row, folder: Path | None) -> Machine | None:
    """A row of version 1 holds none, but its machine may have been saved. A cell may have been edited."""
    with tolerating(ExtractorError, ValueError):
        if row["machine"]:
            return machine_from(json.loads(row["machine"]), row["file"])
        if folder and row["kind"] in ("counter", "pushdown"):
            machine = load(folder / f"{row['group']}.json")
            return machine if machine.is_listed else None
    return None


def _on_short_words(machine: Machine) -> object:
    tokens = tuple(sorted(machine.alphabet))
    codes, labels = Side(machine, tokens).along(listed_words(len(tokens), SHORT_LENGTH), 1)
    return tokens, hash(tuple(show_output(labels[code]) for code in codes[:, 1:].ravel().tolist()))


def _proved_equal(a: Machine, b: Machine) -> bool:
    with tolerating(ExtractorError):  # such as a limit on states, which leaves it undecided
        return compare_machines(a, b, min_length=1).status == "equal"
    return False
