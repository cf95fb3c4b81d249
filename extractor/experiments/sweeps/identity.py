"""Digests, the same in every process. A sweep resumes by those of jobs, and groups by those of machines.

A job's takes in what its functions and objects hold, so that no row is kept for a predicate that only has its name.
"""

import hashlib
import json
import os
import re
import site
import sys
import sysconfig
import types
import uuid
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from numbers import Number
from typing import Any

from extractor.experiments.sweeps.manifest import NOTES, Job
from extractor.files import is_file
from extractor.formats.att import TABLE_ENDINGS
from extractor.machines import FiniteMachine, Machine
from extractor.networks.huggingface.layout import files_of_model
from extractor.targets.resolve import is_result

MOST_PARTS = 1_000_000  # of one object. It bounds time
PICKLE_PROTOCOL, DIGITS = 4, 12  # saved rows depend on these
ATOMS = (type(None), bool, int, float, complex, str, bytes, range, types.EllipsisType)
BOOKKEEPING = ("__dict__", "__weakref__", "__slotnames__", "_abc_impl", "__dataclass_fields__", "__annotations__")


def by_digest(jobs: Iterable[Job]) -> dict[str, Job]:
    """A job's digest changes with its options, and with the size or time of any file that they name."""
    known: dict[int, tuple[Any, Any]] = {}  # the object is kept, so that its id stays its own

    def plain(value: Any) -> Any:
        """Once for each object, since thousands of jobs may share one."""
        if id(value) not in known:
            known[id(value)] = value, _plain(value)
        return known[id(value)][1]

    def digest(file: str, options: dict[str, Any]) -> str:
        options = {key: value for key, value in options.items() if key != NOTES}
        stamps = [stamp for stamp in map(_file_stamp, _files_read(file, options)) if stamp]
        return _digest([os.path.abspath(file), stamps, options], plain)

    return {digest(*job): job for job in jobs}


def fingerprint(machine: Machine) -> str:
    """The same for finite machines that agree on all non-empty words, and for others that are written the same."""
    if isinstance(machine, FiniteMachine):
        machine = machine.over(sorted(machine.alphabet))
        outputs = machine.outputs(range(machine.n_states))
        table = machine.transitions[[0, *range(machine.n_states)]] + 1  # a new start, which has no output
        machine = FiniteMachine(machine.alphabet, table, [None, *outputs]).minimized()
    return _digest(machine.to_dict() | {"cells": None}, _plain)


def _digest(content: Any, plain: Callable[[Any], Any]) -> str:
    digits = hashlib.sha256(json.dumps(content, sort_keys=True, default=plain).encode()).hexdigest()[:DIGITS]
    return "x" + digits  # so that no spreadsheet takes it for a number


def _file_stamp(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """The size and time of a file, if there is one."""
    if not is_file(path):
        return None
    status = os.stat(os.path.expanduser(path))
    return status.st_size, status.st_mtime_ns


def _files_read(file: str, options: dict[str, Any]) -> list[str]:
    """Those that may be files: the checkpoint, what the options name, and what is read from beside either."""
    paths = {key: os.fspath(value) for key, value in options.items() if isinstance(value, str | os.PathLike)}
    files = [file, *(paths[key] for key in ("target", "data", "symbols") if key in paths)]
    files += map(str, files_of_model(file))
    if source := re.match(r".+?\.py(?=:|$)", paths.get("module", "")):
        files.append(source[0])
    stem, suffix = os.path.splitext(paths.get("target", ""))
    if suffix.lower() == ".tok" or (stem and options.get("format") == "flare"):
        files.append(os.path.join(os.path.dirname(stem), "labels.txt"))
    if suffix.lower() == ".att" and "symbols" not in paths:
        files += [stem + ending for ending in TABLE_ENDINGS]
    return files


def _plain(value: Any) -> Any:
    """What stands in a digest for a value that JSON has no form for."""
    if isinstance(value, Machine):
        return value.to_dict()
    if is_result(value) and not callable(value):
        return value.machine.to_dict()
    is_device = (type(value).__module__, type(value).__name__) == ("torch", "device")
    if is_device or isinstance(value, os.PathLike | Number | range):
        return str(value)
    try:
        return _Walk().describe(value)
    except Exception:  # anything that a user's object raises, and a RecursionError
        return uuid.uuid4().hex  # new each time, so that no row is taken to be this object's


class _Walk:
    """Describes what a function or an object holds, as plain data."""

    def __init__(self) -> None:
        self.open: list[int] = []  # the objects that are being described, so that a cycle ends
        self.parts = 0

    def describe(self, value: Any) -> Any:
        self.parts += 1
        if self.parts > MOST_PARTS:
            raise OverflowError
        if type(value) in ATOMS:
            return repr(value)
        if id(value) in self.open:
            return self.open.index(id(value))
        self.open.append(id(value))
        parts = [self.describe(part) for part in _parts(value)]
        self.open.pop()
        if isinstance(value, set | frozenset):
            parts.sort(key=repr)
        return [type(value).__qualname__, *parts]


def _parts(value: Any) -> list[Any]:
    """All that decides how the value behaves."""
    if type(value) in (list, tuple, set, frozenset):
        return list(value)
    if type(value) in (dict, types.MappingProxyType):
        return list(value.items())
    if isinstance(value, Machine):
        return [value.to_dict()]
    if isinstance(value, os.PathLike):
        return [os.fspath(value), _file_stamp(value)]
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable]
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, type):
        if _is_installed(value.__module__):
            return [value.__module__, value.__qualname__]
        return [value.__qualname__, value.__bases__, {k: v for k, v in vars(value).items() if k not in BOOKKEEPING}]
    if isinstance(value, property):
        return [value.fget]
    if hasattr(value, "__wrapped__"):  # a static method, or a function under a cache
        return [value.__wrapped__]
    if hasattr(value, "tolist"):  # an array or a tensor
        return [str(getattr(value, "dtype", "")), repr(value.tolist())]
    # Any other object is what it would be pickled as: a global name, or how to build it and its state.
    reduced = value.__reduce_ex__(PICKLE_PROTOCOL)
    if isinstance(reduced, str):
        return [getattr(value, "__module__", None), reduced]
    return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def _function_parts(function: types.FunctionType) -> list[Any]:
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    own = [function.__qualname__, closure, function.__defaults__, function.__kwdefaults__, vars(function)]
    home = function.__globals__.get("__name__")
    if _is_installed(home):
        return [home, *own]
    return [function.__code__, _named(function.__globals__, _names_in(function.__code__), set()), *own]


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)


def _named(scope: Mapping[str, Any], names: set[str], entered: set[str]) -> dict[str, Any]:
    """What the names stand for in a scope, and in the user's own modules that they lead to."""
    found = {name: scope[name] for name in sorted(names) if name in scope}
    for name, value in found.items():
        if isinstance(value, types.ModuleType) and not _is_installed(value.__name__) and value.__name__ not in entered:
            found[name] = _named(vars(value), names, entered | {value.__name__})
    return found


def _is_installed(module: str | None) -> bool:
    """Whether it is part of Python or of an installed package, whose code is known by its name."""
    if module in sys.builtin_module_names or str(module).partition(".")[0] == "extractor":
        return True
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return isinstance(file, str) and file.startswith(_library_folders())


@cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(folder, "") for folder in folders)
