"""Extracts from many checkpoints, and groups those that are the same machine."""

import os
import re
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from extractor.budget import Budget
from extractor.display.progress import running
from extractor.display.tables import as_grid, as_html_grid
from extractor.errors import ExtractorError, first_line, require_choice, require_seed
from extractor.experiments.journal import Journal, Row, locked
from extractor.experiments.sweeps.columns import FILE_KEYWORDS
from extractor.experiments.sweeps.identity import by_digest, fingerprint
from extractor.experiments.sweeps.manifest import NOTES, Job, jobs_of, manifests_at
from extractor.experiments.workers import Lost, finishing
from extractor.files import PathLike, expanded, is_file, os_errors, readable, require_writable, write_atomically
from extractor.formats.machine_files import machine_text
from extractor.formats.word_files import WORD_FORMATS
from extractor.targets.builtin import find_language
from extractor.targets.resolve import tokens_named
from extractor.words import counted, show_word, token_ids

VERDICTS = ("machine_vs_target", "network_vs_target", "machine_vs_network", "limit_vs_network")
COLUMNS: dict[str, type] = {"file": str, "status": str, "group": str, "kind": str, "n_states": int, "n_counters": int}
COLUMNS |= {"method": str, "explained": bool, **dict.fromkeys(VERDICTS, str), "witness": str, "first_fault": int}
COLUMNS |= {"error": str, "seconds": float, "job": str}
FORMAT = "extractor-sweep 1"
ONE_AT_A_TIME = threading.Lock()  # tracing sets torch's global flags, and a Dask worker may have several threads
LISTED_GROUPS, LISTED_ERRORS = 20, 5  # so that it fits on a screen


@dataclass(frozen=True, repr=False)
class Sweep:
    """`rows` has a dict for each checkpoint, as `pandas.DataFrame` takes them."""

    rows: list[Row]
    resumed: int  # how many were done already

    @property
    def groups(self) -> dict[str, list[Row]]:
        """The checkpoints that are one machine, the largest group first."""
        groups: dict[str, list[Row]] = {}
        for row in self.rows:
            groups.setdefault(row["group"], []).append(row)
        return {name: rows for name, rows in sorted(groups.items(), key=lambda pair: -len(pair[1])) if name}

    def __repr__(self) -> str:
        failed = [row for row in self.rows if row["status"] != "ok"]
        cut_short = [row for row in self.rows if row["status"] == "ok" and row["error"]]
        lines = [f"{counted(len(self.rows), 'checkpoint')}: {counted(len(self.groups), 'machine')}"]
        lines[0] += f", {len(failed):,} failed"
        if self.resumed:
            lines[0] += f", {self.resumed:,} done before"
        if cut_short:
            lines[0] += f", {len(cut_short):,} cut short"
        if notes := [name for name in self.rows[0] if name not in (*COLUMNS, "format")]:
            lines.append(f"Columns that were copied, and are no options: {', '.join(notes)}")
        if self.groups:
            lines.append(as_grid(self._listed()))
        return "\n".join(lines + [f"{row['file']}: {row['error']}" for row in [*failed, *cut_short][:LISTED_ERRORS]])

    def _repr_html_(self) -> str | None:
        return as_html_grid(self._listed()) if self.groups and not any(row["error"] for row in self.rows) else None

    def _listed(self) -> list[Row]:
        listed = []
        for name, rows in list(self.groups.items())[:LISTED_GROUPS]:
            verdicts = "/".join(sorted({row["machine_vs_target"] or "-" for row in rows}))
            row = {"group": name, "checkpoints": len(rows), "kind": rows[0]["kind"], "states": rows[0]["n_states"]}
            listed.append(row | {"vs target": verdicts, "such as": rows[0]["file"]})
        return listed


def sweep(
    sources: PathLike | Iterable[PathLike],
    output: PathLike | None = None,
    *,
    machines: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    retry: bool = False,
    progress: bool = True,
    **options: Any,
) -> Sweep:
    """Run `extract` with these `options` on globs, folders or a manifest, and add a row to `output` for each file.

    A file whose row is there already, for the same content and options, is not run again; with `retry`, those
    that failed or were cut short are. The folder `machines` gets each group's machine.
    """
    sources = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if output is not None:
        require_writable(output, [*sources, *(path for source in sources for path in manifests_at(source))])
    _require_sense(options)
    jobs = by_digest(jobs_of(sources, options))
    notes = {key: _notes_of(job) for key, job in jobs.items()}
    folder = None if machines is None else _folder(machines)
    with locked(output), running(Budget(), progress) as budget:
        journal = Journal(output, FORMAT, COLUMNS, (name for own in notes.values() for name in own))
        journal.rewrite(row | notes.get(row["job"], {}) for row in _standing(journal.rows, jobs, folder, retry))
        done = {row["job"]: row for row in journal.rows if row["job"] in jobs}
        resumed = len(done)
        left = [(key, *_for_worker(*job), bool(folder)) for key, job in jobs.items() if key not in done]

        def tick() -> None:
            budget.tick(f"sweeping: {len(done):,} of {len(jobs):,} checkpoints done", len(done) / len(jobs))

        on_gpu = any(str(job.get("device")).startswith("cuda") for _, job in jobs.values())
        # With no work, no cluster is asked.
        finished = finishing(_row, left, workers, scheduler, tick, on_gpu) if left else []
        for (key, *_), row in finished:
            row = {"status": "lost", "error": row.cause} if isinstance(row, Lost) else row
            if folder and "machine" in row:
                write_atomically(folder / f"{row['group']}.json", row["machine"])
            journal.add(row | notes[key] | {"file": jobs[key][0], "job": key})
            done[key] = journal.rows[-1]
            tick()
        rows = [done[key] for key in jobs]
        journal.rewrite([*(row for row in journal.rows if row["job"] not in jobs), *rows])  # workers end in any order
    return Sweep(rows, resumed)


