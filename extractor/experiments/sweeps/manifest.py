"""The checkpoints of a sweep, each with its options: from globs, folders, or a manifest in CSV or JSON Lines."""

import csv
import glob
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from extractor.errors import InputError
from extractor.experiments.sweeps.columns import FILE_COLUMN, FILE_KEYWORDS, KEYWORDS, parts_of
from extractor.files import PathLike, expanded, is_file, os_errors, read_text
from extractor.formats.checkpoints import meant_as_checkpoint
from extractor.networks.huggingface import layout

Job = tuple[str, dict[str, Any]]
Record = tuple[int, list[tuple[str, Any]]]  # a line of a manifest, with each column's name and cell
NOTES = "notes"  # among a job's options: the manifest's other columns, which go to its row and not to `extract`
MANIFEST_ENDINGS = (".csv", ".tsv", ".jsonl")
HEADER_LINES = 10  # searched for the header, since a title may come first


def jobs_of(sources: Iterable[PathLike], options: dict[str, Any]) -> list[Job]:
    """What a manifest says of a file comes before the common `options`."""
    if unknown := options.keys() - {*KEYWORDS, "certify"}:
        raise InputError(f"{min(unknown)} is not a keyword of extract.")
    common = {key: value for key, value in options.items() if value is not None}
    if not common.get("certify"):
        common.pop("certify", None)  # the job is then the same as with no such option
    jobs = []
    for source in sources:
        expanded(source)  # which refuses what cannot be a path. Rows keep the spelling that the user gave
        with os_errors(f"{source} cannot be read"):
            found = _jobs_at(os.path.expanduser(source), bool(options.get("trust")))
        if not found:
            raise InputError(f"No checkpoint was found at {source}. Check the path or the pattern.")
        jobs += [(file, common | own) for file, own in found]
    return jobs


def manifests_at(source: PathLike) -> list[str]:
    """Empty unless the source is a manifest, or a pattern for some."""
    if expanded(source).suffix.lower() not in MANIFEST_ENDINGS:
        return []
    return _matches(os.path.expanduser(source)) or [os.fspath(source)]


def _matches(source: str) -> list[str]:
    return [source] if os.path.exists(source) else _in_order(glob.glob(source, recursive=True))


def _jobs_at(source: str, trusted: bool) -> list[Job]:
    """A pattern stands for the models that it matches, or else for all that is in the folders that it matches."""
    if manifests := manifests_at(source):
        return [job for path in manifests for job in _manifest(path, trusted)]
    matches = _matches(source)
    files = [] if os.path.isdir(source) else list(filter(None, map(_model_at, matches)))
    if not files:
        within = (path for folder in filter(os.path.isdir, matches) for path in Path(folder).rglob("*"))
        files = _in_order(str(path) for path in within if _is_checkpoint(path))
    if files == [source]:
        os.stat(source)  # a link that leads nowhere matches its own name
    return [(file, {}) for file in dict.fromkeys(files)]


def _in_order(paths: Iterable[str]) -> list[str]:
    """Folder by folder, with runs of digits as numbers: epoch2 comes before epoch10."""

    def key(name: str) -> list[Any]:
        return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))]

    return sorted(paths, key=lambda path: [(key(name), name) for name in Path(path).parts])


def _is_checkpoint(path: Path) -> bool:
    """One file stands for a Hugging Face folder: its weights, or the index of their shards."""
    is_spare = layout.is_weights_name(path.name) or layout.TRAINER_STATE.fullmatch(path.name)
    if is_spare and layout.holds_model(path.parent):
        return path == layout.weights_in(path.parent)
    return meant_as_checkpoint(path)


def _model_at(path: str) -> str | None:
    """The file itself. A folder counts only if it is a Hugging Face model."""
    if not os.path.isdir(path):
        return path
    weights = layout.weights_in(Path(path)) if layout.holds_model(Path(path)) else None
    return None if weights is None else os.path.join(path, weights.name)


def _manifest(path: str, trusted: bool) -> Iterator[Job]:
    """Paths in it are taken from its own folder."""
    folder = os.path.dirname(path)
    text = read_text(path)
    records = _json_records if text.lstrip().startswith("{") else _csv_records
    for line, record in records(text.split("\n"), path):
        try:
            file, own, notes = parts_of(record)
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        if (own.get("trust") or "module" in own) and not trusted:
            raise InputError(f"{path}, line {line}: module and trust run code. If you trust the manifest, add --trust.")
        for key in own.keys() & FILE_KEYWORDS:
            beside = os.path.join(folder, str(own[key] if key == "target" else expanded(str(own[key]))))
            if key != "target" or is_file(beside):
                own[key] = beside
        yield os.path.join(folder, os.path.expanduser(file)), own | ({NOTES: notes} if notes else {})


def _json_records(lines: list[str], name: str) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield number, list(json.loads(line).items())
        except (ValueError, AttributeError, RecursionError):
            raise InputError(f"{name}, line {number}: this is not a JSON object.") from None


def _csv_records(lines: list[str], name: str) -> Iterator[Record]:
    for start, delimiter in itertools.product(range(min(len(lines), HEADER_LINES)), ",;\t|"):
        if any(FILE_COLUMN.fullmatch(cell.strip(' "')) for cell in lines[start].split(delimiter)):
            break
    else:
        raise InputError(f'{name} has no header with a column "file". Name the columns as the keywords of extract.')
    reader = csv.reader((line + "\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True)
    try:
        names = next(reader)
        for cells in ([cell.strip() for cell in row] for row in reader):
            if any(cells[len(names) :]):
                raise csv.Error(f"there are more cells than columns. Quote a cell that holds {delimiter!r}")
            if any(cells):
                yield start + reader.line_num, list(itertools.zip_longest(names, cells[: len(names)], fillvalue=""))
    except csv.Error as error:
        raise InputError(f"{name}, line {start + reader.line_num}: {error}.") from None
