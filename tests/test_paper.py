"""A test for each numbered statement of Merrill (2019), as docs/paper.md lists them."""

import json
import math

import models as m
import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from models import randomized, words_up_to
from strategies import finite_machines, seeds
from test_cli import run
from test_limit import counting_lstm, limit_of

import extractor
from extractor import CounterMachine, FiniteMachine, InputError, UnsupportedModel, complexity, example
from extractor.experiments.constructions import with_weights
from extractor.experiments.state_complexity import fitted_growth


def says(model, words, alphabet="01"):
    """The module itself, with nothing of the product between."""
    outputs = (model(torch.tensor([[alphabet.index(token) for token in word]])).flatten()[-1] for word in words)
    return [bool(output > 0) for output in outputs]


@pytest.mark.parametrize(
    ("name", "language"),
    [
        ("figure1", ".*1.*"),
        ("sum-cell", ".*1.*"),
        ("identity-cell", ".*1"),
        ("xor", "1|.*01|.*10"),
        ("xor-piecewise", "1|.*01|.*10"),
        ("or-nand", "parity"),
        ("or-nand-piecewise", "parity"),
        ("copying-stack", ".*1"),
    ],
)
def test_examples(name, language):
    model, target, words = example(name), extractor.target(language, "01"), words_up_to(6, "01")
    assert says(model, words) == target.run_batch(words) == extractor.trace(model).run(words)


def test_equations_1_to_5_hold_only_with_a_bias():
    assert complexity(example("sum-cell")).counts == {n: n + 1 for n in range(1, 25)}
    assert complexity(example("identity-cell")).counts == dict.fromkeys(range(1, 25), 2)
    for name, expected in (("sum-cell-as-printed", [1.0, 1.5]), ("identity-cell-as-printed", [1.0, 1.0])):
        assert extractor.trace(example(name)).states(["10", "110"])[:, 0].tolist() == expected


def test_a_gru_with_tied_gates_counts():
    weights = {"gru.weight_ih_l0": torch.tensor([[1.0, 1], [1, 1], [0, 1], [1, 0], [1, 1], [1, 1]])}
    weights |= {"gru.weight_hh_l0": torch.zeros(6, 2), "out.weight": torch.tensor([[1.0, -1]])}
    graph, words = extractor.trace(weights, "ab"), words_up_to(8, "ab")
    assert graph.run(words) == [word.count("a") > word.count("b") for word in words]


@pytest.mark.parametrize("arch", ["srn", "gru"])
@settings(max_examples=8)
@given(st.one_of(finite_machines(), finite_machines("abc", 5, ("x", "y", 3))))
def test_a_compiled_machine_comes_back(arch, machine):
    assert limit_of(extractor.compile(machine, arch).state_dict(), None).to_dict() == machine.minimized().to_dict()


@pytest.mark.parametrize(("arch", "n", "method"), [("srn", 200, "auto"), ("gru", 200, "limit"), ("gru", 60, "auto")])
def test_a_large_compiled_machine_comes_back(arch, n, method):
    rng = np.random.default_rng(n)
    table = np.column_stack([(np.arange(n) + 1) % n, rng.integers(n, size=n)])
    machine = FiniteMachine("01", table, (rng.random(n) < 0.5).tolist())
    model, words = extractor.compile(machine, arch), rng.choice(list("01"), (5, 300))
    assert says(model, words) == machine.run_batch(words.tolist())
    assert extractor.extract(model, method=method).machine.to_dict() == machine.minimized().to_dict()


@settings(max_examples=7)
@given(st.lists(st.tuples(st.booleans(), st.text("01", min_size=1, max_size=3), st.booleans()), min_size=1, max_size=3))
def test_a_strictly_local_grammar_compiles_to_a_cnn(banned):
    pattern = "|".join(".*" * loose + gram + ".*" * open_ended for loose, gram, open_ended in banned)
    machine = extractor.target(pattern, "01").relabelled(lambda hit: not hit)
    model, words = extractor.compile(machine, "cnn"), words_up_to(6, "01")
    assert says(model, words) == machine.run_batch(words)
    assert extractor.compare(limit_of(model, None), machine, min_length=1).status == "equal"


