"""A JFLAP file as JFLAP runs it, or as we wrote it."""

import json
import re
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from extractor.budget import paced
from extractor.errors import InputError, tolerating
from extractor.formats.automata import (
    EMPTY_STACK,
    MachineFormat,
    Nfa,
    Pda,
    PdaMove,
    Reading,
    TextFile,
    Transducer,
    acceptor_reading,
    either_acceptance,
)
from extractor.formats.jff.elements import Element, elements_of
from extractor.formats.jff.writing import BOTTOM, BRACKET, OURS, VERSIONS, write_jff
from extractor.labels import Label, label_from_json, show_output

KINDS = ("fa", "pda", "moore", "mealy")
EPSILONS = ("ε", "λ", "ɛ", "ϵ")  # JFLAP shows an empty label so, and people type what they see
LITERAL = "jflap"  # the `format` with which those are tokens, as they are to JFLAP


class Transition(NamedTuple):
    element: Element
    source: str
    target: str


def is_jff(file: TextFile) -> bool:
    return file.ending in (".jff", ".jflap") or file.head.startswith(("<?xml", "<!", "<structure"))


def read_jff(file: TextFile) -> Reading:
    drawing = _Drawing(file)
    if drawing.kind == "fa":
        reading = acceptor_reading(drawing.nfa(), "a finite automaton of JFLAP's")
    elif drawing.kind == "pda" and drawing.version:
        reading = Reading(drawing.pda())
    elif drawing.kind == "pda":
        reading = either_acceptance(drawing.pda(), drawing.states, "a pushdown automaton of JFLAP's", file.format)
    else:
        reading = Reading(drawing.transducer(), f"a {drawing.kind.title()} machine of JFLAP's")
    if drawing.version:
        return Reading(reading.automaton)
    typed = [
        f"A typed {sign} was taken for an empty label. To JFLAP it is a symbol, and with --format {LITERAL} it is here."
        for sign in sorted(drawing.typed_epsilons)
    ]
    return reading._replace(caveats=[*reading.caveats, *typed])


JFF = MachineFormat(is_jff, read_jff, {".jff": write_jff}, (LITERAL, EMPTY_STACK))


