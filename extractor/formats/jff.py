"""JFLAP's .jff: a finite automaton, nondeterministic or not, or a Moore or Mealy machine."""

import json
import math
import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

from extractor.budget import keep_time, paced
from extractor.errors import InputError
from extractor.files import CHARACTERS_AT_ONCE
from extractor.formats.automata import MachineFormat, Nfa, Savable, TextFile, Transducer, table_for
from extractor.labels import Label, label_from_json, label_to_json, show_output

MARGIN, SPACING = 80, 140  # of the grid of states, in JFLAP's pixels
OURS = "extractor-version"  # on the root, it says that each `read` is one token, however long
NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass
class Element:
    """A state or a transition, with the text of each element inside it."""

    tag: str
    attributes: dict[str, str]
    line: int
    texts: dict[str, list[str]] = field(default_factory=dict)

    def __getitem__(self, tag: str) -> str:
        return "".join(self.texts.get(tag, ()))


def is_jff(file: TextFile) -> bool:
    return file.ending == ".jff" or file.head.startswith(("<?xml", "<!", "<structure"))


def read_jff(file: TextFile) -> Nfa | Transducer:
    name = file.name
    root, *elements = _elements(file.text, name)
    kind, ours = root["type"].strip(), OURS in root.attributes
    if root.tag != "structure" or kind not in ("fa", "moore", "mealy"):
        what = f"a JFLAP file of type {kind[:20]!r}" if root.tag == "structure" else "XML, but not a JFLAP file"
        raise InputError(f"{name} is {what}. Give a finite automaton, or a Moore or Mealy machine.")
    if ours and root.attributes[OURS] != "1":
        raise InputError(f"{name} has format version {root.attributes[OURS][:20]!r}. Upgrade extractor.")
    states = {e.attributes.get("id", "").strip(): e for e in paced(elements) if e.tag == "state"}
    starts = [key for key, state in paced(states.items()) if "initial" in state.texts]
    if not starts:
        raise InputError(f"{name} has no initial state. Mark one in JFLAP.")
    arcs = [(e, e["from"].strip(), e["to"].strip()) for e in paced(elements) if e.tag == "transition"]
    for arc, source, target in paced(arcs):
        if source not in states or target not in states:
            raise InputError(f"{name}, line {arc.line}: this transition joins a state that the file does not have.")
    if kind != "fa":
        return _with_outputs(states, starts[0], arcs, kind == "mealy", name)
    nfa = Nfa(list(starts), {key for key, state in paced(states.items()) if "final" in state.texts})
    for number, (arc, source, target) in enumerate(paced(arcs)):
        path = [[arc["read"] or None]] if ours else _read(arc, name)
        stops = [source, *((number, i) for i in paced(range(len(path) - 1))), target]
        for choices, before, after in zip(paced(path), stops, stops[1:]):
            for token in choices:
                nfa.add(before, token, after)
    return nfa


def write_jff(machine: Savable) -> str:
    from xml.sax.saxutils import escape, quoteattr  # slow to import

    table = table_for(machine, ".jff")
    texts = [*table.alphabet, *map(show_output, dict.fromkeys(table.outputs))]
    if odd := next(filter(NOT_IN_XML.search, texts), None):
        raise InputError(f"XML cannot hold {odd!r}, so this machine has no .jff. Write .json or .dot.")
    kind, columns = "fa" if table.is_acceptor else "moore", math.isqrt(len(table.outputs) - 1) + 1
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', f'<structure {OURS}="1">', f"<type>{kind}</type>", "<automaton>"]
    for q, output in enumerate(table.outputs):
        y, x = (MARGIN + SPACING * place for place in divmod(q, columns))
        value, marks = "", "<initial/>" if q == 0 else ""
        if not table.is_acceptor:
            value = f" value={quoteattr(json.dumps(label_to_json(output)))}"
            marks += f"<output>{escape(show_output(output))}</output>"
        elif output:
            marks += "<final/>"
        lines.append(f'<state id="{q}" name="s{q}"{value}><x>{x}</x><y>{y}</y>{marks}</state>')
    tokens = [escape(token, {"\r": "&#13;"}) for token in table.alphabet]
    for q, row in enumerate(table.transitions):
        for to, token in zip(row, tokens):
            lines.append(f"<transition><from>{q}</from><to>{to}</to><read>{token}</read></transition>")
    return "\n".join([*lines, "</automaton>", "</structure>\n"])


JFF = MachineFormat(is_jff, read_jff, {".jff": write_jff})


def _read(arc: Element, name: str) -> list[Any]:
    """JFLAP reads a label character by character. Gives the choices at each step."""
    text = arc["read"]
    if span := re.fullmatch(r"\[(\w)-(\w)\]", text, re.ASCII):
        return [list(map(chr, range(ord(span[1]), ord(span[2]) + 1)))]
    if re.fullmatch(r"[^,](\s*,\s*[^,])+", text):
        raise InputError(
            f"{name}, line {arc.line}: JFLAP reads {text[:20]!r} as one string with its commas, and not as a choice. "
            "Draw a transition for each symbol."
        )
    return [[character] for character in paced(text)] or [[None]]


def _with_outputs(states: dict[str, Element], start: str, arcs: list[Any], mealy: bool, name: str) -> Transducer:
    def output(key: str) -> Label:
        try:
            return label_from_json(json.loads(states[key].attributes["value"]))
        except (KeyError, ValueError, RecursionError):
            return None if mealy else states[key]["output"]

    table: dict[tuple[Hashable, str], tuple[Hashable, Label]] = {}
    for arc, source, target in paced(arcs):
        after = target, arc["transout"] if mealy else output(target)
        if not arc["read"] or table.setdefault((source, arc["read"]), after) != after:
            raise InputError(
                f"{name}, line {arc.line}: a machine with outputs must be deterministic, with no empty move."
            )
    return Transducer((start, output(start)), table)


def _elements(text: str, name: str) -> list[Element]:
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
