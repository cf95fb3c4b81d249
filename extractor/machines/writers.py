"""A machine in the format that a file's name asks for."""

from __future__ import annotations

import json
import math
import re

from extractor.errors import InputError
from extractor.machines.base import Machine, show_output
from extractor.machines.finite import FiniteMachine
from extractor.machines.serial import label_to_json, machine_json
from extractor.pictures import IMAGES

ENDINGS = (".json", ".dot", ".gv", ".att", ".syms", ".jff", *IMAGES)
EPSILONS = ("<eps>", "<epsilon>", "@0@", "@_epsilon_symbol_@")
ESCAPES = {" ": "@_SPACE_@", "\t": "@_TAB_@"}  # as HFST writes them
OURS = "extractor-version"  # on the root, it says that each `read` is one token, however long
NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def content_for(machine: Machine, suffix: str) -> str | bytes:
    """JSON, unless the suffix names another format."""
    tables = {".att": machine_to_att, ".syms": symbols_text, ".jff": machine_to_jff}
    if suffix in tables:
        if not isinstance(machine, FiniteMachine):
            raise InputError(f"A {suffix} file cannot hold a {machine.summary()}. Write .json.")
        return tables[suffix](machine)
    if suffix in IMAGES:
        return machine.draw().image(suffix[1:])
    return machine.to_dot() if suffix in (".dot", ".gv") else machine_json(machine.to_dict())


def machine_to_jff(machine: FiniteMachine) -> str:
    from xml.sax.saxutils import escape, quoteattr  # slow to import

    texts = [*machine.alphabet, *map(show_output, machine.labels)]
    if odd := next(filter(NOT_IN_XML.search, texts), None):
        raise InputError(f"XML cannot hold {odd!r}, so this machine has no .jff. Write .json or .dot.")
    columns, lines = math.isqrt(machine.n_states - 1) + 1, []
    for q in range(machine.n_states):
        output, value = machine.output(q), ""
        marks = "<initial/>" * (q == 0) + "<final/>" * (machine.is_acceptor and bool(output))
        if not machine.is_acceptor:
            value = f" value={quoteattr(json.dumps(label_to_json(output)))}"
            marks += f"<output>{escape(show_output(output))}</output>"
        lines.append(
            f'<state id="{q}" '
            f'name="s{q}"{value}><x>{80 + 140 * (q % columns)}</x><y>{80 + 140 * (q // columns)}</y>{marks}</state>'
        )
    tokens = [escape(token, {"\r": "&#13;"}) for token in machine.alphabet]
    for q, row in enumerate(machine.transitions.tolist()):
        lines += [
            f"<transition><from>{q}</from><to>{to}</to><read>{t}</read></transition>" for to, t in zip(row, tokens)
        ]
    head = (
        '<?xml version="1.0" encoding="UTF-8"?>\n<structure '
        f'{OURS}="1">\n<type>{"fa" if machine.is_acceptor else "moore"}</type>'
    )
    return "\n".join([head, "<automaton>", *lines, "</automaton>", "</structure>\n"])


def machine_to_att(machine: FiniteMachine) -> str:
    if not machine.is_acceptor:
        raise InputError("An .att file holds an acceptor, and this is a Moore machine. Write .json, .dot or .jff.")
    labels, rows = _labels(machine), enumerate(machine.transitions.tolist())
    arcs = [f"{q}\t{to}\t{label}\t{label}\n" for q, row in rows for to, label in zip(row, labels)]
    return "".join([*arcs, *(f"{q}\n" for q in range(machine.n_states) if machine.output(q))])


def symbols_text(machine: FiniteMachine) -> str:
    """The table that `fstcompile` needs beside the .att file."""
    return "".join(f"{label}\t{number}\n" for number, label in enumerate([EPSILONS[0], *_labels(machine)]))


def _labels(machine: FiniteMachine) -> list[str]:
    labels = [token.translate(str.maketrans(ESCAPES)) for token in machine.alphabet]
    for token, label in zip(machine.alphabet, labels):
        if att_token(label) != token or re.search(r"[\s\0]", label):
            raise InputError(f"An .att file cannot hold the token {token!r}. Write .json or .dot.")
    return labels


def att_token(label: str) -> str | None:
    for plain, escaped in ESCAPES.items():
        label = label.replace(escaped, plain)
    return None if label.lower() in EPSILONS else label
