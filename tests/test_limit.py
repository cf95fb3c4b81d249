import copy

import models as m
import pytest
import sympy
import torch
from hypothesis import given, settings, strategies as st
from models import ALPHABET, assert_is_limit, randomized, words_up_to
from strategies import finite_machines, seeds

import extractor
from extractor import TooLarge, UnsupportedModel
from extractor.budget import Budget
from extractor.circuit.symbolic import apply_function, limit_levels
from extractor.networks.opening import open_network
from extractor.networks.options import ModelOptions
from extractor.querying.limit_machine import exact_limit
from extractor.querying.task import Task


def limit_of(model, alphabet=ALPHABET, **options):
    network = open_network(model, ModelOptions(alphabet, **options))
    return exact_limit(Task(network, Budget(), 0, 1, None), network.graph)


@settings(max_examples=25)
@given(seeds, st.sampled_from(["RNN", "GRU", "LSTM"]), st.integers(1, 2), st.integers(1, 5))
def test_limit_of_random_networks_is_the_module_with_huge_weights(seed, kind, layers, units):
    model = randomized(m.Stock(kind, layers, units=units, outputs=1 + seed % 2), seed)
    assert_is_limit(limit_of(model.state_dict()), model)


@settings(max_examples=15)
@given(seeds)
def test_ties_with_integer_weights(seed):
    model = randomized(m.OneHotRnn(), seed, integers=True)
    assert_is_limit(limit_of(model), model)


WAYS = [
    m.LanguageModelStyle,
    m.PackedAndGathered,
    m.HandLstm,
    lambda: m.HandLstm(lambda c: c),
    m.SecondOrder,
    m.HardGates,
    m.FirstStepApart,
    m.DeepTransition,
    m.OutputFromInput,
    m.KeepsItsState,
    m.TwoCells,
    lambda: m.Stock("RNN", bias=False),
]


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("build", WAYS)
def test_limit_of_hand_written_modules(build, seed):
    model = randomized(build(), seed)
    assert_is_limit(limit_of(model), model)


@given(finite_machines(most_states=6))
@settings(max_examples=10)
def test_a_compiled_dfa_comes_back(dfa):
    weights = m.compiled(dfa.transitions.tolist(), [q for q in range(dfa.n_states) if dfa.output(q)])
    assert limit_of(weights, "ab").to_dict() == dfa.minimized().to_dict()


@pytest.mark.parametrize("tiny", [2.0**-100, -(2.0**-100), 0.0])
def test_a_sign_that_float64_loses_is_settled_exactly(tiny):
    weights = {
        "embed.weight": torch.tensor([[1.0, 1.0, 1.0]]),
        "rnn.weight_ih_l0": torch.tensor([[1.0, tiny, -1.0]]),
        "rnn.weight_hh_l0": torch.zeros(1, 1),
        "head.weight": torch.tensor([[-1.0], [0.0], [1.0]]),
        "head.bias": torch.tensor([0.0, 0.5, 0.0]),
    }
    assert limit_of(weights, "a").run("a") == (tiny > 0) - (tiny < 0) + 1


def counting_lstm(moves, head, bias):
    """Each cell adds its own move for each token, with every gate open."""
    n, k = len(moves), len(moves[0])
    moves = torch.tensor(moves, dtype=torch.float32)
    inputs = 20 * torch.cat([2 * moves.abs() - 1, torch.ones(n, k), moves + (moves == 0), torch.ones(n, k)])
    weights = {"lstm.weight_ih_l0": inputs, "lstm.weight_hh_l0": torch.zeros(4 * n, n)}
    return weights | {"out.weight": torch.tensor([head], dtype=torch.float32), "out.bias": torch.tensor([bias])}


def test_two_counters_are_compared_where_float64_cannot_tell_their_tanh_apart():
    machine = limit_of(counting_lstm([[1, 0], [0, 1]], [1, -1], 0.0), "ab")
    assert machine.kind == "counter"
    assert [machine.accepts("a" * 40 + "b" * n) for n in (39, 40, 41)] == [True, False, False]


