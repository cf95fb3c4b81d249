"""Reads what a checkpoint file holds, by its content. No code from it runs unless the user trusts it."""

import contextlib
import pickle
import pickletools
import re
import sys
import types
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from extractor.errors import ExtractorError, InputError, TooLarge, first_line
from extractor.files import PathLike, readable
from extractor.global_state import without_warnings
from extractor.networks.copying import Undistributed
from extractor.networks.redirecting import script_on_cpu

MAX_BYTES = 2**30  # of a file, and of an archive once unpacked
MAX_PICKLE_BYTES = 2**24  # of what describes the tensors
SAVE_WEIGHTS = "save the weights alone, with torch.save(model.state_dict(), path)"
TRUST_OR_SAVE = f"If you trust it, add --trust. Or {SAVE_WEIGHTS}."
LEGACY_PICKLES = 4  # before its tensors, a file that is no zip has a magic number, a version, system facts and content
RESTRICTED_PROTOCOLS = (2, 3)  # later ones name classes in a way that `_globals_in` does not see
OLD_NAMES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
HARMLESS = re.compile(
    r"numpy\.[\w.]*(scalar|dtype|_reconstruct|_frombuffer)|(builtins|collections|datetime)\.(frozenset|range|slice|list|dict|defaultdict|deque|date|datetime|timedelta|timezone)"
)


class Unread:
    """Stands in for a pickled object that is no tensor, such as a Namespace, a path or a numpy scalar."""

    state: Any = None

    def __new__(cls, *args: Any) -> Any:
        return OrderedDict() if cls.__name__.lower().endswith("dict") else super().__new__(cls)

    def __init__(self, *args: Any) -> None:
        name = type(self).__name__
        is_class = name.rpartition(".")[2].lstrip("_")[:1].isupper()
        if not (is_class or HARMLESS.fullmatch(name)):
            raise _WouldCall(name)

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _WouldCall(Exception):
    """The pickle would call the function that is named."""


def read_checkpoint(
    path: PathLike, trust: bool = False, user_code: Any = None, most_bytes: int | None = None
) -> tuple[Any, list[str]]:
    """The content, and the names of any module classes that were left unread in it."""
    file, name, most_bytes = readable(path), str(path), most_bytes or MAX_BYTES
    if file.stat().st_size > most_bytes:
        raise TooLarge(
            f"{name} is larger than {most_bytes >> 30} GB, the limit for a checkpoint. Save the weights alone."
        )
    with file.open("rb") as stream:
        head = stream.read(9)
    try:
        with without_warnings():
            if head[8:] == b"{" and head[4:8] == bytes(4):  # the length of a JSON header, and its start
                return _safetensors(file), []
            if head.startswith(b"PK"):
                return _archive(file, name, trust, user_code, most_bytes)
            if not head.startswith(b"\x80"):
                raise InputError(
                    f"{name} is not a PyTorch checkpoint. Give what torch.save wrote, safetensors or .npz."
                )
            if trust:
                return _trusted(file, name, user_code), []
            with file.open("rb") as stream:
                return _weights_only(file, name, _globals_in(stream, LEGACY_PICKLES, name))
    except ExtractorError:
        raise
    except Exception as error:
        cause = "" if isinstance(error, pickle.UnpicklingError) else f" ({first_line(error, 80)})"
        raise InputError(f"{name} is truncated or damaged{cause}. Save or download it again.") from None


def whole_module(name: str, classes: list[str]) -> InputError:
    own = next((c for c in classes if not c.startswith("torch.")), None)
    flags = f"--trust --module FILE.py:{own.rpartition('.')[2]}" if own else "--trust"
    return InputError(
        f"{name} is a whole pickled module ({', '.join(classes[:6])}), and loading that could run code. If you trust "
        f"the file, add {flags}. Or {SAVE_WEIGHTS}."
    )


def _archive(file: Path, name: str, trust: bool, user_code: Any, most_bytes: int) -> tuple[Any, list[str]]:
    if not zipfile.is_zipfile(file):
        raise InputError(f"{name} is truncated. Save or download it again.")
    with zipfile.ZipFile(file) as archive:
        members = archive.namelist()
        if sum(member.file_size for member in archive.infolist()) > most_bytes:
            raise TooLarge(f"{name} unpacks to more than {most_bytes >> 30} GB, the limit for a checkpoint.")
        if members and all(member.endswith(".npy") for member in members):
            return _npz(file), []
        if any(member.endswith("/constants.pkl") for member in members):
            if not trust:
                raise InputError(f"{name} is TorchScript, which carries code. {TRUST_OR_SAVE}")
            return torch.jit.load(file, map_location="cpu"), []
        described = [member for member in members if member.partition("/")[2] == "data.pkl"]
        if not described:
            raise InputError(
                f"{name} is a zip archive, but not a checkpoint. Unpack it, and name the checkpoint in it."
            )
        if trust:
            return _trusted(file, name, user_code), []
        with archive.open(described[0]) as stream:
            return _weights_only(file, name, _globals_in(stream, 1, name))


