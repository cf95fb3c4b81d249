"""Reading users' files with clear errors, and writing ours all at once or not at all."""

import codecs
import itertools
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from extractor.budget import has_timeout, keep_time, paced
from extractor.errors import InputError, TooLarge

PathLike = str | os.PathLike[str]
MAX_TEXT_BYTES = 64 * 2**20  # a reader needs tens of times a file's size in memory
CHARACTERS_AT_ONCE = 2**20  # between two looks at the clock
CHECKPOINT_ENDINGS = (".pt", ".pth", ".ckpt", ".safetensors", ".npz")


def readable(path: PathLike) -> Path:
    """The path, once it is known to be a file with real content."""
    file = Path(path).expanduser()
    try:
        if file.is_dir():
            raise InputError(f"{path} is a folder. Name a file in it.")
        if not file.is_file():
            raise InputError(f"{path}: no such file. Check the path.")
        with file.open("rb") as stream:
            head = stream.read(64)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if not head:
        raise InputError(f"{path} is empty. Save or download it again.")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the file itself. Fetch it with `git lfs pull`.")
    return file


def read_text(path: PathLike) -> str:
    """The text of a UTF-8 or UTF-16 file, with no byte order mark and with \\n between lines."""
    file = readable(path)
    if file.stat().st_size > MAX_TEXT_BYTES:
        raise TooLarge(f"{path} is larger than {MAX_TEXT_BYTES >> 20} MB, the limit for a text file.")
    raw = file.read_bytes()
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: it holds zero bytes. Save the file as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(path: PathLike, content: str | bytes) -> None:
    """A failed or interrupted write leaves the old file as it was."""
    file = Path(path).expanduser().resolve()
    if file.exists() and not file.is_file():
        raise InputError(f"{path} cannot be written: it is not an ordinary file.")
    draft = file.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        try:
            with draft.open("xb") as stream:
                stream.write(content.encode() if isinstance(content, str) else content)
                stream.flush()
                os.fsync(stream.fileno())
            if file.exists():
                shutil.copymode(file, draft)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


def require_writable(path: Path, inputs: Iterable[object] = ()) -> None:
    file = path.expanduser()
    if not file.resolve().parent.is_dir():
        raise InputError(f"{path} cannot be written: there is no folder {path.parent}.")
    if file.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    for given in inputs:
        if isinstance(given, str | Path) and file.exists() and os.path.exists(given) and file.samefile(given):
            raise InputError(f"{path} is one of the inputs, and would be overwritten. Choose another name.")


def pieces_of(text: str) -> Iterator[str]:
    """The text in pieces of whole lines, without the line break between one piece and the next."""
    start = 0
    while (end := text.find("\n", start + CHARACTERS_AT_ONCE)) >= 0:
        keep_time()
        yield text[start:end]
        start = end + 1
    yield text[start:]


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    return paced(enumerate((line for piece in pieces_of(text) for line in piece.split("\n")), 1))


def paced_json(text: str) -> Any:
    """As `json.loads`. That cannot be stopped, so under a timeout it calls back at each number and object."""
    if len(text) <= CHARACTERS_AT_ONCE or not has_timeout():
        return json.loads(text)
    clock = paced(itertools.count())

    def pacing(value: Any) -> Any:
        next(clock)
        return value

    return json.loads(text, parse_int=lambda digits: pacing(int(digits)), object_hook=pacing)
