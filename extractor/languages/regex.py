"""Regexes over tokens. automata-lib's take only one-character tokens, and misread `a{0}`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from extractor.errors import InputError, TooLarge
from extractor.machines.finite import FiniteMachine
from extractor.machines.nfa import Nfa
from extractor.words import EMPTY, show_tokens

MAX_NESTING = 100
MAX_SIZE = 200_000  # NFA states, once repetitions are written out
OPERATORS = "()[]{}|*+?.\\^$"
Tree = tuple[Any, ...]  # ("set", tokens, negated), ("all", parts), ("any", parts), ("repeat", part, least, most)


class _Parser:
    """Where the tokens are known, the longest one that fits is read. Spaces only separate."""

    def __init__(self, pattern: str, known: Sequence[str], closed: bool) -> None:
        self.text, self.at, self.closed = pattern, 0, closed
        self.known = sorted(known, key=len, reverse=True)
        self.tokens = dict.fromkeys(known)

    def fail(self, cause: str, at: int | None = None) -> NoReturn:
        place = (self.at if at is None else at) + 1
        raise InputError(f"The regex {self.text[:80]!r} is broken at character {place}: {cause}.")

    def peek(self) -> str:
        while self.text[self.at : self.at + 1].isspace():
            self.at += 1
        return self.text[self.at : self.at + 1]

    def take(self, text: str) -> bool:
        self.peek()
        found = self.text.startswith(text, self.at)
        self.at += found * len(text)
        return found

    def whole(self) -> Tree:
        tree = self.alternatives(0)
        if self.peek():
            self.fail("this ) closes nothing. Write \\) for the token")
        return tree

    def alternatives(self, depth: int) -> Tree:
        if depth > MAX_NESTING:
            raise TooLarge(f"The regex nests more than {MAX_NESTING} deep. Give the target as a file.")
        options = [self.sequence(depth)]
        while self.take("|"):
            options.append(self.sequence(depth))
        return ("any", options)

    def sequence(self, depth: int) -> Tree:
        parts = []
        if depth == 0 and "^" not in self.tokens:
            self.take("^")
        while self.peek() not in ("", "|", ")"):
            if depth == 0 and "$" not in self.tokens and self.take("$"):
                if self.peek() not in ("", "|"):
                    self.fail("$ can only end the regex. Write \\$ for the token", self.at - 1)
                break
            parts.append(self.repeated(self.atom(depth)))
        return ("all", parts)

    def repeated(self, tree: Tree) -> Tree:
        for count in itertools.count():
            operator = self.peek()
            if not operator or operator not in "*+?{":
                break
            if count > 1:
                self.fail("too many repetitions in a row. Use parentheses")
            bounds = re.compile(r"[*+?]|\{\s*(\d{1,9})?\s*(,)?\s*(\d{1,9})?\s*\}").match(self.text, self.at)
            if not bounds or (operator == "{" and not (bounds[1] or bounds[3])):
                self.fail("write a count as {3}, {2,5} or {2,}")
            least, most = {"*": (0, None), "+": (1, None), "?": (0, 1)}.get(operator) or (
                int(bounds[1] or 0),
                int(bounds[3]) if bounds[3] else None if bounds[2] else int(bounds[1]),
            )
            if most is not None and most < least:
                self.fail("the first count is larger than the second")
            self.at = bounds.end()
            if not (count and operator == "?"):  # a lazy repetition matches the same words
                tree = ("repeat", tree, least, most)
        return tree

    def atom(self, depth: int) -> Tree:
        opened = self.at
        if self.take("(?:") or self.take("("):
            tree = self.alternatives(depth + 1)
            if not self.take(")"):
                self.fail("this ( is never closed", opened)
            return tree
        if self.take("["):
            return self.choice(opened)
        if self.take("."):
            return ("set", [], True)
        if EMPTY not in self.tokens and self.take(EMPTY):
            return ("all", [])
        if self.peek() in OPERATORS and self.peek() != "\\" and self.peek() not in {"^", "$"} & self.tokens.keys():
            self.fail(f"{self.peek()} has nothing to act on. Write \\{self.peek()} for the token")
        return ("set", [self.token()], False)

    def choice(self, opened: int) -> Tree:
        negated, tokens = self.take("^"), []
        while not self.take("]"):
            if not self.peek():
                self.fail("this [ is never closed", opened)
            span = re.compile(r"([^\\\]'\"\s])-([^\\\]'\"\s])").match(self.text, self.at)
            if span and not any(len(t) > 1 and self.text.startswith(t, self.at) for t in self.known):
                if not 0 <= ord(span[2]) - ord(span[1]) < 1000:
                    self.fail(f"{span[0]} is not a range")
                letters = [chr(c) for c in range(ord(span[1]), ord(span[2]) + 1)]
                tokens += [self.admit(t, self.at) for t in letters if t in self.tokens or not self.closed]
                self.at = span.end()
            else:
                tokens.append(self.token())
        return ("set", tokens, negated)

    def token(self) -> str:
        began, first = self.at, self.text[self.at]
        if first == "\\":
            token, self.at = self.text[began + 1 : began + 2], began + 2
            if not token or (token.isalnum() and token not in self.tokens):
                self.fail(f"\\{token} is not supported. List the tokens in [ ]", began)
        elif token := next((t for t in self.known if self.text.startswith(t, began)), ""):
            self.at += len(token)
        elif first in "'\"":
            end = self.text.find(first, began + 1)
            if end <= began + 1:
                self.fail("a quoted token is empty or never closed")
            token, self.at = self.text[began + 1 : end], end + 1
        else:
            token, self.at = first, began + 1
        return self.admit(token, began)

    def admit(self, token: str, at: int) -> str:
        if self.closed and token not in self.tokens:
            self.fail(f"{token!r} is not in the alphabet ({show_tokens(self.tokens)})", at)
        self.tokens[token] = None
        return token


def regex_tokens(pattern: str, known: Sequence[str] = ()) -> list[str]:
    """The known tokens, and after them any others that the regex names."""
    parser = _Parser(pattern, known, closed=False)
    parser.whole()
    return list(parser.tokens)


def regex_machine(pattern: str, alphabet: Sequence[str]) -> FiniteMachine:
    """The minimal DFA of the words that match the whole pattern."""
    nfa, numbers = Nfa(), itertools.count(1)

    def build(tree: Tree, start: int) -> int:
        """Arcs for the tree from `start`, none of which lead back to it. Gives the state where they end."""
        end = next(numbers)
        if end > MAX_SIZE:
            raise TooLarge(f"The regex has over {MAX_SIZE:,} parts once written out. Use smaller counts.")
        if tree[0] == "set":
            for token in alphabet:
                if (token in tree[1]) != tree[2]:
                    nfa.add(start, token, end)
            return end
        if tree[0] == "any":
            for option in tree[1]:
                nfa.add(build(option, start), None, end)
            return end
        for part in tree[1] if tree[0] == "all" else itertools.repeat(tree[1], tree[2]):
            start = build(part, start)
        if tree[0] == "repeat" and tree[3] is None:
            loop = next(numbers)
            nfa.add(start, None, loop)
            nfa.add(build(tree[1], loop), None, loop)
            start = loop
        elif tree[0] == "repeat":
            for _ in range(tree[3] - tree[2]):
                nfa.add(start, None, end)
                start = build(tree[1], start)
        nfa.add(start, None, end)
        return end

    nfa.starts, nfa.finals = [0], {build(_Parser(pattern, alphabet, closed=True).whole(), 0)}
    return nfa.determinized(alphabet, "The regex")