def _safetensors(file: Path) -> dict[str, Any]:
    from safetensors import safe_open

    with safe_open(file, "pt") as stored:
        weights = {key: stored.get_tensor(key) for key in stored.keys()}  # noqa: SIM118
        # `save_model` keeps one of each set of tied weights, and names the others here.
        return weights | {key: weights[twin] for key, twin in (stored.metadata() or {}).items() if twin in weights}


def _npz(file: Path) -> dict[str, Any]:
    weights = {}
    with np.load(file, allow_pickle=False) as stored:
        for key in stored.files:
            try:
                array = stored[key]
            except ValueError as error:
                if "allow_pickle" in str(error):  # an object, which is no weight
                    continue
                raise
            if array.dtype.kind in "fiub" and array.ndim:
                weights[key] = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))
    return weights


def _globals_in(stream: IO[bytes], pickles: int, name: str) -> list[str]:
    """The classes and functions that the pickles name, found without running them."""
    found: dict[str, None] = {}
    for _ in range(pickles):
        for op, argument, place in pickletools.genops(stream):
            if (place or 0) > MAX_PICKLE_BYTES:
                raise TooLarge(
                    f"{name} holds over {MAX_PICKLE_BYTES >> 20} MB beside its tensors. Save the weights alone."
                )
            if op.name == "PROTO" and argument not in RESTRICTED_PROTOCOLS:
                raise InputError(f"{name} uses pickle protocol {argument}, which could run code. {TRUST_OR_SAVE}")
            if op.name == "GLOBAL":
                module, _, attribute = str(argument).partition(" ")
                found[f"{OLD_NAMES.get(module, module)}.{attribute}"] = None
    return list(found)


def _weights_only(file: Path, name: str, named: list[str]) -> tuple[Any, list[str]]:
    """torch's restricted unpickler, with an inert stand-in for each name that it does not allow."""
    stand_ins: list[Any] = [(type(full_name, (Unread,), {}), full_name) for full_name in named]
    pickles_modules = any(full_name.startswith("torch.nn.modules.") for full_name in named)
    classes = []
    if pickles_modules or "builtins.set" in named:  # every nn.Module holds a set
        classes = [n for n in named if not re.match(r"torch\.(_|\w+$)|builtins|collections|numpy|_codecs", n)]
    try:
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(file, map_location="cpu", weights_only=True), classes
    except (_WouldCall, pickle.UnpicklingError) as error:
        # The file is refused in any case. The reason is only in the text of torch's error.
        if blocked := re.search(r"GLOBAL (\S+)", str(error)):
            needs = blocked[1]
        elif pickles_modules:
            raise whole_module(name, classes) from None
        elif isinstance(error, _WouldCall):
            needs = str(error)
        elif re.search("Can only|SETITEM", str(error)):
            needs = ", ".join(named[-3:])
        else:
            raise
    advice = f"If you trust the file, add --trust. Or {SAVE_WEIGHTS}."
    raise InputError(f"{name} calls on {needs}, and loading that could run code. {advice}")


def _trusted(file: Path, name: str, user_code: Any) -> Any:
    """A class is looked for in the user's file first, since it was often pickled as part of `__main__`."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, attribute: str) -> Any:
            if (module, attribute) == ("torch.nn.parallel.distributed", "DistributedDataParallel"):
                return Undistributed
            own = getattr(user_code, attribute, None)
            if own is not None and getattr(own, "__module__", None) == user_code.__name__:
                return own
            try:
                return super().find_class(module, attribute)
            except (ImportError, AttributeError):
                if own is not None:
                    return own
                raise InputError(
                    f"{name} needs {module}.{attribute}, which cannot be imported. Install its package, or name the "
                    f"file that defines it, with --module FILE.py:{attribute}."
                ) from None

    unpickling = types.SimpleNamespace(__name__="pickle", Unpickler=Unpickler, load=pickle.load)
    with contextlib.redirect_stdout(sys.stderr), script_on_cpu():
        return torch.load(file, map_location="cpu", weights_only=False, pickle_module=unpickling)
