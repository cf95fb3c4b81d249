"""The targets that have a name. The letters of those over a, b, … stand for any tokens, in order."""

import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from extractor.machines import CounterMachine, FiniteMachine, Machine, PushdownMachine
from extractor.machines.pushdown import EMPTY, Move
from extractor.targets.brackets import balanced, bounded_dyck, dyck, paired_by_shape, show_pairs, typed_pairs

Tokens = Sequence[str]
TYPED = "dyck:"  # the pairs follow it


def anbn(tokens: Tokens) -> CounterMachine:
    return CounterMachine(tokens, ["c"], _matched(*tokens), accept={"B": "c=0"})


def anbnc(tokens: Tokens) -> CounterMachine:
    return CounterMachine(tokens, ["c"], [*_matched(*tokens[:2]), ("B", tokens[2], "c=0", "", "C")], accept=["C"])


def anbncn(tokens: Tokens) -> CounterMachine:
    a, b, c = tokens
    edges = [("A", a, "", "m+1", "A"), ("B", c, "m=0", "n-1", "C"), ("C", c, "n>0", "n-1", "C")]
    edges += [(state, b, "m>0", "m-1, n+1", "B") for state in "AB"]
    return CounterMachine(tokens, ["m", "n"], edges, accept={"C": "n=0"})


def difference(tokens: Tokens, accept: str) -> CounterMachine:
    return CounterMachine(
        tokens, ["c"], [("q", t, "", u, "q") for t, u in zip(tokens, ("c+1", "c-1"))], accept={"q": accept}
    )


def _matched(a: str, b: str) -> list[tuple[str, ...]]:
    return [("A", a, "", "c+1", "A"), ("A", b, "c>0", "c-1", "B"), ("B", b, "c>0", "c-1", "B")]


def marked_reversal(tokens: Tokens) -> PushdownMachine:
    dead, moves = Move(2), {}
    for top in (EMPTY, 1, 2):
        moves[0, top] = [Move(0, push=1), Move(0, push=2), Move(1)]
        moves[1, top] = [*(Move(1, pop=True) if top == symbol else dead for symbol in (1, 2)), dead]
        moves[2, top] = [dead] * 3
    return PushdownMachine(tokens, moves, {situation: situation == (1, EMPTY) for situation in moves})


@dataclass(frozen=True)
class BuiltIn:
    definition: str
    letters: Sequence[str]
    build: Callable[..., Machine]

    def over(self, alphabet: Sequence[str]) -> tuple[Machine, str]:
        """The machine, and a remark on what its letters were taken for."""
        tokens = self.tokens_for(alphabet)
        return self.build(tokens), "".join(f", {a} as {token}" for a, token in zip(self.letters, tokens) if a != token)

    def tokens_for(self, alphabet: Sequence[str]) -> Sequence[str]:
        """The letters a, b, … stand for the given tokens in order, if there are as many and none is a letter."""
        fits = len(alphabet) == len(self.letters) and set(alphabet).isdisjoint(set(self.letters) - {"#"})
        return sorted(alphabet, key="#".__eq__) if fits and self.letters[0] == "a" else self.letters


@dataclass(frozen=True)
class Brackets(BuiltIn):
    """Tokens are paired as they are `typed`, or by their shapes, or else in order. Any others are passed over."""

    typed: str | None = None

    def over(self, alphabet: Sequence[str]) -> tuple[Machine, str]:
        tokens = paired_by_shape(alphabet) if self.typed is None else typed_pairs(self.typed, alphabet)
        how = "as given" if self.typed else "by shape"
        if self.typed is None and len(tokens) != len(self.letters):
            tokens, how = list(alphabet), "in order"
            if len(alphabet) != len(self.letters) or not set(alphabet).isdisjoint(self.letters):
                return self.build(self.letters), ""
        neutral = [token for token in alphabet if token not in tokens]
        return self.build(tokens, neutral), f", {show_pairs(tokens, neutral, how)}"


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
    "dyck1": Brackets("balanced brackets: a opens and b closes", "ab", balanced),
    "shuffle2": Brackets("a, b balanced and c, d balanced, in any interleaving", "abcd", balanced),
    "majority": BuiltIn("#a > #b", "ab", partial(difference, accept="c>0")),
    "equal-ab": BuiltIn("#a = #b", "ab", partial(difference, accept="c=0")),
    "dyck2": Brackets("a, b and c, d well nested; also dyck3 and so on, or dyck:()[] with any pairs", "abcd", dyck),
    "w#wr": BuiltIn("w#wᴿ, for w over a and b", "ab#", marked_reversal),
    "dyck1-depth3": Brackets(
        "dyck1 with at most 3 brackets open; any depth can be named", "ab", partial(bounded_dyck, depth=3)
    ),
    "dyck2-depth3": Brackets(
        "a, b and c, d well nested, at most 3 deep; any depth can be named", "abcd", partial(bounded_dyck, depth=3)
    ),
}


def find_language(name: str) -> BuiltIn | None:
    if name.lower().startswith(TYPED):
        return Brackets("", "", dyck, name[len(TYPED) :])
    nested = re.fullmatch(r"dyck-?([1-9]\d{0,2})(?:-depth(\d{1,5}))?", name.lower())
    if nested:
        kinds = int(nested[1])
        letters = (
            string.ascii_lowercase[: 2 * kinds] if kinds <= 13 else [f"{b}{i + 1}" for i in range(kinds) for b in "()"]
        )
        return Brackets("", letters, partial(bounded_dyck, depth=int(nested[2])) if nested[2] else dyck)
    return LANGUAGES.get(name.lower().replace("ᴿ", "r").replace("^r", "r"))
