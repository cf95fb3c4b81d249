"""Proves two counter machines equal: guess a linear invariant from runs, and let z3 check or weaken it.

The invariant is a set of facts about the counters for each pair of states. It holds at the start, every
token keeps it, and it implies equal outputs. z3 checks the last two for all integers.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from extractor.budget import Budget, keep_time, paced, paced_closely
from extractor.labels import Label, same_output
from extractor.machines.counter_guards import Edge, Guard, Test
from extractor.machines.crawl import reached
from extractor.machines.z3_thread import new_solver, with_z3

Pair = tuple[int, int]  # of states
Point = tuple[int, ...]  # the counters of both machines
# These bound the time that the search takes. Where one is reached there is no proof, and never a wrong one.
SAMPLED_CONFIGS = 600  # from which the first facts are guessed
MOST_FIRST_CONFIGS = 6000  # at one length, on the way to min_length
MOST_FIRST_STEPS = 100_000  # over all those lengths
MOST_REPAIRS = 400  # points that z3 finds outside the facts
MOST_REGIONS = 600  # sets of facts
SOLVER_STEPS = 5_000_000  # z3's own measure of work, which unlike a timeout is the same on every machine
NEAR = 2  # a fact may bound a sum at up to this far from 0 or from the bound of a guard


class Guarded(Protocol):
    """What the proof needs of a CounterMachine."""

    alphabet: tuple[str, ...]
    states: tuple[str, ...]
    counters: tuple[str, ...]
    edges: tuple[tuple[tuple[Edge, ...], ...], ...]
    readout: tuple[tuple[tuple[Guard, Label], ...], ...]

    @property
    def start(self) -> tuple[int, Point]: ...
    @property
    def sinks(self) -> frozenset[int]: ...
    @property
    def tests(self) -> tuple[Test, ...]: ...
    def advance(self, config: Any, symbol: int) -> tuple[int, Point]: ...


def find_invariant(a: Guarded, b: Guarded, min_length: int, budget: Budget) -> str | None:
    """The invariant as text, or None if none was found. The machines have one alphabet."""

    def attempt(context: Any) -> str | None:
        for by_region in (False, True):  # the plain form first, as it is easier to read
            proof = _Proof(a, b, by_region, context)
            proof.sample(min_length)
            if proof.outputs_agree() and proof.make_inductive() and proof.outputs_agree():
                return proof.text()
        return None

    return with_z3(attempt, budget, "looking for an invariant")


class _Proof:
    """With `by_region`, a pair of states has facts of its own for each way in which the guards can fall."""

    def __init__(self, a: Guarded, b: Guarded, by_region: bool, context: Any) -> None:
        import z3

        self.z3, self.a, self.b, self.context, self.k = z3, a, b, context, len(a.counters)
        self.names = [*a.counters, *(name + "′" if name in a.counters else name for name in b.counters)]
        self.x = [z3.Int(f"x{i}", context) for i in range(len(self.names))]
        units = [tuple(int(i == j) for j in range(len(self.x))) for i in paced(range(len(self.x)))]
        tests = [Test(t.weights + (0,) * len(b.counters), t.relation, t.bound) for t in a.tests]
        tests += [Test((0,) * self.k + t.weights, t.relation, t.bound) for t in b.tests]
        self.sums = list(dict.fromkeys([*units, *(test.weights for test in tests)]))
        self.splits: list[Test] = []
        if by_region:
            self.splits += [Test(t.weights, r, t.bound) for t in tests for r in "<>"]
            self.splits += [Test(unit, r, 0) for unit in units for r in "<>"]
            for u, v in paced(itertools.combinations(units, 2)):
                self.sums += [tuple(p + sign * q for p, q in zip(u, v)) for sign in (1, -1)]
        self.marks = sorted(
            {s * (t + d) for t in {0, *(test.bound for test in tests)} for d in range(-NEAR, NEAR + 1) for s in (1, -1)}
        )
        self.facts: dict[Pair, dict[tuple[bool, ...], Facts]] = {}
        self.solver = new_solver(context, SOLVER_STEPS)

    def sample(self, min_length: int) -> None:
        """Begin with every configuration at `min_length`, and with some of those that follow.

        Where that is too far, it begins at a shorter length, which only proves more.
        """
        level, steps = {(self.a.start, self.b.start)}, 0
        for _ in range(min_length):
            steps += len(level) * len(self.a.alphabet)
            if steps > MOST_FIRST_STEPS:
                break
            following = {pair for configs in level for pair in self._successors(configs)}
            if len(following) > MOST_FIRST_CONFIGS:
                break
            level = following
        for (p, c), (q, d) in reached(sorted(level), self._successors, SAMPLED_CONFIGS):
            self._admit((p, q), c + d)

    def make_inductive(self) -> bool:
        """Admit each point that a token leads to from inside, until there is none. Facts only get weaker."""
        waiting, repairs = dict.fromkeys(self.facts), 0
        while waiting:
            pair = next(iter(waiting))
            keep_time(f"looking for an invariant: {len(self.facts)} pairs of states")
            escapes = [self.z3.And(when, self.z3.Not(self._holds(to, x))) for when, to, x in self._moves(pair)]
            decided, point = self._solve(pair, escapes)
            repairs += point is not None
            if not decided or repairs > MOST_REPAIRS or sum(map(len, self.facts.values())) > MOST_REGIONS:
                return False
            if point is None:
                del waiting[pair]
                continue
            for (p, c), (q, d) in self._successors(((pair[0], point[: self.k]), (pair[1], point[self.k :]))):
                if self._admit((p, q), c + d):
                    waiting[p, q] = None
        return True

    def outputs_agree(self) -> bool:
        for p, q in self.facts:
            left, right = self.a.readout[p], self.b.readout[q]
            cases = itertools.product(
                zip(self._firsts([g for g, _ in left], self.x[: self.k]), left),
                zip(self._firsts([g for g, _ in right], self.x[self.k :]), right),
            )
            clashes = [self.z3.And(u, v) for (u, (_, x)), (v, (_, y)) in paced_closely(cases) if not same_output(x, y)]
            if clashes and self._solve((p, q), clashes) != (True, None):
                return False
        return True

    def text(self) -> str:
        lines = []
        for (p, q), regions in sorted(self.facts.items()):
            cases = ["any"]
            if p not in self.a.sinks or q not in self.b.sinks:
                cases = [facts.show(self.names, self.x, self._implies) for facts in regions.values()]
            lines.append(f"{self.a.states[p]} with {self.b.states[q]}: {'; or '.join(cases)}")
        return "\n".join(lines)

    def _implies(self, facts: list[Any], fact: Any) -> bool:
        return bool(self.solver.check(*facts, self.z3.Not(fact)) == self.z3.unsat)

    def _successors(self, configs: Any) -> list[Any]:
        symbols = paced(range(len(self.a.alphabet)))
        return [(self.a.advance(configs[0], s), self.b.advance(configs[1], s)) for s in symbols]

    def _admit(self, pair: Pair, point: Point) -> bool:
        """Whether the facts had to be weakened to take in the point."""
        keep_time()
        regions, region = self.facts.setdefault(pair, {}), tuple(test.holds(point) for test in self.splits)
        if region not in regions:
            regions[region] = Facts(point, self.sums, self.marks)
            return True
        return regions[region].admit(point)

    def _holds(self, pair: Pair, x: Sequence[Any]) -> Any:
        """The invariant. Of two sinks it says nothing, once they are met, so their outputs must agree everywhere."""
        keep_time()
        if pair in self.facts and pair[0] in self.a.sinks and pair[1] in self.b.sinks:
            return self.z3.BoolVal(True, self.context)
        regions = self.facts.get(pair, {}).values()
        return self.z3.Or([self.z3.And(facts.about(x), self.context) for facts in regions], self.context)

    def _firsts(self, guards: list[Guard], x: Sequence[Any]) -> list[Any]:
        """For each guard, that it is the first to hold."""
        holds = [self.z3.And([test.holds(x) for test in guard], self.context) for guard in paced_closely(guards)]
        return [self.z3.And(own, *map(self.z3.Not, holds[:i])) for i, own in enumerate(paced_closely(holds))]

    def _moves(self, pair: Pair) -> Iterator[tuple[Any, Pair, list[Any]]]:
        """When each pair of edges is taken, the states that it leads to, and the counters after it."""
        for left, right in dict.fromkeys(zip(self.a.edges[pair[0]], self.b.edges[pair[1]])):
            for (u, e), (v, f) in itertools.product(
                zip(self._firsts([e.guard for e in left], self.x[: self.k]), left),
                zip(self._firsts([f.guard for f in right], self.x[self.k :]), right),
            ):
                after = [x * int(update.keeps) + update.amount for x, update in zip(self.x, e.updates + f.updates)]
                yield self.z3.And(u, v), (e.target, f.target), after

    def _solve(self, pair: Pair, cases: list[Any]) -> tuple[bool, Point | None]:
        """Whether z3 decided if one of the cases can hold within the invariant, and a point where one does."""
        self.solver.push()
        self.solver.add(self._holds(pair, self.x), self.z3.Or(cases, self.context))
        outcome, point = self.solver.check(), None
        if outcome == self.z3.sat:
            point = tuple(self.solver.model().eval(x, model_completion=True).as_long() for x in self.x)
        self.solver.pop()
        return outcome != self.z3.unknown, point


def _dot(a: Sequence[int], b: Sequence[int]) -> int:
    return sum(x * y for x, y in zip(a, b))


class Facts:
    """Linear equalities, the parity of each counter, and bounds on some sums.

    A bound is always one of `marks`, which are sorted, so the facts can be weakened only finitely often.
    """

    def __init__(self, point: Point, sums: Sequence[Point], marks: Sequence[int]) -> None:
        self.origin, self.marks = point, marks
        places = range(len(point))
        self.steady = [tuple(int(i == j) for j in places) for i in places]  # sums that stay the same
        self.parities = set(places)
        self.bounds = {weights: self._marks_around(_dot(weights, point)) for weights in paced(sums)}

    def admit(self, point: Point) -> bool:
        """Whether any fact had to go."""
        before = len(self.steady), len(self.parities), dict(self.bounds)
        move = [p - o for p, o in zip(point, self.origin)]
        self.parities -= {i for i, step in enumerate(move) if step % 2}
        pivot = next((weights for weights in self.steady if _dot(weights, move)), None)
        if pivot is not None:
            self.steady.remove(pivot)
            mixed = ([_dot(pivot, move) * w - _dot(row, move) * p for w, p in zip(row, pivot)] for row in self.steady)
            self.steady = [_lowest_terms(row) for row in paced_closely(mixed)]
        for weights, (low, high) in paced(self.bounds.items()):
            under, over = self._marks_around(_dot(weights, point))
            self.bounds[weights] = min(low, under), max(high, over)
        return before != (len(self.steady), len(self.parities), self.bounds)

    def tests(self) -> list[Test]:
        tests = [Test(weights, "=", _dot(weights, self.origin)) for weights in self.steady]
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
