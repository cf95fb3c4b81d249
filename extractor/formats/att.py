"""An acceptor in OpenFst's text format: `source target input [output] [weight]`, or `final [weight]`."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from extractor.budget import paced
from extractor.errors import InputError
from extractor.files import PathLike, is_file, numbered_lines, pieces_of, read_text
from extractor.formats.automata import (
    MachineFormat,
    Nfa,
    Reading,
    Savable,
    Table,
    TextFile,
    Transducer,
    acceptor_reading,
    table_for,
)
from extractor.formats.word_files import WORD_ENDINGS

TABLE_ENDINGS = (".syms", ".sym", ".isyms")
FIRST_ARC = re.compile(r"(?m)(?:\s*\d+[ \t]*\n)*\s*\d+[ \t]+\d+[ \t]+(\S+)([ \t]+\S+)?([ \t]+\S+)?[ \t]*$")
# Tokens apart, and a label that a tab parts from them, at either end.
LABELLED_WORD = re.compile(r"(?m)^[^\t\n]*\S [^\t\n]*\t[^\t\n]+$|^\S+\t[^\t\n]*\S \S[^\t\n]*$")
EPSILONS = ("<eps>", "<epsilon>", "@0@", "@_epsilon_symbol_@")
ESCAPES = {" ": "@_SPACE_@", "\t": "@_TAB_@"}  # as HFST writes them


class Line(NamedTuple):
    """An arc, or a final state."""

    number: int
    fields: list[str]

    @property
    def source(self) -> str:
        return self.fields[0].lstrip("0")

    @property
    def target(self) -> str:
        return self.fields[1].lstrip("0")

    @property
    def writes_other(self) -> bool:
        """Whether it has a fourth field that does not just repeat the token."""
        return len(self.fields) > 3 and self.fields[3] != self.fields[2]


def is_att(file: TextFile) -> bool:
    """With no other sign: it begins with an arc and has a lone final state, or it writes each token twice."""
    if file.ending == ".att" or (file.symbols is not None and file.head[:1].isdigit()):
        return True
    arc, labelled_word = FIRST_ARC.match(file.head), LABELLED_WORD.search(file.head)
    if file.ending in WORD_ENDINGS or arc is None or labelled_word:
        return False
    twice = arc[1] == (arc[2] or "").strip() != "1"
    return twice or any(re.search(r"(?m)^[ \t]*\d+[ \t]*$", piece) for piece in pieces_of(file.text))


def read_att(file: TextFile) -> Reading:
    """With a symbol table, labels are its names, or else its numbers. Number 0 is the empty move."""
    lines = list(_lines(file))
    if not lines:
        raise InputError(f"{file.name} has no arcs and no states. Save it again.")
    arcs = [line for line in paced(lines) if len(line.fields) > 2]
    tokens, remark = _tokens(file, arcs)
    if file.format == "mealy":
        return Reading(_mealy(file, lines[0].source, arcs, tokens), f"a Mealy machine in OpenFst's text{remark}")
    _require_acceptor(file, arcs)
    nfa = Nfa([lines[0].source], declared=list(filter(None, tokens.values())))
    for line in paced(lines):
        if len(line.fields) > 2:
            if _is_there(file, line, 3 if len(line.fields) == 4 and line.writes_other else 4):
                nfa.add(line.source, tokens[line.fields[2]], line.target)
        elif _is_there(file, line, 1):
            nfa.finals.add(line.source)
        else:
            nfa.finals.discard(line.source)
    return acceptor_reading(nfa, f"an acceptor in OpenFst's text{remark}")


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


ATT = MachineFormat(is_att, read_att, {".att": write_att, ".syms": write_symbols}, ("acceptor", "mealy"))


def _lines(file: TextFile) -> Iterator[Line]:
    for number, line in numbered_lines(file.text):
        fields = line.strip().split("\t") if line.strip().count("\t") >= 2 else line.split()
        fields = [field.strip() for field in fields if field.strip()]
        states, weights = (fields[:2], fields[4:]) if len(fields) > 2 else (fields[:1], fields[1:])
        if len(fields) > 5 or not all(map(_is_whole, states)) or not all(map(_is_number, weights)):
            raise InputError(
                f"{file.name}, line {number}: expected `source target token` or a final state, with states as "
                f"numbers, and found {line.strip()[:40]!r}."
            )
        if fields:
            yield Line(number, fields)


def _tokens(file: TextFile, arcs: list[Line]) -> tuple[dict[str, str | None], str]:
    """The token for each label, and a remark on where they come from."""
    labels = dict.fromkeys(arc.fields[2] for arc in paced(arcs))
    symbols = file.symbols or next(filter(is_file, map(file.path.with_suffix, TABLE_ENDINGS)), None)
    table = {} if symbols is None else _symbol_table(symbols)
    if not table:
        remark = ", with no symbol table, so that 0 is a token" if "0" in labels else ""
        return {label: _token(label) for label in paced(labels)}, remark
    tokens = {label: _token(label) if key != "0" else None for key, label in paced(table.items())}
    if not labels.keys() <= tokens.keys() and all(map(str.isdigit, labels)):
        tokens = {key: tokens[label] for key, label in paced(table.items())}
    for arc in paced(arcs):
        if arc.fields[2] not in tokens:
            raise InputError(
                f"{file.name}, line {arc.number}: {arc.fields[2][:40]!r} is not in the symbol table {symbols}."
            )
    return tokens, f", with the symbol table {symbols}"


def _require_acceptor(file: TextFile, arcs: list[Line]) -> None:
    """A fourth field is an acceptor's weight or a transducer's output, and only the other arcs can tell which."""
    others = [arc for arc in paced(arcs) if arc.writes_other]
    if not others:
        return
    writer = next((arc for arc in paced(others) if len(arc.fields) == 5 or not _is_number(arc.fields[3])), None)
    has_weights = any(len(arc.fields) == 3 for arc in paced(arcs)) or file.format == "acceptor"
    if not writer and (has_weights or not all(_is_whole(arc.fields[3]) for arc in paced(others))):
        return
    number, (_, _, read, written, *_) = writer or others[0]
    arc = f"{file.name}, line {number}: the arc reads {read[:20]!r}"
    if writer or any(len(arc.fields) == 5 for arc in paced(arcs)):
        raise InputError(
            f"{arc} and writes {written[:20]!r}, so this is a transducer. Give --format mealy, or make it an "
            "acceptor with `fstproject`."
        )
    raise InputError(
        f"{arc}, and {written[:20]} is its weight or its output. Give --format acceptor to pass over that field, or "
        "--format mealy."
    )


def _is_there(file: TextFile, line: Line, weight_at: int) -> bool:
    """Infinity is the zero of the tropical and the log semiring."""
    weight = float(line.fields[weight_at]) if weight_at < len(line.fields) else 0.0
    if math.isnan(weight) or weight == -math.inf:
        raise InputError(f"{file.name}, line {line.number}: {weight} is no weight. Write a number, or Infinity.")
    return weight != math.inf


def _mealy(file: TextFile, start: str, arcs: list[Line], tokens: dict[str, str | None]) -> Transducer:
    """Final states are passed over."""
    transducer = Transducer((start, None), {})
    for arc in paced(arcs):
        if not _is_there(file, arc, 4):
            continue
        token, after = tokens[arc.fields[2]], (arc.target, _token(arc.fields[3]) if arc.fields[3:] else None)
        if token is None or len(arc.fields) < 4 or transducer.moves.setdefault((arc.source, token), after) != after:
            raise InputError(
                f"{file.name}, line {arc.number}: a Mealy machine has an output on each arc, and is deterministic, "
                "with no empty move."
            )
    return transducer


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


def _is_whole(text: str) -> bool:
    return text.isascii() and text.isdigit()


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
