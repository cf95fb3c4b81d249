"""Finds the weights in a checkpoint, without running any code from it."""

from __future__ import annotations

import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from extractor.errors import InputError, first_line
from extractor.files import PathLike, readable

StateDict = dict[str, Tensor]
SAVE_WEIGHTS = "Save the weights alone, with torch.save(model.state_dict(), path)."


@dataclass(frozen=True)
class Checkpoint:
    name: str
    weights: StateDict
    key: str  # where the weights were, in a nested checkpoint


def load_checkpoint(path: PathLike) -> Checkpoint:
    return checkpoint_of(_unpickled(readable(path), str(path)), str(path))


def checkpoint_of(content: Any, name: str) -> Checkpoint:
    found = dict(_state_dicts(content, "", 0))
    if not found:
        raise InputError(f"{name} holds no state dict. {SAVE_WEIGHTS}")
    models = [key for key, weights in found.items() if any("weight" in k for k in weights)] or list(found)
    usual = [key for key in models if re.fullmatch(r"(model|net|network)?_?(state)?_?(dict)?", key)]
    if len(models) > 1 and len(usual) != 1:
        raise InputError(f"{name} holds several models ({', '.join(models[:8])}). Save the one you mean by itself.")
    key = (usual or models)[0]
    require_finite(found[key], name)
    return Checkpoint(name, found[key], key)


def require_finite(weights: Mapping[str, Any], name: str) -> None:
    for key, tensor in weights.items():
        if not isinstance(tensor, Tensor):
            continue
        if tensor.is_meta or tensor.is_complex() or tensor.is_quantized or tensor.layout != torch.strided:
            raise InputError(f"{name}: {key} is not a dense tensor of real numbers. Save it as one.")
        if "mask" not in key and tensor.is_floating_point() and not tensor.isfinite().all():
            what = "NaN" if tensor.isnan().any() else "infinite"
            raise InputError(f"{name}: {key} has {what} weights, so training diverged. Use an earlier checkpoint.")


def _unpickled(file: Path, name: str) -> Any:
    with file.open("rb") as stream:
        head = stream.read(4)
    if not head.startswith((b"PK", b"\x80")):
        raise InputError(f"{name} is not a PyTorch checkpoint. Give a file that torch.save wrote.")
    if head.startswith(b"PK") and not zipfile.is_zipfile(file):
        raise InputError(f"{name} is truncated. Save or download it again.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        needed = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        if needed:
            raise InputError(
                f"{name} holds a pickled {needed[1]}, and loading that could run code. {SAVE_WEIGHTS}"
            ) from None
        if "TorchScript" in str(error):
            raise InputError(f"{name} is a TorchScript archive, which carries code. {SAVE_WEIGHTS}") from None
        cause = "" if isinstance(error, pickle.UnpicklingError) else f" ({first_line(error, 80)})"
        raise InputError(f"{name} is truncated or damaged{cause}. Save or download it again.") from None


def _state_dicts(content: Any, key: str, depth: int) -> Iterator[tuple[str, StateDict]]:
    """The mappings from names to tensors, outside any optimizer's state."""
    if depth > 8 or not isinstance(content, Mapping | list | tuple):
        return
    if isinstance(content, Mapping) and "param_groups" in content:
        return
    items = list(content.items() if isinstance(content, Mapping) else enumerate(content))
    tensors = {name: value for name, value in items if isinstance(name, str) and isinstance(value, Tensor)}
    if any(tensor.ndim >= 2 for tensor in tensors.values()):
        yield key, tensors
    for name, value in items:
        yield from _state_dicts(value, f"{key}.{name}" if key else str(name), depth + 1)
