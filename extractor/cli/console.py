"""Results go to stdout and errors to stderr, each error with its exit status and no traceback."""

import json
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer

from extractor.display.tables import as_text
from extractor.errors import ExtractorError, TooLarge, debugging, first_line

UNFINISHED, BUG, INTERRUPTED = TooLarge.exit_status, 4, 130  # exit statuses
WIDEST_REPORT = 120  # columns, since longer lines are hard to read
STYLES = {r"(?m)^\S+( \S+)*": "bold", r"  (equal|agrees):": "green", r"  different:": "red"}


@contextmanager
def handled() -> Iterator[None]:
    try:
        yield
    except (typer.Exit, BrokenPipeError):
        raise
    except KeyboardInterrupt as interrupt:
        _stop(str(interrupt) or "Interrupted.", INTERRUPTED)
    except MemoryError:
        _stop("error: Out of memory. Lower --max-states.", UNFINISHED)
    except Exception as error:
        if debugging():
            raise
        if isinstance(error, ExtractorError):
            _stop(f"error: {error}", error.exit_status)
        _stop(f"error: This is a bug in extractor ({first_line(error)}). EXTRACTOR_DEBUG=1 shows where.", BUG)


def show_rows(rows: Sequence[tuple[str, str]]) -> None:
    if not sys.stdout.isatty():
        print(as_text(rows, sys.maxsize))
        return
    from rich.console import Console
    from rich.text import Text

    text = Text(as_text(rows, min(shutil.get_terminal_size().columns, WIDEST_REPORT)))
    for pattern, style in STYLES.items():
        text.highlight_regex(pattern, style)
    Console(soft_wrap=True).print(text)


def show(report: Any, as_json: bool) -> None:
    if as_json:
        show_json(report.to_dict())
    else:
        show_rows(report.rows())


def show_json(content: Any) -> None:
    print(json.dumps(content))


def note(message: str) -> None:
    print(message, file=sys.stderr)


def _stop(message: str, status: int) -> None:
    note(message)
    raise typer.Exit(status)
