"""Each quick way of running a network gives what the plain way gives."""

import itertools
import subprocess
import sys

import linear_models
import models as m
import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from models import ALPHABET, randomized
from test_interpreter import with_every_operation
from torch import nn

import extractor
from extractor.api import network_of
from extractor.budget import Budget
from extractor.circuit import NUMPY, Builder, Evaluator, Node, Slot
from extractor.circuit.fused import FusedEvaluator
from extractor.demo import CHECKPOINT
from extractor.learning import heights
from extractor.learning.modes import Modes, Sample
from extractor.machines.sampling import all_words, random_words
from extractor.networks.oracles import GraphOracle, ModuleOracle
from extractor.querying.evidence import Evidence
from extractor.querying.task import Task
from extractor.word_arrays import counted_values, distinct_values, prefix_levels


def assert_fused_is_plain(circuit, rng, count=7):
    states, symbols = rng.normal(size=(count, len(circuit.units))), rng.integers(circuit.n_symbols, size=count)
    with np.errstate(all="ignore"):
        plain, fused, given = Evaluator(circuit, NUMPY), FusedEvaluator(circuit), states.copy()
        for way, args in (("step", (states, symbols)), ("step_all", (states,))):
            np.testing.assert_allclose(getattr(fused, way)(*args), getattr(plain, way)(*args), 1e-9, 1e-9)
        if "symbol" not in circuit.reads[circuit.output]:
            np.testing.assert_allclose(fused.read(states), plain.read(states), 1e-9, 1e-9)
    assert (states == given).all()


@pytest.mark.parametrize("count", [0, 1, 3, 7])
def test_the_fused_step_has_every_operation(count):
    circuit, _ = with_every_operation(count)
    builder, (slot,) = Builder(circuit.nodes), circuit.slots
    made = circuit.nodes[circuit.output].args[0]  # all the values, before their signs are taken
    width = builder.width(made)
    kept = Slot("all", builder.add(Node("state", width)), builder.constant(np.zeros(width)), made)
    assert_fused_is_plain(builder.finish([slot, kept], kept.node, 2), np.random.default_rng(0), count)


@pytest.mark.parametrize("seed", range(150))
def test_a_value_is_never_written_over_while_it_is_needed(seed):
    """Random circuits of the operations that are folded or done in place, whose values and slices are shared."""
    rng, b = np.random.default_rng(seed), Builder()
    n_symbols, state = int(rng.choice([1, 3, 40])), b.add(Node("state", 4))
    table = b.times(b.add(Node("symbol", n_symbols)), rng.normal(size=(n_symbols, 4)))
    made = [b.constant(rng.normal(size=4)), table, state]
    for kind in rng.choice(["add", "sub", "mul", "max", "tanh", "sigmoid", "relu", "times", "slice", "pick"], 14):
        x, y = made[-1 - int(rng.integers(3))], int(rng.choice(made))
        if kind in ("tanh", "sigmoid", "relu"):
            made.append(b.add(Node("function", 4, (x,), name=kind)))
        elif kind == "times":
            made.append(b.times(x, rng.normal(size=(4, 4))))
        elif kind == "slice":
            wide = b.times(x, rng.normal(size=(4, 6))) if rng.random() < 0.5 else b.concat([x, y])
            wide = b.add(Node("function", b.width(wide), (wide,), name="tanh")) if rng.random() < 0.5 else wide
            made += [b.pick(wide, range(4)), b.pick(wide, range(2, 6))]
        else:
            made.append(b.pick(x, rng.permutation(4)) if kind == "pick" else b.binary(str(kind), x, y))
    others = [Slot("x", b.add(Node("state", 4)), made[0], int(node)) for node in rng.choice(made, 2)]
    assert_fused_is_plain(b.finish([Slot("h", state, made[0], made[-1]), *others], state, n_symbols), rng, 4)


