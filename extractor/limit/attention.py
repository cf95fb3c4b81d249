"""The limit of attention over a finite-state encoder, as an ordinary circuit with counters.

Saturated attention is the mean of the values with the top score. So it is enough to keep, for each query, the
rank of the best score so far; and to count the values that share a score with another.
"""

from dataclasses import dataclass

import numpy as np

from extractor.budget import Budget
from extractor.circuit import NUMPY, Builder, Circuit, Evaluator, ExactEvaluator, Framing, Head, Node, Role, Slot
from extractor.circuit.backends import NumpyBackend
from extractor.errors import TooLarge, UnsupportedModel
from extractor.limit.discrete_state import ADVICE
from extractor.limit.explore import Unbounded, part_of, reachable

MOST_ENCODER_STATES = 1000  # bounds the circuit, which has matrices over pairs of them
NEAR_TIE = 1e-9  # of the largest score: far above float64's rounding. Closer scores are compared exactly


@dataclass(frozen=True)
class CountedAttention:
    circuit: Circuit
    unique: bool  # different values never share a score, so no mean is ever taken


def counted_attention(limit: Circuit, xp: NumpyBackend) -> CountedAttention:
    states, entered = _encoder_states(limit, xp)
    (memory,) = limit.having("memory")
    floats = Evaluator(limit, NUMPY)
    _, sample, memo_of = np.unique(floats.values((memory,), states[entered])[memory], True, True, axis=0)
    samples, memos = states[entered][sample], np.zeros((len(states), len(sample)))
    memos[np.flatnonzero(entered), memo_of.ravel()] = 1

    builder, unique = Builder(), True
    known: dict[int, int] = {}
    slots = _copied_slots(builder, limit, known)
    now = _which(builder, builder.concat([slot.node for slot in slots]), states)
    following = _which(builder, builder.concat([slot.next for slot in slots]), states)
    for number, index in enumerate(limit.having("attend"), 1):
        terms, *shares = limit.nodes[index].args
        _require_plain(limit, index)
        values = floats.spread(floats.values((terms,), samples)[terms], (len(samples),))
        ranks = _ranks(limit, shares[0], states, samples) if shares else np.ones((len(states), len(samples)))
        ranks[~entered] = ranks[entered][0]  # before the first symbol there is nothing to ask
        queries, query_of = np.unique(ranks, return_inverse=True, axis=0)
        counted = _tied(queries, values) if shares else np.ones(len(samples), dtype=bool)
        unique &= not counted.any()

        best = builder.add(Node("state", len(queries)))
        offered = builder.times(following, memos @ queries.T)
        zeros = builder.constant(np.zeros(len(queries)))
        slots.append(Slot(f"best{number}", best, zeros, builder.binary("max", best, offered)))
        asked = builder.times(now, np.eye(len(queries))[query_of.ravel()])
        top = builder.times(builder.binary("mul", asked, best), np.ones(queries.shape))
        weights = _is_zero(builder, builder.binary("sub", top, builder.times(asked, queries)))
        if counted.any():
            counts = builder.add(Node("state", int(counted.sum())))
            more = builder.binary("add", counts, builder.times(following, memos[:, counted]))
            slots.append(Slot(f"n{number}", counts, builder.constant(np.zeros(counted.sum())), more, role=Role.COUNT))
            spread = builder.times(counts, np.eye(len(samples))[counted])
            weights = builder.binary("mul", weights, builder.binary("add", spread, builder.constant(~counted)))
        known[index] = builder.times(weights, values)
        if shares:
            known[index] = builder.binary("ratio", known[index], builder.times(weights, np.ones(values.shape)))
    (output,) = builder.inline(limit, [limit.output], known)
    return CountedAttention(builder.finish(slots, output, limit.n_symbols), unique)


def _copied_slots(builder: Builder, limit: Circuit, known: dict[int, int]) -> list[Slot]:
    for slot in limit.slots:
        builder.inline(limit, [slot.node, slot.initial, slot.next], known)
    return [slot.moved(known) for slot in limit.slots]


