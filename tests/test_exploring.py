"""The quick ways of exploring, in numpy and in compiled code, against plain arithmetic and a dict."""

import math
import threading

import numpy as np
import pytest
import torch

import extractor
from extractor import TooLarge
from extractor.budget import Budget
from extractor.circuit import NUMPY, Builder, Evaluator, Node, Runner, Slot
from extractor.circuit.rounding import error_bounds
from extractor.circuit.ternary import NotTernary, ternary_plan
from extractor.circuit.ternary_compiled import CompiledPass
from extractor.circuit.ternary_numpy import NumpyPass, packed, unpacked
from extractor.limit import bit_explore
from extractor.limit.bit_explore import BitSearch
from extractor.limit.compiled_key_set import CompiledKeySet
from extractor.limit.explore import breadth_first, explore

both_passes = pytest.mark.parametrize("kind", [NumpyPass, CompiledPass])


def quickly(kind, circuit, targets, states):
    """The targets as (states, symbols or 1, width), and the rows that are in doubt."""
    errors = error_bounds(circuit, 1, np.zeros(states.shape[1]))
    plan = ternary_plan(Evaluator(circuit, NUMPY), errors, targets)
    keys, doubts = kind(plan)(packed(states.astype(np.int8)))
    return unpacked(keys.reshape(-1, keys.shape[2]), plan[-1].width).reshape(*keys.shape[:2], -1), doubts


def reading(units, build):
    """A circuit whose state stays as it is, and whose output is built from that state."""
    b = Builder()
    h = b.add(Node("state", units))
    output = build(b, h)
    return b.finish([Slot("h", h, b.constant(np.zeros(units)), h)], output, 1)


def hardmax(b, x):
    return b.add(Node("hardmax", b.width(x), (x,)))


def every_operation(width, rng):
    b = Builder()
    x, h, g, flags = (b.add(Node(op, n)) for op, n in [("symbol", 3), ("state", width), ("state", width), ("state", 5)])

    def dense(source, columns=width):
        return b.times(source, rng.normal(size=(b.width(source), columns)))

    def biased(source):
        return b.binary("add", source, dense(x, b.width(source)))

    both = dense(b.concat([flags, h, g]), 2 * width)
    first, second = b.pick(both, range(width)), b.pick(both, range(width, 2 * width))
    gate = b.add(Node("switch", width, (biased(first),), np.array([0, 0.5, 1])))
    gated = b.binary("mul", second, gate)
    part = b.pick(gated, range(width)[-32:][: width - 1])  # read again after `gated` is read for the last time
    new = b.sign(b.binary("sub", dense(x), b.binary("max", gated, dense(x))))
    next_h = b.binary("add", b.binary("mul", b.binary("sub", h, new), gate), new)
    shuffled = b.pick(dense(next_h), rng.permutation(width))
    next_g = b.sign(biased(b.binary("add", shuffled, dense(part))))
    next_flags = b.concat([hardmax(b, biased(dense(new, 2))), b.constant([-1]), b.pick(x, [2]), b.pick(h, [0])])
    nexts = {h: next_h, g: next_g, flags: next_flags}
    slots = [Slot(f"s{node}", node, b.constant(np.zeros(b.width(node))), to) for node, to in nexts.items()]
    return b.finish(slots, hardmax(b, b.binary("add", dense(g, 7), b.constant(rng.normal(size=7)))), 3)


@both_passes
@pytest.mark.parametrize("width", [3, 33, 64, 150])
def test_every_operation_gives_what_float64_gives(kind, width):
    rng = np.random.default_rng(0)
    circuit, states = every_operation(width, rng), rng.integers(-1, 2, size=(101, 2 * width + 5)).astype(float)
    floats = Evaluator(circuit, NUMPY)
    for targets, expected in (
        (circuit.nexts, floats.step_all(states)),
        ((circuit.output,), floats.read(states)[:, None]),
    ):
        found, doubts = quickly(kind, circuit, targets, states)
        assert doubts.mean() < 0.3 and (found == expected)[~doubts].all()


@both_passes
@pytest.mark.parametrize("columns", [1, 2, 40])
@pytest.mark.parametrize("gain", [1e-25, 1, 1e9])
def test_sums_beside_zero_are_right_or_in_doubt(kind, columns, gain):
    """Small whole weights that are slightly blurred put many sums where float32 cannot tell."""
    rng = np.random.default_rng(columns)
    weights = gain * (rng.integers(-3, 4, size=(9, columns)) / 3 + 1e-8 * rng.normal(size=(9, columns)))
    weights[8, 2:] += gain / 6  # so that only two columns come near 0
    states, decide = rng.integers(-1, 2, size=(500, 8)), hardmax if columns == 2 else Builder.sign
    circuit = reading(8, lambda b, h: decide(b, b.binary("add", b.times(h, weights[:8]), b.constant(weights[8]))))
    sums = np.array([[math.fsum(column * [*state, 1]) for column in weights.T] for state in states])
    expected = sums == sums.max(1, keepdims=True) if columns == 2 else np.sign(sums)
    found, doubts = quickly(kind, circuit, (circuit.output,), states)
    assert 0 < doubts.mean() < 0.5 and (found[:, 0] == expected)[~doubts].all()


# In each, all the roundings fall the same way. The bias lies between the true sum and the one that is computed.
ROUNDED_ONE_WAY = {
    "weights to integers": (np.resize([0.75, -0.75], 4096) + 0.49 * 2.0**-18, 8, -1500 * 2.0**-18),
    "sums to float32": (np.r_[np.full(32, 2.0**24), np.full(4032, 0.99), np.full(32, -(2.0**24))], 1, -3000),
}