@pytest.mark.parametrize("build", [m.SecondOrder, m.HardGates, *list(linear_models.ZOO.values())[::3]])
def test_the_fused_step_of_a_traced_model_in_several_parts(build, monkeypatch):
    monkeypatch.setattr("extractor.circuit.fused.CACHED_BYTES", 0)
    monkeypatch.setattr("extractor.circuit.fused.LEAST_BATCH", 3)
    torch.manual_seed(0)
    assert_fused_is_plain(extractor.trace(build(), ALPHABET).circuit, np.random.default_rng(0))


def test_equal_rows_and_infinite_tables_are_fused_rightly():
    rng, b = np.random.default_rng(0), Builder()
    state, table = b.add(Node("state", 300)), b.times(b.add(Node("symbol", 2)), np.eye(2)[:, np.zeros(300, int)])
    shared = b.times(state, rng.normal(size=(300, 5))[:, rng.integers(5, size=300)])
    masked = b.binary("add", b.times(shared, np.eye(300)), b.add(Node("function", 300, (table,), name="log")))
    assert_fused_is_plain(b.finish([Slot("h", state, b.constant(np.zeros(300)), masked)], state, 2), rng)


def embedded(*layers):
    return {"embed": nn.Embedding(5, 4), **{f"part{i}": layer for i, layer in enumerate(layers)}}


STOCK = {
    "one-hot": (lambda: {"rnn": nn.RNN(3, 5), "head": nn.Linear(5, 1)}, {}),
    "relu": (lambda: embedded(nn.RNN(4, 5, 2), nn.Linear(5, 2)), {"nonlinearity": "relu"}),
    "sigmoid": (lambda: embedded(nn.RNN(4, 5, 2), nn.Linear(5, 2)), {"nonlinearity": "sigmoid"}),
    "framed": (lambda: embedded(nn.GRU(4, 5, 2), nn.Linear(5, 1)), {"bos": 3, "eos": 4}),
    "no bias": (lambda: embedded(nn.LSTM(4, 5, 2, bias=False), nn.Linear(5, 3, bias=False)), {"bos": 3}),
    "projected": (lambda: embedded(nn.LSTM(4, 6, proj_size=3), nn.Linear(3, 1)), {}),
    "two kinds": (lambda: embedded(nn.GRU(4, 5), nn.LSTM(5, 6), nn.Linear(6, 1)), {}),
    "cell": (lambda: embedded(nn.LSTMCell(4, 5), nn.Linear(5, 1)), {}),
    "deep head": (lambda: embedded(nn.GRUCell(4, 5), nn.Linear(5, 6), nn.Linear(6, 1)), {"activation": "gelu"}),
    "tied": (lambda: embedded(nn.GRU(4, 4)), {"head": "next", "bos": 3}),
    "probabilities": (lambda: embedded(nn.LSTM(4, 5), nn.Linear(5, 5)), {"head": "probabilities", "bos": 3, "eos": 4}),
}


def stock_network(name):
    parts, options = STOCK[name]
    weights = randomized(nn.ModuleDict(parts()), 0).state_dict()
    if name == "tied":
        weights["head.weight"] = weights["embed.weight"]
    return network_of(weights, ALPHABET, options)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", STOCK)
def test_a_stock_network_is_stepped_with_no_trace_as_its_module_and_its_trace_would(name):
    network, words = stock_network(name), all_words(3, 6)
    stepped, called = GraphOracle(network).scores_along(words), ModuleOracle(network).scores_along(words)
    assert "traced" not in vars(network) and "_recording" not in vars(network)
    for length in range(1, 7):
        whole = network.scores(words[:, :length]).numpy()
        np.testing.assert_allclose(stepped[:, length], whole, 1e-3, 1e-3)
        np.testing.assert_allclose(called[:, length], whole, 1e-4, 1e-4)
    if name != "projected":  # there the trace keeps the units from before the projection
        assert network.stand_in.units(1) == network.graph.units(1)
        np.testing.assert_allclose(*(graph.states(["abca"], 1) for graph in (network.stand_in, network.graph)), 0, 1e-5)