@st.composite
def simplified_machines(draw):
    def pick(*options):
        return draw(st.sampled_from(options))

    updates = {t: f"{pick('c+1', 'c-1', 'c:=0', '')}, {pick('d+1', 'd-1', '')}" for t in "01"}
    guards = "c=0", "d!=0", "c=0, d=0", "c>0"
    edges = [(q, t, guard, updates[t], pick("P", "Q")) for q in "PQ" for t in "01" for guard in (pick(*guards), "")]
    return CounterMachine("01", "cd", edges, {"P": pick("", *guards), "Q": pick(*guards)})


@settings(max_examples=15)
@given(simplified_machines())
def test_a_simplified_counter_machine_compiles_to_an_lstm(machine):
    model = extractor.compile(machine, "lstm")
    words = [*words_up_to(5, "01"), *(a * 30 + b * n for a, b in ("01", "10") for n in (29, 30, 31))]
    assert says(model, words) == machine.run_batch(words)


@pytest.mark.parametrize("language", ["anbn", "tomita4"])
def test_a_compiled_lstm_comes_back(language, tmp_path):
    assert run("compile", language, "--arch", "lstm", "-o", tmp_path / "m.pt").exit_code == 0
    result = extractor.extract(tmp_path / "m.pt", target=language)
    assert (result.method, result.machine_vs_target.status) == ("limit", "equal")


@pytest.mark.parametrize(("language", "arch"), [("parity", "cnn"), ("anbn", "srn"), ("dyck2", "lstm"), ("parity", "x")])
def test_what_has_no_construction_is_refused(language, arch):
    with pytest.raises(InputError):
        extractor.compile(language, arch)


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
@settings(max_examples=3)
@given(seeds)
def test_counts_are_those_of_the_module_with_huge_weights(kind, seed):
    model = randomized(m.Stock(kind, units=3), seed)
    huge, found = m.with_huge_weights(model), complexity(model.state_dict(), node="h", length=5)
    for n, count in found.counts.items():
        h = huge.rnn(huge.embed(torch.tensor(words_up_to(n, range(3), n))))[0][:, -1]
        assert count == len((h.round(decimals=9) + 0).unique(dim=0))


@pytest.mark.parametrize(
    "model", [extractor.RecurrentAcceptor(2, 4, "srn"), extractor.RecurrentAcceptor(2, 4), extractor.ConvAcceptor(2, 3)]
)
def test_srn_gru_and_cnn_are_constant(model):
    found = complexity(randomized(model, 1))
    assert (found.growth, found.proved) == ("constant", True)


def test_an_lstm_with_k_cells_is_polynomial_of_degree_k():
    weights = counting_lstm([[1, 0, 0], [0, 1, 0]], [1, -1], 0.0)
    for node in ("c", "h"):
        found = complexity(weights, "abc", node=node, length=30)
        assert (found.degree, found.counts[30]) == (2, math.comb(32, 2))


def test_general_complexity_is_a_lower_bound_from_a_search():
    found = complexity(example("identity-cell"), search=20)
    assert (found.growth, found.degree, found.proved) == ("polynomial", 1, False) and "at least" in repr(found)


def attention(values, squash="tanh", query=0):
    model = extractor.AttentionAcceptor(len(values), len(values[0]), squash=squash)
    return with_weights(model, {"encoder.weight": np.transpose(values), "query.weight": query, "head.weight": 1})


def test_attention_has_exponentially_many_value_matrices():
    found = complexity(example("counting-attention"), node="values", length=70)
    assert (found.growth, found.counts[70]) == ("exponential", 2**70)
    assert complexity(attention([[1], [1], [-1]]), node="values").counts[9] == 2**9


