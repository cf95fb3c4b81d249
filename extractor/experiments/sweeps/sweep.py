"""Extracts from many checkpoints, and groups those that are the same machine."""

import base64
import os
import re
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from extractor.budget import Budget
from extractor.display.charts import plotted
from extractor.display.pictures import IMAGES, installed, require_installed
from extractor.display.progress import running
from extractor.display.tables import as_grid, as_html_grid
from extractor.errors import ExtractorError, InputError, first_line, require_choice, require_seed
from extractor.experiments.journal import Journal, Row, locked
from extractor.experiments.sweeps.columns import FILE_KEYWORDS
from extractor.experiments.sweeps.curves import draw_curves
from extractor.experiments.sweeps.grouping import grouped, save_machines
from extractor.experiments.sweeps.identity import by_digest
from extractor.experiments.sweeps.manifest import NOTES, Job, jobs_of, manifests_at
from extractor.experiments.sweeps.rows import COLUMNS, FORMAT, OLDER, own_columns, row_of
from extractor.experiments.sweeps.runs import name_pattern, numbers_in_name, runs_of
from extractor.experiments.workers import Lost, finishing
from extractor.files import PathLike, expanded, is_file, os_errors, readable, require_writable, write_atomically
from extractor.formats.machine_files import machine_text
from extractor.targets.builtin import find_language
from extractor.targets.files import word_format
from extractor.targets.resolve import tokens_named
from extractor.words import counted, token_ids

ONE_AT_A_TIME = threading.Lock()  # tracing sets torch's global flags, and a Dask worker may have several threads
CERTIFIED = {"equal": "proved", "different": "refuted", "agrees": "undecided"}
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

    def plot(self, figure: Any = None) -> Any:
        """States, agreement and the first fault against the epoch, with a line for each run. It takes a matplotlib
        figure, or makes its own, and returns the axes by name."""
        if figure is None:
            require_installed("matplotlib", "A plot")
            from matplotlib import pyplot

            figure = pyplot.figure(layout="constrained")
        return draw_curves(self.rows, figure)

    def save_plot(self, path: PathLike) -> None:
        write_atomically(path, self._image(_plot_format(path)))

    def _image(self, format: str) -> bytes:
        return plotted(lambda ax: self.plot(ax.figure), format)

    def __repr__(self) -> str:
        failed = [row for row in self.rows if row["status"] != "ok"]
        cut_short = [row for row in self.rows if row["status"] == "ok" and row["error"]]
        lines = [f"{counted(len(self.rows), 'checkpoint')}: {counted(len(self.groups), 'machine')}"]
        lines[0] += f", {len(failed):,} failed"
        if self.resumed:
            lines[0] += f", {self.resumed:,} done before"
        if cut_short:
            lines[0] += f", {len(cut_short):,} cut short"
        if verdicts := [row["certified"] for row in self.rows if row["certified"]]:
            counts = (f"{verdicts.count(status):,} {meaning}" for status, meaning in CERTIFIED.items())
            lines.append(f"Certified: {', '.join(counts)}")
        if notes := [name for name in self.rows[0] if name not in (*COLUMNS, "format")]:
            lines.append(f"Columns that were copied, and are no options: {', '.join(notes)}")
        if self.groups:
            lines.append(as_grid(self._listed()))
        return "\n".join(lines + [f"{row['file']}: {row['error']}" for row in [*failed, *cut_short][:LISTED_ERRORS]])

    def _repr_html_(self) -> str | None:
        if not self.groups or any(row["error"] for row in self.rows):
            return None
        table = as_html_grid(self._listed())
        if len({(row["epoch"], row["step"]) for row in self.rows}) == 1 or not installed("matplotlib"):
            return table
        svg = base64.b64encode(self._image("svg")).decode()
        return f'{table}<img alt="States, agreement and first fault by epoch" src="data:image/svg+xml;base64,{svg}">'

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
    plot: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    retry: bool = False,
    progress: bool = True,
    **options: Any,
) -> Sweep:
    """Run `extract` with these `options` on globs, folders or a manifest, and add a row to `output` for each file.

    A file whose row is there already, for the same content and options, is not run again; with `retry`, those
    that failed or were cut short are. The folder `machines` gets each group's machine, and the file `plot` gets
    `Sweep.plot`.
    """
    sources = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if output is not None:
        require_writable(output, [*sources, *(path for source in sources for path in manifests_at(source))])
    if plot is not None:
        _plot_format(plot)
        require_writable(plot, sources)
    _require_sense(options)
    jobs = by_digest(jobs_of(sources, options))
    notes = {key: own_columns(job[1].get(NOTES, {})) for key, job in jobs.items()}
    folder = None if machines is None else _folder(machines)
    with locked(output), running(Budget(), progress) as budget:
        journal = Journal(output, FORMAT, COLUMNS, (name for own in notes.values() for name in own), OLDER)
        standing = _standing(journal.rows, jobs, folder, retry)
        journal.rewrite(_resumed(row, jobs[row["job"]]) if row["job"] in jobs else row for row in standing)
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
            if folder and "to_save" in row:
                write_atomically(folder / f"{row['group']}.json", row["to_save"])
            file = jobs[key][0]
            journal.add(row | {"file": file, "job": key, "run": name_pattern(file)} | notes[key])
            done[key] = journal.rows[-1]
            tick()
        others = [row for row in journal.rows if row["job"] not in jobs]
        rows = [done[key] for key in jobs]  # workers end in any order
        for key, row, run in zip(jobs, rows, runs_of(rows)):
            row["run"] = notes[key].get("run", run)
        # A group keeps the name that it had before.
        groups = grouped([*journal.rows[: len(standing)], *rows], folder, budget)
        for row in [*others, *rows]:
            row["group"] = groups.get(row["group"], row["group"])
        if folder:
            save_machines(rows, folder)
        journal.rewrite([*others, *rows])
    found = Sweep(rows, resumed)
    if plot is not None:
        found.save_plot(plot)
    return found


