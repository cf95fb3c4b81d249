"""What the paths of checkpoints say: their epochs, and which of them are one run of training."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePath

from extractor.experiments.journal import Row

START, WHOLE, DECIMAL = r"(?<![a-z])", r"([0-9]{1,15})", r"([0-9]{1,15}\.[0-9]+)"
IN_FILE = {
    "epoch": re.compile(rf"(?i){START}(?:epoch|ep)[-_= .]?{WHOLE}"),
    "step": re.compile(rf"(?i){START}(?:step|iter|iteration)[-_= .]?{WHOLE}"),
    "val_loss": re.compile(rf"(?i){START}val_loss={DECIMAL}"),
    "loss": re.compile(rf"(?i)(?<![a-z_])(?:train_)?loss={DECIMAL}"),
}
# model_3.pt could as well be a seed.
NUMBERED = re.compile(rf"(?i)(?:ckpt|checkpoint|snapshot)[-_]?{WHOLE}(?:\.[a-z]+)*")
# The whole name of a folder that holds one checkpoint. Hugging Face's Trainer counts steps.
FOLDERS = {
    "epoch": re.compile(rf"(?i)epoch[-_=]?{WHOLE}"),
    "step": re.compile(rf"(?i)(?:checkpoint|(?:global_)?step|iter)[-_=]?{WHOLE}"),
}
LAST_NUMBER = re.compile(r"(?<![0-9])(?<!seed)(?<!seed[-_=])[0-9]{1,15}(?=(\.[a-z]+)*$)")
SCORE = re.compile(rf"{DECIMAL}(?=\.[a-z]+$)")  # as in epoch3_0.97.pt
COPY = re.compile(rf"(?i){START}(best|last|latest|final)(?![a-z])")  # such a file repeats an epoch of its run


def numbers_in_name(file: str) -> Row:
    path = PurePath(file)
    found = {column: name.fullmatch(path.parent.name) for column, name in FOLDERS.items()}
    found = {column: match for column, match in found.items() if match}
    if match := NUMBERED.fullmatch(path.name):
        found["epoch"] = match
    found |= {column: match for column, part in IN_FILE.items() if (match := part.search(path.name))}
    return {column: float(m[1]) if "." in m[1] else int(m[1]) for column, m in found.items() if m}


def name_pattern(file: str, epoch: float | None = None) -> str:
    """The path, with * for the numbers that change in the course of a run."""
    name = os.path.basename(file)
    for part in (*IN_FILE.values(), SCORE):
        name = part.sub(lambda match: match[0].removesuffix(match[1]) + "*", name)
    last = LAST_NUMBER.search(name)
    if last and "*" not in name:
        is_epoch = epoch is not None and abs(int(last[0]) - epoch) <= 1  # some count from 0, and name from 1
        if is_epoch or NUMBERED.fullmatch(name):
            name = f"{name[: last.start()]}*{name[last.end() :]}"
    return os.path.join(_folder_of_run(file), name)


def runs_of(rows: Sequence[Row]) -> list[str]:
    """A folder is one run, unless files in it that are named differently have the same epoch and step."""
    folders = [_folder_of_run(row["file"]) for row in rows]
    patterns = [name_pattern(row["file"], row["epoch"]) for row in rows]
    first: dict[tuple[object, ...], str] = {}
    mixed = set()
    for row, folder, pattern in zip(rows, folders, patterns):
        when = row["epoch"], row["step"]
        if when == (None, None) or COPY.search(os.path.basename(row["file"])):
            continue
        if first.setdefault((folder, when), pattern) != pattern:
            mixed.add(folder)
    return [pattern if folder in mixed else folder or "." for folder, pattern in zip(folders, patterns)]


def _folder_of_run(file: str) -> str:
    folder = os.path.dirname(file)
    holds_one = any(name.fullmatch(os.path.basename(folder)) for name in FOLDERS.values())
    return os.path.dirname(folder) if holds_one else folder
