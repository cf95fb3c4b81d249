"""The targets that have a name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from extractor.machines.base import Machine
from extractor.machines.finite import FiniteMachine


@dataclass(frozen=True)
class Language:
    definition: str
    build: Callable[[], Machine]


def _binary(definition: str, rows: list[list[int]], accepting: set[int]) -> Language:
    return Language(definition, lambda: FiniteMachine("01", rows, [q in accepting for q in range(len(rows))]))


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
}


def builtin(name: str) -> Machine | None:
    language = LANGUAGES.get(name.lower())
    return language.build() if language else None