def test_an_unreduced_machine_survives_saving(tmp_path):
    model = randomized(m.HandLstm(), 1)
    machine = limit_of(model)
    assert machine.kind == "counter"
    machine.save(tmp_path / "m.json")
    assert_is_limit(extractor.load(tmp_path / "m.json"), model)


def test_a_tie_in_a_gate_names_the_unit_and_a_word():
    weights = {
        "gru.weight_ih_l0": torch.tensor([[1.0, 1.0], [5.0, 0.0], [1.0, 1.0]]),
        "gru.weight_hh_l0": torch.zeros(3, 1),
        "out.weight": torch.ones(1, 1),
    }
    with pytest.raises(UnsupportedModel, match=r"unit h\[0\].* after [ab]*b"):
        extractor.extract(weights, "ab", method="limit")


def test_relu_in_the_recurrence_is_named_and_auto_goes_on():
    model = randomized(m.Stock("RNN", nonlinearity="relu", units=2), 0)
    with pytest.raises(UnsupportedModel, match=r"relu.*models\.py"):
        extractor.extract(model, ALPHABET, method="limit")
    assert extractor.extract(model, ALPHABET).method == "observed"


def test_a_head_that_does_not_saturate_is_evaluated():
    model = m.Stock("RNN")
    model.head = torch.nn.Sequential(
        torch.nn.Linear(5, 6), torch.nn.LayerNorm(6), torch.nn.GELU(), torch.nn.Linear(6, 1)
    )
    huge, ids = m.with_huge_weights(randomized(model, 4)), torch.tensor(words_up_to(5, range(3), 5))
    huge.head = copy.deepcopy(model.head).double()
    model.head[3].bias.data -= huge.logits(ids).mean().float()  # so that both outputs occur
    machine, huge.head = limit_of(model), copy.deepcopy(model.head).double()
    expected = m.decisions(huge, ids)
    assert machine.run_batch([[ALPHABET[i] for i in row] for row in ids.tolist()]) == expected
    assert len(set(expected)) == 2


def test_start_and_end_symbols():
    model = randomized(m.Stock("GRU"), 5)
    machine, huge = limit_of(model, {"x": 1}, bos=0, eos=2), m.with_huge_weights(model)
    for n in range(8):
        assert [machine.run("x" * n)] == m.decisions(huge, torch.tensor([[0, *[1] * n, 2]]))


def test_limits_stop_the_work_and_say_how_far_it_got(monkeypatch):
    weights = randomized(m.OneHotRnn(units=64), 0).state_dict()
    with pytest.raises(TooLarge, match=r"max_states = 1,000 .* states found.*not the network"):
        extractor.extract(weights, ALPHABET, method="limit", max_states=1000)
    with pytest.raises(TooLarge, match="timeout"):
        extractor.extract(weights, ALPHABET, method="limit", timeout=1e-3)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("extractor.limit.bit_explore.KeySet._reserve", interrupt)
    monkeypatch.setattr("extractor.limit.row_set.RowSet._reserve", interrupt)
    with pytest.raises(KeyboardInterrupt, match="Interrupted after"):
        extractor.extract(weights, ALPHABET, method="limit")


def test_result_gives_an_automata_lib_dfa():
    result = extractor.extract(randomized(m.Stock("RNN"), 3), ALPHABET, method="limit")
    assert all(result.dfa.accepts_input(word) == result.machine.accepts(word) for word in words_up_to(4))
    assert len(result.dfa.minify().to_complete().states) == result.machine.n_states


@pytest.mark.parametrize(
    ("name", "parameters"), [("sigmoid", ()), ("tanh", ()), ("erf", ()), ("ramp", (0.0, 1.0, 0.5))]
)
def test_each_units_levels_are_its_limits(name, parameters):
    scale, size = sympy.symbols("N p", positive=True)
    units = [apply_function(name, scale * z, parameters).subs(size, sympy.Rational(1, 7)) for z in (-size, 0, size)]
    assert limit_levels(name, parameters) == tuple(float(sympy.limit(unit, scale, sympy.oo)) for unit in units)
