"""A DFA's regular expression as text, in the syntax that `targets/regex.py` reads."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from extractor.display.ranges import runs
from extractor.errors import InputError
from extractor.machines.regex_search import short_term
from extractor.machines.regex_terms import Term, quantifier

OPERATORS = "()[]{}|*+?.\\^$"
LONGEST_LIST = 6  # tokens or ranges. Only past it are . and [^…] used, whose meaning depends on the alphabet
# A text like these would be taken for a built-in name, a path or a flag.
LIKE_A_NAME = re.compile(r"[A-Za-z][\w#-]{3,}$|(?i:dyck:)|-|(\.{0,2}|~)/|.*\.[A-Za-z]{2,5}$")


def regex_of(alphabet: Sequence[str], transitions: np.ndarray, accepting: np.ndarray, max_length: int) -> str | None:
    """For a minimal DFA. None if no regex was found that is short enough."""
    # Tokens that always act alike are one symbol to the search.
    alike: dict[bytes, list[int]] = {}
    for symbol, column in enumerate(transitions.T):
        alike.setdefault(column.tobytes(), []).append(symbol)
    writer = _Writer(alphabet, list(alike.values()))
    if not accepting.any():
        return writer.none_of(alphabet)
    term = short_term(transitions[:, [symbols[0] for symbols in alike.values()]], accepting)
    if term is None or max(term.length, writer.n_listed(term)) > max_length:
        return None
    text = writer.text(term)
    return f"({text})" if not text or LIKE_A_NAME.match(text) else text


class _Writer:
    def __init__(self, alphabet: Sequence[str], classes: list[list[int]]) -> None:
        self.alphabet, self.classes = alphabet, classes
        self.gap = "" if all(len(token) == 1 for token in alphabet) else " "

    def sides(self, term: Term) -> tuple[list[str], list[str]]:
        """The tokens of a set, and the others."""
        chosen = {self.alphabet[a] for own in term.symbols for a in self.classes[own]}
        return [t for t in self.alphabet if t in chosen], [t for t in self.alphabet if t not in chosen]

    def n_members(self, tokens: list[str]) -> int:
        return len(tokens) if self.gap else len(self.members(tokens))

    def n_listed(self, term: Term) -> int:
        """How many tokens and ranges its text must name at the least."""
        return min(map(self.n_members, self.sides(term))) if term.symbols else sum(map(self.n_listed, term.parts))

    def text(self, term: Term) -> str:
        if term.op == "tokens":
            return self.one_of(*self.sides(term))
        if term.op == "choice":
            return "|".join(map(self.text, term.parts))
        if term.op == "sequence":
            return self.gap.join(map(self.factor, term.parts))
        body = term.parts[0]
        counted = (self.text(body) if body.op == "tokens" else f"({self.text(body)})") + quantifier(
            term.least, term.most
        )
        if term.most is None or term.most > len(counted) or (term.least < term.most and body.op != "tokens"):
            return counted
        copies = [self.factor(body)] * term.least + [self.factor(body) + "?"] * (term.most - term.least)
        return min(self.gap.join(copies), counted, key=len)

    def factor(self, term: Term) -> str:
        return f"({self.text(term)})" if term.op == "choice" else self.text(term)

    def one_of(self, tokens: list[str], others: list[str]) -> str:
        if len(tokens) == 1:
            return self.token(tokens[0])
        if self.n_members(tokens) > max(LONGEST_LIST, self.n_members(others)):
            return self.none_of(others) if others else "."
        return f"({'|'.join(map(self.token, tokens))})" if self.gap else f"[{''.join(self.members(tokens))}]"

    def none_of(self, tokens: Sequence[str]) -> str:
        if not tokens:
            raise InputError("This machine has no tokens and accepts nothing, which no regex can say.")
        return f"[^{self.gap.join(self.members(tokens))}]"

    def members(self, tokens: Sequence[str]) -> list[str]:
        """What goes between [ and ]."""
        if self.gap:
            return [self.token(token) for token in tokens]
        members = []
        for run in runs(tokens):
            escaped = ["\\" + token if token in "[]^-\\" or token.isspace() else token for token in run]
            members += [f"{run[0]}-{run[-1]}"] if len(run) > 3 else escaped
        return members

    def token(self, token: str) -> str:
        """The reader takes the longest token that fits, so a token is bare only if no other runs on from it."""
        if not self.gap:
            return "\\" + token if token in OPERATORS or token.isspace() else token
        rests = [other[len(token) :] for other in self.alphabet if other.startswith(token) and other != token]
        runs_on = any(rest[0] in OPERATORS + " " for rest in rests)
        can_be_bare = not runs_on and token[0] not in OPERATORS + "ε" and not token[0].isspace()
        if can_be_bare and not re.search(r"[\s'\"]", token) and set(token).isdisjoint(OPERATORS):
            return token
        if len(token) == 1 and not (token.isascii() and token.isalnum()):
            return "\\" + token
        for quote in "'\"":
            text = quote + token + quote
            if quote not in token and not any(text.startswith(t) or t.startswith(text) for t in self.alphabet):
                return text
        if can_be_bare:
            return token
        raise InputError(f"A regex has no way to write the token {token!r} beside the others. Use the table.")