class _Drawing:
    def __init__(self, file: TextFile) -> None:
        self.file, name = file, file.name
        root, *elements = elements_of(file.text, name)
        self.kind, self.version = _kind(root, name), root.attributes.get(OURS)
        if self.version not in (None, *VERSIONS):
            raise InputError(f"{name} has format version {root.attributes[OURS][:20]!r}. Upgrade extractor.")
        self.states = {e.attributes.get("id", "").strip(): e for e in paced(elements) if e.tag == "state"}
        self.starts: list[Hashable] = [key for key, state in paced(self.states.items()) if "initial" in state.texts]
        self.finals: set[Hashable] = {key for key, state in paced(self.states.items()) if "final" in state.texts}
        if not self.starts:
            raise InputError(f"{name} has no initial state. Mark one in JFLAP.")
        if len(self.starts) > 1 and self.kind != "fa":
            raise InputError(f"{name} has {len(self.starts)} initial states. Keep one.")
        self.transitions = [
            Transition(e, e["from"].strip(), e["to"].strip()) for e in paced(elements) if e.tag == "transition"
        ]
        for element, source, target in paced(self.transitions):
            if source not in self.states or target not in self.states:
                raise self._error(element, "this transition joins a state that the file does not have.")
        self.typed_epsilons: set[str] = set()

    def nfa(self) -> Nfa:
        nfa = Nfa(self.starts, self.finals)
        for _, before, token, after, _ in self._steps():
            nfa.add(before, token, after)
        return nfa

    def pda(self) -> Pda:
        """JFLAP writes the top of the stack first."""
        moves = []
        for element, before, token, after, is_last in self._steps():
            pop, push = (tuple(reversed(self._text(element, tag))) if is_last else () for tag in ("pop", "push"))
            moves.append(PdaMove(before, token, pop, push, after))
        return Pda(self.starts[0], (BOTTOM,), moves, self.finals)

    def transducer(self) -> Transducer:
        outputs = self._moore_outputs() if self.kind == "moore" else {}
        table: dict[tuple[Hashable, str], tuple[Hashable, Label]] = {}
        for element, source, target in paced(self.transitions):
            token, after = self._text(element, "read"), (target, outputs.get(target, element["transout"]))
            if not token or table.setdefault((source, token), after) != after:
                raise self._error(element, "a machine with outputs must be deterministic, with no empty move.")
        return Transducer((self.starts[0], outputs.get(self.starts[0])), table)

    def _moore_outputs(self) -> dict[Hashable, Label]:
        """As in JFLAP, what the transitions into a state say counts over what the state does."""
        entering: dict[str, str] = {}
        for element, _, target in paced(self.transitions):
            if "transout" in element.texts and entering.setdefault(target, element["transout"]) != element["transout"]:
                raise self._error(element, "another transition gives this one's target another output. Keep one.")
        outputs: dict[Hashable, Label] = {}
        for key, state in paced(self.states.items()):
            outputs[key] = entering.get(key, state["output"])
            with tolerating(KeyError, ValueError, RecursionError):  # a text has no type, so ours have a `value`
                value = label_from_json(json.loads(state.attributes["value"]))
                if key not in entering or show_output(value) == entering[key]:
                    outputs[key] = value
        return outputs

    def _steps(self) -> Iterator[tuple[Element, Hashable, str | None, Hashable, bool]]:
        """A label of several characters passes through states of its own. Each step says whether it is the last."""
        for number, (element, source, target) in enumerate(paced(self.transitions)):
            path = self._path(element)
            stops = [source, *((number, i) for i in paced(range(len(path) - 1))), target]
            for choices, before, after in zip(paced(path), stops, stops[1:]):
                yield from ((element, before, token, after, after == target) for token in choices)

    def _path(self, element: Element) -> list[list[str | None]]:
        """JFLAP reads a label character by character. Gives the choices at each step."""
        text = self._text(element, "read")
        if self.version:
            is_bracket = text == BRACKET and self.kind == "fa" and self.version != "1"
            return [["[" if is_bracket else text or None]]
        if self.kind == "fa" and "[" in text and text != "[":
            span = re.fullmatch(r"\[(.)-(.)\]", text)
            if not span or span[1] > span[2]:
                raise self._error(
                    element, f"JFLAP has only ranges such as [a-c], and not {text[:20]!r}. Draw a transition for each."
                )
            return [[chr(code) for code in paced(range(ord(span[1]), ord(span[2]) + 1))]]
        if re.fullmatch(r"[^,](\s*,\s*[^,])+", text):
            raise self._error(
                element,
                f"JFLAP reads {text[:20]!r} as one string with its commas, and not as a choice. Draw a transition for "
                "each symbol.",
            )
        return [[character] for character in paced(text)] or [[None]]

    def _text(self, element: Element, tag: str) -> str:
        text = element[tag]
        if text in EPSILONS and not self.version and self.file.format != LITERAL and self.kind in ("fa", "pda"):
            self.typed_epsilons.add(text)
            return ""
        return text

    def _error(self, element: Element, problem: str) -> InputError:
        return InputError(f"{self.file.name}, line {element.line}: {problem}")


def _kind(root: Element, name: str) -> str:
    kind = root["type"].strip()
    if root.tag == "structure" and "type" in root.attributes and not kind:
        raise InputError(f"{name} is in the format of JFLAP 8, which is not read. Give a .jff file of JFLAP 7.")
    if root.tag != "structure" or kind not in KINDS:
        what = f"a JFLAP file of type {kind[:20]!r}" if root.tag == "structure" else "XML, but not a JFLAP file"
        raise InputError(f"{name} is {what}. Give a finite or pushdown automaton, or a Moore or Mealy machine.")
    return kind
