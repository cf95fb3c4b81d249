"""An acceptor in OpenFst's text format: `source target input [output] [weight]`, or `final [weight]`."""

import re
from pathlib import Path

from extractor.budget import paced
from extractor.errors import InputError
from extractor.files import PathLike, numbered_lines, pieces_of, read_text
from extractor.formats.automata import MachineFormat, Nfa, Savable, Table, TextFile, table_for
from extractor.formats.word_files import WORD_ENDINGS

TABLE_ENDINGS = (".syms", ".sym", ".isyms")
FIRST_ARC = re.compile(r"(?m)(?:\s*\d+[ \t]*\n)*\s*\d+[ \t]+\d+[ \t]+(\S+)([ \t]+\S+)?([ \t]+\S+)?[ \t]*$")
LABELLED_WORD = re.compile(r"(?m)^[^\t\n]*\S [^\t\n]*\t[^\t\n]+$")  # tokens apart, a tab, and a label
EPSILONS = ("<eps>", "<epsilon>", "@0@", "@_epsilon_symbol_@")
ESCAPES = {" ": "@_SPACE_@", "\t": "@_TAB_@"}  # as HFST writes them


def is_att(file: TextFile) -> bool:
    """With no other sign: it begins with an arc and has a lone final state, or it writes each token twice."""
    if file.ending == ".att" or (file.symbols is not None and file.head[:1].isdigit()):
        return True
    arc, labelled_word = FIRST_ARC.match(file.head), LABELLED_WORD.search(file.head)
    if file.ending in WORD_ENDINGS or arc is None or labelled_word:
        return False
    twice = arc[1] == (arc[2] or "").strip() != "1"
    return twice or any(re.search(r"(?m)^[ \t]*\d+[ \t]*$", piece) for piece in pieces_of(file.text))


def read_att(file: TextFile) -> Nfa:
    """With a symbol table, labels are its names, or else its numbers. Number 0 is the empty move."""
    nfa, arcs, name = Nfa(), [], file.name
    for number, line in numbered_lines(file.text):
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
        if not nfa.starts:
            nfa.starts.append(states[0])
        if weights and float(weights[0]) == float("inf"):  # the zero of the tropical semiring
            continue
        if is_arc:
            arcs.append((number, states[0], fields[2], states[1]))
        else:
            nfa.finals.add(states[0])
    if not nfa.starts:
        raise InputError(f"{name} has no arcs and no states. Save it again.")
    symbols = file.symbols or next(filter(Path.is_file, map(file.path.with_suffix, TABLE_ENDINGS)), None)
    table = {} if symbols is None else _symbol_table(symbols)
    tokens = {label: _token(label) if key != "0" else None for key, label in paced(table.items())}
    labels = {label for _, _, label, _ in paced(arcs)}
    if not labels <= tokens.keys() and all(map(str.isdigit, labels)):
        tokens = {key: tokens[label] for key, label in paced(table.items())}
    nfa.declared = list(filter(None, tokens.values()))
    for number, source, label, target in paced(arcs):
        if table and label not in tokens:
            raise InputError(f"{name}, line {number}: {label[:40]!r} is not in the symbol table {symbols}.")
        nfa.add(source, tokens[label] if table else _token(label), target)
    return nfa


def write_att(machine: Savable) -> str:
    table = table_for(machine, ".att")
    if not table.is_acceptor:
        raise InputError("An .att file holds an acceptor, and this is a Moore machine. Write .json, .dot or .jff.")
    labels, rows = _labels(table), enumerate(table.transitions)
    arcs = [f"{q}\t{to}\t{label}\t{label}\n" for q, row in rows for to, label in zip(row, labels)]
    return "".join([*arcs, *(f"{q}\n" for q, accepts in enumerate(table.outputs) if accepts)])


def write_symbols(machine: Savable) -> str:
    """The table that `fstcompile` needs beside the .att file."""
    labels = [EPSILONS[0], *_labels(table_for(machine, ".syms"))]
    return "".join(f"{label}\t{number}\n" for number, label in enumerate(labels))


ATT = MachineFormat(is_att, read_att, {".att": write_att, ".syms": write_symbols})


def _symbol_table(path: PathLike) -> dict[str, str]:
    table = {}
    for number, line in numbered_lines(read_text(path)):
        fields = line.strip().rsplit(None, 1)
        if fields and (len(fields) != 2 or not fields[1].isdigit()):
            raise InputError(
                f"{path}, line {number}: a symbol table has `symbol number` on each line, not {line.strip()[:40]!r}."
            )
        if fields:
            table[fields[1].lstrip("0") or "0"] = fields[0]
    return table


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _labels(table: Table) -> list[str]:
    labels = [token.translate(str.maketrans(ESCAPES)) for token in table.alphabet]
    for token, label in zip(table.alphabet, labels):
        if _token(label) != token or re.search(r"[\s\0]", label):
            raise InputError(f"An .att file cannot hold the token {token!r}. Write .json or .dot.")
    return labels


def _token(label: str) -> str | None:
    for plain, escaped in ESCAPES.items():
        label = label.replace(escaped, plain)
    return None if label.lower() in EPSILONS else label
