"""Results go to stdout and errors to stderr, each error with its exit status and no traceback."""

import errno
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import typer

from extractor.display.tables import as_text
from extractor.errors import ExtractorError, InputError, TooLarge, debugging, first_line

UNFINISHED, BUG, INTERRUPTED, CLOSED_PIPE = TooLarge.exit_status, 4, 130, 141  # exit statuses. The last is SIGPIPE's
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # a full disk, a full quota, or a limit on a file's size
WIDEST_REPORT = 120  # columns, since longer lines are hard to read
STYLES = {
    r"(?m)^\S+( \S+)*": "bold",
    r"  (equal:|agrees:|proved for every length)": "green",
    r"  (different:|first fault)": "red",
}


@contextmanager
def handled() -> Iterator[None]:
    try:
        yield
    except typer.Exit:
        raise
    except BrokenPipeError:  # as after `| head`, which is no cause for a message
        raise typer.Exit(CLOSED_PIPE) from None
    except KeyboardInterrupt as interrupt:
        _stop(str(interrupt) or "Interrupted.", INTERRUPTED)
    except MemoryError:
        _stop("error: Out of memory. Lower --max-states.", UNFINISHED)
    except Exception as error:
        if debugging():
            raise
        if isinstance(error, ExtractorError):
            _stop(f"error: {error}", error.exit_status)
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            _stop(_unwritten(error), InputError.exit_status)
        _stop(f"error: This is a bug in extractor ({first_line(error)}). EXTRACTOR_DEBUG=1 shows where.", BUG)


@contextmanager
def flushed() -> Iterator[None]:
    """Around the whole command. If Python were left to flush at exit, a full disk would give a traceback."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
    except OSError as error:
        is_closed = isinstance(error, BrokenPipeError)
        if not is_closed:
            with suppress(OSError):
                note(_unwritten(error))
        for descriptor in 1, 2:  # Python would try again to write what stdout and stderr hold
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        sys.exit(CLOSED_PIPE if is_closed else InputError.exit_status)


def show_rows(rows: Sequence[tuple[str, str]]) -> None:
    _show_text(partial(as_text, rows))


def _show_text(laid_out: Callable[[int], str]) -> None:
    """Given a width. Only a terminal gets colours and wrapped lines."""
    if not sys.stdout.isatty():
        print(laid_out(sys.maxsize))
        return
    from rich.console import Console
    from rich.text import Text

    text = Text(laid_out(min(shutil.get_terminal_size().columns, WIDEST_REPORT)))
    for pattern, style in STYLES.items():
        text.highlight_regex(pattern, style)
    Console(soft_wrap=True).print(text)


def show(report: Any, as_json: bool) -> None:
    if as_json:
        show_json(report.to_dict())
    else:
        show_rows(report.rows())


def show_result(result: Any, as_json: bool, verbose: bool) -> None:
    if as_json:
        show_json(result.to_dict())
    else:
        _show_text(partial(result.report, verbose))


def show_json(content: Any) -> None:
    print(json.dumps(content))


def note(message: str) -> None:
    print(message, file=sys.stderr)


def _unwritten(error: OSError) -> str:
    return f"error: {error.filename or 'The output'} cannot be written: {error.strerror}."


def _stop(message: str, status: int) -> None:
    note(message)
    raise typer.Exit(status)
