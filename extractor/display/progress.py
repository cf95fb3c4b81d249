"""The progress of long work, on stderr."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

from extractor.budget import Budget

QUIET_SECONDS = 2.0  # work that is done by then shows nothing
REDRAW_SECONDS, LOG_SECONDS = 0.2, 10.0  # between updates: where a line can be redrawn, and where it cannot
BAR_WIDTH, NOTEBOOK_WIDTH = 20, 110  # characters


@contextmanager
def running(budget: Budget, progress: bool = True) -> Iterator[Budget]:
    """`budget.running()`, with a progress bar that is taken away afterwards."""
    with ExitStack() as clean_up, budget.running():
        if progress:
            budget.watcher = _ProgressBar(clean_up).update
        yield budget


class _ProgressBar:
    def __init__(self, clean_up: ExitStack) -> None:
        self.clean_up, self.due = clean_up, QUIET_SECONDS
        self.in_notebook = "ipykernel" in sys.modules

    def update(self, elapsed: float, position: str, done: float | None) -> None:
        if elapsed < self.due:
            return
        if not (self.in_notebook or sys.stderr.isatty()):
            print(f"[{elapsed:.0f} s] {position}", file=sys.stderr, flush=True)
            self.due = elapsed + LOG_SECONDS
            return
        bar, self.due = self._bar, elapsed + REDRAW_SECONDS
        bar.tasks[0].total = None if done is None else 1  # with no total, the bar pulses
        bar.update(bar.tasks[0].id, description=position, completed=done or 0, seconds=elapsed, refresh=True)
        if self.in_notebook:
            with bar.console.capture() as line:
                bar.console.print(bar)
            print("\r" + line.get().rstrip("\n"), end="", file=sys.stderr, flush=True)

    @cached_property
    def _bar(self) -> Any:
        """In a notebook rich's live display needs ipywidgets, so there its line is written over by hand."""
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn
        from rich.table import Column

        console = Console(stderr=True)
        if self.in_notebook:
            console = Console(stderr=True, force_jupyter=False, force_terminal=True, width=NOTEBOOK_WIDTH)
        text = TextColumn("{task.description}", markup=False, table_column=Column(ratio=1, no_wrap=True))
        columns = TextColumn("{task.fields[seconds]:.0f} s"), BarColumn(BAR_WIDTH), text
        bar = Progress(
            *columns, console=console, auto_refresh=False, transient=True, expand=True, redirect_stdout=False
        )
        bar.add_task("", seconds=0)
        if self.in_notebook:
            self.clean_up.callback(print, "\r" + " " * NOTEBOOK_WIDTH, end="\r", file=sys.stderr, flush=True)
            return bar
        return self.clean_up.enter_context(bar)
