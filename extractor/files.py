"""Reading users' files with clear errors, and writing ours all at once or not at all."""

import codecs
import itertools
import json
import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from extractor.budget import has_timeout, keep_time, paced
from extractor.errors import InputError, TooLarge

PathLike = str | os.PathLike[str]
MAX_TEXT_BYTES = 64 * 2**20  # a reader needs tens of times a file's size in memory
CHARACTERS_AT_ONCE = 2**20  # between two looks at the clock
CHECKPOINT_ENDINGS = (".pt", ".pth", ".ckpt", ".safetensors", ".npz")


def expanded(path: PathLike) -> Path:
    """With ~ for the home folder. As in a shell, a ~name that is no user's stays as it is."""
    try:
        if b"\0" not in os.fsencode(path):
            return Path(os.path.expanduser(path))
    except (TypeError, UnicodeEncodeError):
        pass
    raise InputError(f"{str(path)!r:.80} cannot be the name of a file. Check the path.")


@contextmanager
def os_errors(what_failed: str) -> Iterator[None]:
    """A bad path, a missing permission or a full disk is for the user to mend."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{what_failed}: {error.strerror or error}.") from None


def readable(path: PathLike) -> Path:
    """The path, once it is known to be a file with real content."""
    file = expanded(path)
    with os_errors(f"{path} cannot be read"):
        mode = _mode_of(file)
        if stat.S_ISDIR(mode):
            raise InputError(f"{path} is a folder. Name a file in it.")
        if not stat.S_ISREG(mode):
            raise InputError(f"{path}: no such file. Check the path.")
        with file.open("rb") as stream:
            head = stream.read(64)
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
    with os_errors(f"{path} cannot be read"):
        raw = file.read_bytes()
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is an archive or a workbook, and not text. From a spreadsheet, export it as CSV.")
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
    file = require_writable(path)
    draft = file.with_name(f".{uuid.uuid4().hex}.tmp")
    with os_errors(f"{path} cannot be written"):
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


def require_writable(path: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """The file that a write would replace, at the end of any links. It may be none of the `inputs`."""
    with os_errors(f"{path} cannot be written"):
        file = Path(os.path.realpath(expanded(path)))
        mode = _mode_of(file)
    if not file.parent.is_dir():
        raise InputError(f"{path} cannot be written: there is no folder {Path(path).parent}.")
    if stat.S_ISDIR(mode):
        raise InputError(f"{path} is a folder. Name a file.")
    if mode and not stat.S_ISREG(mode):
        raise InputError(f"{path} cannot be written: it is not an ordinary file.")
    if any(is_same_file(file, given) for given in inputs):
        raise InputError(f"{path} is one of the inputs, and would be overwritten. Choose another name.")
    if not os.access(file.parent, os.W_OK) or (mode and not os.access(file, os.W_OK)):
        raise InputError(f"{path} cannot be written: it or its folder is read-only.")
    return file


def is_file(path: PathLike) -> bool:
    """For any text, such as a regex. `Path.is_file` raises an error for one that is too long."""
    return "\0" not in os.fspath(path) and os.path.isfile(os.path.expanduser(path))


def is_same_file(a: PathLike, b: PathLike) -> bool:
    """False unless both exist. Either may be any text, such as a regex."""
    try:
        return os.path.samefile(os.path.expanduser(a), os.path.expanduser(b))
    except (OSError, ValueError):
        return False


def _mode_of(file: Path) -> int:
    """0 if nothing is there. Unlike `Path.exists`, this hides no other cause, such as a loop of links."""
    try:
        return file.stat().st_mode
    except FileNotFoundError:
        return 0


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
