"""A parser for the whole DOT grammar. pydot's takes 3 ms for each edge, and pygraphviz is 110 MB."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from extractor.budget import paced
from extractor.errors import InputError

Attributes = dict[str, str]
MAX_NESTING = 100  # well within Python's limit on recursion
LEXEME = re.compile(
    r"""(?P<skip>\s+|//[^\n]*|/\*.*?\*/|\#[^\n]*)
      | (?P<name>[^\W\d][\w\x80-\U0010ffff]*|[\x80-\U0010ffff][\w\x80-\U0010ffff]*|-?(?:\.\d+|\d+(?:\.\d*)?)\w*)
      | "(?P<string>(?:[^"\\]|\\.)*+)"
      | (?P<mark>->|--|[{}\[\];,=:+<])""",
    re.VERBOSE | re.DOTALL,
)
KEYWORDS = ("strict", "graph", "digraph", "subgraph", "node", "edge")


class Html(str):
    """A string that was written between < and >."""


class Edge(NamedTuple):
    source: str
    target: str
    attributes: Attributes
    line: int


@dataclass
class DotGraph:
    name: str = ""
    attributes: Attributes = field(default_factory=dict)
    nodes: dict[str, Attributes] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)
    merged: int = 0  # edges of a strict graph that only changed an earlier one


def parse_dot(text: str, name: str) -> DotGraph:
    return _Parser(text, name).whole()


class _Parser:
    def __init__(self, text: str, name: str) -> None:
        self.name, self.graph, self.line = name, DotGraph(), 1
        self.runaway = 0  # the line of the last string that ran on to another line, the usual cause of trouble
        self.between: dict[tuple[str, str], Edge] | None = None  # in a strict graph, the one edge for each pair
        self.lexemes = self.scan(text)
        self.kind, self.text = next(self.lexemes)

    def fail(self, cause: str) -> NoReturn:
        if self.runaway:
            self.line, cause = self.runaway, "a quotation mark on this line is not closed"
        raise InputError(f"{self.name}, line {self.line}: this is not valid DOT: {cause}.")

    def scan(self, text: str) -> Iterator[tuple[str, str]]:
        at = 0
        for _ in paced(itertools.count()):
            if at >= len(text):
                break
            match = LEXEME.match(text, at)
            if not match:
                self.fail("a quotation mark is not closed" if text[at] == '"' else f"unexpected {text[at]!r}")
            end, kind = match.end(), match.lastgroup
            if match[0] == "<":
                end = self.html_end(text, at)
                yield "id", Html(text[at + 1 : end - 1])
            elif kind == "string":
                if re.search(r"[^\\]\n", match[0]) and not self.runaway and text[end : end + 1] not in " \n],;":
                    self.runaway = self.line
                yield "id", re.sub(r"\\(.)", _in_string, match["string"], flags=re.DOTALL)
            elif kind == "name":
                yield match[0].lower() if match[0].lower() in KEYWORDS else "id", match[0]
            elif kind == "mark":
                yield match[0], match[0]
            self.line += text.count("\n", at, end)
            at = end
        self.line -= text.endswith("\n")
        yield from itertools.repeat(("end", "the end of the file"))

    def html_end(self, text: str, start: int) -> int:
        depth = 0
        for bracket in paced(re.compile("[<>]").finditer(text, start)):
            depth += 1 if bracket[0] == "<" else -1
            if not depth:
                return bracket.end()
        return self.fail("a < is not closed")

    def take(self, *kinds: str) -> bool:
        found = self.kind in kinds
        if found:
            self.kind, self.text = next(self.lexemes)
        return found

    def expect(self, kind: str) -> str:
        text = self.text
        if not self.take(kind):
            self.fail(f"expected {'a name' if kind == 'id' else kind}, found {text[:40]}")
        return text

    def identifier(self) -> str:
        text = self.expect("id")
        while self.take("+"):
            text += self.expect("id")
        return text

    def whole(self) -> DotGraph:
        if self.take("strict"):
            self.between = {}
        self.expect("digraph")
        if self.kind == "id":
            self.graph.name = self.identifier()
        self.block({"graph": self.graph.attributes, "node": {}, "edge": {}}, 0)
        if self.kind != "end":
            self.fail("there is more after the graph's closing brace. Keep one graph in the file")
        return self.graph

    def block(self, defaults: dict[str, Attributes], depth: int) -> list[str]:
        """The statements between braces. Gives the nodes that they name."""
        if depth > MAX_NESTING:
            self.fail(f"subgraphs nest more than {MAX_NESTING} deep")
        self.expect("{")
        named: list[str] = []
        while not self.take("}"):
            if (kind := self.kind) in defaults:
                self.take(kind)
                defaults[kind].update(self.attributes())
            elif not self.take(";"):
                named += self.statement(defaults, depth)
        return list(dict.fromkeys(paced(named)))

    def statement(self, defaults: dict[str, Attributes], depth: int) -> list[str]:
        line = self.line
        first = self.identifier() if self.kind == "id" else None
        if first is not None and self.take("="):
            defaults["graph"][first] = self.identifier()
            return []
        groups = [self.endpoints(defaults, depth, first)]
        while self.take("->"):
            groups.append(self.endpoints(defaults, depth, None))
        attributes = self.attributes()
        if len(groups) == 1:
            for node in paced(groups[0]):
                self.graph.nodes[node].update(attributes)
        for sources, targets in itertools.pairwise(groups):
            for source, target in paced(itertools.product(sources, targets)):
                self.add(Edge(source, target, defaults["edge"] | attributes, line), attributes)
        return [node for group in groups for node in group]

    def add(self, edge: Edge, stated: Attributes) -> None:
        first = edge if self.between is None else self.between.setdefault((edge.source, edge.target), edge)
        if first is edge:
            self.graph.edges.append(edge)
        else:
            first.attributes.update(stated)
            self.graph.merged += 1

    def endpoints(self, defaults: dict[str, Attributes], depth: int, first: str | None) -> list[str]:
        if first is None and self.kind in ("subgraph", "{"):
            if self.take("subgraph"):
                self.take("id")
            return self.block({kind: dict(values) for kind, values in defaults.items()}, depth + 1)
        nodes: list[str] = []
        while not nodes or self.take(","):
            nodes.append(self.identifier() if nodes or first is None else first)
            self.graph.nodes.setdefault(nodes[-1], dict(defaults["node"]))
            while self.take(":"):
                self.identifier()
        return nodes

    def attributes(self) -> Attributes:
        found = {}
        while self.take("["):
            while not self.take("]"):
                key = self.identifier()
                self.expect("=")
                found[key] = self.identifier()
                self.take(",", ";")
        return found


def _in_string(escape: re.Match[str]) -> str:
    return {'"': '"', "\n": ""}.get(escape[1], escape[0])
