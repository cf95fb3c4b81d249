"""An acceptor in OpenFst's text format: `source target input [output] [weight]`, or `final [weight]`."""

from __future__ import annotations

import re

from extractor.budget import paced
from extractor.errors import InputError
from extractor.files import PathLike, numbered_lines, pieces_of, read_text
from extractor.machines.determinize import Nfa
from extractor.machines.finite import FiniteMachine

TABLE_ENDINGS = (".syms", ".sym", ".isyms")
EPSILONS = ("<eps>", "<epsilon>", "@0@", "@_epsilon_symbol_@")
ESCAPES = {" ": "@_SPACE_@", "\t": "@_TAB_@"}  # as HFST writes them


def looks_like_att(text: str) -> bool:
    """It begins with an arc and has a lone final state, or it writes each token twice."""
    arc = re.match(
        r"(?:\s*\d+[ \t]*\n)*\s*\d+[ \t]+\d+[ \t]+(\S+)([ \t]+\S+)?([ \t]+\S+)?[ \t]*$", text[:4096], re.MULTILINE
    )
    labelled = re.search(r"(?m)^[^\t\n]*\S [^\t\n]*\t[^\t\n]+$", text[:4096])  # tokens apart, a tab, and a label
    if arc is None or labelled:
        return False
    twice = arc[1] == (arc[2] or "").strip() != "1"
    return twice or any(re.search(r"(?m)^[ \t]*\d+[ \t]*$", piece) for piece in pieces_of(text))


def machine_from_att(text: str, name: str, symbols: PathLike | None = None) -> FiniteMachine:
    """With a symbol table, labels are its names, or else its numbers. Number 0 is the empty move."""
    nfa, arcs = Nfa(), []
    for number, line in numbered_lines(text):
        fields = line.strip().split("\t") if line.strip().count("\t") >= 2 else line.split()
        fields = [field.strip() for field in fields if field.strip()]
        if not fields:
            continue
        is_arc = len(fields) > 2
        states, weights = (fields[:2], fields[4:]) if is_arc else (fields[:1], fields[1:])
        if len(fields) > 5 or not all(s.isascii() and s.isdigit() for s in states) or not all(map(_is_number, weights)):
            raise InputError(
                f"{name}, line {number}: expected `source target token` or a final state, with states as "
                f"numbers, and found {line.strip()[:40]!r}."
            )
        if len(fields) > 3 and fields[3] != fields[2] and not _is_number(fields[3]):
            raise InputError(
                f"{name}, line {number}: the arc reads {fields[2]!r} and writes {fields[3]!r}, so this is a "
                "transducer. Make it an acceptor with `fstproject`."
            )
        states = [state.lstrip("0") for state in states]
        nfa.starts = nfa.starts or [states[0]]
        if weights and float(weights[0]) == float("inf"):  # the zero of the tropical semiring
            continue
        if is_arc:
            arcs.append((number, states[0], fields[2], states[1]))
        else:
            nfa.finals.add(states[0])
    if not nfa.starts:
        raise InputError(f"{name} has no arcs and no states. Save it again.")
    table = {} if symbols is None else _symbol_table(symbols)
    tokens = {label: att_token(label) if key != "0" else None for key, label in paced(table.items())}
    labels = {label for _, _, label, _ in paced(arcs)}
    if not labels <= tokens.keys() and all(map(str.isdigit, labels)):
        tokens = {key: tokens[label] for key, label in paced(table.items())}
    for number, source, label, target in paced(arcs):
        if table and label not in tokens:
            raise InputError(f"{name}, line {number}: {label[:40]!r} is not in the symbol table {symbols}.")
        nfa.add(source, tokens[label] if table else att_token(label), target)
    return nfa.determinized(list(dict.fromkeys([*filter(None, tokens.values()), *nfa.tokens])), name)


def _symbol_table(path: PathLike) -> dict[str, str]:
    table = {}
    for number, line in numbered_lines(read_text(path)):
        fields = line.strip().rsplit(None, 1)
        if fields and (len(fields) != 2 or not fields[1].isdigit()):
            raise InputError(
                f"{path}, line {number}: a symbol table has `symbol number` on each line, not {line.strip()[:40]!r}."
            )
        table.update({fields[1].lstrip("0") or "0": fields[0]} if fields else {})
    return table


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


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
