"""A file with a row for each finished job, in CSV or JSON Lines, from which interrupted work goes on."""

import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from extractor.errors import InputError
from extractor.files import PathLike, expanded, os_errors, read_text, require_writable, write_atomically

Row = dict[str, Any]
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")  # a spreadsheet would run such a cell
SIGNED_NUMBER = re.compile(r"[-+][0-9.]+([eE][-+]?[0-9]+)?")


class Version(NamedTuple):
    format: str
    columns: dict[str, type]
    upgrade: Callable[[Row], Row] = dict  # gives a row as today's format has it


@contextmanager
def locked(path: PathLike | None) -> Iterator[None]:
    """Two runs on one journal would each write over the other's rows. The lock ends with its process."""
    if not path:
        yield
        return
    import filelock

    file = require_writable(path)
    # Not the journal itself, which is replaced when it is rewritten. Its name may leave no room for more letters.
    beside = file.with_name(f".{sha256(os.fsencode(file.name)).hexdigest()[:12]}.lock")
    lock = filelock.FileLock(beside)
    with os_errors(f"{path} cannot be locked"):
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another run is writing {path}. Wait for it to end, or choose another name.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot remove an open file, and there filelock does so
            beside.unlink()
        lock.release()


class Journal:
    """Every row has `format`, which ends in its version. `columns` gives the type of each other field.

    `notes` names further columns, of the user's own. They stand just before `format`. A file in one of the `older`
    formats is rewritten in this one.
    """

    def __init__(
        self,
        path: PathLike | None,
        format: str,
        columns: dict[str, type],
        notes: Iterable[str] = (),
        older: Sequence[Version] = (),
    ) -> None:
        self.path = expanded(path) if path else None
        self.format, self.columns = format, columns
        self.rows: list[Row] = []
        if self.path:
            require_writable(self.path)
            if self.path.suffix.lower() not in (".csv", ".jsonl"):
                raise InputError(f"{path}: end the name in .csv or .jsonl.")
            self.is_csv = self.path.suffix.lower() == ".csv"
            if self.path.exists() and self.path.stat().st_size:
                self.rows = self._read(read_text(self.path), [Version(format, columns), *older])
        earlier = (name for row in self.rows for name in row if name != "format")
        self.names = list(dict.fromkeys([*columns, *earlier, *notes, "format"]))
        self.rewrite(self.rows)

    def add(self, row: Row) -> None:
        self.rows.append(self._whole(row))
        if self.path:
            with os_errors(f"{self.path} cannot be written"):
                _append(self.path, self._line(self.rows[-1]))

    def rewrite(self, rows: Iterable[Row]) -> None:
        self.rows = list(map(self._whole, rows))
        if self.path:
            header = self._line({name: name for name in self.names}) if self.is_csv else b""
            write_atomically(self.path, header + b"".join(map(self._line, self.rows)))

    def _whole(self, row: Row) -> Row:
        return {name: row.get(name) for name in self.names} | {"format": self.format}

    def _line(self, row: Row) -> bytes:
        if not self.is_csv:
            return json.dumps(row).encode() + b"\n"
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerow(self._cell(name, row[name]) for name in self.names)
        # A file's name need not be Unicode, and no text with a zero byte could be read back.
        return text.getvalue().replace("\0", "\\x00").encode(errors="backslashreplace")

    def _cell(self, name: str, value: Any) -> Any:
        if not isinstance(value, str) or (name not in self.columns and SIGNED_NUMBER.fullmatch(value)):
            return value
        return "'" + value if value.startswith(FORMULA_STARTS) else value

    def _read(self, text: str, versions: list[Version]) -> list[Row]:
        for version in versions:
            if (rows := self._rows_in(text, version.format, version.columns)) is not None:
                return list(map(version.upgrade, rows))
        raise InputError(f"{self.path} holds something other than {self.format} rows. Choose another name.")

    def _rows_in(self, text: str, format: str, columns: dict[str, type]) -> list[Row] | None:
        """None if they have another format. A last row that was cut short is dropped."""
        try:
            if self.is_csv:
                header, *records = csv.reader(io.StringIO(text))
                names = [name.removeprefix("'") for name in header]
                ours = names[: len(columns)] == list(columns) and names[-1] == "format"
                rows = [dict(zip(names, record)) for record in records if record]
                if rows and rows[-1].get("format") != format and not text.endswith("\n"):
                    rows.pop()
                rows = [{key: _typed(columns.get(key, str), cell) for key, cell in row.items()} for row in rows]
            else:
                *whole, last = text.split("\n")
                if last.endswith("}"):
                    whole.append(last)
                rows = [json.loads(line) for line in whole if line.strip()]
                ours = bool(rows) or last.startswith('{"' + next(iter(columns)))
            if ours and all(row["format"] == format and row.keys() >= columns.keys() for row in rows):
                return rows
        except (ValueError, TypeError, KeyError, RecursionError, csv.Error):
            pass
        return None


def _typed(kind: type, cell: str) -> Any:
    if not cell:
        return None
    if kind is str:
        return cell.removeprefix("'")
    if kind is float and cell.isdecimal():  # such as an epoch, which may also be 2.5
        return int(cell)
    return cell == "True" if kind is bool else kind(cell)


def _append(file: Path, line: bytes) -> None:
    """A full disk leaves no half of a row."""
    size = file.stat().st_size
    try:
        with file.open("ab") as stream:
            stream.write(line)
            stream.flush()
            os.fsync(stream.fileno())
    except OSError:
        os.truncate(file, size)
        raise
