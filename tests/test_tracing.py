import copy
import dataclasses

import models as m
import networkx as nx
import pygraphviz
import pytest
import sympy
import torch
from models import ALPHABET, randomized, words_up_to
from torch import nn

import extractor
from extractor import UnsupportedModel
from extractor.circuit.symbolic import limit_levels

WORDS = words_up_to(4, least=4)
IDS = torch.tensor([[ALPHABET.index(token) for token in word] for word in WORDS])


@pytest.mark.parametrize("scale", [1, 3.5])
@pytest.mark.parametrize("build", [m.Stock, m.HandLstm, m.FirstStepApart, lambda: m.Stock("LSTM", 2)])
def test_graph_at_a_finite_scale_is_the_module_with_scaled_weights(build, scale):
    model = randomized(build(), 0)
    scaled = copy.deepcopy(model).requires_grad_(False)
    for name, weight in scaled.named_parameters():
        weight *= 1 if name.startswith(("embed", "start", "head")) else scale
    graph = extractor.trace(model, ALPHABET)
    assert torch.allclose(graph.scores(WORDS, scale).float(), scaled.logits(IDS), atol=1e-3)
    assert graph.run(WORDS, scale=scale) == m.decisions(scaled, IDS)


def test_graph_runs_words_of_mixed_lengths_in_the_limit():
    model = randomized(m.Stock("LSTM"), 1)
    words, huge = ["abc", "c", "bbacab", "ab"], m.with_huge_weights(model)
    expected = [m.decisions(huge, torch.tensor([[ALPHABET.index(t) for t in word]]))[0] for word in words]
    assert extractor.trace(model, ALPHABET).run(words) == expected


def test_formulas_give_the_next_state():
    graph = extractor.trace(randomized(m.Stock("GRU", units=3), 2), ALPHABET)
    before, after = graph.states(["ab", "abc"]).tolist()
    known = {f"h[{i}]": value for i, value in enumerate(before)} | {"x[a]": 0, "x[b]": 0, "x[c]": 1}
    for name, formula in graph.formulas().items():
        known[name] = formula.subs({symbol: known[symbol.name] for symbol in formula.free_symbols})
    assert [float(known[f"h'[{i}]"]) for i in range(3)] == after
    assert graph.formulas(limit=False)["tanh1[0]"].has(sympy.tanh)


def test_graph_exports():
    graph = extractor.trace(m.Stock("LSTM"), ALPHABET)
    drawn = graph.to_networkx()
    assert not nx.is_directed_acyclic_graph(drawn)
    assert nx.is_directed_acyclic_graph(nx.DiGraph((a, b) for a, b, delay in drawn.edges(data="delay") if not delay))
    assert sorted(node["saturated"] for _, node in drawn.nodes(data=True) if node.get("function") == "tanh") == [
        False,
        True,
    ]
    assert pygraphviz.AGraph(string=graph.to_dot()).number_of_nodes() == len(drawn)
    with pytest.raises(dataclasses.FrozenInstanceError):
        graph.circuit.nodes[0].width = 3


def test_sympy_derives_the_limits():
    assert limit_levels("sigmoid", ()) == (0, 0.5, 1)
    assert limit_levels("tanh", ()) == limit_levels("erf", ()) == limit_levels("ramp", (-1, 1, 0)) == (-1, 0, 1)
    assert limit_levels("ramp", (0, 1, 0)) == (0, 0, 1)


class Troubled(m.FirstStepApart):
    def forward(self, ids):
        h = torch.zeros(len(ids), m.H)
        for x in self.one_hot(ids).unbind(1):
            h = torch.sinh(self.read(x) + self.recur(h))
            h = h.sort(1).values
            h = h / max(h.abs().tolist()[0][0], 1) ** 0
        return self.head(h)


def test_all_that_cannot_be_traced_is_listed_with_its_line():
    with pytest.raises(UnsupportedModel) as caught:
        extractor.trace(Troubled(), ALPHABET)
    problems = "\n".join(caught.value.problems)
    assert "sinh is not supported, at test_tracing.py" in problems and "torch.sinh(" in problems
    assert "sort is not supported" in problems and "tolist()" in problems


class ChangesLate(m.Stock):
    def forward(self, ids):
        return super().forward(ids[:, :9])[:, -1]


def test_a_trace_that_does_not_reproduce_the_module_is_refused():
    with pytest.raises(UnsupportedModel, match="does not reproduce"):
        extractor.trace(randomized(ChangesLate(), 0), ALPHABET)


class OwnStartSymbol(m.Stock):
    def forward(self, ids):
        return super().forward(nn.functional.pad(ids, (1, 0), value=3))[:, -1]


