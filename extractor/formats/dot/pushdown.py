"""Pushdown automata in DOT: AALpy's visibly pushdown ones, and pyformlang's."""

import json
import re

from extractor.budget import paced
from extractor.errors import InputError, tolerating
from extractor.formats.automata import Pda, PdaMove, Reading, either_acceptance
from extractor.formats.dot.diagram import AALPY, LEARNLIB, PYFORMLANG, Diagram
from extractor.formats.dot.labels import whole
from extractor.formats.dot.syntax import Edge

CALL_OR_RETURN = re.compile(r"(?>(.+?) / )(push|pop)\((.*)\)")
SINGLE_ENTRY_RETURN = re.compile(
    r"""(?>(.+?) / )\((['"]?)([^,'"]++)\2, (['"]?)(.+)\4\)"""
)  # it pops a state and a call
LEARNLIB_RETURN = re.compile(r"/\(L\d+,")
PYFORMLANG_STACK = "INITIAL_STACK_HIDDEN"


def read_pushdown(diagram: Diagram, format: str | None) -> Reading | None:
    """None if it has no stack."""
    labels = {whole(edge.attributes["label"]) for edge in paced(diagram.edges)}
    if diagram.writer == PYFORMLANG:
        has_two_sides = all(" -> " in label and label.endswith("]") for label in paced(labels))
        return _pyformlang(diagram, format) if labels and has_two_sides else None
    if diagram.writer == LEARNLIB:
        has_procedures = any(edge.attributes.get("style") == "bold" for edge in paced(diagram.edges))
        if has_procedures or (diagram.finals and any(map(LEARNLIB_RETURN.search, paced(labels)))):
            raise InputError(
                f"{diagram.name} is a procedural or visibly pushdown automaton of LearnLib's, which is not read. If "
                "it is a finite one, give --format acceptor, moore or mealy."
            )
    if not diagram.finals and diagram.writer != AALPY:  # a Mealy machine may well say push(1)
        return None
    if any(map(CALL_OR_RETURN.fullmatch, paced(labels))):
        moves = [_visible_move(edge) for edge in paced(diagram.edges)]
        return _visibly_pushdown(diagram, moves, "a visibly pushdown automaton")
    if any(map(SINGLE_ENTRY_RETURN.fullmatch, paced(labels))):
        return _visibly_pushdown(diagram, _single_entry_moves(diagram), "a single-entry visibly pushdown automaton")
    return None


def _visibly_pushdown(diagram: Diagram, moves: list[PdaMove], kind: str) -> Reading:
    pda = Pda(_only_start(diagram), (), moves, diagram.finals, accepts_only_empty=True)
    return Reading(pda, f"{kind} in AALpy's DOT, which accepts in a final state with an empty stack")


def _visible_move(edge: Edge) -> PdaMove:
    label = whole(edge.attributes["label"])
    match = CALL_OR_RETURN.fullmatch(label)
    if not match:
        return PdaMove(edge.source, label, (), (), edge.target)
    token, action, symbol = match.groups()
    pop, push = ((symbol,), ()) if action == "pop" else ((), (symbol,))
    return PdaMove(edge.source, token, pop, push, edge.target)


def _single_entry_moves(diagram: Diagram) -> list[PdaMove]:
    """Calls are not drawn. Each pushes the state and itself, and goes to the start."""
    moves: list[PdaMove] = []
    calls: dict[str, None] = {}
    for edge in paced(diagram.edges):
        label = whole(edge.attributes["label"])
        if match := SINGLE_ENTRY_RETURN.fullmatch(label):
            moves.append(PdaMove(edge.source, match[1], ((match[3], match[5]),), (), edge.target))
            calls[match[5]] = None
        else:
            moves.append(PdaMove(edge.source, label, (), (), edge.target))
    start = diagram.starts[0]
    return [PdaMove(q, call, (), ((q, call),), start) for q in paced(diagram.states) for call in calls] + moves


def _pyformlang(diagram: Diagram, format: str | None) -> Reading:
    if PYFORMLANG_STACK not in diagram.graph.nodes:
        raise InputError(
            f"{diagram.name} is a transducer of pyformlang's, or a PDA with no start symbol on its stack. Give a "
            "finite automaton, or a PDA that has one."
        )
    moves, first = [], diagram.graph.nodes[PYFORMLANG_STACK].get("label", "").strip('"')
    with tolerating(ValueError):  # it is JSON, whose quotes pydot takes for its own
        first = json.loads(f'"{first}"')
    for edge in paced(diagram.edges):
        try:
            token, _, rest = edge.attributes["label"].partition(" -> ")
            top, _, pushed = rest.partition(" / ")
            read, popped = str(json.loads(token)), str(json.loads(top))
            push = tuple(str(symbol) for symbol in reversed(json.loads(pushed)) if symbol != "epsilon")
        except (ValueError, TypeError, RecursionError):
            raise diagram.error(edge, 'expected a move such as `"a" -> "Z" / ["A", "Z"]`.') from None
        moves.append(PdaMove(edge.source, None if read == "epsilon" else read, (popped,), push, edge.target))
    pda = Pda(_only_start(diagram), (first,), moves, diagram.finals)
    return either_acceptance(pda, diagram.states, "a pushdown automaton in pyformlang's DOT", format)


def _only_start(diagram: Diagram) -> str:
    if len(diagram.starts) > 1:
        raise InputError(f"{diagram.name} has {len(diagram.starts)} start states. A pushdown automaton needs just one.")
    return diagram.starts[0]
