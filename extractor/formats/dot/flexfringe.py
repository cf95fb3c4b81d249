"""FlexFringe's DOT. It marks no state as accepting, but counts the words of each type that end there."""

import re
from collections.abc import Hashable

from extractor.budget import paced
from extractor.errors import InputError
from extractor.formats.automata import Reading, acceptor_reading
from extractor.formats.dot.diagram import Arc, Diagram
from extractor.formats.dot.labels import lines_of
from extractor.formats.dot.text import unescaped
from extractor.words import counted

# As in `3 #12 fin: 1:9 , 0:1 , path: 1:2 ,`.
ENDINGS = re.compile(r"-?\d+:? ?#\d+\s+fin:(.*?)(path:|$)")
ACCEPTED, REJECTED = "1", {"0", "-1"}


def is_flexfringe(diagram: Diagram) -> bool:
    return _endings(diagram, diagram.starts[0]) is not None


def read_flexfringe(diagram: Diagram, format: str | None) -> Reading:
    arcs = []
    for edge in paced(diagram.edges):
        text = " ".join(lines_of(edge.attributes["label"]))
        token, *rest = text.split() or [""]
        if not token or not all(map(str.isdigit, rest)):
            raise diagram.error(edge, f"FlexFringe's edge {text[:40]!r} tests more than a token, and is not read.")
        if rest and format not in ("acceptor", "moore"):
            raise diagram.error(
                edge,
                "this is a probabilistic automaton of FlexFringe's, with counts on its edges. Give --format acceptor "
                "for the words of type 1, or --format moore for each word's type.",
            )
        arcs.append(Arc(edge, unescaped(token)))
    types = {state: _commonest(diagram, state) for state in paced(diagram.states)}
    unknown = counted(sum(found is None for found in types.values()), "state")
    remark = f", in which {unknown} that no word ended in {{}}" if None in types.values() else ""
    if format == "moore" or (format != "acceptor" and not set(types.values()) <= {ACCEPTED, None, *REJECTED}):
        dialect = "a Moore machine of types in FlexFringe's DOT" + remark.format("will give no output")
        return Reading(diagram.moore(arcs, types), dialect)
    finals: set[Hashable] = {state for state, found in paced(types.items()) if found == ACCEPTED}
    dialect = "an acceptor of type 1 in FlexFringe's DOT" + remark.format("will reject")
    return acceptor_reading(diagram.nfa(arcs, finals), dialect)


def _endings(diagram: Diagram, state: str) -> dict[str, int] | None:
    match = ENDINGS.match(" ".join(lines_of(diagram.states[state].get("label", ""))))
    if not match:
        return None
    pairs = (part.strip().rpartition(":") for part in match[1].split(" ,"))
    return {name: int(count) for name, _, count in pairs if re.fullmatch("[1-9][0-9]{0,17}", count)}


def _commonest(diagram: Diagram, state: str) -> str | None:
    """FlexFringe predicts that type."""
    counts = _endings(diagram, state) or {}
    ranked = sorted(counts, key=counts.__getitem__, reverse=True)
    if len(ranked) > 1 and counts[ranked[0]] == counts[ranked[1]]:
        raise InputError(
            f"{diagram.name}: as many words of type {ranked[0][:20]} as of type {ranked[1][:20]} end in state "
            f"{state[:20]}, so it has no one output. Learn with a heuristic that keeps types apart, such as EDSM."
        )
    return ranked[0] if ranked else None