def test_a_start_symbol_inside_forward():
    model = randomized(OwnStartSymbol(tokens=4), 0)
    assert torch.allclose(extractor.trace(model, ALPHABET).scores(WORDS).float(), model(IDS), atol=1e-4)


class Awkward(m.Stock):
    def forward(self, batch):
        return super().forward(batch["ids"])


def test_forward_is_the_way_out():
    model = randomized(Awkward(), 0)
    with pytest.raises(UnsupportedModel, match="forward="):
        extractor.trace(model, ALPHABET)
    graph = extractor.trace(model, ALPHABET, forward=lambda model, ids: model({"ids": ids}))
    assert torch.allclose(graph.scores(WORDS).float(), model({"ids": IDS})[:, -1], atol=1e-4)


def test_a_bit_fed_as_one_number():
    model = randomized(m.OneHotRnn(tokens=1), 0)
    graph = extractor.trace(model, inputs={"0": -1, "1": 1})
    expected = model(torch.tensor([1.0, -1.0, 1.0]).reshape(3, 1, 1))[0][-1]
    assert torch.allclose(graph.scores(["101"]).float(), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_torchscript_and_inference_mode():
    model = randomized(m.Stock(), 0)
    with torch.inference_mode():
        graph = extractor.trace(torch.jit.script(model), ALPHABET)
    assert graph.run(WORDS, scale=1) == m.decisions(model, IDS)


def test_the_users_module_and_random_state_are_left_alone():
    model = randomized(m.KeepsItsState(), 0).train()
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    extractor.extract(model, ALPHABET, method="limit")
    assert model.training and model.hidden is None and torch.equal(random_state, torch.get_rng_state())
    assert all(torch.equal(before[key], value) for key, value in model.state_dict().items())


class ShortPositions(nn.Module):
    """Its table has 12 positions. It accepts when some token is 1."""

    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(2, 1), nn.Embedding(12, 1)
        self.tokens.weight.data, self.positions.weight.data = torch.tensor([[-1.0], [1.0]]), torch.rand(12, 1) / 2

    def forward(self, ids):
        return (self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))).amax(1)


def test_a_model_that_takes_only_short_words():
    result = extractor.extract(ShortPositions(), "01", ".*1.*", max_length=30)
    assert (result.machine_vs_target.status, result.network_vs_target.status) == ("equal", "agrees")
    assert result.max_length == result.faults.length == 12


@pytest.mark.parametrize("true_is_padding", [False, True])
def test_the_sense_of_a_mask_is_found_by_trying(true_is_padding):
    class Masked(nn.Module):
        def forward(self, ids, mask):
            values = 2.0 * ids - 1
            shares = (20 * values).masked_fill(mask if true_is_padding else ~mask, -1e9).softmax(1)
            return (shares * values).sum(1, keepdim=True)

    assert extractor.extract(Masked(), "01", ".*1.*", min_length=1).machine_vs_target.status == "equal"


class LoneToken(nn.Module):
    def __init__(self, embed):
        super().__init__()
        self.table, self.embed = nn.Parameter(torch.zeros(3, 3)), embed
        self.recur, self.head = nn.Linear(3, 3), nn.Linear(3, 1)

    def forward(self, ids):
        h = torch.zeros(len(ids), 3)
        for x in self.embed(self.table, ids).unbind(1):
            h = torch.tanh(x + self.recur(h))
        return self.head(h)


@pytest.mark.parametrize(
    "embed",
    [
        lambda table, ids: table[ids],
        lambda table, ids: table[:, ids].permute(1, 2, 0),
        lambda table, ids: table.index_select(0, ids.flatten()).view(*ids.shape, 3),
        lambda table, ids: torch.zeros(*ids.shape, 3).scatter(2, ids[..., None], 1.0) @ table,
    ],
    ids=["rows", "columns", "index_select", "scatter"],
)
def test_a_lone_token_that_steers_a_move(embed):
    model = randomized(LoneToken(embed), 0)
    expected = model(torch.zeros((1, 9), dtype=torch.int64))
    assert torch.allclose(extractor.trace(model, "a").scores(["a" * 9]).float(), expected, atol=1e-4)


def test_one_token_in_one_hot_rows():
    result = extractor.extract(extractor.compile("(aaa)*"), target="(aaa)*", method="limit")
    assert (result.machine_vs_target.status, result.network_vs_target.status) == ("equal", "agrees")


def test_a_model_whose_output_on_the_empty_word_has_no_elements():
    class LastSlice(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(3, 4), nn.Linear(4, 2)

        def forward(self, ids):
            return self.head(self.embed(ids).cumsum(1).tanh()[:, -1:]).squeeze(1)

    model = randomized(LastSlice(), 0)
    assert torch.allclose(extractor.trace(model, ALPHABET).scores(WORDS).float(), model(IDS), atol=1e-4)
