"""Any text as a DOT string that Graphviz shows as it is, and back."""

import re
import sys
from collections.abc import Sequence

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
        if match[1]:
            return chr(int(match[1])) if int(match[1]) <= sys.maxunicode else match[0]
        return "&" if match[0] == "&amp;" else "\\"

    return re.sub(r"&#(\d{1,7});|&amp;|\\\\", plain, text)
