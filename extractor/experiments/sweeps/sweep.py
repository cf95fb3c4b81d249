"""Extracts from many checkpoints, and groups those that are the same machine."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from extractor.budget import Budget
from extractor.display.progress import running
from extractor.errors import ExtractorError, InputError, first_line, require_choice
from extractor.experiments.journal import Journal, Row
from extractor.experiments.sweeps.identity import _identity, _remembering_plain, fingerprint
from extractor.experiments.sweeps.manifest import Job, jobs_of
from extractor.experiments.sweeps.summary import Sweep
from extractor.experiments.workers import Lost, finishing
from extractor.files import PathLike, require_writable
from extractor.targets.builtin import find_language
from extractor.targets.resolve import tokens_named
from extractor.words import show_word, token_ids

VERDICTS = ("machine_vs_target", "network_vs_target", "machine_vs_network", "limit_vs_network")
COLUMNS: dict[str, type] = {"file": str, "status": str, "group": str, "kind": str, "n_states": int, "n_counters": int}
COLUMNS |= {"method": str, "explained": bool, **dict.fromkeys(VERDICTS, str), "witness": str, "first_fault": int}
COLUMNS |= {"error": str, "seconds": float, "job": str}
ONE_AT_A_TIME = threading.Lock()  # tracing sets torch's global flags, and a Dask worker may have several threads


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
    plain = _remembering_plain()
    jobs = {_identity(job, plain): job for job in jobs_of(sources, options)}
    folder = None if machines is None else _folder(machines)
    journal, files = Journal(output, "extractor-sweep 1", COLUMNS), {file for file, _ in jobs.values()}

    def stands(row: Row) -> bool:
        unsaved = folder and row["group"] and not Path(folder, row["group"] + ".json").exists()
        failed = row["status"] == "lost" or (retry and (row["status"] != "ok" or row["error"]))
        return not (failed or unsaved) if row["job"] in jobs else row["file"] not in files

    journal.rewrite(list(filter(stands, journal.rows)))
    done = {row["job"]: row for row in journal.rows if row["job"] in jobs}
    resumed, left = len(done), [(key, *_anywhere(job), folder) for key, job in jobs.items() if key not in done]
    with running(Budget(), progress) as budget:

        def tick() -> None:
            budget.tick(f"sweeping: {len(done):,} of {len(jobs):,} checkpoints done", len(done) / len(jobs))

        for (key, *_), row in finishing(_row, left, workers, scheduler, tick) if left else ():
            row = {"status": "lost", "error": row.cause} if isinstance(row, Lost) else row
            journal.add(row | {"file": jobs[key][0], "job": key})
            done[key] = journal.rows[-1]
            tick()
    return Sweep([done[key] for key in jobs], resumed)


def _require_sense(options: dict[str, Any]) -> None:
    """A slip that would fail every checkpoint is refused once."""
    require_choice("method", options.get("method") or "auto", ("auto", "limit", "observed", "hardened"))
    tokens = [] if options.get("alphabet") is None else list(token_ids(options["alphabet"]))
    tokens_named(options.get("target"), tokens)


def _row(task: tuple[str, str, dict[str, Any], str | None]) -> Row:
    from extractor.api import extract

    (_, file, options, folder), began = task, time.perf_counter()
    try:
        with ONE_AT_A_TIME:
            result = extract(file, **options, progress=False)
        machine, verdicts = result.machine, {name: getattr(result, name) for name in VERDICTS}
        witness = next(
            (v.witness for v in list(verdicts.values())[:2] if v is not None and v.witness is not None), None
        )
        row: Row = {"status": "ok", "group": fingerprint(machine)}
        row |= {key: getattr(machine, key) for key in ("kind", "n_states", "n_counters")}
        row |= {name: None if verdict is None else verdict.status for name, verdict in verdicts.items()}
        row |= {
            "method": result.method,
            "explained": result.explained,
            "witness": None if witness is None else show_word(witness, None),
        }
        # Where the machine does not explain the network, a difference between them may be the machine's own error.
        fault = result.faults.shortest if result.explained and result.faults is not None else None
        row["first_fault"] = None if fault is None else len(fault)
        row["error"] = " ".join(result.cut_short) or None
        if folder:
            machine.save(Path(folder, row["group"] + ".json"))
    except Exception as error:
        cause = (
            str(error) if isinstance(error, ExtractorError) else f"This is a bug in extractor ({first_line(error)})."
        )
        row = {"status": "error", "error": " ".join(cause.split())}
    return row | {"seconds": round(time.perf_counter() - began, 3)}


def _anywhere(job: Job) -> Job:
    """With whole paths, since a worker may run in another folder."""
    paths = {
        k: v
        for k, v in job[1].items()
        if k in ("target", "data", "symbols", "module") and isinstance(v, str | os.PathLike)
    }
    whole = {
        k: os.path.join(os.getcwd(), os.path.expanduser(v))
        for k, v in paths.items()
        if k != "target" or (os.path.isfile(v) and not find_language(str(v)))
    }
    return os.path.abspath(job[0]), job[1] | whole


def _folder(path: PathLike) -> str:
    try:
        Path(path).expanduser().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The folder {path} cannot be made: {error.strerror}.") from None
    return str(Path(path).expanduser().resolve())
