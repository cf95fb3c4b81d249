"""The targets that have a name. The letters of those over a, b, … stand for any tokens, in order."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from extractor.machines import CounterMachine, FiniteMachine, Machine, PushdownMachine
from extractor.machines.counter_guards import counter_names
from extractor.machines.finite import crawl
from extractor.machines.pushdown import EMPTY, Move

Tokens = Sequence[str]
TOPS = (EMPTY, 1, 2)


def anbn(tokens: Tokens) -> CounterMachine:
    return CounterMachine(tokens, ["c"], _matched(*tokens), accept={"B": "c=0"})


def anbnc(tokens: Tokens) -> CounterMachine:
    return CounterMachine(tokens, ["c"], [*_matched(*tokens[:2]), ("B", tokens[2], "c=0", "", "C")], accept=["C"])


def anbncn(tokens: Tokens) -> CounterMachine:
    a, b, c = tokens
    edges = [("A", a, "", "m+1", "A"), ("B", c, "m=0", "n-1", "C"), ("C", c, "n>0", "n-1", "C")]
    edges += [(state, b, "m>0", "m-1, n+1", "B") for state in "AB"]
    return CounterMachine(tokens, ["m", "n"], edges, accept={"C": "n=0"})


def balanced(tokens: Tokens) -> CounterMachine:
    """Each pair of tokens is a kind of bracket, and each kind is balanced by itself."""
    names = counter_names(len(tokens) // 2)
    edges = []
    for name, opening, closing in zip(names, tokens[::2], tokens[1::2]):
        edges += [("open", opening, "", f"{name}+1", "open"), ("open", closing, f"{name}>0", f"{name}-1", "open")]
    return CounterMachine(tokens, names, edges, accept={"open": ", ".join(f"{name}=0" for name in names)})


def difference(tokens: Tokens, accept: str) -> CounterMachine:
    return CounterMachine(
        tokens, ["c"], [("q", t, "", u, "q") for t, u in zip(tokens, ("c+1", "c-1"))], accept={"q": accept}
    )


def bounded_dyck(tokens: Tokens, depth: int) -> FiniteMachine:
    """Well nested, with at most `depth` brackets open at once."""
    closes = dict(zip(tokens[::2], tokens[1::2]))

    def step(stack: tuple[str, ...] | None, token: str) -> tuple[str, ...] | None:
        if stack is not None and token in closes and len(stack) < depth:
            return (*stack, closes[token])
        return stack[:-1] if stack and stack[-1] == token else None

    return crawl(tokens, (), step, lambda stack: stack == (), doing="building the target").minimized()


def _matched(a: str, b: str) -> list[tuple[str, ...]]:
    return [("A", a, "", "c+1", "A"), ("A", b, "c>0", "c-1", "B"), ("B", b, "c>0", "c-1", "B")]


def dyck2(tokens: Sequence[str]) -> PushdownMachine:
    def move(state: int, top: int, symbol: int) -> Move | None:
        bracket, closes = symbol // 2 + 1, symbol % 2
        if not closes:
            return Move(0, push=bracket)
        return Move(0, pop=True) if top == bracket else None

    return _acceptor(tokens, 1, move)


def marked_reversal(tokens: Sequence[str]) -> PushdownMachine:
    def move(state: int, top: int, symbol: int) -> Move | None:
        if state == 0:
            return Move(1) if symbol == 2 else Move(0, push=symbol + 1)
        return Move(1, pop=True) if top == symbol + 1 else None

    return _acceptor(tokens, 2, move)


def _acceptor(tokens: Sequence[str], dead: int, move: Callable[[int, int, int], Move | None]) -> PushdownMachine:
    """It accepts on an empty stack in the last state before the dead one."""
    situations = [(state, top) for state in range(dead + 1) for top in TOPS]
    moves = {s: [Move(dead)] * len(tokens) for s in situations}
    for state, top in itertools.product(range(dead), TOPS):
        moves[state, top] = [move(state, top, symbol) or Move(dead) for symbol in range(len(tokens))]
    return PushdownMachine(tokens, moves, {s: s == (dead - 1, EMPTY) for s in situations})


@dataclass(frozen=True)
class BuiltIn:
    definition: str
    letters: str
    build: Callable[[Sequence[str]], Machine]

    def tokens_for(self, alphabet: Sequence[str]) -> Sequence[str]:
        """The letters a, b, … stand for the given tokens in order, if there are as many and none is a letter."""
        fits = len(alphabet) == len(self.letters) and set(alphabet).isdisjoint(self.letters.strip("#"))
        return sorted(alphabet, key="#".__eq__) if fits and self.letters[0] == "a" else self.letters


def _binary(definition: str, rows: list[list[int]], accepting: set[int]) -> BuiltIn:
    return BuiltIn(
        definition, "01", lambda tokens: FiniteMachine(tokens, rows, [q in accepting for q in range(len(rows))])
    )


LANGUAGES: dict[str, BuiltIn] = {
    "tomita1": _binary("1*", [[1, 0], [1, 1]], {0}),
    "tomita2": _binary("(10)*", [[1, 2], [1, 1], [0, 1]], {0}),
    "tomita3": _binary(
        "no odd run of 1s is followed, anywhere later, by an odd run of 0s",
        [[0, 1], [2, 0], [3, 4], [2, 3], [4, 4]],
        {0, 1, 3},
    ),
    "tomita3-adjacent": _binary(
        "no odd run of 1s is followed at once by an odd run of 0s", [[0, 1], [2, 0], [3, 4], [2, 1], [4, 4]], {0, 1, 3}
    ),
    "tomita4": _binary("no 000", [[1, 0], [2, 0], [3, 0], [3, 3]], {0, 1, 2}),
    "tomita5": _binary("an even number of 0s and an even number of 1s", [[1, 2], [0, 3], [3, 0], [2, 1]], {0}),
    "tomita6": _binary("#0 − #1 is a multiple of 3", [[1, 2], [2, 0], [0, 1]], {0}),
    "tomita7": _binary("0*1*0*1*", [[0, 1], [2, 1], [2, 3], [4, 3], [4, 4]], {0, 1, 2, 3}),
    "parity": _binary("an even number of 1s", [[0, 1], [1, 0]], {0}),
    "odd-parity": _binary("an odd number of 1s", [[0, 1], [1, 0]], {1}),
    "anbn": BuiltIn("aⁿbⁿ, n ≥ 1", "ab", anbn),
    "anbnc": BuiltIn("aⁿbⁿc, n ≥ 1", "abc", anbnc),
    "anbncn": BuiltIn("aⁿbⁿcⁿ, n ≥ 1", "abc", anbncn),
    "dyck1": BuiltIn("balanced brackets: a opens and b closes", "ab", balanced),
    "shuffle2": BuiltIn("a, b balanced and c, d balanced, in any interleaving", "abcd", balanced),
    "majority": BuiltIn("#a > #b", "ab", partial(difference, accept="c>0")),
    "equal-ab": BuiltIn("#a = #b", "ab", partial(difference, accept="c=0")),
    "dyck2": BuiltIn("a, b and c, d well nested", "abcd", dyck2),
    "w#wr": BuiltIn("w#wᴿ, for w over a and b", "ab#", marked_reversal),
    "dyck1-depth3": BuiltIn(
        "dyck1 with at most 3 brackets open; any depth can be named", "ab", partial(bounded_dyck, depth=3)
    ),
    "dyck2-depth3": BuiltIn(
        "a, b and c, d well nested, at most 3 deep; any depth can be named", "abcd", partial(bounded_dyck, depth=3)
    ),
}


def find_language(name: str) -> BuiltIn | None:
    bounded = re.fullmatch(r"(dyck[12]-depth)(\d{1,5})", name.lower())
    if bounded:
        return replace(LANGUAGES[bounded[1] + "3"], build=partial(bounded_dyck, depth=int(bounded[2])))
    return LANGUAGES.get(name.lower().replace("ᴿ", "r").replace("^r", "r"))
