"""The epoch, step and losses that a checkpoint records beside its weights."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from extractor.errors import tolerating
from extractor.networks.huggingface import layout
from extractor.networks.loading.files import read_beside_weights
from extractor.networks.loading.pickles import Unread
from extractor.networks.loading.torch_pickles import numpy_number

# A key that is best_loss, or epochs, is about the whole run and not about this checkpoint.
KEYS = {
    "epoch": re.compile(r"(cur_|curr_|current_|last_|completed_)?epoch(_num|_idx|_id|_index|_number)?"),
    "step": re.compile(r"(global_|current_|train_)?(step|iter|iteration)(_num)?|num_updates"),
    "loss": re.compile(r"(avg_|mean_|epoch_|last_)?(train_|training_)?loss(es|_history|_epoch|_train)?"),
    "val_loss": re.compile(r"(avg_|mean_)?(val|valid|validation|eval|dev)_loss(es|_history|_epoch)?|loss_val(id)?"),
}
# The dicts in which those may also stand. In an optimizer's state or among the settings they mean other things.
SECTIONS = re.compile(r"(train_|training_|trainer_|extra_)?(meta|metadata|metrics|stats|state|info|logs?|history)")
TRAINER_STATE = "trainer_state.json"


def training_record(path: str) -> dict[str, float]:
    """Those of `KEYS` that are found. A file that cannot be read has none, and its extraction says why."""
    record: dict[str, float] = {}
    with tolerating(Exception):
        for key, value in _entries(Path(path)):
            column = next((name for name, keys in KEYS.items() if keys.fullmatch(_plain(key))), None)
            if column and (number := _number(value)) is not None:
                record.setdefault(column, int(number) if column in ("epoch", "step") and number % 1 == 0 else number)
    return record


def _entries(file: Path) -> Iterator[tuple[Any, Any]]:
    """Keys and values, the surest first."""
    state = (file if file.is_dir() else file.parent) / TRAINER_STATE
    if state.is_file() and (file.is_dir() or layout.is_weights_name(file.name) or layout.is_part_of_model(file)):
        yield from _of_trainer(layout.read_object(state))
        return
    content = read_beside_weights(file)
    if not isinstance(content, Mapping):
        return
    yield from content.items()
    for key, section in content.items():
        if isinstance(section, Mapping) and SECTIONS.fullmatch(_plain(key)):
            yield from section.items()
    if isinstance(content.get("callbacks"), Mapping):
        yield from _of_lightning(content["callbacks"], file.name, content.get("global_step"))


def _of_trainer(state: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    """Hugging Face's Trainer. The losses are the last that were logged. Its train_loss is a mean over the whole run."""
    yield from ((key, state.get(key)) for key in ("epoch", "global_step"))
    for logged in reversed(state.get("log_history") or ()):
        yield from ((key, logged.get(key)) for key in ("loss", "eval_loss"))


def _of_lightning(callbacks: Mapping[Any, Any], name: str, step: Any) -> Iterator[tuple[Any, Any]]:
    """A ModelCheckpoint's `current_score` is that of the last file that it ranked, so in last.ckpt it may be old."""
    for state in callbacks.values():
        if not isinstance(state, Mapping):
            continue
        is_ranked = any(re.search(rf"step={step}\b", str(path)) for path in state.get("best_k_models") or ())
        if is_ranked or not name.startswith("last"):
            yield state.get("monitor"), state.get("current_score")


def _plain(key: Any) -> str:
    """val/loss and "Val Loss" are val_loss."""
    return re.sub(r"[-/ .]", "_", key.lower()) if isinstance(key, str) else ""


def _number(value: Any) -> float | None:
    """Of a history, the last. safetensors keeps numbers as text."""
    if isinstance(value, list | tuple) and value:
        value = value[-1]
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    if isinstance(value, Unread) and isinstance(value.state, tuple) and len(value.state) == 5:  # a numpy array
        value = numpy_number(value.state[2], value.state[4])
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
