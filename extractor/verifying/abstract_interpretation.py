"""Proves that a small machine is an unreduced limit, by abstract interpretation.

The two run side by side on all words at once. A place is a state of the small machine, its counters (exact
up to a reach, and "beyond" after that) and a rough sketch of the units. For each place there is a box that
holds every unit, and boxes that hold each unit minus each signed sum of the counters. Those keep a cell
tied to its counter however far both go. If the boxes stop growing and each decides the output as the
small machine does, the two are equal at every length.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from extractor.budget import Budget
from extractor.circuit import Runner
from extractor.circuit.circuit import SWITCHES
from extractor.circuit.intervals import Interval, IntervalEvaluator, linear, minus, plus
from extractor.machines import CounterMachine, FiniteMachine

WIDEST = 12  # a bound that passes this is dropped, so that boxes grow only finitely often
PRECISIONS = ((3, 1), (6, 2))  # the counters' reach, and the size up to which units are sketched
HEADROOM = 16  # times the widest bound: the size up to which rounding is allowed for
FLOAT_BITS = 53
MOST_COUNTERS = 3  # each place has three to this power boxes
MOST_ENCLOSED_STATES = 2000  # of the small machine
MOST_BOXES_STEPPED = 40_000  # after which it gives up. This and the two above bound time
MOST_LANDINGS = 10_000  # the values that one edge can bring the counters to from beyond their reach
VALUES_AT_ONCE = 2**18  # ends of boxes that are stepped between two ticks
Place = tuple[int, tuple[int, ...], bytes]


def prove_limit(limit: Runner, machine: FiniteMachine | CounterMachine, min_length: int, budget: Budget) -> int | None:
    """The number of boxes in a proof that the two agree from `min_length` on, or None if none was found."""
    decided = limit.circuit.nodes[limit.circuit.output].op in SWITCHES
    if limit.framing.head.predicts or not decided or machine.alphabet != tuple(limit.framing.alphabet):
        return None
    if machine.n_counters > MOST_COUNTERS or machine.n_states > MOST_ENCLOSED_STATES:
        return None
    small = CounterMachine.of(machine)
    if any(sum(map(bool, test.weights)) > 1 for test in small.tests):
        return None
    for reach, sketch in PRECISIONS:
        reach += max(small.bounds, default=0)
        if (min(2 * reach, small.largest_update) + 1) ** small.n_counters > MOST_LANDINGS:
            return None
        boxes = _Enclosure(limit, small, reach, sketch).close(min_length, budget)
        if boxes:
            return boxes
    return None


class _Enclosure:
    def __init__(self, limit: Runner, small: CounterMachine, reach: int, sketch: int) -> None:
        self.limit, self.small, self.reach, self.sketch = limit, small, reach, sketch
        self.widest = WIDEST + reach + float(np.ceil(np.abs(limit.start()).max()))
        self.size = HEADROOM * self.widest
        self.intervals = IntervalEvaluator(limit.circuit, self.size)
        self.grid = self.intervals.grid
        if small.n_counters:  # a unit minus a counter must be exact too, or a box could be rounded to nothing
            self.grid = np.maximum(self.grid, np.ceil(np.log2(self.size)) - FLOAT_BITS)
        sums = list(itertools.product((0, 1, -1), repeat=small.n_counters))  # the first is zero: the units' own box
        self.sums = np.array(sums, dtype=float).reshape(len(sums), small.n_counters)
        self.boxes: dict[Place, np.ndarray] = {}  # (2, sums, units): the negated lower ends, and the upper ends

    def close(self, min_length: int, budget: Budget) -> int | None:
        start = self.limit.start()[0]
        first = np.stack([-start, start])[:, None].repeat(len(self.sums), 1)
        if not self._on_grid(first) or any(self.intervals.errors[i].any() for i in self.limit.circuit.nexts):
            return None
        at_once = max(1, VALUES_AT_ONCE // (first.size * len(self.small.alphabet)))
        waiting: dict[Place, np.ndarray] = {(*self.small.start, b""): first}
        # A box holds words of many lengths. Only the start, which is never kept as one, can be left unchecked.
        checked, effort = min_length == 0, MOST_BOXES_STEPPED
        while waiting:
            effort -= len(waiting)
            if effort < 0:
                return None
            level, waiting = list(waiting.items()), {}
            for offset in range(0, len(level), at_once):
                budget.tick(f"proving the machine equal to the limit: {len(self.boxes):,} boxes")
                places = [place for place, _ in level[offset : offset + at_once]]
                boxes = np.stack([box for _, box in level[offset : offset + at_once]])
                if checked and not self._outputs_agree(places, boxes):
                    return None
                following = self._successors(places, boxes)
                if following is None:
                    return None
                for place, box in following:
                    old = self.boxes.get(place)
                    if old is None or (box > old).any():
                        waiting[place] = self.boxes[place] = box if old is None else np.maximum(old, box)
            checked = True
        return len(self.boxes)

    def _on_grid(self, ends: np.ndarray) -> bool:
        """The rounding margins, and the exactness of each step, hold only for ends on the grid."""
        steps = ends * np.exp2(-self.grid)
        return bool((steps == steps.round()).all())

    def _outputs_agree(self, places: list[Place], boxes: np.ndarray) -> bool:
        circuit, framing = self.limit.circuit, self.limit.framing
        box: Interval = -boxes[:, 0, 0], boxes[:, 1, 0]
        if framing.eos is not None:
            values = self.intervals.values(circuit.nexts, box, np.full(len(places), framing.eos))
            box = self._joined([values[index] for index in circuit.nexts], len(places))
            ends = np.stack(box)
            if not self._on_grid(ends) or (np.abs(ends[np.isfinite(ends)]) > self.size).any():
                return False
        low, high = self.intervals.values((circuit.output,), box, np.zeros(0, dtype=int))[circuit.output]
        possible = np.hstack([low <= 0, high > 0]) if low.shape[-1] == 1 else high > 0
        expected = [self.small.output((state, counters)) for state, counters, _ in places]
        return not (possible & np.array([[label != e for label in framing.head.labels] for e in expected])).any()

    def _successors(self, places: list[Place], boxes: np.ndarray) -> Iterator[tuple[Place, np.ndarray]] | None:
        """None if a value leaves the grid on which this arithmetic is exact."""
        circuit, n_tokens = self.limit.circuit, len(self.small.alphabet)
        moves = [
            (i, a, *move) for i, place in enumerate(places) for a in range(n_tokens) for move in self._moves(place, a)
        ]
        source, symbols, states, counters, before, keeps, amounts = (np.array(column) for column in zip(*moves))
        related = self._tightened((-boxes[source, 0], boxes[source, 1]), self._range(before))
        own: Interval = related[0][:, 0], related[1][:, 0]
        values = self.intervals.values(circuit.nexts, own, symbols)
        forms = [self.intervals.affine_form(slot, values) for slot in circuit.slots]
        a, b = (self._joined([form[i] for form in forms], len(moves)) for i in (0, 1))
        after = self._joined([values[index] for index in circuit.nexts], len(moves))

        # Where a unit keeps its value and no counter of a sum is set, their difference just shifts.
        shifted = plus(related, (b[0][:, None], b[1][:, None]))
        shift = (amounts @ self.sums.T)[..., None]
        kept = ((a[0] == 1) & (a[1] == 1))[:, None] & ((1 - keeps) @ np.abs(self.sums.T) == 0)[..., None]
        low, high = np.where(kept, shifted[0] - shift, -np.inf), np.where(kept, shifted[1] - shift, np.inf)
        low[:, 0], high[:, 0] = np.maximum(low[:, 0], after[0]), np.minimum(high[:, 0], after[1])
        low, high = self._tightened((low, high), self._range(counters))
        new = np.stack([-low, high], 1)
        if not self._on_grid(new):
            return None
        new = np.where(new > self.widest, np.inf, new.clip(-self.widest))
        sketches = new[:, :, 0].clip(-self.sketch, self.sketch) + 0.0
        return (
            ((int(states[i]), tuple(counters[i].tolist()), sketches[i].tobytes()), new[i])
            for i in np.flatnonzero((low <= high).all((1, 2))).tolist()
        )

    def _moves(self, place: Place, symbol: int) -> Iterator[tuple[Any, ...]]:
        """The next state and counters, the counters before, and the updates. ±reach stands for all beyond."""
        state, counters, _ = place
        edge = next(e for e in self.small.edges[state][symbol] if all(test.holds(counters) for test in e.guard))
        outcomes = []
        for value, update in zip(counters, edge.updates):
            landing = min(max(value * update.keeps + update.amount, -self.reach), self.reach)
            # From anywhere beyond the reach, a step back can land anywhere from `landing` to beyond the reach again.
            beyond = abs(value) == self.reach and update.keeps
            landings = range(min(landing, value), max(landing, value) + 1) if beyond else [landing]
            outcomes.append(landings)
        keeps, amounts = [int(update.keeps) for update in edge.updates], [update.amount for update in edge.updates]
        for after in itertools.product(*outcomes):
            yield edge.target, after, counters, keeps, amounts

    def _range(self, counters: np.ndarray) -> Interval:
        """The range of each sum of counters, shaped (n, sums, 1)."""
        least = np.where(counters == -self.reach, -np.inf, counters)
        most = np.where(counters == self.reach, np.inf, counters)
        low, high = linear((least, most), self.sums.T)
        return low[..., None], high[..., None]

    def _tightened(self, related: Interval, sums: Interval) -> Interval:
        """What each difference implies of the unit itself, and what that implies of each difference."""
        low, high = plus(related, sums)
        implied = minus((low.max(1, keepdims=True), high.min(1, keepdims=True)), sums)
        return np.maximum(related[0], implied[0]), np.minimum(related[1], implied[1])

    def _joined(self, parts: list[Interval], count: int) -> Interval:
        """An interval for each slot, as one for the whole state."""
        widths = [self.limit.circuit.nodes[slot.node].width for slot in self.limit.circuit.slots]
        low, high = (np.hstack([np.broadcast_to(p[end], (count, w)) for p, w in zip(parts, widths)]) for end in (0, 1))
        return low, high