def _notes_of(job: Job) -> Row:
    """A manifest's own columns, apart from any of ours that have the same name."""
    notes = job[1].get(NOTES, {})
    return {f"manifest_{name}" if name in COLUMNS else name: value for name, value in notes.items()}


def _standing(rows: list[Row], jobs: dict[str, Job], folder: Path | None, retry: bool) -> list[Row]:
    """The rows of other files, and those that need not be redone."""
    files = {file for file, _ in jobs.values()}

    def stands(row: Row) -> bool:
        if row["job"] not in jobs:
            return row["file"] not in files
        unsaved = folder and row["group"] and not os.path.exists(folder / f"{row['group']}.json")
        failed = row["status"] == "lost" or (retry and (row["status"] != "ok" or row["error"]))
        return not (failed or unsaved)

    return list(filter(stands, rows))


def _require_sense(options: dict[str, Any]) -> None:
    """A slip that would fail every checkpoint is refused once."""
    if (options.get("method") or "auto") != "auto":
        from extractor.routes.methods import METHODS  # it loads torch, which otherwise only the workers need

        require_choice("method", options["method"], METHODS)
    if options.get("format"):
        require_choice("format", options["format"], WORD_FORMATS)
    require_seed(options.get("seed"))
    for key in FILE_KEYWORDS:
        path = options.get(key)
        if not isinstance(path, str | os.PathLike):
            continue
        if key != "target":
            readable(re.sub(r"(?s)(?<=\.py):.*", "", os.fspath(path)))  # a module is FILE.py:CLASS
        elif _is_target_file(path):
            readable(path)
    tokens = [] if options.get("alphabet") is None else list(token_ids(options["alphabet"]))
    tokens_named(options.get("target"), tokens)


def _row(task: tuple[str, str, dict[str, Any], bool]) -> Row:
    """With the text of its machine, if that is to be saved. A failure to write it is no fault of the checkpoint."""
    from extractor.api import extract

    _, file, options, with_machine = task
    began = time.perf_counter()
    try:
        with ONE_AT_A_TIME:
            result = extract(file, **options, progress=False)
        machine = result.machine
        row: Row = {"status": "ok", "group": fingerprint(machine), "error": " ".join(result.cut_short) or None}
        row |= {"kind": machine.kind, "n_states": machine.n_states, "n_counters": machine.n_counters}
        row |= {"method": result.method, "explained": result.explained}
        row |= {name: getattr(result, name).status for name in VERDICTS if getattr(result, name) is not None}
        for verdict in result.machine_vs_target, result.network_vs_target:
            if verdict is not None and verdict.witness is not None:
                row.setdefault("witness", show_word(verdict.witness, None))
        # Where the machine does not explain the network, a difference between them may be the machine's own error.
        if result.explained and result.faults is not None and result.faults.shortest is not None:
            row["first_fault"] = len(result.faults.shortest)
        if with_machine:
            row["machine"] = machine_text(machine, ".json")
    except ExtractorError as error:
        row = {"status": "error", "error": " ".join(str(error).split())}
    except Exception as error:
        row = {"status": "error", "error": f"This is a bug in extractor ({' '.join(first_line(error).split())})."}
    return row | {"seconds": round(time.perf_counter() - began, 3)}


def _for_worker(file: str, options: dict[str, Any]) -> Job:
    """With whole paths, since a worker may run in another folder."""
    options = {key: value for key, value in options.items() if key != NOTES}
    for key in FILE_KEYWORDS:
        path = options.get(key)
        if not isinstance(path, str | os.PathLike):
            continue
        if key != "target" or _is_target_file(path):
            options[key] = os.path.join(os.getcwd(), os.path.expanduser(path))
    return os.path.abspath(file), options


def _is_target_file(target: PathLike) -> bool:
    return is_file(target) and not find_language(str(target))


def _folder(path: PathLike) -> Path:
    folder = expanded(path)
    with os_errors(f"The folder {path} cannot be made"):
        if str(folder).startswith("~") and not os.path.isdir(folder.parts[0]):
            raise OSError(f"there is no user {folder.parts[0][1:]}")
        folder.mkdir(parents=True, exist_ok=True)
    require_writable(folder / "GROUP.json")
    return folder.resolve()
