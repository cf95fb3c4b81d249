"""The guards and updates of a counter machine, as plain data and as the text that people write."""

from __future__ import annotations

import itertools
import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from extractor.budget import keep_time, paced_if_long
from extractor.errors import InputError

RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
OPPOSITE = {"<=": ">", ">=": "<", "!=": "=", "<": ">=", ">": "<=", "=": "!="}
MOST_CASES = 10_000  # that are tried to see whether some guard always holds. It bounds time
NAME = r"[^\W\d]\w*"
TESTS_AT_ONCE = 2**20  # rows times tests, between two ticks


@dataclass(frozen=True)
class Test:
    """sum(weights · counters) `relation` `bound`. It holds of numbers, arrays and z3 terms alike."""

    __test__ = False  # not one for pytest

    weights: tuple[int, ...]
    relation: str
    bound: int

    def holds(self, counters: Iterable[Any]) -> Any:
        return RELATIONS[self.relation](sum(w * c for w, c in zip(self.weights, counters) if w), self.bound)

    def negated(self) -> Test:
        return Test(self.weights, OPPOSITE[self.relation], self.bound)

    def show(self, names: Sequence[str]) -> str:
        """With the negative terms on the right: `c>d+1`."""
        terms = [(w, name if abs(w) == 1 else f"{abs(w)}{name}") for w, name in zip(self.weights, names)]
        left, right = "+".join(text for w, text in terms if w > 0), "+".join(text for w, text in terms if w < 0)
        if not right:
            right = str(self.bound)
        elif self.bound:
            right += f"{self.bound:+}"
        return f"{left or 0}{self.relation}{right}"


Guard = tuple[Test, ...]  # all of which must hold


@dataclass(frozen=True)
class Update:
    """A counter becomes `amount`, plus its old value if it `keeps` that."""

    keeps: bool = True
    amount: int = 0

    def show(self, name: str) -> str:
        if self.keeps:
            return f"{name}{self.amount:+}" if self.amount else ""
        return f"{name}:={self.amount}"


KEEP = Update()


def is_zero_test(test: Test, signs: Sequence[set[int]]) -> bool:
    """Whether the test only tells if one counter is zero, given the signs that each counter can have."""
    (i, *others) = (i for i, weight in enumerate(test.weights) if weight)
    values = [sign * size for sign in signs[i] - {0} for size in (1, abs(test.bound) or 1, abs(test.bound) + 1)]
    return not others and len({test.holds([value] * len(signs)) for value in values}) <= 1


def covers_all(guards: Sequence[Guard]) -> bool:
    """Whether some guard holds for any counters. Different sums of them are taken as unrelated."""
    near: dict[tuple[int, ...], set[int]] = {}
    for test in (test for guard in guards for test in guard):
        near.setdefault(test.weights, set()).update((test.bound - 1, test.bound, test.bound + 1))
    if math.prod(map(len, near.values())) > MOST_CASES:
        return False
    cases = (dict(zip(near, sums)) for sums in paced_if_long(itertools.product(*near.values())))
    return all(any(all(RELATIONS[t.relation](case[t.weights], t.bound) for t in g) for g in guards) for case in cases)


def show_guard(guard: Guard, names: Sequence[str]) -> str:
    return ", ".join(test.show(names) for test in guard)


def show_updates(updates: Sequence[Update], names: Sequence[str]) -> str:
    return ", ".join(filter(None, (update.show(name) for update, name in zip(updates, names))))


def show_cases(guards: Sequence[Guard], names: Sequence[str]) -> list[str]:
    """For each guard, when it is the first that holds."""
    texts = [show_guard(guard, names) for guard in guards]
    if len(guards) > 1 and not guards[-1]:
        negatable = all(len(guard) == 1 for guard in guards[:-1])
        texts[-1] = show_guard(tuple(guard[0].negated() for guard in guards[:-1]), names) if negatable else "else"
    return texts


def counter_names(count: int) -> list[str]:
    return ["c"] if count == 1 else [f"c{i + 1}" for i in range(count)]


