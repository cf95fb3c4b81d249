"""Loops, and stand-ins for long library calls, that keep the time of the running budget."""

from __future__ import annotations

import heapq
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from extractor.budget import ITEMS_PER_TICK, keep_time, paced

CHARACTERS_AT_ONCE = 2**20
SORTED_AT_ONCE = 2**16
JSON_LEVELS = 2  # a saved machine is an object of tables, so below that there are only rows
JSON_SPACE = re.compile(r"[ \t\n\r]*")
JSON_MARK = re.compile(r"[ \t\n\r]*([,:\]}]?)[ \t\n\r]*")
T = TypeVar("T")


def paced_if_long(items: Iterable[T]) -> Iterator[T]:
    """As `paced`, but a short loop never stops, so that a small machine can be built and run after time is up."""
    for count, item in enumerate(items, 1):
        if count % ITEMS_PER_TICK == 0:
            keep_time()
        yield item


def paced_closely(items: Iterable[T]) -> Iterator[T]:
    """With a `keep_time` before each item, for items that may each be large."""
    for item in items:
        keep_time()
        yield item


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


def paced_sorted(items: Sequence[T], key: Callable[[T], Any]) -> Iterator[T]:
    starts = paced_closely(range(0, len(items), SORTED_AT_ONCE))
    return paced(heapq.merge(*(sorted(items[i : i + SORTED_AT_ONCE], key=key) for i in starts), key=key))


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
