"""Machines that are fitted to a network: probabilistic ones, and the nearest of a given size."""

import itertools
import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from matplotlib.figure import Figure
from models import words_up_to
from strategies import probabilistic_machines
from test_cli import run
from torch import nn

import extractor
from extractor import END, FiniteMachine, InputError, ProbabilisticMachine, plots
from extractor.demo import CHECKPOINT
from extractor.fitting.sizes import size_of
from extractor.fitting.splicing import spliced
from extractor.networks.copying import private_copy
from extractor.networks.opening import open_network
from extractor.networks.options import ModelOptions

THREE = ProbabilisticMachine("ab", [[1, 0], [2, 0], [2, 1]], [[0.7, 0.2, 0.1], [0.3, 0.6, 0.1], [0.1, 0.7, 0.2]])
NO_BB = ProbabilisticMachine("ab", [[0, 1], [0, 1]], [[0.5, 0.3, 0.2], [0.9, 0, 0.1]])
SOURCE = {"alphabet": "ab", "bos": 3, "head": "probabilities"}


@pytest.fixture(autouse=True, scope="module")
def few_words():
    """These networks are small, so a fraction of the usual work is enough."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("extractor.fitting.words.WORK", 2 * 10**9)
        patch.setattr("extractor.fitting.words.MOST_PREFIXES", 30_000)
        patch.setattr("extractor.fitting.fit.MOST_SOURCE_STATES", 24)
        yield


class Source(nn.Module):
    """A probabilistic machine as a language model. Id 2 ends a word, and id 3 begins one.

    With `noise`, the logits also depend a little on all that was read."""

    def __init__(self, machine, noise=0.0):
        super().__init__()
        moves = torch.eye(machine.n_states)
        self.moves = nn.Parameter(torch.stack([*moves[torch.tensor(machine.transitions).T], moves, moves]))
        self.logits = nn.Parameter(torch.tensor(machine.probabilities).float().clamp(1e-12).log())
        torch.manual_seed(0)
        self.embed, self.rnn, self.noise = nn.Embedding(4, 3), nn.RNN(3, 3, batch_first=True), noise

    def forward(self, ids):
        state, states = self.moves[2, :1].expand(len(ids), -1), []
        for t in range(ids.shape[1]):
            state = torch.einsum("bi,bij->bj", state, self.moves[ids[:, t]])
            states.append(state)
        return torch.stack(states, 1) @ self.logits + self.noise * self.rnn(self.embed(ids))[0]


class Tangle(nn.Module):
    """It forgets slowly, and is no small machine."""

    def __init__(self, outputs=1):
        super().__init__()
        torch.manual_seed(1)
        self.embed, self.rnn = nn.Embedding(3, 8), nn.RNN(8, 12, batch_first=True, bias=False)
        self.head = nn.Linear(12, outputs, bias=False)
        self.rnn.weight_hh_l0.data *= 2.5
        self.head.weight.data = torch.randn(outputs, 12, generator=torch.Generator().manual_seed(5))

    def forward(self, ids):
        return self.head(self.rnn(self.embed(ids))[0])


def skewed_words(count, seed):
    """Long, and unlike uniform ones."""
    return ["".join(word) for word in np.random.default_rng(seed).choice(list("abc"), (count, 25), p=[0.8, 0.15, 0.05])]


def share_wrong(machine, model, words):
    said = model(torch.tensor([["abc".index(token) for token in word] for word in words]))[:, -1, 0] > 0
    return np.mean(np.array(machine.run_batch(words)) != said.numpy())


def minimal_size(machine):
    return FiniteMachine("ab", machine.transitions, list(map(tuple, machine.probabilities))).minimized().n_states


@pytest.fixture(scope="module")
def noisy():
    return extractor.extract(Source(THREE, noise=0.1), target=THREE, **SOURCE)


@pytest.fixture(scope="module")
def tangled():
    return extractor.extract(Tangle(), "abc", data=skewed_words(1500, 0), states=60)


@settings(max_examples=25)
@given(probabilistic_machines())
def test_random_sources_are_recovered_from_exact_oracles(source):
    result = extractor.extract(Source(source), **SOURCE)
    assert result.explained and result.machine.n_states == minimal_size(source)
    for word in words_up_to(6, "ab", 0):
        assert dict(result.machine.run(word)) == pytest.approx(dict(source.run(word)), abs=0.005)


def test_noise_does_not_become_states(noisy):
    assert noisy.explained and noisy.machine.transitions.tolist() == THREE.transitions.tolist()
    assert 0 < noisy.machine_vs_target.divergence < 0.01


def test_the_reported_divergence_is_the_modules(noisy):
    model, machine = Source(THREE, noise=0.1), noisy.machine

    def divergences(word):
        p = model(torch.tensor([[3, *map("ab".index, word)]]))[0].softmax(-1)
        q = torch.tensor([list(output.values()) for _, _, output in machine.trace(word)])
        return (p * (p / q).log()).sum(1).tolist()

    mean = np.mean([each for word in machine.sample(300) for each in divergences(word)])
    assert noisy.machine_vs_network.divergence == noisy.nearness.error == pytest.approx(mean, rel=0.2)
    assert noisy.nearness.worst_error == pytest.approx(divergences(noisy.nearness.worst)[-1], rel=0.01)
    assert noisy.nearness.worst_error > noisy.nearness.error


def test_a_probabilistic_result_shows_and_saves_itself(noisy, tmp_path):
    assert "nats for each symbol" in str(noisy) and "limit vs network" not in str(noisy)
    assert json.loads(json.dumps(noisy.to_dict(), allow_nan=False))["nearness"]["by_size"]["3"] == noisy.nearness.error
    noisy.save(tmp_path / "report.html")
    assert "The error of the nearest machine" in (tmp_path / "report.html").read_text()
    assert noisy.explain_state(2).word == ("a", "a")


def test_a_network_with_no_size_is_not_said_to_have_one():
    result = extractor.extract(Tangle(3), "ab", bos=2, output_ids={"a": 0, "b": 1}, head="probabilities")
    assert not result.explained and result.exit_status == 3 and "--states N" in result.reason
    assert result.nearness.error < result.nearness.of_constant


@pytest.mark.parametrize("states", [None, 3])
def test_data_that_misses_states_does_not_explain_the_network(states):
    # Words of b alone never leave the first state.
    result = extractor.extract(Source(THREE), data=["b" * n for n in range(40)], states=states, **SOURCE)
    assert result.machine.n_states == 1 and result.nearness.error < 1e-6
    assert not result.explained and "leave out --data" in result.reason
    assert result.machine_vs_network.status == "different" and "a" in result.machine_vs_network.witness


def test_data_that_reaches_every_state_explains_the_network():
    result = extractor.extract(Source(THREE), data=THREE.sample(200), **SOURCE)
    assert result.explained and result.machine.transitions.tolist() == THREE.transitions.tolist()


def test_the_support_is_compared_with_a_target():
    right, wrong = (extractor.extract(Source(NO_BB), target=regex, **SOURCE) for regex in ("(a|ba)*b?", "[ab]*"))
    assert (right.machine_vs_target.status, right.network_vs_target.status) == ("equal", "agrees")
    assert wrong.machine_vs_target.witness == wrong.network_vs_target.witness == ("b", "b")
    assert right.machine.n_states == 2 and not right.dfa.accepts_input("abb")


def test_with_no_bos_the_first_token_is_as_in_the_data():
    words = [word for word in THREE.sample(400) if word[:1] == ("b",)]
    result = extractor.extract(Source(THREE), {"a": 0, "b": 1}, head="probabilities", data=words)
    assert result.machine.run("")["b"] > 0.99 and "first token" in result.assumed[-1]
    assert dict(result.machine.run("baa")) == pytest.approx(dict(THREE.run("baa")), abs=0.001)


def test_too_few_words_are_not_learned_by_heart():
    result = extractor.extract(Source(THREE), data=["ab"], **SOURCE)
    assert result.machine.n_states == 3 and "too few" in result.nearness.origin


def test_a_few_tokens_of_a_large_vocabulary():
    def among_many(model, ids):
        own = model((ids - 700).clamp(0, 3))
        return torch.cat([own.new_ones(*own.shape[:2], 700), own, own.new_ones(*own.shape[:2], 300)], -1)

    ids = {"alphabet": {"a": 700, "b": 701}, "eos": 702, "bos": 703}
    result = extractor.extract(Source(THREE), forward=among_many, head="probabilities", **ids)
    assert extractor.compare(result, THREE).divergence < 1e-5 and "3 of the 1,003" in str(result.assumed)


class Vocabulary(nn.Module):
    """A language model over 5,000 tokens, with one more to begin a word."""

    def __init__(self, read):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.rnn = nn.Embedding(5001, 4, padding_idx=4000), nn.GRU(4, 4, batch_first=True)
        self.head, self.read, self.n_tokens = nn.Linear(4, 5000), read, 5000

    def forward(self, ids):
        return self.read(self, self.rnn(self.embed(ids))[0])


@pytest.mark.parametrize(
    ("read", "is_cut"),
    [
        (lambda lm, h: lm.head(h), True),
        (lambda lm, h: lm.head(h).softmax(-1), True),
        (lambda lm, h: lm.head(h).view(-1, lm.n_tokens).log_softmax(-1), True),
        (lambda lm, h: (h @ lm.embed.weight.T)[..., : lm.n_tokens], True),
        (lambda lm, h: lm.head(h).flip(-1), False),
        (lambda lm, h: lm.head(h).view(-1, 5000), False),
    ],
)
def test_a_vocabulary_is_cut_down_only_if_that_changes_nothing(read, is_cut):
    model, ids = Vocabulary(read).eval(), {"a": 3000, "b": 7}
    network = open_network(model, ModelOptions(ids, bos=5000, eos=42, head="probabilities"))
    assert (network.n_weights < 1000) == is_cut
    theirs = model(torch.tensor([[5000, 7, 3000, 3000]])).reshape(4, -1)[-1, [7, 42, 3000]].double()
    due = theirs / theirs.sum() if network.form == "probabilities" else theirs.softmax(0)
    assert network.framing.head.labels == ("b", END, "a")
    assert torch.allclose(network.scores(np.array([[1, 0, 0]]))[0].softmax(0), due, atol=1e-6)


def test_tuned_weights_go_back_into_the_whole_vocabulary():
    model = Vocabulary(lambda lm, h: lm.head(h)).eval()
    network = open_network(model, ModelOptions({"a": 3000, "b": 7}, bos=5000, head="next"))
    tuned = private_copy(network.module)
    for weight in tuned.parameters():
        weight.data += 1
    whole = network.with_module(tuned).whole_module
    changed = [(whole.get_parameter(name) != model.get_parameter(name)) for name in ("embed.weight", "head.weight")]
    assert [rows.any(1).nonzero().ravel().tolist() for rows in changed] == [[7, 3000, 5000], [7, 3000]]
    assert torch.equal(whole.rnn.weight_hh_l0, model.rnn.weight_hh_l0 + 1)


def test_a_model_that_allows_everything_is_pointed_to_probabilities():
    notes = [extractor.extract(Source(source), "ab", bos=3, head="next").notes for source in (THREE, NO_BB)]
    assert ["--head probabilities" in " ".join(own) for own in notes] == [True, False]


@pytest.mark.parametrize(
    ("curve", "size"),
    [
        ({1: 0.3, 2: 0.2, 3: 0.001, 4: 0.0009, 9: 0.0006}, 3),
        ({1: 0.3, 2: 0.29, 5: 0.002, 6: 0.0019, 20: 0.001}, 5),  # no state helps until all are there
        ({1: 0.3, 2: 0.0001, 3: 1e-9}, 3),  # with no noise, a small difference is real
        ({1: 0.0001, 2: 0.00008, 8: 0.00003}, 1),
        ({n: 1 / math.sqrt(n) for n in range(1, 129)}, None),
    ],
)
def test_the_size_is_where_the_curve_bends(curve, size):
    assert size_of(curve) == size


def test_the_error_is_that_on_new_words_like_the_data(tangled):
    nearness, error = tangled.nearness, share_wrong(tangled.machine, Tangle(), skewed_words(2000, 1))
    assert tangled.machine.n_states <= 60 and (nearness.words, nearness.length) == (300, 25)
    assert nearness.error == pytest.approx(error, abs=0.05) and error < nearness.of_constant / 2
    assert not tangled.explained and tangled.exit_status == 0 and "only an approximation" in str(tangled)


def test_the_plot_shows_the_errors_that_were_measured(tangled):
    curve, answer = plots.error_by_size(tangled, Figure().add_subplot()).lines
    assert dict(zip(curve.get_xdata(), curve.get_ydata() / 100)) == pytest.approx(tangled.nearness.by_size)
    assert list(answer.get_xdata()) == [tangled.machine.n_states]


def test_more_states_are_nearer_and_a_seed_gives_one_machine(tangled):
    few, again = (extractor.extract(Tangle(), "abc", data=skewed_words(1500, 0), states=4).machine for _ in range(2))
    words = skewed_words(2000, 1)
    assert few.n_states <= 4 and few.to_dict() == again.to_dict()
    assert share_wrong(tangled.machine, Tangle(), words) < share_wrong(few, Tangle(), words)


def test_unasked_the_nearest_machine_is_chosen_on_the_data_too(monkeypatch):
    monkeypatch.setattr("extractor.fitting.fit.SMALL_EFFORT", 1)  # `few_words` has cut it down already
    result, words = extractor.extract(Tangle(), "abc", data=skewed_words(1500, 0)), skewed_words(2000, 1)
    constants = [FiniteMachine("abc", [[0, 0, 0]], [output]) for output in (False, True)]
    assert not result.explained and result.machine.n_states <= 32 and "--states N" in result.reason
    assert share_wrong(result.machine, Tangle(), words) < min(share_wrong(c, Tangle(), words) for c in constants)


@pytest.mark.parametrize("head", ["classes", "next", "next-set", "probabilities"])
def test_every_head_takes_a_size(head):
    result = extractor.extract(Tangle(3), "abc", head=head, states=6, data=list(words_up_to(5, "abc")))
    assert 1 < result.machine.n_states <= 6 and result.nearness.error < result.nearness.of_constant


def test_room_to_spare_gives_the_minimal_machine(tmp_path):
    done = run("extract", CHECKPOINT, "--alphabet", "01", "--states", 50, "--target", "tomita4", "--json")
    report = json.loads(done.stdout)
    assert done.exit_code == 0 and report["explained"] and report["machine"]["n_states"] == 4
    assert (report["states"], report["nearness"]["error"], report["method"]) == (50, 0, "fitted")


def test_spliced_words_have_the_pairs_and_about_the_lengths_of_the_data():
    words = [(2, *(0, 1) * n, 3) for n in range(4, 9)] * 20
    made = spliced(words, 500, 100, np.random.default_rng(0))
    pairs = [pair for word in made for pair in itertools.pairwise(word)]
    assert np.mean([pair in {(2, 0), (0, 1), (1, 0), (1, 3)} for pair in pairs]) > 0.95
    assert np.mean(list(map(len, made))) == pytest.approx(14, abs=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": 0}, "whole number from 1"),
        ({"states": 3, "method": "limit"}, "--states"),
        ({"head": "probabilities", "method": "hardened"}, "--head probabilities"),
        ({"head": "probabilities", "certify": True}, "--head next"),
        ({"head": "probabilities", "output_ids": {"a": 0, "b": 1, END: 7}}, "an output for each id"),
    ],
)
def test_what_cannot_be_fitted_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        extractor.extract(Source(THREE), "ab", bos=3, **options)