def _encoder_states(limit: Circuit, xp: NumpyBackend) -> tuple[np.ndarray, np.ndarray]:
    """Every state, and whether some symbol leads to it. Start and end symbols are taken as any other."""
    framing = Framing(tuple(map(str, range(limit.n_symbols))), Head("accept", (False, True)))
    try:
        machine, vectors = reachable(part_of(limit, list(limit.slots), framing, xp), Budget(MOST_ENCODER_STATES))
    except (Unbounded, TooLarge):
        problem = f"the limit of the encoder beneath it has over {MOST_ENCODER_STATES:,} states"
        raise UnsupportedModel("Attention or pooling needs a small finite-state encoder", [problem], ADVICE) from None
    return xp.to_numpy(vectors()), np.isin(np.arange(machine.n_states), machine.transitions)


def _require_plain(limit: Circuit, attend: int) -> None:
    for node in (limit.nodes[index] for index in limit.nodes[attend].args[1:]):
        if not node.saturated and limit.reads[node.args[0]]:
            problem = f"no weight feeds the softmax, so it does not saturate, at {node.source}"
            raise UnsupportedModel("The network has no discrete limit", [problem], ADVICE)


def _is_zero(builder: Builder, x: int) -> int:
    sign = builder.sign(x)
    return builder.binary("sub", builder.constant(np.ones(builder.width(x))), builder.binary("mul", sign, sign))


def _which(builder: Builder, state: int, states: np.ndarray) -> int:
    """One-hot: the row of `states` that the state is. Each unit is matched against each value that it takes."""
    cases = [(unit, value) for unit, column in enumerate(states.T) for value in np.unique(column)]
    units, values = (np.array(column) for column in zip(*cases))
    matches = _is_zero(builder, builder.binary("sub", builder.pick(state, units), builder.constant(values)))
    agreeing = builder.times(matches, (states[:, units] == values).T * 1.0)
    return _is_zero(builder, builder.binary("sub", agreeing, builder.constant(np.full(len(states), states.shape[1]))))


def _tied(queries: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The memos that some query scores as high as a memo with another value."""
    kinds, tied = np.unique(values, return_inverse=True, axis=0)[1].ravel(), np.zeros(len(values), dtype=bool)
    for ranks in queries.astype(np.int64):
        levels = np.unique(ranks * len(values) + kinds) // len(values)
        tied |= np.bincount(levels)[ranks] > 1
    return tied


def _ranks(limit: Circuit, shares: int, states: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """From 1 up, the rank of each sample's score under each final state's query. Order and ties are exact."""
    (memory,), score = limit.having("memory"), limit.nodes[shares].args[0]
    floats = Evaluator(limit, NUMPY)
    given = {memory: floats.values((memory,), samples)[memory]}
    rough = (floats.values((score,), state[None], given=given)[score] for state in states)
    scores = np.stack([floats.spread(row, (len(samples),)) for row in rough])[..., 0]
    order, judge = scores.argsort(1), ExactEvaluator(_comparison(limit, memory, score))
    while True:
        ordered = np.take_along_axis(scores, order, 1)
        rises = np.ones((len(states), len(samples) - 1))
        rows, places = np.nonzero(np.abs(np.diff(ordered)) <= NEAR_TIE * (1 + np.abs(ordered).max()))
        if len(rows):
            triples = np.hstack([states[rows], samples[order[rows, places + 1]], samples[order[rows, places]]])
            rises[rows, places] = judge.read(triples)[:, 0]
        rows = np.flatnonzero((rises < 0).any(1))
        if not len(rows):
            return np.take_along_axis(np.pad(rises, ((0, 0), (1, 0))).cumsum(1) + 1, order.argsort(1), 1)
        places = (rises[rows] < 0).argmax(1)
        order[rows, places], order[rows, places + 1] = order[rows, places + 1], order[rows, places]


def _comparison(limit: Circuit, memory: int, score: int) -> Circuit:
    """On three states side by side: the sign of the second's score minus the third's, for the first's query."""
    builder = Builder()
    copies: list[dict[int, int]] = [{}, {}, {}]
    slots = [slot for known in copies for slot in _copied_slots(builder, limit, known)]
    query, *others = copies
    states = {slot.node: query[slot.node] for slot in limit.slots}
    a, b = (builder.inline(limit, [score], states | {memory: builder.inline(limit, [memory], c)[0]}) for c in others)
    return builder.finish(slots, builder.sign(builder.binary("sub", *a, *b)), limit.n_symbols)
