"""An acceptor, a Moore or a Mealy machine that someone else drew. Which it is must show in the labels, or be stated."""

import re
from collections import defaultdict
from collections.abc import Callable

from extractor.budget import paced
from extractor.errors import InputError
from extractor.formats.automata import Reading, acceptor_reading
from extractor.formats.dot.diagram import AALPY, PYFORMLANG, Arc, Diagram
from extractor.formats.dot.labels import lines_of, listed, split_at_slash, state_label, whole
from extractor.formats.dot.syntax import Edge, Html
from extractor.formats.dot.text import unescaped
from extractor.words import show_tokens

KINDS = ("acceptor", "moore", "mealy")
EPSILONS = {"ε", "ɛ", "ϵ"}
MAYBE_EPSILONS = {"λ", "eps", "epsilon", "<eps>", "<epsilon>"}
STATE_NAME = re.compile(r"[^\W\d]*[ _]?\d+|")
HAS_TWO_SIDES = re.compile(r"[^\s,<]\s*(/|->|→)\s*[^\s,>]")
LIKE_A_REGEX = re.compile(r"\w+( ?\| ?\w+)+|\[\w-\w\]")
PROBABILITY = re.compile(r"(.*:)?\s*([01](?:\.\d+)?|\d(?:\.\d+)?e-\d+)", re.DOTALL)
ROUNDING = 0.1  # by which rounded probabilities may miss a sum of 1


def read_finite(diagram: Diagram, format: str | None) -> Reading:
    kind = format if format in KINDS else _kind(diagram)
    drawn = f"in {diagram.writer}'s DOT" if diagram.writer else "in DOT"
    if kind == "mealy":
        arcs, remark = _mealy_arcs(diagram)
        return Reading(diagram.mealy(arcs), f"a Mealy machine {drawn}{remark}")
    arcs, remark = _one_or_many(diagram, lambda as_lists: _plain_arcs(diagram, as_lists))
    if kind == "moore":
        outputs = {state: _output(state_label(state, node)) for state, node in paced(diagram.states.items())}
        return Reading(diagram.moore(arcs, outputs), f"a Moore machine {drawn}{remark}")
    if empty := _empty_moves(diagram, arcs):
        remark += f", with {' and '.join(empty)} as the empty move"
    nfa = diagram.nfa(arcs, diagram.finals, empty)
    odd = None if diagram.writer else next(filter(LIKE_A_REGEX.fullmatch, paced(nfa.alphabet)), None)
    caveats = [f"The label {odd[:40]!r} is one token. For several, write a,b or a-c."] if odd else []
    return acceptor_reading(nfa, f"an acceptor {drawn}{remark}", caveats)


def _kind(diagram: Diagram) -> str:
    labels = [edge.attributes["label"] for edge in paced(diagram.edges)]
    if diagram.writer == PYFORMLANG:
        return "acceptor"
    if diagram.finals:
        if not diagram.writer and (odd := _with_two_sides(labels)):
            raise InputError(
                f"{diagram.name} has accepting states, and labels such as {odd[:40]!r} that look like "
                "outputs or moves of a stack. Give --format acceptor if they are tokens, or --format mealy."
            )
        return "acceptor"
    _refuse_probabilities(diagram)
    on_states = all(_shows_output(state_label(*state)) for state in paced(diagram.states.items()))
    on_edges = bool(labels) and all(_is_two_lines(label) or _has_slashes(label) for label in paced(labels))
    if on_states and on_edges and not all(node.get("shape") == "record" for node in paced(diagram.states.values())):
        raise InputError(
            f"{diagram.name} seems to have outputs both on its states and on its edges. Give --format moore or "
            "--format mealy."
        )
    if on_states or on_edges:
        return "moore" if on_states else "mealy"
    _require_blank_states(diagram)
    return "acceptor"


def _with_two_sides(labels: list[str]) -> str | None:
    """A token may have a slash, as </a> and GET/1 do. Seldom do all, and seldom has one an arrow or a spaced slash."""
    texts = [whole(label) for label in paced(dict.fromkeys(labels))]
    divided = [text for text in paced(texts) if HAS_TWO_SIDES.search(text)]
    return next((text for text in divided if len(divided) == len(texts) or re.search("→|->| / ", text)), None)


def _refuse_probabilities(diagram: Diagram) -> None:
    """AALpy writes `p` in a Markov chain, `input:p` in a decision process, and `input/output:p` in a Mealy machine."""
    sums: dict[tuple[str, str], float] = defaultdict(float)
    matches = []
    for edge in paced(diagram.edges):
        if not (match := PROBABILITY.fullmatch(edge.attributes["label"])):
            return
        sums[edge.source, (match[1] or "").partition("/")[0]] += float(match[2])
        matches.append(match)
    are_bits = all(match[0] in ("0", "1") for match in paced(matches))
    if not are_bits and all(abs(total - 1) <= ROUNDING for total in paced(sums.values())):
        inputs = matches[0][1]
        kind = "chain" if not inputs else "decision process"
        model = "stochastic Mealy machine" if inputs and "/" in inputs else f"Markov {kind}"
        raise InputError(
            f"{diagram.name} is a {model}, with labels such as {matches[0][0][:40]!r}. A word has no one output in "
            "it, so it is not read. If these are no probabilities, give --format acceptor, moore or mealy."
        )


