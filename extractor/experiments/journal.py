"""A file with a row for each finished job, in CSV or JSON Lines, from which interrupted work goes on."""

import csv
import io
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from extractor.errors import InputError
from extractor.files import PathLike, read_text, require_writable, write_atomically

Row = dict[str, Any]
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")  # a spreadsheet would run such a cell


class Journal:
    """Every row has `format`, which ends in its version. `columns` gives the type of each other field."""

    def __init__(self, path: PathLike | None, format: str, columns: dict[str, type]) -> None:
        self.path = Path(path).expanduser() if path else None
        self.format, self.columns = format, {**columns, "format": str}
        self.rows: list[Row] = []
        if not self.path:
            return
        require_writable(self.path)
        if self.path.suffix.lower() not in (".csv", ".jsonl"):
            raise InputError(f"{path}: end the name in .csv or .jsonl.")
        self.is_csv = self.path.suffix.lower() == ".csv"
        if self.path.exists() and self.path.stat().st_size:
            self.rows = self._read(read_text(self.path))
        self.rewrite(self.rows)

    def add(self, row: Row) -> None:
        row = {key: row.get(key) for key in self.columns} | {"format": self.format}
        self.rows.append(row)
        if self.path:
            try:
                with open(self.path, "ab") as stream:
                    stream.write(self._line(row).encode())
                    stream.flush()
                    os.fsync(stream.fileno())
            except OSError as error:
                raise InputError(f"{self.path} cannot be written: {error.strerror}.") from None

    def rewrite(self, rows: Sequence[Row]) -> None:
        self.rows = list(rows)
        if self.path:
            header = self._line({key: key for key in self.columns}) if self.is_csv else ""
            write_atomically(self.path, header + "".join(map(self._line, rows)))

    def _line(self, row: Row) -> str:
        if not self.is_csv:
            return json.dumps(row) + "\n"
        text = io.StringIO()
        cells = (row[key] for key in self.columns)
        csv.writer(text, lineterminator="\n").writerow(
            "'" + cell if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell for cell in cells
        )
        return text.getvalue()

    def _read(self, text: str) -> list[Row]:
        """A last row that was cut short is dropped."""
        try:
            if self.is_csv:
                header, *records = csv.reader(io.StringIO(text))
                ours = header == list(self.columns)
                rows = [dict(zip(header, record)) for record in records if record]
                if rows and rows[-1].get("format") != self.format and not text.endswith("\n"):
                    rows.pop()
                rows = [{key: self._typed(key, cell) for key, cell in row.items()} for row in rows]
            else:
                *whole, last = text.split("\n")
                if last.endswith("}"):
                    whole.append(last)
                rows = [json.loads(line) for line in whole if line.strip()]
                ours = bool(rows) or last.startswith('{"' + next(iter(self.columns)))
            if ours and all(row["format"] == self.format and row.keys() == self.columns.keys() for row in rows):
                return rows
        except (ValueError, TypeError, KeyError, RecursionError, csv.Error):
            pass
        raise InputError(f"{self.path} holds something other than {self.format} rows. Choose another name.")

    def _typed(self, key: str, cell: str) -> Any:
        kind = self.columns[key]
        if not cell:
            return None
        if kind is str:
            return cell.removeprefix("'")
        return cell == "True" if kind is bool else kind(cell)