@both_passes
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("name", ROUNDED_ONE_WAY)
def test_the_worst_rounding_is_in_doubt(kind, name, sign):
    column, columns, bias = ROUNDED_ONE_WAY[name]
    weights, biases = sign * np.tile(column[:, None], columns), np.full(columns, sign * bias)
    circuit = reading(len(column), lambda b, h: b.sign(b.binary("add", b.times(h, weights), b.constant(biases))))
    found, doubts = quickly(kind, circuit, (circuit.output,), np.array([np.ones(len(column)), np.sign(column)]))
    assert math.fsum([*column, bias]) > 0 and doubts.tolist() == [True, False] and (found[1] == sign).all()


@both_passes
def test_a_result_that_is_not_ternary_is_in_doubt(kind):
    circuit = reading(2, lambda b, h: b.binary("add", b.pick(h, [0]), b.pick(h, [1])))
    _, doubts = quickly(kind, circuit, (circuit.output,), np.array([[1, 1], [1, 0], [-1, -1], [-1, 1]]))
    assert doubts.tolist() == [True, False, True, False]


def rnn(units, symbols=2, whole=False):
    rng = np.random.default_rng(units)
    shapes = {"cell.weight_ih": (units, symbols), "cell.weight_hh": (units, units), "head.weight": (1, units)}
    weights = {key: rng.normal(size=shape) for key, shape in shapes.items()}
    return {key: torch.tensor((9 * weight).round() if whole else weight) for key, weight in weights.items()}


def with_a_dict(weights, eos):
    inputs, recurrent, (head,) = (weight.numpy() for weight in weights.values())
    states, numbers, table, accepts = [(0.0,) * len(head)], {(0.0,) * len(head): 0}, [], []
    for state in states:
        following = np.sign(inputs.T + recurrent @ state)
        accepts.append(bool(head @ (state if eos is None else following[eos]) > 0))
        table.append([])
        for successor in map(tuple, following[:2].tolist()):
            if numbers.setdefault(successor, len(states)) == len(states):
                states.append(successor)
            table[-1].append(numbers[successor])
    return np.array(states), table, accepts


@pytest.mark.parametrize(("threads", "eos", "whole"), [(1, None, False), (3, 2, False), (2, None, True)])
def test_a_search_that_changes_to_compiled_code_numbers_states_as_a_dict_does(threads, eos, whole, monkeypatch):
    """Whole weights make ties, which the exact evaluator settles."""
    monkeypatch.setattr(BitSearch, "is_loaded", True)
    monkeypatch.setattr(bit_explore, "SMALLEST_SHARE", 16)
    weights = rnn(13 if whole else 16, 2 if eos is None else 3, whole=whole)
    search = BitSearch(extractor.trace(weights, "ab", eos=eos).limit, Budget(), threads)
    machine, vectors = breadth_first(search, search.budget)
    states, table, accepts = with_a_dict(weights, eos)
    assert search.is_compiled and (vectors() == states).all() and machine.transitions.tolist() == table
    assert [machine.output(state) for state in range(len(states))] == accepts


def test_a_unit_that_grows_ends_a_compiled_search():
    b = Builder()
    h = b.add(Node("state", 1))
    circuit = b.finish([Slot("h", h, b.constant([-1]), b.binary("add", h, b.constant([1])))], b.sign(h), 2)
    framing = extractor.trace(rnn(2), "ab").limit.framing
    search = BitSearch(Runner(Evaluator(circuit, NUMPY), framing), Budget())
    search.compile()
    with pytest.raises(NotTernary):
        breadth_first(search, search.budget)
    assert search.vectors().tolist() == [[-1], [0], [1]]


@pytest.mark.parametrize(("width", "most"), [(1, 10**6), (3, 1000)])
def test_the_compiled_table_numbers_rows_as_a_dict_does(width, most):
    """So many rows that some share their whole hash, and they differ only in the last word."""
    rng, numbers = np.random.default_rng(0), {0: 0}
    table = CompiledKeySet(np.zeros((1, width), np.uint64), most)
    pool = rng.integers(2**63, size=400_000).view(np.uint64)
    for count in (1, 50, 3000, 300_000, 7):
        rows = np.zeros((count, width), np.uint64)
        rows[:, -1] = rng.choice(pool, count)
        assert table.add(rows).tolist() == [numbers.setdefault(key, len(numbers)) for key in rows[:, -1].tolist()]
    assert table.keys[: table.size, -1].tolist() == list(numbers)


@pytest.mark.parametrize(
    ("found", "budget", "loads"),
    [
        (50_000, {}, False),
        (400_000, {}, True),
        (400_000, {"max_states": 500_000}, False),
        (400_000, {"timeout": 9}, False),
    ],
)
def test_compiled_code_is_loaded_only_where_it_pays(found, budget, loads, monkeypatch):
    monkeypatch.setattr(BitSearch, "is_loaded", False)
    search = BitSearch(extractor.trace(rnn(128), "ab").limit, Budget(**budget))
    search.states.add(np.arange(4 * found, dtype=np.uint64).reshape(-1, 4))
    search.expand(0, 1, lambda: None)
    assert search.is_compiled == loads


def test_a_search_on_threads_stops_and_leaves_none_behind(monkeypatch):
    monkeypatch.setattr("extractor.limit.explore.callers_threads", lambda: 2)
    monkeypatch.setattr(BitSearch, "is_loaded", True)
    limit, before, budget = extractor.trace(rnn(64), "ab").limit, set(threading.enumerate()), Budget(50_000)
    with pytest.raises(TooLarge, match="max_states = 50,000"):
        explore(limit, budget)

    def interrupt(*_):
        if set(threading.enumerate()) - before:
            raise KeyboardInterrupt

    budget.watcher = interrupt
    with pytest.raises(KeyboardInterrupt):
        explore(limit, budget)
    assert set(threading.enumerate()) <= before