def test_a_stock_network_reads_shared_prefixes_once(monkeypatch):
    network, words, read, forward = stock_network("two kinds"), all_words(3, 8), [], nn.GRU.forward
    monkeypatch.setattr(nn.GRU, "forward", lambda *given: read.append(given[1][..., 0].numel()) or forward(*given))
    network.scores(words, every_position=True)
    assert len(words) < sum(read) < words.size / 3


def test_a_hook_on_a_stock_network_is_not_passed_over():
    model = extractor.extract(CHECKPOINT, "01").model
    model.register_forward_hook(lambda module, given, scores: -scores)
    flipped = extractor.extract(model, "01").machine
    assert flipped.run("1000") and not flipped.run("1001")


WORDS = st.integers(0, 5).flatmap(lambda n: st.lists(st.lists(st.integers(0, 2), min_size=n, max_size=n), min_size=1))


@given(WORDS)
def test_levels_have_each_distinct_prefix_once(words):
    prefixes = [()]
    for length, (parents, symbols, rows) in enumerate(prefix_levels(np.array(words, dtype=int), 3), 1):
        before = prefixes if parents is None else [prefixes[parent] for parent in parents]
        prefixes = [(*prefix, symbol) for prefix, symbol in zip(before, symbols.tolist(), strict=True)]
        assert [prefixes[row] for row in rows] == [tuple(word[:length]) for word in words]
        assert len(set(prefixes)) == len(prefixes)


@given(st.lists(st.integers(-2, 3) | st.just(2**62)))
def test_values_are_counted_as_numpy_counts_them(values):
    values = np.array(values, dtype=np.int64)
    expected = np.unique(values, return_inverse=True, return_counts=True)
    np.testing.assert_equal((*distinct_values(values), counted_values(values)[1]), expected)


def test_evidence_counts_each_word_where_it_first_stands():
    rng, seen = np.random.default_rng(0), set()
    evidence = Evidence(Task.of(network_of(CHECKPOINT, "01", {}), Budget(), 0, 2, None, ()))
    for length in (1, 5, 7, 6):
        evidence.add(random_words(2, 40, length, rng), rng.integers(length + 1, size=40))
        batch = evidence.batches[-1]
        for row, n in itertools.product(range(40), range(length + 1)):
            word = tuple(batch.words[row, :n])
            assert batch.new[row, n] == (batch.asked[row, n] and word not in seen)
            seen |= {word} if batch.asked[row, n] else set()


def test_the_heights_that_balance_are_those_of_brute_force(monkeypatch):
    monkeypatch.setattr(heights, "UNBALANCED_SHARE", 0)
    words = [(0, 1, 1), (2, 3), (0, 0, 1, 1, 1, 1), (0, 2, 3, 1, 1), (2, 2, 2, 0, 1, 1, 3, 3, 3)]

    def balances(rises):
        paths = [np.cumsum([rises[token] for token in word]) for word in words]
        peaks = [path.max() for path in paths]
        is_balanced = {path[-1] for path in paths} in ({0}, {-1}) and all(path[:-1].min() >= 0 for path in paths)
        return is_balanced and max(peaks) > max(min(peaks), *rises)

    expected = set(filter(balances, itertools.product(range(-3, 4), repeat=4)))
    assert expected and set(map(tuple, heights._balancing(Sample(words, 4), Modes.single(4), 3).tolist())) == expected


def test_a_small_extraction_needs_no_compiled_code():
    script = (
        f"import sys, extractor; print(extractor.extract({str(CHECKPOINT)!r}, '01')); sys.exit('numba' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_words_are_looked_up_once_all_of_their_length_have_been_run():
    network, rng = stock_network("framed"), np.random.default_rng(0)
    oracle = GraphOracle(network)
    for count, length in ((5, 7), (300, 7), (9, 7), (9, 4), (9, 0), (9, 8)):
        words = rng.integers(3, size=(count, length))
        np.testing.assert_allclose(oracle.scores_along(words), ModuleOracle(network).scores_along(words), 1e-3, 1e-3)
        assert (oracle._listed is None) == (count == 5)
