"""The states and transitions in a JFLAP file's XML."""

from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

from extractor.budget import keep_time
from extractor.errors import InputError
from extractor.files import CHARACTERS_AT_ONCE


@dataclass
class Element:
    """A state or a transition, with the text of each element inside it."""

    tag: str
    attributes: dict[str, str]
    line: int
    texts: dict[str, list[str]] = field(default_factory=dict)

    def __getitem__(self, tag: str) -> str:
        return "".join(self.texts.get(tag, ()))


def elements_of(text: str, name: str) -> list[Element]:
    """The root, and then each state and transition. A document type is refused, so no entity is ever expanded."""
    parser = expat.ParserCreate("utf-8")
    found: list[Element] = []
    inside: list[tuple[Element, str]] = []

    def begin(tag: str, attributes: dict[str, str]) -> None:
        if not inside or tag in ("state", "transition"):
            found.append(Element(tag, attributes, parser.CurrentLineNumber))
            inside.append((found[-1], ""))
        else:
            inside.append((inside[-1][0], tag))
        inside[-1][0].texts.setdefault(inside[-1][1], [])

    def refuse(*_: Any) -> None:
        raise InputError(
            f"{name}, line {parser.CurrentLineNumber}: a DOCTYPE and its entities are not read. Take it out."
        )

    parser.StartElementHandler, parser.EndElementHandler = begin, lambda tag: inside.pop()
    parser.CharacterDataHandler = lambda data: inside[-1][0].texts[inside[-1][1]].append(data)
    parser.StartDoctypeDeclHandler = refuse
    try:
        text = text.lstrip()
        for start in range(0, len(text), CHARACTERS_AT_ONCE):
            keep_time()
            parser.Parse(text[start : start + CHARACTERS_AT_ONCE], False)
        parser.Parse("", True)
    except expat.ExpatError as error:
        raise InputError(
            f"{name}, line {error.lineno}: this is not valid XML ({expat.ErrorString(error.code)})."
        ) from None
    return found
