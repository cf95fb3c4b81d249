"""Runs the trials behind one of the paper's tables, and sets our figures beside the paper's."""

import time
from dataclasses import dataclass
from typing import Any

from extractor.budget import Budget
from extractor.display.progress import running
from extractor.display.tables import as_grid, as_html_grid
from extractor.errors import TooLarge, require_choice
from extractor.experiments import counting_table, reversal_table
from extractor.experiments.journal import Journal, Row, locked
from extractor.experiments.workers import Lost, finishing
from extractor.files import PathLike
from extractor.networks.torch_modes import own_torch_modes

TABLES: dict[str, Any] = {"counting": counting_table, "reversal": reversal_table}
FIGURES = ("first", "second", "limit_first", "limit_second")
JOB = {"table": str, "model": str, "seed": int, "quick": bool}
COLUMNS = {**JOB, **dict.fromkeys((*FIGURES, "chosen_by", "seconds"), float), "machine": str}


@dataclass(frozen=True, repr=False)
class Table:
    """`rows` has a dict for each model, and `trials` one for each run."""

    rows: list[Row]
    trials: list[Row]

    def __repr__(self) -> str:
        return as_grid(self.rows)

    def _repr_html_(self) -> str:
        return as_html_grid(self.rows)


def reproduce(
    table: str,
    *,
    quick: bool = False,
    journal: PathLike | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Table:
    """Table 1 ("counting") or Table 2 ("reversal"). Trials that are in the file `journal` are not run again.

    With `quick` the models are barely trained: that shows only that everything runs.
    """
    require_choice("table", table, TABLES)
    experiment = TABLES[table]
    seeds = range(1 if quick else experiment.TRIALS)
    jobs = [(table, name, seed, quick) for seed in seeds for name in experiment.PAPER]

    def trials() -> dict[tuple[Any, ...], Row]:
        return {job: row for row in done.rows if (job := tuple(row[key] for key in JOB)) in jobs}

    with locked(journal), running(Budget(), progress) as budget:
        done = Journal(journal, "extractor-trial 1", COLUMNS)

        def tick() -> None:
            budget.tick(f"training: {len(trials())} of {len(jobs)} trials done", len(trials()) / len(jobs))

        left = [job for job in jobs if job not in trials()]
        for job, row in finishing(_trial, left, 0 if quick and workers is None else workers, None, tick):
            if isinstance(row, Lost):
                raise TooLarge(f"A trial of {job[1]} was lost: {row.cause}. Run the same command again to go on.")
            done.add(row)
            tick()
    rows = [trials()[job] for job in jobs]
    return Table([_summary(experiment, name, rows) for name in experiment.PAPER], rows)


def _trial(job: tuple[str, str, int, bool]) -> Row:
    began = time.perf_counter()
    with own_torch_modes():
        row = TABLES[job[0]].trial(*job[1:])
    return {**dict(zip(JOB, job)), **row, "seconds": round(time.perf_counter() - began, 1)}


def _summary(experiment: Any, name: str, trials: list[Row]) -> Row:
    """The trial that did best on the lengths of training; or, as in Table 2, the maximum of each figure."""
    trials = [trial for trial in trials if trial["model"] == name]
    if trials[0]["chosen_by"] is not None:
        trials = [max(trials, key=lambda trial: trial["chosen_by"])]
    best = [max(trial[key] for trial in trials) for key in FIGURES]
    row: Row = {"model": name}
    for measure, *figures in zip(experiment.MEASURES, experiment.PAPER[name], best[:2], best[2:]):
        row |= {f"{measure}: {whose}": figure for whose, figure in zip(("paper", "ours", "limit"), figures)}
    if trials[0]["machine"]:
        row["the limit's machine"] = trials[0]["machine"]
    return row
