"""A small context-free grammar, and how it is shown."""

from __future__ import annotations

import html
import itertools
import json
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from extractor.budget import keep_time, paced
from extractor.errors import InputError

Body = tuple[str | int, ...]  # tokens, and the numbers of nonterminals
Rules = dict[int, list[Body]]  # the start is 0
NAMES, MARKS = "SABCDEFGHJKLMNPQRTUVWXYZ", ("|", "ε", "→")
MOST_INLINED = 300  # nonterminals. It bounds time
LONGEST_COPIED = 4  # a longer rule keeps its name, or a grammar could grow as long as its words


@dataclass(frozen=True, repr=False)
class Grammar:
    """`rules` has the alternatives of each nonterminal, and `start` comes first. No nonterminal is named as a token is.

    Each word of the language has one derivation.
    """

    start: str
    rules: dict[str, tuple[tuple[str, ...], ...]]

    @classmethod
    def of(cls, rules: Rules, alphabet: Sequence[str]) -> Grammar:
        rules = _simplified(rules)
        endless = (letter + str(n or "") for n in itertools.count() for letter in NAMES)
        names: dict[Hashable, str] = dict(zip(rules, (name for name in endless if name not in alphabet)))
        place: dict[Hashable, int] = {symbol: i for i, symbol in enumerate([*alphabet, *rules])}

        def written(bodies: list[Body]) -> tuple[tuple[str, ...], ...]:
            ordered = sorted(bodies, key=lambda body: (len(body), [place[symbol] for symbol in body]))
            return tuple(tuple(names.get(symbol, str(symbol)) for symbol in body) for body in ordered)

        return cls(names[0], {names[head]: written(bodies) for head, bodies in rules.items()})

    def to_nltk(self) -> str:
        """The text that `nltk.CFG.fromstring` reads."""
        lines = []
        for head, bodies in self.rules.items():
            texts = (" ".join(s if s in self.rules else _nltk_terminal(s) for s in body) for body in bodies)
            lines.append(f"{head} -> {' | '.join(texts) if bodies else head}".rstrip())  # NLTK needs a rule
        return "\n".join(lines) + "\n"

    def __repr__(self) -> str:
        lines = []
        for head, bodies in self.rules.items():
            texts = (" ".join(map(_shown, body)) or "ε" for body in bodies)
            lines.append(f"{head} → {' | '.join(texts)}" if bodies else f"{head} has no rule: the language is empty")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def _shown(symbol: str) -> str:
    is_plain = symbol.isprintable() and " " not in symbol and symbol not in MARKS
    return symbol if is_plain else json.dumps(symbol, ensure_ascii=False)


def _nltk_terminal(token: str) -> str:
    quote = '"' if "'" in token else "'"
    if quote in token or "\n" in token:
        raise InputError(f"NLTK's format cannot hold the token {token!r}. Use grammar.rules, or rename the token.")
    return quote + token + quote


def _simplified(rules: Rules) -> Rules:
    """Each step keeps the language, and the number of derivations of each word."""
    rules, size = _reachable(_productive(rules)), 0
    while size != len(rules):
        size = len(rules)
        rules = _merged(rules)
        if len(rules) <= MOST_INLINED:
            rules = _reachable(_inlined(rules))
    return rules


def _nonterminals(bodies: Sequence[Body]) -> Iterator[int]:
    return (symbol for body in bodies for symbol in body if isinstance(symbol, int))


def _productive(rules: Rules) -> Rules:
    """Without the rules from which no word can be derived."""
    done: set[int] = set()
    size = -1
    while size < len(done):
        size = len(done)
        for head, bodies in paced(reversed(rules.items())):
            if head not in done and any(done.issuperset(_nonterminals([body])) for body in bodies):
                done.add(head)
    return {head: [b for b in bodies if done.issuperset(_nonterminals([b]))] for head, bodies in rules.items()}


def _reachable(rules: Rules) -> Rules:
    heads, seen = [0], {0}
    for head in heads:
        new = [n for n in dict.fromkeys(_nonterminals(rules[head])) if n not in seen]
        heads += new
        seen.update(new)
    return {head: rules[head] for head in heads}


def _merged(rules: Rules) -> Rules:
    """Nonterminals become one if their rules are the same once they have. It is Moore's refinement of states."""
    block, count = dict.fromkeys(rules, 0), 0

    def renamed(bodies: list[Body]) -> list[Body]:
        return [tuple(block[s] if isinstance(s, int) else s for s in body) for body in bodies]

    while count < len(set(block.values())):
        count = len(set(block.values()))
        numbers: dict[Hashable, int] = {}
        keys = {head: (block[head], frozenset(renamed(bodies))) for head, bodies in paced(rules.items())}
        block = {head: numbers.setdefault(key, len(numbers)) for head, key in keys.items()}
    return {block[head]: list(dict.fromkeys(renamed(bodies))) for head, bodies in rules.items()}


def _inlined(rules: Rules) -> Rules:
    """A nonterminal is replaced by its rules if it has only one, or is used only once, and they do not name it."""
    rules, uses = dict(rules), Counter(_nonterminals([body for bodies in rules.values() for body in bodies]))
    for head in reversed(list(rules)[1:]):
        keep_time()
        own = rules[head]
        is_short = len(own) == 1 and (len(own[0]) <= LONGEST_COPIED or uses[head] == 1)
        if head in _nonterminals(own) or not (is_short or uses[head] == 1):
            continue
        del rules[head]
        for other, bodies in rules.items():
            if any(head in body for body in bodies):
                rules[other] = [new for body in bodies for new in _with_replaced(body, head, own)]
        uses = Counter(_nonterminals([body for bodies in rules.values() for body in bodies]))
    return rules


def _with_replaced(body: Body, head: int, alternatives: list[Body]) -> Iterator[Body]:
    choices = [alternatives if symbol == head else [(symbol,)] for symbol in body]
    return (tuple(itertools.chain(*parts)) for parts in itertools.product(*choices))
