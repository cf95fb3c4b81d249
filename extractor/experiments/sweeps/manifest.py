"""The checkpoints of a sweep, each with its options: from globs, folders, or a manifest in CSV or JSON Lines."""

from __future__ import annotations

import csv
import glob
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from extractor.errors import InputError
from extractor.files import CHECKPOINT_ENDINGS, PathLike, read_text
from extractor.networks.options import ModelOptions, parse_inputs

Job = tuple[str, dict[str, Any]]
WHOLE = ("bos", "eos", "padding", "accept_class", "min_length", "max_length", "seed", "max_states")
REAL = ("threshold", "timeout")
KEYWORDS = {*(field.name for field in fields(ModelOptions)), *WHOLE, *REAL, "target", "method", "data", "symbols"}
FILE_COLUMN = re.compile(r"(?i)file|path|checkpoint")


def jobs_of(sources: PathLike | Iterable[PathLike], options: dict[str, Any]) -> list[Job]:
    """What a manifest says of a file comes before the common `options`."""
    if unknown := options.keys() - KEYWORDS:
        raise InputError(f"{min(unknown)} is not a keyword of extract.")
    common, jobs = {key: value for key, value in options.items() if value is not None}, []
    for source in map(os.path.expanduser, [sources] if isinstance(sources, str | os.PathLike) else sources):
        if Path(source).suffix.lower() in (".csv", ".tsv", ".jsonl"):
            found = [(file, common | own) for file, own in _manifest(source, bool(options.get("trust")))]
        elif os.path.isdir(source):
            found = [
                (str(p), common) for p in sorted(Path(source).rglob("*")) if p.suffix.lower() in CHECKPOINT_ENDINGS
            ]
        else:
            files = [source] if os.path.exists(source) else sorted(glob.glob(source, recursive=True))
            found = [(file, common) for file in files if not os.path.isdir(file)]
        if not found:
            raise InputError(f"No checkpoint was found at {source}. Check the path or the pattern.")
        jobs += found
    return jobs


def _manifest(path: str, trusted: bool) -> Iterator[Job]:
    """Paths in it are taken from its own folder."""
    folder = os.path.dirname(path)
    for line, record in _records(read_text(path), path):
        given = {
            key.strip().lstrip("-").replace("-", "_").lower(): value
            for key, value in record.items()
            if value not in ("", None)
        }
        file = given.pop(next(filter(FILE_COLUMN.fullmatch, given), ""), None)
        if not isinstance(file, str):
            raise InputError(f'{path}, line {line}: each row needs a checkpoint\'s path, under "file".')
        own = {key: _typed(key, value, f"{path}, line {line}") for key, value in given.items()}
        if (own.get("trust") or "module" in own) and not trusted:
            raise InputError(f"{path}, line {line}: module and trust run code. If you trust the manifest, add --trust.")
        for key in ("target", "data", "symbols", "module"):
            beside = os.path.join(folder, str(own.get(key)))
            own.update({key: beside} if key in own and (key != "target" or os.path.isfile(beside)) else {})
        yield os.path.join(folder, os.path.expanduser(file)), own


def _records(text: str, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    lines = text.split("\n")
    if text.lstrip().startswith("{"):
        for number, line in enumerate(lines, 1):
            try:
                yield from [(number, dict(json.loads(line)))] if line.strip() else []
            except (ValueError, TypeError, RecursionError):
                raise InputError(f"{name}, line {number}: this is not a JSON object.") from None
        return
    headers = (
        (i, d)
        for i, line in enumerate(lines[:10])
        for d in ",;\t|"
        if any(FILE_COLUMN.fullmatch(c.strip(' "')) for c in line.split(d))
    )
    start, delimiter = next(headers, (None, ""))
    if start is None:
        raise InputError(f'{name} has no header with a column "file". Name the columns as the keywords of extract.')
    reader = csv.reader((line + "\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True)
    try:
        names = next(reader)
        for cells in ([cell.strip() for cell in row] for row in reader):
            if any(cells[len(names) :]):
                raise InputError(
                    f"{name}, line {start + reader.line_num}: there are more cells than columns. Quote a cell "
                    f"that holds {delimiter!r}."
                )
            yield from [(start + reader.line_num, dict(zip(names, cells)))] * any(cells)
    except csv.Error as error:
        raise InputError(f"{name}, line {start + reader.line_num}: {error}.") from None


def _typed(key: str, value: Any, place: str) -> Any:
    if key not in KEYWORDS - {"forward"}:
        raise InputError(f"{place}: {key!r} is not a keyword of extract. Rename that column, or take it out.")
    if not isinstance(value, str):
        return value
    try:
        if key == "trust":
            return value.lower() in ("true", "1", "yes")
        return (
            int(value)
            if key in WHOLE
            else float(value)
            if key in REAL
            else parse_inputs(value)
            if key == "inputs"
            else value
        )
    except ValueError:
        raise InputError(f"{place}: {key} must be a number, not {value!r}.") from None
