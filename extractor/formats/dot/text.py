"""Any text as a DOT string that Graphviz shows as it is, and back."""

import re
import sys
from collections.abc import Sequence
from html.entities import name2codepoint  # those of HTML 4, as in Graphviz

SIGNATURE = "extractor"  # in the graph's comment, it tells our reader that labels are tokens, to the letter


def dot_document(kind: str, statements: Sequence[str]) -> str:
    head = [f"digraph {kind} {{", f'comment="{SIGNATURE} {kind} 1";', "rankdir=LR;"]
    tail = ['__start0 [label="", shape=none, width=0, height=0];', '__start0 -> s0 [label=""];', "}\n"]
    return "\n".join([*head, *statements, *tail])


def escaped(text: str) -> str:
    # Graphviz reads entities and backslashes in labels.
    text = text.replace("&", "&amp;").replace("\\", "\\\\").replace('"', '\\"')
    return "".join(c if c.isprintable() else f"&#{ord(c)};" for c in text)


def quoted(*lines: str) -> str:
    return '"' + "\\n".join(map(escaped, lines)) + '"'


def unescaped(text: str) -> str:
    """The inverse of `escaped`, for a string whose quotes a DOT parser has dealt with."""

    def plain(match: re.Match[str]) -> str:
        decimal, hexadecimal, name = match.groups()
        if name:
            return chr(name2codepoint[name]) if name in name2codepoint else match[0]
        if decimal or hexadecimal:
            code = int(decimal) if decimal else int(hexadecimal, 16)
            return chr(code) if code <= sys.maxunicode else match[0]
        return "\\"

    return re.sub(r"&#([0-9]{1,7});|&#[xX]([0-9a-fA-F]{1,6});|&(\w+);|\\\\", plain, text)
