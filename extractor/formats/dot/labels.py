"""The parts of a label that someone else wrote: its lines, the tokens in a list, an input and an output."""

import re
from functools import lru_cache

from extractor.budget import paced
from extractor.formats.dot.syntax import Attributes, Html
from extractor.formats.dot.text import unescaped

BREAK = re.compile(r"(?i)<(br\b[^<>]*|/tr\s*)>")
RANGE = re.compile(r"[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]")
REMEMBERED = 1024  # labels. A large machine has the same few on many edges
CLOSING = {")": "(", "]": "[", "}": "{"}


@lru_cache(REMEMBERED, typed=True)
def lines_of(label: str) -> tuple[str, ...]:
    """Those that are not blank, without markup. Their entities and backslashes are still escaped."""
    if isinstance(label, Html):
        label = re.sub(r"<[^<>]*>", "", BREAK.sub("\n", re.sub(r"\s+", " ", label))).replace("\\", "\\\\")
    label = re.sub(r"\\(.)", lambda escape: "\n" if escape[1] in "nlr" else escape[0], label)
    return tuple(line.strip() for line in label.split("\n") if line.strip())


def whole(label: str) -> str:
    """As one token."""
    text = " ".join(lines_of(label)) if isinstance(label, Html) else label
    return unescaped(text.strip() or label)


def state_label(state: str, node: Attributes) -> str:
    """What Graphviz shows on it."""
    label = node.get("label", "\\N")
    return state if label == "\\N" else label


@lru_cache(REMEMBERED)
def listed(text: str) -> tuple[str, ...]:
    """The tokens of `a`, `b,d`, `a-c` or `put(x,y), get`."""
    if len(text) == 1:
        return (text,)
    parts = _split_at_commas(text)
    if not all(parts):  # the comma is itself the token
        parts = [text]
    tokens: list[str] = []
    for part in paced(parts):
        if RANGE.fullmatch(part) and part[0] <= part[2]:
            tokens += map(chr, range(ord(part[0]), ord(part[2]) + 1))
        else:
            tokens.append(unescaped(part))
    return tuple(tokens)


def split_at_slash(text: str, slash: str = "/") -> tuple[str, str] | None:
    """An input and an output. The first character may be the token /."""
    rest, found, output = text[1:].partition(slash)
    return ((text[0] + rest).strip() or text[0], output.strip()) if found else None


def _split_at_commas(text: str) -> list[str]:
    """Not at those between a pair of brackets, unless the brackets are themselves items, as in `(,a,)`."""
    commas: list[int] = []
    opened: list[int] = []
    for mark in paced(re.finditer(r"[,()\[\]{}]", text)):
        if mark[0] == ",":
            commas.append(mark.start())
        elif mark[0] not in CLOSING:
            opened.append(mark.start())
        elif opened and text[opened[-1]] == CLOSING[mark[0]]:
            start = opened.pop()
            if commas and commas[-1] > start and _holds_arguments(text, start, commas[-1], mark.start()):
                while commas and commas[-1] > start:
                    commas.pop()
    return [text[start + 1 : end].strip() for start, end in zip([-1, *commas], [*commas, len(text)])]


def _holds_arguments(text: str, opening: int, last_comma: int, closing: int) -> bool:
    return bool(text[last_comma + 1 : closing].strip()) and not re.compile(r"\s*,").match(text, opening + 1)
