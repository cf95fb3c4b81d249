"""A machine as a file that JFLAP runs, and that reads back as the same machine."""

import itertools
import json
import logging
import math
import re
from collections.abc import Iterable, Sequence

from extractor.errors import InputError
from extractor.formats.automata import Pda, Savable, Table
from extractor.labels import label_to_json, show_output

OURS = "extractor-version"  # on the root, it says that each `read` is one token, however long
VERSIONS = ("1", "2")  # the second has pushdown automata and BRACKET. A file has the least that will do
BRACKET = "[[-[]"  # in a finite automaton, JFLAP takes every [ for the start of a range. This one holds only [
BOTTOM = "Z"  # with which JFLAP's stack starts
MARGIN, SPACING = 80, 140  # of the grid of states, in JFLAP's pixels
NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")

log = logging.getLogger(__name__)


def write_jff(machine: Savable) -> str:
    if table := machine.as_table():
        return _finite(table)
    if pda := machine.as_pda():
        return _pushdown(pda)
    raise InputError(
        f"A .jff file holds a DFA, a Moore machine, or an acceptor with a stack or one counter, and not this "
        f"{machine.summary()}. Write .json."
    )


def _finite(table: Table) -> str:
    from xml.sax.saxutils import quoteattr  # slow to import

    states, transitions, has_bracket = [], [], table.is_acceptor and "[" in table.alphabet
    reads = [BRACKET if has_bracket and token == "[" else token for token in table.alphabet]
    if has_bracket and BRACKET in table.alphabet:
        raise InputError(f"A .jff file cannot hold both the tokens [ and {BRACKET}. Write .json or .dot.")
    _warn_of_tokens(table.alphabet, has_ranges=table.is_acceptor)
    for output in table.outputs:
        if table.is_acceptor:
            states.append(("", "<final/>" if output else ""))
        else:
            value = quoteattr(json.dumps(label_to_json(output)))
            states.append((f" value={value}", _tag("output", show_output(output))))
    labels = [_tag("read", read) for read in reads]
    # On loading, JFLAP gives each state the output of the transitions that enter it.
    said = ["" if table.is_acceptor else _tag("transout", show_output(output)) for output in table.outputs]
    for source, row in enumerate(table.transitions):
        transitions += [(source, target, label + said[target]) for target, label in zip(row, labels)]
    return _document("fa" if table.is_acceptor else "moore", VERSIONS[has_bracket], states, transitions)


def _pushdown(pda: Pda) -> str:
    _warn_of_tokens(pda.alphabet, has_ranges=False)
    states = dict.fromkeys([pda.start, *(state for move in pda.moves for state in (move.source, move.target))])
    numbers = {state: number for number, state in enumerate(states)}
    symbols = dict.fromkeys([*pda.stack, *(symbol for move in pda.moves for symbol in (*move.pop, *move.push))])
    letters = (letter for letter in map(chr, itertools.count(ord("A"))) if letter.isalpha() and letter != BOTTOM)
    names = dict(zip(symbols, itertools.chain(BOTTOM, letters)))
    transitions = []
    for source, token, pop, push, target in pda.moves:
        popped, pushed = ("".join(names[symbol] for symbol in reversed(part)) for part in (pop, push))
        label = _tag("read", token or "") + _tag("pop", popped) + _tag("push", pushed)
        transitions.append((numbers[source], numbers[target], label))
    marks = [("", "<final/>" if state in pda.finals else "") for state in states]
    return _document("pda", VERSIONS[1], marks, transitions)


def _warn_of_tokens(tokens: Sequence[str], has_ranges: bool) -> None:
    """JFLAP matches a label against the start of the rest of the word, as text."""
    ordered = sorted(tokens)
    if odd := next((token for token in tokens if has_ranges and "[" in token and token != "["), None):
        log.warning(f"JFLAP takes the [ in the token {odd!r} for a range, so it can show this file but not run it.")
    elif pair := next(((a, b) for a, b in itertools.pairwise(ordered) if b.startswith(a)), None):
        log.warning(
            f"JFLAP reads a word as text, so it cannot tell the token {pair[0]!r} from the start of {pair[1]!r}."
        )


def _tag(name: str, text: str) -> str:
    from xml.sax.saxutils import escape

    if NOT_IN_XML.search(text):
        raise InputError(f"XML cannot hold {text!r}, so this machine has no .jff. Write .json or .dot.")
    escaped = escape(text, {"\r": "&#13;"})
    return f"<{name}>{escaped}</{name}>"


def _document(
    kind: str, version: str, states: Sequence[tuple[str, str]], transitions: Iterable[tuple[int, int, str]]
) -> str:
    """Each state is its further attributes and elements. State 0 starts."""
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', f'<structure {OURS}="{version}">', f"<type>{kind}</type>"]
    lines.append("<automaton>")
    for q, (attributes, marks) in enumerate(states):
        y, x = (MARGIN + SPACING * place for place in divmod(q, math.isqrt(len(states) - 1) + 1))
        initial = "<initial/>" if q == 0 else ""
        lines.append(f'<state id="{q}" name="s{q}"{attributes}><x>{x}</x><y>{y}</y>{initial}{marks}</state>')
    lines += [f"<transition><from>{q}</from><to>{to}</to>{label}</transition>" for q, to, label in transitions]
    return "\n".join([*lines, "</automaton>", "</structure>\n"])
