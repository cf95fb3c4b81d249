"""The targets that have a name."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from extractor.languages import counting, nesting
from extractor.machines.base import Machine
from extractor.machines.finite import FiniteMachine


@dataclass(frozen=True)
class Language:
    definition: str
    letters: str
    build: Callable[[Sequence[str]], Machine]

    def tokens_for(self, alphabet: Sequence[str]) -> Sequence[str]:
        """The letters a, b, … stand for the given tokens in order, if there are as many and none is a letter."""
        fits = len(alphabet) == len(self.letters) and set(alphabet).isdisjoint(self.letters.strip("#"))
        return sorted(alphabet, key="#".__eq__) if fits and self.letters[0] == "a" else self.letters


def _binary(definition: str, rows: list[list[int]], accepting: set[int]) -> Language:
    return Language(
        definition,
        "01",
        lambda tokens: FiniteMachine(tokens, rows, [q in accepting for q in range(len(rows))]),
    )


LANGUAGES: dict[str, Language] = {
    "tomita1": _binary("1*", [[1, 0], [1, 1]], {0}),
    "tomita2": _binary("(10)*", [[1, 2], [1, 1], [0, 1]], {0}),
    "tomita3": _binary(
        "no odd run of 1s is followed, anywhere later, by an odd run of 0s",
        [[0, 1], [2, 0], [3, 4], [2, 3], [4, 4]],
        {0, 1, 3},
    ),
    "tomita3-adjacent": _binary(
        "no odd run of 1s is followed at once by an odd run of 0s",
        [[0, 1], [2, 0], [3, 4], [2, 1], [4, 4]],
        {0, 1, 3},
    ),
    "tomita4": _binary("no 000", [[1, 0], [2, 0], [3, 0], [3, 3]], {0, 1, 2}),
    "tomita5": _binary("an even number of 0s and an even number of 1s", [[1, 2], [0, 3], [3, 0], [2, 1]], {0}),
    "tomita6": _binary("#0 − #1 is a multiple of 3", [[1, 2], [2, 0], [0, 1]], {0}),
    "tomita7": _binary("0*1*0*1*", [[0, 1], [2, 1], [2, 3], [4, 3], [4, 4]], {0, 1, 2, 3}),
    "parity": _binary("an even number of 1s", [[0, 1], [1, 0]], {0}),
    "odd-parity": _binary("an odd number of 1s", [[0, 1], [1, 0]], {1}),
    "anbn": Language("aⁿbⁿ, n ≥ 1", "ab", counting.anbn),
    "anbnc": Language("aⁿbⁿc, n ≥ 1", "abc", counting.anbnc),
    "anbncn": Language("aⁿbⁿcⁿ, n ≥ 1", "abc", counting.anbncn),
    "dyck1": Language("balanced brackets: a opens and b closes", "ab", counting.balanced),
    "shuffle2": Language("a, b balanced and c, d balanced, in any interleaving", "abcd", counting.balanced),
    "majority": Language("#a > #b", "ab", partial(counting.difference, accept="c>0")),
    "equal-ab": Language("#a = #b", "ab", partial(counting.difference, accept="c=0")),
    "dyck2": Language("a, b and c, d well nested", "abcd", nesting.dyck2),
    "w#wr": Language("w#wᴿ, for w over a and b", "ab#", nesting.marked_reversal),
    "dyck1-depth3": Language(
        "dyck1 with at most 3 brackets open; any depth can be named",
        "ab",
        partial(counting.bounded_dyck, depth=3),
    ),
    "dyck2-depth3": Language(
        "a, b and c, d well nested, at most 3 deep; any depth can be named",
        "abcd",
        partial(counting.bounded_dyck, depth=3),
    ),
}


def find_language(name: str) -> Language | None:
    bounded = re.fullmatch(r"(dyck[12]-depth)(\d{1,5})", name.lower())
    if bounded:
        return replace(LANGUAGES[bounded[1] + "3"], build=partial(counting.bounded_dyck, depth=int(bounded[2])))
    return LANGUAGES.get(name.lower().replace("ᴿ", "r").replace("^r", "r"))