def test_the_summary_is_linear_and_passes_n_squared_from_four_values():
    assert complexity(example("counting-attention"), node="summary").counts == {n: n + 1 for n in range(1, 25)}
    assert complexity(attention(2 * np.eye(4) - 1), node="summary", length=16).degree == 3


def test_the_summary_is_constant_with_a_unique_maximum_or_relu_values():
    assert complexity(attention([[1], [-1]], query=1), node="summary").counts == dict.fromkeys(range(1, 25), 2)
    found = complexity(attention(2 * np.eye(3) - 1, "relu"), node="summary", length=12)
    assert (found.growth, found.counts[12]) == ("constant", 7)


def test_a_stack_is_exponential(tmp_path):
    assert run("example", "copying-stack", "-o", tmp_path / "m.pt").exit_code == 0
    done = run("complexity", tmp_path / "m.pt", "--node", "stack", "--length", 12, "--json", "-o", tmp_path / "p.png")
    report = json.loads(done.stdout)
    assert (report["growth"], report["counts"]["12"], round(report["base"], 6)) == ("exponential", 4096, 2)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda n: min(n, 5) + n % 2, ("constant", None)),
        (lambda n: n // 2 + 40, ("polynomial", 1)),
        (lambda n: round(n**3 / 7 + math.sqrt(n)), ("polynomial", 3)),
        (lambda n: round(1.4**n), ("exponential", None)),
    ],
)
def test_growth_is_fitted(formula, expected):
    assert fitted_growth([formula(n) for n in range(1, 25)])[:2] == expected


def test_a_finite_scale_decides_all_short_words_as_the_limit_does():
    model, words = randomized(m.Stock("GRU"), 4), words_up_to(5)
    found, graph = extractor.find_scale(model, "abc", length=5), extractor.trace(model, "abc")
    assert graph.run(words, found.sufficient) == graph.run(words) != graph.run(words, found.sufficient / 2)
    assert found.proved is None and "gate" in found.why_unproved


@pytest.mark.parametrize("build", [lambda: m.Stock("RNN", 2, units=4), lambda: extractor.ConvAcceptor(3, 3)])
@pytest.mark.parametrize("seed", [1, 2])
def test_one_scale_holds_for_every_length(build, seed):
    model = randomized(build(), seed)
    found, machine = extractor.find_scale(model, "abc", length=4), limit_of(model)
    words = [*words_up_to(3), *np.random.default_rng(0).choice(list("abc"), (20, 500)).tolist()]
    assert says(found.model, words, "abc") == machine.run_batch(words)
    assert found.proved >= found.sufficient


def test_a_tie_leaves_no_scale_for_every_length(tmp_path):
    torch.save(randomized(m.OneHotRnn(), 0, integers=True).state_dict(), tmp_path / "m.pt")
    done = run("scale", tmp_path / "m.pt", "--length", 3, "-o", tmp_path / "big.pt")
    assert done.exit_code == 2 and "tie" in done.stderr and not (tmp_path / "big.pt").exists()


@settings(max_examples=8)
@given(seeds, st.integers(1, 5), st.booleans())
def test_no_cnn_is_one_b(seed, width, padded):
    model = randomized(extractor.ConvAcceptor(2, 4, [width, 2], padded), seed)
    word = extractor.cnn_counterexample(model, "ab", scale=1).witness
    assert says(model, [word], "ab") == [word.count("b") != 1]
    word = extractor.cnn_counterexample(model, "ab").witness
    assert says(m.with_huge_weights(model), [word], "ab") == [word.count("b") != 1]