def _resumed(row: Row, job: Job) -> Row:
    """A row of version 1 has no run, and nothing of what its checkpoint records."""
    file, options = job
    if row["run"] is None:
        recorded = _recorded(file) | {"run": name_pattern(file)}
        row = row | {name: value for name, value in recorded.items() if row[name] is None}
    return row | own_columns(options.get(NOTES, {}))


def _plot_format(path: PathLike) -> str:
    ending = Path(path).suffix.lower()
    if ending not in IMAGES:
        raise InputError(f"{path}: end the name of a plot in one of {', '.join(IMAGES)}.")
    require_installed("matplotlib", "A plot")
    return ending[1:]


def _standing(rows: list[Row], jobs: dict[str, Job], folder: Path | None, retry: bool) -> list[Row]:
    """The rows of other files, and those that need not be redone."""
    files = {file for file, _ in jobs.values()}

    def stands(row: Row) -> bool:
        if row["job"] not in jobs:
            return row["file"] not in files
        unsaved = folder and row["group"] and not os.path.exists(folder / f"{row['group']}.json")
        failed = row["status"] == "lost" or (retry and (row["status"] != "ok" or row["error"]))
        return not (failed or (unsaved and not row["machine"]))

    return list(filter(stands, rows))


def _require_sense(options: dict[str, Any]) -> None:
    """A slip that would fail every checkpoint is refused once."""
    if (options.get("method") or "auto") != "auto":
        from extractor.routes.methods import METHODS  # it loads torch, which otherwise only the workers need

        require_choice("method", options["method"], METHODS)
    word_format(options.get("format") or None)  # for its error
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
        row = row_of(result)
        if with_machine and not row["machine"]:  # the others are saved once they are grouped
            row["to_save"] = machine_text(result.machine, ".json")
    except ExtractorError as error:
        row = {"status": "error", "error": " ".join(str(error).split())}
    except Exception as error:
        row = {"status": "error", "error": f"This is a bug in extractor ({' '.join(first_line(error).split())})."}
    return row | _recorded(file) | {"seconds": round(time.perf_counter() - began, 3)}


def _recorded(file: str) -> Row:
    from extractor.networks.training_record import training_record  # it loads torch

    return numbers_in_name(file) | training_record(file)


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
