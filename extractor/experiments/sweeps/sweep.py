"""Extracts from many checkpoints, and groups those that are the same machine."""

import os
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from extractor.budget import Budget
from extractor.display.progress import running
from extractor.display.tables import as_grid, as_html_grid
from extractor.errors import ExtractorError, InputError, first_line, require_choice
from extractor.experiments.journal import Journal, Row
from extractor.experiments.sweeps.identity import by_digest, fingerprint
from extractor.experiments.sweeps.manifest import FILE_KEYWORDS, Job, jobs_of
from extractor.experiments.workers import Lost, finishing
from extractor.files import PathLike, require_writable
from extractor.formats.word_files import WORD_FORMATS
from extractor.targets.builtin import find_language
from extractor.targets.resolve import tokens_named
from extractor.words import counted, show_word, token_ids

VERDICTS = ("machine_vs_target", "network_vs_target", "machine_vs_network", "limit_vs_network")
COLUMNS: dict[str, type] = {"file": str, "status": str, "group": str, "kind": str, "n_states": int, "n_counters": int}
COLUMNS |= {"method": str, "explained": bool, **dict.fromkeys(VERDICTS, str), "witness": str, "first_fault": int}
COLUMNS |= {"error": str, "seconds": float, "job": str}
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
        require_writable(Path(output), sources)
    _require_sense(options)
    jobs = by_digest(jobs_of(sources, options))
    folder = None if machines is None else _folder(machines)
    journal = Journal(output, "extractor-sweep 1", COLUMNS)
    files = {file for file, _ in jobs.values()}

    def stands(row: Row) -> bool:
        if row["job"] not in jobs:
            return row["file"] not in files
        unsaved = folder and row["group"] and not Path(folder, row["group"] + ".json").exists()
        failed = row["status"] == "lost" or (retry and (row["status"] != "ok" or row["error"]))
        return not (failed or unsaved)

    journal.rewrite(list(filter(stands, journal.rows)))
    done = {row["job"]: row for row in journal.rows if row["job"] in jobs}
    resumed = len(done)
    left = [(key, *_with_whole_paths(*job), folder) for key, job in jobs.items() if key not in done]
    with running(Budget(), progress) as budget:

        def tick() -> None:
            budget.tick(f"sweeping: {len(done):,} of {len(jobs):,} checkpoints done", len(done) / len(jobs))

        on_gpu = any(str(job.get("device")).startswith("cuda") for _, job in jobs.values())
        # With no work, no cluster is asked.
        finished = finishing(_row, left, workers, scheduler, tick, on_gpu) if left else []
        for (key, *_), row in finished:
            row = {"status": "lost", "error": row.cause} if isinstance(row, Lost) else row
            journal.add(row | {"file": jobs[key][0], "job": key})
            done[key] = journal.rows[-1]
            tick()
    return Sweep([done[key] for key in jobs], resumed)


def _require_sense(options: dict[str, Any]) -> None:
    """A slip that would fail every checkpoint is refused once."""
    if (options.get("method") or "auto") != "auto":
        from extractor.routes.methods import METHODS  # it loads torch, which otherwise only the workers need

        require_choice("method", options["method"], METHODS)
    if options.get("format"):
        require_choice("format", options["format"], WORD_FORMATS)
    tokens = [] if options.get("alphabet") is None else list(token_ids(options["alphabet"]))
    tokens_named(options.get("target"), tokens)


def _row(task: tuple[str, str, dict[str, Any], str | None]) -> Row:
    from extractor.api import extract

    _, file, options, folder = task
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
        if folder:
            machine.save(Path(folder, row["group"] + ".json"))
    except ExtractorError as error:
        row = {"status": "error", "error": " ".join(str(error).split())}
    except Exception as error:
        row = {"status": "error", "error": f"This is a bug in extractor ({' '.join(first_line(error).split())})."}
    return row | {"seconds": round(time.perf_counter() - began, 3)}


def _with_whole_paths(file: str, options: dict[str, Any]) -> Job:
    """A worker may run in another folder."""
    options = dict(options)
    for key in FILE_KEYWORDS:
        path = options.get(key)
        if not isinstance(path, str | os.PathLike):
            continue
        if key != "target" or (os.path.isfile(path) and not find_language(str(path))):
            options[key] = os.path.join(os.getcwd(), os.path.expanduser(path))
    return os.path.abspath(file), options


def _folder(path: PathLike) -> str:
    try:
        Path(path).expanduser().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The folder {path} cannot be made: {error.strerror}.") from None
    return str(Path(path).expanduser().resolve())
