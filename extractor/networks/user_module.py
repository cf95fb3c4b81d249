"""The user's own class, from `file.py:Class`, with a checkpoint's weights in it."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from torch import nn

from extractor.errors import InputError, first_line
from extractor.networks.checkpoint import Checkpoint, StateDict


def build_module(spec: Any) -> nn.Module:
    """`spec` is `file.py:Name`, a class or a function. It is called with no arguments."""
    maker = _imported(spec) if isinstance(spec, str) else spec
    name = getattr(maker, "__name__", str(spec))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            module = maker if isinstance(maker, nn.Module) else maker()
    except Exception as error:
        raise InputError(
            f"{name}() failed with {first_line(error)}. If it needs arguments, name a function that builds the "
            "model with them."
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{name}() gave a {type(module).__name__}, and not an nn.Module.")
    return module


def load_weights(module: nn.Module, checkpoint: Checkpoint) -> None:
    weights, expected = checkpoint.weights, module.state_dict()
    if weights.keys() != expected.keys():
        weights = _unwrapped(weights)
    problems = [f"{key} is missing" for key in expected if key not in weights]
    problems += [f"{key} is not in the class" for key in weights if key not in expected]
    problems += [
        f"{key} is {tuple(weights[key].shape)} in the file and {tuple(expected[key].shape)} in the class"
        for key in expected
        if key in weights and weights[key].shape != expected[key].shape
    ]
    if problems:
        more = f"; and {len(problems) - 4} more" if len(problems) > 4 else ""
        raise InputError(
            f"{checkpoint.name} does not fit {type(module).__name__}: {'; '.join(problems[:4])}{more}. "
            "Name the class that it was trained with, at the same sizes."
        )
    module.load_state_dict(weights)


def _unwrapped(weights: StateDict) -> StateDict:
    """Without the prefixes that DataParallel and torch.compile add."""
    return {key.replace("_orig_mod.", "").removeprefix("module."): value for key, value in weights.items()}


def _imported(spec: str) -> Any:
    file, _, name = spec.rpartition(":")
    path = Path(file).expanduser()
    if not file or not name.isidentifier():
        raise InputError(f"--module takes file.py:Class, not {spec!r}.")
    location = importlib.util.spec_from_file_location(f"_extractor_user_{path.stem}", path)
    if not path.is_file() or location is None or location.loader is None:
        raise InputError(f"{file}: no such Python file. --module takes file.py:Class.")
    code = sys.modules[location.name] = importlib.util.module_from_spec(location)
    folder, argv = str(path.resolve().parent), sys.argv
    sys.path.insert(0, folder)
    sys.argv = [str(path)]  # a training script may parse its arguments on import
    try:
        with contextlib.redirect_stdout(sys.stderr):
            location.loader.exec_module(code)
    except (Exception, SystemExit) as error:
        raise InputError(f"Importing {file} failed with {first_line(error)}.") from error
    finally:
        sys.argv = argv
        sys.path.remove(folder)
    if not hasattr(code, name):
        classes = [k for k, v in vars(code).items() if isinstance(v, type) and issubclass(v, nn.Module)]
        raise InputError(f"{file} has no {name}. Its modules are: {', '.join(classes) or 'none'}.")
    return getattr(code, name)
