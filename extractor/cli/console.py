"""What commands write: results to stdout, errors to stderr with an exit status and no traceback, and files."""

import io
import json
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

from extractor.display.charts import plotted
from extractor.display.pictures import IMAGES, require_installed
from extractor.display.tables import as_text
from extractor.errors import ExtractorError, InputError, TooLarge, debugging, first_line
from extractor.files import require_writable, write_atomically
from extractor.formats.machine_files import WRITERS

UNFINISHED, BUG, INTERRUPTED = TooLarge.exit_status, 4, 130  # exit statuses
WIDEST_REPORT = 120  # columns, since longer lines are hard to read
STYLES = {r"(?m)^\S+( \S+)*": "bold", r"  (equal|agrees):": "green", r"  different:": "red"}
WEIGHTS = (".pt", ".pth", ".ckpt", ".bin")
MACHINE_ENDINGS = (*WRITERS, *IMAGES)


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


def check_outputs(
    paths: Iterable[Path] | None, endings: Collection[str], inputs: Iterable[object], drawn_by: str = "pygraphviz"
) -> None:
    """No output may overwrite an input. Those include the file of FILE.py:CLASS, and the labels beside a .tok."""
    files = [re.sub(r"(?<=\.py):.*", "", str(given), flags=re.DOTALL) for given in inputs if given is not None]
    files += [str(Path(file).with_name("labels.txt")) for file in files if file.endswith(".tok")]
    for path in paths or ():
        require_writable(path, files)
        if path.suffix.lower() not in endings:
            raise InputError(f"-o {path}: end the name in one of {', '.join(endings)}.")
        if path.suffix.lower() in IMAGES:
            require_installed(drawn_by, f"-o {path}")


def write_all(source: Any, paths: Iterable[Path] | None) -> None:
    for path in paths or ():
        source.save(path)
        note(f"Wrote {path}")


def write_weights(model: Any, path: Path) -> None:
    import torch

    content = io.BytesIO()
    torch.save(model.state_dict(), content)
    write_atomically(path, content.getvalue())
    note(f"Wrote {path}")


def write_plot(plot: Any, path: Path) -> None:
    write_atomically(path, plotted(plot, path.suffix.lower()[1:]))
    note(f"Wrote {path}")