def _require_blank_states(diagram: Diagram) -> None:
    """With no accepting state it is the empty language, unless it says something in a way that is not known here."""
    problem = ""
    looks = {
        tuple(node.get(key) for key in ("shape", "color", "fillcolor", "style")) for node in diagram.states.values()
    }
    slashed = [edge for edge in paced(diagram.edges) if _has_slashes(edge.attributes["label"])]
    if len(looks) > 1 and not any(node.get("shape") == "hexagon" for node in diagram.states.values()):
        problem = "its states differ in shape or colour"
    if slashed and not diagram.writer:
        problem = f"only some edges, such as that on line {slashed[0].line}, have an output"
    for state, node in paced(diagram.states.items()):
        label = whole(state_label(state, node))
        if label != state and not STATE_NAME.fullmatch(label) and node.get("shape") != "hexagon":
            problem = f"the label {label[:40]!r} of a state may hold an output"
    if problem:
        raise InputError(
            f"{diagram.name}: no state accepts, and {problem}. Mark those that accept with shape=doublecircle, or "
            "give --format moore or mealy. With --format acceptor it is the empty language."
        )


def _shows_output(label: str) -> bool:
    return bool(re.search("[|/]", whole(label)))


def _output(label: str) -> str:
    """What follows the name in `name|output` or `name / output`, or on a second line; or else the whole label."""
    text = "\n".join(lines_of(label))
    if text.startswith("{") and text.endswith("}"):  # a record, stacked
        text = text[1:-1]
    return unescaped(re.split(r"[|/\n]", text, maxsplit=1)[-1].strip())


def _is_two_lines(label: str) -> bool:
    """As in `<a | b<br/>output>`."""
    return isinstance(label, Html) and len(lines := lines_of(label)) == 2 and not split_at_slash(lines[0])


def _has_slashes(label: str) -> bool:
    lines = lines_of(label)
    return bool(lines) and all(map(split_at_slash, lines))


def _one_or_many(diagram: Diagram, read: Callable[[bool], list[Arc]]) -> tuple[list[Arc], str]:
    """A tool draws an edge for each token, where a person lists several on one. A tool's file has been edited if only
    lists give each state all its edges."""
    single, lists = read(False), read(True)
    if single == lists:
        return single, ""
    if diagram.is_stated or diagram.writer == PYFORMLANG:
        return single, ", with one token on each edge"
    if diagram.writer and (diagram.is_complete(single) or not diagram.is_complete(lists)):
        return single, ", with one token on each edge"
    return lists, f", with labels as lists of tokens ({show_tokens(dict.fromkeys(arc.token for arc in lists), 6)})"


def _plain_arcs(diagram: Diagram, as_lists: bool) -> list[Arc]:
    def tokens_in(label: str) -> list[str]:
        if diagram.writer == PYFORMLANG and isinstance(label, Html):  # it does not quote a token such as <a>
            return [f"<{label}>"]
        tokens = [token for line in lines_of(label) for token in listed(line.rstrip(",") or line)] if as_lists else []
        return tokens or [whole(label)]

    return [Arc(edge, token) for edge in paced(diagram.edges) for token in tokens_in(edge.attributes["label"])]


def _mealy_arcs(diagram: Diagram) -> tuple[list[Arc], str]:
    # LearnLib has spaces around the slash, so its inputs may have slashes of their own.
    lines = (line for edge in paced(diagram.edges) for line in lines_of(edge.attributes["label"]))
    slash = " / " if diagram.writer != AALPY and all(" / " in line for line in lines) else "/"

    def arcs_of(edge: Edge, as_lists: bool) -> list[Arc]:
        label, arcs = edge.attributes["label"], []
        if _is_two_lines(label):
            inputs, output = lines_of(label)
            return [Arc(edge, unescaped(token.strip()), unescaped(output)) for token in inputs.split(" | ")]
        for line in lines_of(label) or (label,):
            if not (sides := split_at_slash(line, slash)):
                raise diagram.error(edge, f"{line[:40]!r} has no output. Label each edge input/output.")
            tokens = listed(sides[0]) if as_lists else (unescaped(sides[0]),)
            arcs += [Arc(edge, token, unescaped(sides[1])) for token in tokens]
        return arcs

    return _one_or_many(diagram, lambda lists: [arc for edge in paced(diagram.edges) for arc in arcs_of(edge, lists)])


def _empty_moves(diagram: Diagram, arcs: list[Arc]) -> list[str]:
    """A sign for the empty move is a token if it is needed to complete a DFA, but for ε in a person's drawing."""
    signs = EPSILONS | MAYBE_EPSILONS
    if diagram.writer == PYFORMLANG:
        signs = {"ɛ"}
    elif diagram.is_stated:
        signs = set()
    elif diagram.is_complete(arcs):
        signs = set() if diagram.writer else EPSILONS
    return sorted(signs.intersection(arc.token for arc in paced(arcs)))
