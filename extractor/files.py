"""Reading users' files with clear errors, and writing ours all at once or not at all."""

from __future__ import annotations

import codecs
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from extractor.budget import keep_time, paced
from extractor.errors import InputError, TooLarge

PathLike = str | os.PathLike[str]
MAX_TEXT_BYTES = 64 * 2**20
CHARACTERS_AT_ONCE = 2**20
JSON_LEVELS = 2  # a saved machine is an object of tables, so below that there are only rows
JSON_SPACE = re.compile(r"[ \t\n\r]*")
JSON_MARK = re.compile(r"[ \t\n\r]*([,:\]}]?)[ \t\n\r]*")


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
    """As `json.loads`, which cannot be stopped. The outer levels of a long text are read in pieces."""
    if len(text) <= CHARACTERS_AT_ONCE:
        return json.loads(text)
    decode = json.JSONDecoder().raw_decode

    def after_space(at: int) -> int:
        space = JSON_SPACE.match(text, at)
        return space.end() if space else at

    def mark(at: int, allowed: tuple[str, ...]) -> tuple[str, int]:
        found = JSON_MARK.match(text, at)
        if not found or found[1] not in allowed:
            raise json.JSONDecodeError(f"Expecting {allowed[0]!r} delimiter", text, after_space(at))
        return found[1], found.end()

    def piece(at: int, cut: int) -> tuple[list[Any], str, int] | None:
        """The items of an array up to a comma or to its end, and that mark. None if the comma is inside an item."""
        closed = f"[{text[at:cut]}]"
        try:
            items, end = decode(closed)
        except json.JSONDecodeError:
            return None
        after = at + end - len("[]")
        return (items, *mark(after, (",", "]"))) if items else None

    def array(at: int, level: int) -> tuple[list[Any], int]:
        items: list[Any] = []
        last, ending, tried_to = ",", "", 0
        while last == ",":
            keep_time()
            if ending and at >= tried_to:  # a comma after what ended the last row is likely to lie between two rows
                cut = text.find(ending, at + CHARACTERS_AT_ONCE, at + 2 * CHARACTERS_AT_ONCE)
                tried_to = at + CHARACTERS_AT_ONCE if cut < 0 else cut + len(ending) - 1
                if cut >= 0 and (found := piece(at, tried_to)):
                    more, last, at = found
                    items += more
                    continue
            item, at = value(at, level + 1)
            items.append(item)
            ending = text[at - 1] + "," if isinstance(item, list | dict | str) else ","
            last, at = mark(at, (",", "]"))
        return items, at

    def members(at: int, level: int) -> tuple[dict[str, Any], int]:
        found, last = {}, ","
        while last == ",":
            keep_time()
            if not text.startswith('"', at):
                raise json.JSONDecodeError("Expecting property name enclosed in double quotes", text, at)
            key, at = decode(text, at)
            found[key], at = value(mark(at, (":",))[1], level + 1)
            last, at = mark(at, (",", "}"))
        return found, at

    def value(at: int, level: int) -> tuple[Any, int]:
        inside = after_space(at + 1)
        if level == JSON_LEVELS or not text.startswith(("[", "{"), at) or text.startswith(("]", "}"), inside):
            return decode(text, at)
        return array(inside, level) if text[at] == "[" else members(inside, level)

    # The records of an array are small, and quicker to read whole.
    start = after_space(0)
    whole, end = value(start, JSON_LEVELS - 1 if text.startswith("[", start) else 0)
    if after_space(end) < len(text):
        raise json.JSONDecodeError("Extra data", text, after_space(end))
    return whole
