"""The strongest simple linear facts that hold of a growing set of integer points."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any

from extractor.budget import keep_time, paced, paced_closely
from extractor.machines.counter_guards import Test

Point = tuple[int, ...]


def _dot(a: Sequence[int], b: Sequence[int]) -> int:
    return sum(x * y for x, y in zip(a, b))


class Facts:
    """Linear equalities, the parity of each counter, and bounds on some sums.

    A bound is always one of `marks`, which are sorted, so the facts can be weakened only finitely often.
    """

    def __init__(self, point: Point, sums: Sequence[Point], marks: Sequence[int]) -> None:
        self.origin, self.marks = point, marks
        self.level = [
            tuple(int(i == j) for j in range(len(point))) for i in range(len(point))
        ]  # sums that stay the same
        self.parities = set(range(len(point)))
        self.bounds = {weights: self._marks_around(_dot(weights, point)) for weights in paced(sums)}

    def admit(self, point: Point) -> bool:
        """Whether any fact had to go."""
        before = len(self.level), len(self.parities), dict(self.bounds)
        move = [p - o for p, o in zip(point, self.origin)]
        self.parities -= {i for i, step in enumerate(move) if step % 2}
        pivot = next((weights for weights in self.level if _dot(weights, move)), None)
        if pivot is not None:
            self.level.remove(pivot)
            mixed = ([_dot(pivot, move) * w - _dot(row, move) * p for w, p in zip(row, pivot)] for row in self.level)
            self.level = [_lowest_terms(row) for row in paced_closely(mixed)]
        for weights, (low, high) in paced(self.bounds.items()):
            under, over = self._marks_around(_dot(weights, point))
            self.bounds[weights] = min(low, under), max(high, over)
        return before != (len(self.level), len(self.parities), self.bounds)

    def tests(self) -> list[Test]:
        tests = [Test(weights, "=", _dot(weights, self.origin)) for weights in self.level]
        for weights, (low, high) in self.bounds.items():
            tests += [Test(weights, r, int(bound)) for r, bound in ((">=", low), ("<=", high)) if math.isfinite(bound)]
        return tests

    def about(self, x: Sequence[Any]) -> list[Any]:
        return [
            *(test.holds(x) for test in paced_closely(self.tests())),
            *(x[i] % 2 == self.origin[i] % 2 for i in self.parities),
        ]

    def show(self, names: Sequence[str], x: Sequence[Any], implies: Callable[[list[Any], Any], bool]) -> str:
        """Without the facts that follow from the others."""
        texts = [test.show(names) for test in self.tests()]
        texts += [f"{names[i]} {'odd' if self.origin[i] % 2 else 'even'}" for i in self.parities]
        kept = dict(zip(texts, self.about(x)))
        for text in reversed(list(kept)):
            keep_time()
            if implies([fact for other, fact in kept.items() if other != text], kept[text]):
                del kept[text]
        return ", ".join(kept) or "any"

    def _marks_around(self, value: int) -> tuple[float, float]:
        below, above = bisect.bisect_right(self.marks, value) - 1, bisect.bisect_left(self.marks, value)
        under = self.marks[below] if below >= 0 else -math.inf
        over = self.marks[above] if above < len(self.marks) else math.inf
        return under, over


def _lowest_terms(row: list[int]) -> Point:
    divisor = math.gcd(*row) * (1 if next(w for w in row if w) > 0 else -1)
    return tuple(w // divisor for w in row)
