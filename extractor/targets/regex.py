"""Regexes over tokens. automata-lib's take only one-character tokens, and misread `a{0}`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from extractor.budget import keep_time
from extractor.errors import InputError, TooLarge
from extractor.formats.automata import Nfa
from extractor.machines import FiniteMachine
from extractor.machines.determinize import determinized
from extractor.words import EMPTY, show_tokens

MAX_NESTING = 100  # well within Python's limit on recursion
MAX_SIZE = 200_000  # NFA states, once repetitions are written out
OPERATORS = "()[]{}|*+?.\\^$"
WIDEST_RANGE = 1000  # characters; a wider range is likely a slip
REPETITIONS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
COUNTS = re.compile(r"\{\s*([0-9]{1,9})?\s*(?:(,)\s*([0-9]{1,9})?\s*)?\}")


class Tokens(NamedTuple):
    tokens: set[str]
    negated: bool = False


class Concatenation(NamedTuple):
    parts: list[Tree]


class Alternation(NamedTuple):
    options: list[Tree]


class Repetition(NamedTuple):
    part: Tree
    least: int
    most: int | None


Tree = Tokens | Concatenation | Alternation | Repetition


class _Parser:
    """Where the tokens are known, the longest one that fits is read. Spaces only separate.

    All other syntax means what it means in Python's `re`, or is refused.
    """

    def __init__(self, pattern: str, known: Sequence[str], closed: bool) -> None:
        self.text, self.at, self.closed = pattern, 0, closed
        self.known = sorted(known, key=len, reverse=True)
        self.tokens = dict.fromkeys(known)
        self.has_wildcard = False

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
        if found:
            self.at += len(text)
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
        return Alternation(options)

    def sequence(self, depth: int) -> Tree:
        parts = []
        if depth == 0:
            self.anchor("^")
        while self.peek() not in ("", "|", ")"):
            keep_time("reading the regex")
            if depth == 0 and self.anchor("$"):
                if self.peek() not in ("", "|"):
                    self.fail("$ can only end the regex. Write \\$ for the token", self.at - 1)
                break
            parts.append(self.repeated(self.atom(depth)))
        return Concatenation(parts)

    def anchor(self, mark: str) -> bool:
        """An anchor at an end changes nothing, since the whole word must match."""
        if self.peek() == mark and mark in self.tokens:
            self.fail(f"{mark} may be an anchor or the token. Leave an anchor out, and write \\{mark} for the token")
        return self.take(mark)

    def repeated(self, tree: Tree) -> Tree:
        if self.peek() in REPETITIONS:
            least, most = REPETITIONS[self.peek()]
            self.at += 1
        elif self.peek() == "{":
            least, most = self.counts()
        else:
            return tree
        self.take("?")  # a lazy repetition matches the same words
        if self.peek() in (*REPETITIONS, "{"):
            self.fail("repetitions in a row, and possessive ones, are not supported. Use parentheses, as in (a{2})+")
        return Repetition(tree, least, most)

    def counts(self) -> tuple[int, int | None]:
        match = COUNTS.match(self.text, self.at)
        if not match or not (match[1] or match[3]):
            self.fail("write a count as {3}, {2,5} or {2,}")
        least, self.at = int(match[1] or 0), match.end()
        if not match[2]:
            return least, least
        if match[3] and int(match[3]) < least:
            self.fail("the first count is larger than the second", match.start())
        return least, int(match[3]) if match[3] else None

    def atom(self, depth: int) -> Tree:
        opened = self.at
        if self.take("("):
            if self.text.startswith("?:", self.at):
                self.at += len("?:")
            elif self.peek() == "?":
                self.fail("of the groups that begin with (?, only (?:…) is supported", opened)
            tree = self.alternatives(depth + 1)
            if not self.take(")"):
                self.fail("this ( is never closed", opened)
            return tree
        if self.take("["):
            return self.choice(opened)
        if self.take("."):
            self.has_wildcard = True
            return Tokens(set(), negated=True)
        if EMPTY not in self.tokens and self.take(EMPTY):
            return Concatenation([])
        if self.peek() in OPERATORS and self.peek() != "\\":
            self.fail(f"{self.peek()} has nothing to act on. Write \\{self.peek()} for the token")
        return Tokens({self.admit(self.at, self.token())})

    def choice(self, opened: int) -> Tree:
        negated, tokens = self.take("^"), set()
        self.has_wildcard |= negated
        if self.peek() == "]":  # which Python reads as a member
            self.fail("a [ ] cannot be empty, or begin with ]. Write \\] for the token")
        while not self.take("]"):
            keep_time("reading the regex")
            if not self.peek():
                self.fail("this [ is never closed", opened)
            began, token = self.at, self.token()
            if len(token) == 1 and self.range_follows():
                tokens.update(self.range_from(token, began))
            else:
                tokens.add(self.admit(began, token))
        return Tokens(tokens, negated)

    def range_follows(self) -> bool:
        longer_token = any(len(token) > 1 and self.text.startswith(token, self.at) for token in self.known)
        return not longer_token and bool(re.match(r"-[^\]\s]", self.text[self.at : self.at + 2]))

    def range_from(self, first: str, began: int) -> list[str]:
        self.at += len("-")
        last = self.token()
        if len(last) > 1 or not 0 <= ord(last) - ord(first) < WIDEST_RANGE:
            self.fail(f"{self.text[began : self.at][:20]} is not a range of up to {WIDEST_RANGE:,} characters", began)
        letters = map(chr, range(ord(first), ord(last) + 1))
        return [self.admit(began, letter) for letter in letters if letter in self.tokens or not self.closed]

    def token(self) -> str:
        began, first = self.at, self.text[self.at]
        if first == "\\":
            token, self.at = self.text[began + 1 : began + 2], began + 2
            if not token or (token.isascii() and token.isalnum()):
                self.fail(f"\\{token} is not supported. List the tokens, as in [0-9]", began)
        elif token := next((t for t in self.known if self.text.startswith(t, began)), ""):
            self.at += len(token)
        elif first in "'\"":
            end = self.text.find(first, began + 1)
            if end <= began + 1:
                self.fail("a quoted token is empty or never closed")
            token, self.at = self.text[began + 1 : end], end + 1
        else:
            token, self.at = first, began + 1
        return token

    def admit(self, at: int, token: str) -> str:
        if self.closed and token not in self.tokens:
            self.fail(f"{token!r} is not in the alphabet ({show_tokens(self.tokens)})", at)
        self.tokens[token] = None
        return token


def regex_tokens(pattern: str, known: Sequence[str] = ()) -> list[str]:
    """The known tokens, and after them any others that the regex names."""
    parser = _Parser(pattern, known, closed=False)
    parser.whole()
    return list(parser.tokens)


def has_wildcard(pattern: str, known: Sequence[str] = ()) -> bool:
    """Whether it has . or [^…], whose meaning depends on the alphabet."""
    parser = _Parser(pattern, known, closed=False)
    parser.whole()
    return parser.has_wildcard


def wildcard_without_alphabet(pattern: str) -> InputError:
    return InputError(
        f"The regex {pattern[:80]!r} has . or [^…], which stand for tokens of an alphabet, and none was given. "
        "Give --alphabet."
    )


def regex_machine(pattern: str, alphabet: Sequence[str]) -> FiniteMachine:
    """The minimal DFA of the words that match the whole pattern."""
    parser = _Parser(pattern, alphabet, closed=True)
    whole, nfa, numbers = parser.whole(), Nfa([0], declared=alphabet), itertools.count(1)
    if parser.has_wildcard and not alphabet:
        raise wildcard_without_alphabet(pattern)

    def build(tree: Tree, start: int) -> int:
        """Arcs for the tree from `start`, none of which lead back to it. Gives the state where they end."""
        keep_time("writing out the regex")
        end = next(numbers)
        if end > MAX_SIZE:
            raise TooLarge(f"The regex has over {MAX_SIZE:,} parts once written out. Use smaller counts.")
        if isinstance(tree, Tokens):
            for token in alphabet:
                if (token in tree.tokens) != tree.negated:
                    nfa.add(start, token, end)
        elif isinstance(tree, Alternation):
            for option in tree.options:
                nfa.add(build(option, start), None, end)
        elif isinstance(tree, Concatenation):
            for part in tree.parts:
                start = build(part, start)
            nfa.add(start, None, end)
        else:
            for _ in range(tree.least):
                start = build(tree.part, start)
            if tree.most is None:
                loop = next(numbers)
                nfa.add(start, None, loop)
                nfa.add(build(tree.part, loop), None, loop)
                start = loop
            else:
                for _ in range(tree.most - tree.least):
                    nfa.add(start, None, end)
                    start = build(tree.part, start)
            nfa.add(start, None, end)
        return end

    nfa.finals.add(build(whole, 0))
    return determinized(nfa, "the regex")
