"""Tells a checkpoint by its content, whatever its ending. This needs no torch."""

import os
import re
import zipfile
from enum import Enum, auto
from pathlib import Path
from typing import IO

from extractor.files import CHECKPOINT_ENDINGS, PathLike

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C  # the first thing that torch.save pickles, where it writes no zip
HEAD_BYTES = 4096
PICKLE_START = re.compile(rb"\x80[\x02-\x05]")  # with its protocol


class Container(Enum):
    TORCH_ZIP = auto()
    TORCH_LEGACY = auto()
    TORCHSCRIPT = auto()
    SAFETENSORS = auto()
    NPZ = auto()
    PICKLE = auto()  # as pickle.dump writes it, and skorch
    OTHER_ARCHIVE = auto()
    CUT_ZIP = auto()


def meant_as_checkpoint(path: PathLike) -> bool:
    """By its ending or its content. One that is missing or damaged then gets the error that a checkpoint would."""
    return Path(path).suffix.lower() in CHECKPOINT_ENDINGS or is_checkpoint(path)


def is_checkpoint(path: PathLike) -> bool:
    """Whether the file is one that models are saved in. False for a path that cannot be read."""
    file = os.path.expanduser(path)
    if not os.path.isfile(file):
        return False
    try:
        with open(file, "rb") as stream:
            container, head = container_of(stream), stream.read(HEAD_BYTES)
    except OSError:
        return False
    if container is Container.PICKLE:
        return b"torch" in head or b"skorch" in head
    if container is Container.CUT_ZIP:
        return b"/data.pkl" in head
    return container not in (None, Container.OTHER_ARCHIVE)


def container_of(stream: IO[bytes]) -> Container | None:
    """The stream is left at its start."""
    head = stream.read(HEAD_BYTES)
    container = None
    if head[4:9] == bytes(4) + b"{":  # the length of a JSON header, and its start
        container = Container.SAFETENSORS
    elif head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        container = _zip_container(stream)
    elif PICKLE_START.match(head):
        is_legacy = LEGACY_MAGIC.to_bytes(10, "little") in head[:24]
        container = Container.TORCH_LEGACY if is_legacy else Container.PICKLE
    elif head.startswith((b"\x1f\x8b", b"\xfd7zXZ")) or head[257:263] in (b"ustar\0", b"ustar "):  # gzip, xz, tar
        container = Container.OTHER_ARCHIVE
    stream.seek(0)
    return container


def _zip_container(stream: IO[bytes]) -> Container:
    try:
        with zipfile.ZipFile(stream) as archive:
            members = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        return Container.CUT_ZIP  # its table of members comes last
    if members and all(member.endswith(".npy") for member in members):
        return Container.NPZ
    if any(member.endswith("/constants.pkl") for member in members):
        return Container.TORCHSCRIPT
    if any(member.partition("/")[2] == "data.pkl" for member in members):
        return Container.TORCH_ZIP
    return Container.OTHER_ARCHIVE