@pytest.mark.parametrize(
    ("language", "flags"),
    [
        ("tomita4", "--arch srn --saturate"),
        ("parity", "--arch gru --noise 0.1 --steps 300 --length 8"),
        ("(open close)*", "--arch lstm --alphabet open,close --steps 600"),
        ("(ab|c)*", "--arch gru --head next-set --steps 500"),
        ("(a(b|cd))?", "--arch gru --head next --steps 200"),
    ],
)
def test_a_trained_checkpoint_needs_no_flag(language, flags, tmp_path):
    assert run("train", "--language", language, "-o", tmp_path / "m.pt", *flags.split()).exit_code == 0
    result = extractor.extract(tmp_path / "m.pt", target=language)
    assert result.machine_vs_target.status == "equal"
    assert result.method == "limit" or "--saturate" not in flags


def test_training_is_seeded_and_takes_moore_machines_and_predicates():
    moore = FiniteMachine("ab", [[1, 0], [2, 1], [0, 2]], ["x", "y", "z"])
    first, second = (extractor.train(moore, length=8, steps=500, seed=3) for _ in range(2))
    assert all(map(torch.equal, first.parameters(), second.parameters()))
    assert extractor.extract(first, target=moore).machine_vs_target.status == "equal"
    assert extractor.train(lambda word: "ab" in word, "cnn", alphabet="ab", length=6, steps=300).accuracy == 1


def test_noise_is_on_h_or_on_c_and_only_in_training():
    ids = torch.zeros(4000, 1, dtype=torch.int64)
    for cell, weights in (("srn", {"rnn.weight_hh_l0": 1}), ("lstm", {"rnn.bias_ih_l0": [-20, 20, 0, 20]})):
        model = with_weights(extractor.RecurrentAcceptor(1, 1, cell), weights | {"head.weight": 1}, gain=1)
        model.noise = 0.1
        assert model(ids).std() == 0
        assert model.train()(ids).atanh().std().item() == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize(("table", "models"), [("counting", 6), ("reversal", 3)])
def test_the_tables_run_and_resume(table, models, tmp_path, monkeypatch):
    arguments = "reproduce", table, "--quick", "--json", "-o", tmp_path / "trials.jsonl"
    first = json.loads(run(*arguments).stdout)
    assert len(first["rows"]) == models and all(0 <= trial["limit_first"] <= 100 for trial in first["trials"])
    monkeypatch.setattr("extractor.experiments.reproduce._trial", None)
    assert json.loads(run(*arguments).stdout) == first


def test_what_cannot_be_counted_says_so():
    with pytest.raises(InputError, match="It has: state, h"):
        complexity(example("figure1"), node="c")
    with pytest.raises(UnsupportedModel, match="backwards"):
        complexity(extractor.BidirectionalAcceptor(2))


@pytest.mark.parametrize("model", [extractor.RecurrentAcceptor(2, 6, "lstm"), extractor.AttentionAcceptor(2, 3, "srn")])
def test_no_node_has_more_configurations_than_there_are_words(model):
    model = randomized(model, 2)
    found = [complexity(model, node=node, length=4).counts for node in complexity(model, length=3).nodes]
    assert all(count <= 2**n for counts in found for n, count in counts.items())
    assert complexity(example("copying-stack"), length=4).counts[4] == 2**4  # and the bound is reached


def test_training_refuses_what_it_cannot_teach_and_its_accuracy_is_balanced():
    with pytest.raises(InputError, match="Raise --length"):
        extractor.train("(ab){20}", length=6)
    assert extractor.train("anbn", steps=1, attempts=1, length=8).accuracy < 0.8


def test_a_compiled_network_with_many_equal_rows_scores_as_its_module():
    rng = np.random.default_rng(0)
    model = extractor.compile(FiniteMachine("abcde", rng.integers(60, size=(60, 5)), (rng.random(60) < 0.5).tolist()))
    for weight in model.parameters():
        weight.data /= 16
    ids = rng.integers(5, size=(20, 6))
    scores = extractor.trace(model).scores([["abcde"[i] for i in row] for row in ids])
    assert torch.allclose(scores.float(), model(torch.tensor(ids))[:, -1], rtol=1e-3, atol=1e-3)