def parse_guard(text: str, names: Sequence[str]) -> Guard:
    """`c>0`, `c=0, d<=3` or `2c > d+1`. An empty text always holds."""
    tests = []
    for part in paced_if_long(_parts(text)):
        sides = re.split(r"(<=|>=|!=|==?|<|>)", part.replace("≤", "<=").replace("≥", ">=").replace("≠", "!="))
        if len(sides) != 3:
            raise InputError(f"The guard {part!r} is not one comparison. Write it as c>0, or c=0, d<=3, or 2c>d+1.")
        *weights, constant = (a - b for a, b in zip(_linear(sides[0], names), _linear(sides[2], names)))
        if not any(weights):
            raise InputError(f"The guard {part!r} tests no counter.")
        tests.append(Test(tuple(weights), sides[1].replace("==", "="), -constant))
    return tuple(tests)


def parse_updates(text: str, names: Sequence[str]) -> tuple[Update, ...]:
    """`c+1`, `c-2, d:=0` or `d:=5`. A counter that is not named is kept."""
    updates: dict[str, Update] = {}
    for part in _parts(text):
        match = re.fullmatch(rf"({NAME})(?:([+-])=?|:?=(-?))(\d{{1,13}})", part.replace(" ", ""))
        if not match or match[1] not in names or match[1] in updates:
            raise InputError(
                f"The update {part!r} is not c+1, c-1 or c:=0, once for a counter among {', '.join(names)}."
            )
        updates[match[1]] = Update(bool(match[2]), int((match[2] or match[3]) + match[4]))
    return tuple(updates.get(name, KEEP) for name in names)


def _parts(text: str) -> list[str]:
    return [part.strip() for part in re.split(r",|&+|\band\b", text.replace("−", "-")) if part.strip()]


def _linear(text: str, names: Sequence[str]) -> list[int]:
    """A weight for each counter, and then the constant."""
    weights, compact = dict.fromkeys([*names, ""], 0), text.replace(" ", "")
    for term in re.split(r"(?<!^)(?=[+-])", compact):
        match = re.fullmatch(rf"([+-]?)(\d{{0,13}})\*?({NAME})?", term)
        if not match or not (match[2] or match[3]) or (match[3] or "") not in weights:
            raise InputError(f"{text.strip()!r} is not a sum of whole numbers and of the counters {', '.join(names)}.")
        weights[match[3] or ""] += int(match[1] + (match[2] or "1"))
    return list(weights.values())


@dataclass(frozen=True)
class Edge:
    guard: Guard
    updates: tuple[Update, ...]
    target: int


class GuardTable:
    """Groups of guards, numbered end to end, to be tested on many counters at once. One in each group must hold."""

    def __init__(self, groups: Sequence[Sequence[Guard]]) -> None:
        guards = [guard for group in groups for guard in group]
        self.firsts = np.cumsum([0, *map(len, groups)])
        self.tests = list(dict.fromkeys(test for guard in paced_if_long(guards) for test in guard))
        rows = {test: i for i, test in enumerate(self.tests)}
        self.needs = np.zeros((len(self.tests), len(guards)), dtype=bool)
        for number, guard in enumerate(paced_if_long(guards)):
            for test in guard:
                self.needs[rows[test], number] = True

    def first_holding(self, groups: np.ndarray, counters: np.ndarray) -> np.ndarray:
        """For each row of counters, the number of the first guard in its group that holds."""
        chosen = self.firsts[groups]
        if not self.tests:
            return chosen
        at_once = max(1, TESTS_AT_ONCE // len(self.tests))
        for start in range(0, len(counters), at_once):
            if start:
                keep_time()
            columns, part = counters[start : start + at_once].T, chosen[start : start + at_once]
            failing = ~np.array([test.holds(columns) for test in paced_if_long(self.tests)])
            for _ in paced_if_long(range(self.firsts[-1])):
                blocked = (self.needs.take(part, 1) & failing).any(0)
                if not blocked.any():
                    break
                part += blocked
        return chosen
