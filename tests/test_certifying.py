"""Proofs about the network itself: what is proved is true, what is false is refuted, and the checker is strict."""

import json
from dataclasses import replace
from pathlib import Path

import models as m
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from strategies import seeds
from test_cli import run
from torch import nn
from torch.nn import functional as F

import extractor
from extractor import CertificateError, FiniteMachine, InputError, UnsupportedModel
from extractor.api import network_of
from extractor.budget import Budget
from extractor.certifying.certify import certify
from extractor.certifying.checking.certificate import load_certificate
from extractor.certifying.searching.prover import Proof, Prover
from extractor.demo import CHECKPOINT
from extractor.querying.task import Task

SAVED = Path(__file__).parent / "saved"
PARITY, MOD_3 = ([[0, 1], [1, 0]], [0]), ([[0, 1], [2, 0], [1, 2]], [0])
HAS_A_ONE = FiniteMachine("01", [[0, 1], [1, 1]], [False, True])


def task_of(model, alphabet="01", timeout=None, least=None, **options):
    return Task.of(network_of(model, alphabet, options), Budget(timeout=timeout), 0, least, None, ())


def proof_of(task, machine, share=0.002):
    """Or None. With no search for faults, which would otherwise hide what the prover does."""
    tries = Prover(task, task.network, machine).tries(share, hunting=False)
    return next((outcome for outcome in tries if isinstance(outcome, Proof)), None)


def assert_is(machine, network, length=300):
    """On the module, and on words with long runs."""
    rng = np.random.default_rng(0)
    words = np.array([rng.integers(len(machine.alphabet), size=length).repeat(n)[:length] for n in range(1, 41)])
    for n in (1, 2, 3, 10, length):
        said = network.framing.head.codes(network.graph.network.xp, network.scores(words[:, :n]))
        due = machine.run_batch([[machine.alphabet[s] for s in word] for word in words[:, :n].tolist()])
        assert list(map(network.framing.head.label, said.tolist())) == due


@pytest.fixture(scope="module")
def proved():
    weights = m.compiled(*MOD_3, gain=2)
    return weights, extractor.extract(weights, "01", method="observed", certify=True)


def no_00(batch=32, length=14):
    ids = (torch.rand(batch, length) < 0.75).long()
    return ids, (F.pad(ids[:, 1:] + ids[:, :-1], (1, 0), value=1) > 0).cumprod(1).float()


def test_a_trained_network_is_repaired_and_then_proved_as_it_is_written(tmp_path):
    torch.manual_seed(0)
    model = m.trained(m.Stock("LSTM", units=6, tokens=2), no_00, 150)
    before = {key: weight.clone() for key, weight in model.state_dict().items()}
    result = extractor.extract(model, "01", "(0?1)*0?", method="repaired")
    assert (result.repaired, result.certified.status, result.machine_vs_target.status) == (True, "equal", "equal")
    after = result.model.state_dict()
    assert all(torch.equal(weight, before[key]) for key, weight in model.state_dict().items())
    assert {key: weight.shape for key, weight in after.items()} == {key: weight.shape for key, weight in before.items()}
    old, new = (torch.cat([weight.ravel() for weight in weights.values()]) for weights in (before, after))
    assert result.movement.distance == pytest.approx(float((new - old).norm() / old.norm()), abs=1e-5)
    assert result.movement.largest == pytest.approx(float((new - old).abs().max()), abs=1e-5)
    assert_is(result.machine, result._network)
    torch.save(after, tmp_path / "repaired.pt")
    result.certificate.save(tmp_path / "proof.json")
    assert extractor.check(tmp_path / "proof.json", tmp_path / "repaired.pt").status == "equal"


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
@pytest.mark.parametrize("leak", [1e-2, 1e-6, 1e-9])
def test_a_slow_leak_is_never_proved(kind, leak):
    assert proof_of(task_of(m.leaky_latch(leak, kind)), HAS_A_ONE, share=0) is None


def test_a_leak_beyond_the_usual_search_is_found_from_the_cycle_that_will_not_close():
    weights = m.leaky_latch(1e-4, "LSTM")
    assert extractor.extract(weights, "01", method="observed").faults.shortest is None
    result = extractor.extract(weights, "01", "0*1[01]*", method="observed", certify=True)
    word = result.certified.witness
    assert (result.certified.status, result.network_vs_target.status, result.exit_status) == (
        "different",
        "different",
        1,
    )
    assert 8000 < len(word) < 12_000 and result.faults.shortest is not None and result.machine.accepts(word)
    for dtype in (torch.float32, torch.float64):
        assert result.model.to(dtype)(F.one_hot(torch.tensor([list(map(int, word))])).to(dtype))[0, -1] < 0


def test_what_is_undecided_names_the_state_and_the_cycle(monkeypatch):
    for name, value in {"prover.MOST_PROVING": 1, "prover.MOST_HUNTING": 8000, "hunting.FARTHEST": 512}.items():
        monkeypatch.setattr(f"extractor.certifying.searching.{name}", value)
    monkeypatch.setattr("extractor.certifying.searching.prover.MOST_ROUNDS", 0)
    result = extractor.extract(m.leaky_latch(1e-9, "LSTM"), "01", method="observed", certify=True)
    assert (result.certified.status, result.certificate, result.exit_status) == ("agrees", None, 3)
    assert "the cycle 0 from state s" in result.certified.evidence and "does not contract" in result.certified.evidence


def test_the_cover_finds_a_fault_that_is_one_word_in_millions():
    secret = [1, 0, 0, 1, 1, 1, 0, 1, 0, 0, 0, 1, 1, 0, 1, 0, 1, 1, 0, 0, 1, 0]
    end = len(secret)
    table = [[q + 1 if token == due else end + 1 for token in (0, 1)] for q, due in enumerate(secret)]
    task = task_of(m.compiled([*table, [end + 1] * 2, [end + 1] * 2], [end]))
    verdict = certify(task, FiniteMachine("01", [[0, 0]], [False])).verdict
    assert verdict.witness == tuple(map(str, secret))


@settings(max_examples=12)
@given(seeds)
def test_a_disturbed_network_is_proved_only_if_brute_force_agrees(seed):
    noise = torch.Generator().manual_seed(seed)
    weights = m.compiled(*PARITY, gain=1.5)
    weights = {key: w + (seed % 4) * 0.15 * torch.randn(w.shape, generator=noise) for key, w in weights.items()}
    task, machine = task_of(weights), FiniteMachine("01", PARITY[0], [True, False])
    words = m.words_up_to(10, "01")
    if proof_of(task, machine):
        assert task.truth.run_batch(words) == machine.run_batch(words)
        assert_is(machine, task.network)
    else:
        assert seed % 4


class LastSymbol(nn.Module):
    """A cell of the user's own, whose classes are the last token. `cut` treats long words apart."""

    def __init__(self, cell, cut=None):
        super().__init__()
        self.cell, self.cut, self.mix = cell, cut, m.randomized(nn.Linear(3, 3), 0)

    def forward(self, ids):
        h = torch.zeros(len(ids), 3)
        for x in F.one_hot(ids[:, : self.cut], 3).unbind(1):
            h = self.cell(3 * x + 0.05 * self.mix(h), h)
        return h


CELLS = {
    "relu": lambda x, h: x.relu(),
    "gelu and a gate": lambda x, h: 0.1 * h + 0.9 * F.gelu(x),
    "layer norm": lambda x, h: F.layer_norm(x, [3]),
    "softmax": lambda x, h: x.softmax(1) - 1,
    "maximum": lambda x, h: torch.maximum(x, h / 4),
}
LAST = FiniteMachine("abc", [[0, 1, 2]] * 3, [0, 1, 2])


@pytest.mark.parametrize("name", CELLS)
def test_a_moore_machine_from_a_cell_of_ones_own(name, monkeypatch):
    monkeypatch.setattr("extractor.certifying.checking.checker.TIE_LENGTHS", (129,))
    task = task_of(LastSymbol(CELLS[name]), "abc", least=1)
    proof = proof_of(task, LAST)
    assert "is assumed" in proof.verdict.proof
    assert_is(LAST, task.network, 60)
    with pytest.raises(CertificateError, match="output"):
        extractor.check(proof.certificate, task.network.module, classes=[1, 0, 2])


def test_a_module_that_treats_long_words_apart_is_not_proved():
    task = task_of(LastSymbol(CELLS["relu"], cut=100), "abc", least=1)
    with pytest.raises(UnsupportedModel, match="length 129"):
        proof_of(task, LAST)
    verdict = certify(task, LAST).verdict
    assert verdict.status == "different" and len(verdict.witness) > 100


def test_bos_and_eos_are_part_of_the_proof():
    """bos leads to a parity of 1s, which only eos turns into an answer."""
    table = [[5, 5, 1, 5], [1, 2, 5, 3], [2, 1, 5, 4], [5] * 4, [5] * 4, [5] * 4]
    weights, machine = m.compiled(table, [3]), FiniteMachine("01", PARITY[0], [True, False])
    proof = proof_of(task_of(weights, bos=2, eos=3), machine)
    assert proof.certificate.reading == {"alphabet": {"0": 0, "1": 1}, "bos": 2, "eos": 3}
    assert "for all words" in extractor.check(proof.certificate, weights).evidence
    for other in ({"bos": None}, {"eos": None}):
        with pytest.raises(CertificateError):
            extractor.check(proof.certificate, weights, **other)


@pytest.mark.parametrize("head", ["next", "next-set"])
def test_a_next_symbol_model_is_proved_along_the_words_that_it_allows(head):
    weights = m.compiled([[1, 0], [1, 0]], [0], gain=3)
    may_be_0 = weights["out.weight"], weights["out.bias"]
    weights["out.weight"], weights["out.bias"] = (torch.cat([part, 0 * part]) for part in may_be_0)
    weights["out.bias"][1] = 1
    result = extractor.extract(weights, "01", head=head, method="observed", certify=True)
    assert result.certified.status == "equal" and (result.certificate.sets.following < 0).any()
    assert extractor.compare(result.language, "(0?1)*0?").status == "equal"
    ending = result.machine.relabelled(lambda allowed: allowed | {extractor.END})
    with pytest.raises(InputError, match="cannot give"):
        extractor.check(replace(result.certificate, machine=ending), weights)


def test_short_words_are_left_out_only_if_the_certificate_says_so():
    weights, machine = m.compiled([[1, 1], [2, 2], [2, 2]], [2]), FiniteMachine("01", [[0, 0]], [True])
    assert proof_of(task_of(weights, least=1), machine) is None
    certificate = proof_of(task_of(weights, least=2), machine).certificate
    assert "words of 2 or more" in extractor.check(certificate, weights).evidence
    with pytest.raises(CertificateError):
        extractor.check(replace(certificate, min_length=1), weights)


def test_a_cell_that_grows_for_ever_is_proved():
    weights = m.leaky_latch(1e-9, "LSTM")
    weights["rnn.weight_ih_l0"] = torch.tensor([[20.0, 20], [-20, -20], [-20, 80], [20, 20]])
    weights["rnn.weight_hh_l0"][1:3] = 60  # once it is on, it keeps all and adds 1 at each step
    task, machine = task_of(weights), HAS_A_ONE
    proof = proof_of(task, machine, share=0.5)
    assert proof.certificate.sets.high.max() >= 2**24
    assert_is(machine, task.network)
    with pytest.raises(CertificateError):  # in float64 it goes on growing
        extractor.check(proof.certificate, {key: weight.double() for key, weight in weights.items()})


def test_with_no_proof_to_be_had_it_says_why_and_still_hunts(monkeypatch):
    monkeypatch.setattr("extractor.certifying.searching.hunting.FAR_PUMPS", ((8, 512),))
    counting = certify(task_of(extractor.compile("anbn", "lstm"), None), extractor.target("anbn")).verdict
    assert counting.status == "agrees" and "finite machine" in counting.evidence

    class Branching(nn.Module):
        def __init__(self, most):
            super().__init__()
            self.most = most

        def forward(self, ids):
            return torch.tensor([[1.0 if sum(word) < self.most else -1.0] for word in ids.tolist()])

    always = FiniteMachine("01", [[0, 0]], [True])
    assert "out of torch" in certify(task_of(Branching(10**6)), always).verdict.evidence
    assert certify(task_of(Branching(200)), always).verdict.witness.count("1") >= 200


def test_16_bit_weights_are_not_passed_off_as_float32(proved):
    with pytest.raises(UnsupportedModel, match="16 bits"):
        extractor.check(proved[1].certificate, {key: weight.half() for key, weight in proved[0].items()})


def test_attention_has_no_step_to_prove(proved):
    with pytest.raises(UnsupportedModel, match="no fixed size"):
        extractor.check(proved[1].certificate, m.randomized(extractor.AttentionAcceptor(2, 2, "srn"), 0))


def test_a_timeout_leaves_it_undecided():
    task = task_of(m.compiled(*PARITY), timeout=1e-9)
    verdict = certify(task, FiniteMachine("01", PARITY[0], [True, False])).verdict
    assert verdict.status == "agrees" and "cut short" in verdict.evidence and task.budget.cut_short


def test_a_proof_and_the_machines_being_the_target_make_the_network_the_target(proved):
    weights, result = proved
    assert extractor.extract(weights, "01", result.machine, certify=True).network_vs_target.status == "equal"
    late = extractor.extract(m.compiled([[0, 0]], [0]), "01", lambda word: len(word) < 10**6, certify=True)
    assert (late.certified.status, late.network_vs_target.status) == ("equal", "agrees")
    long = extractor.extract(m.compiled([[0, 0]], [0]), "01", "[01]{0,40}", certify=True)
    assert long.network_vs_target.status == "different" and len(long.network_vs_target.witness) == 41


def spoiled(certificate, name, change):
    tensor = getattr(certificate.sets, name).clone()
    change(tensor)
    return replace(certificate, sets=replace(certificate.sets, **{name: tensor}))


SPOILINGS = [
    ("low", lambda low: low[0].add_(1e-3), "first hidden state"),
    ("high", lambda high: high[0].sub_(1e-3), "first hidden state"),
    ("loose", lambda loose: loose[0].fill_(False), "first hidden state"),
    ("high", lambda high: high[1].sub_(0.05), "go into set 1"),
    ("low", lambda low: low[1].add_(0.05), "go into set 1"),
    ("axes", lambda axes: axes[1].mul_(0.5), "go into set 1"),
    ("centre", lambda centre: centre[1].add_(0.1), "set 1"),
    ("axes", lambda axes: axes[1].fill_(torch.nan), "set 1"),
    ("shares", lambda shares: shares[1, 0, 0].neg_(), "not positive"),
    ("shares", lambda shares: shares[1].fill_(torch.inf), "set 1"),
    ("following", lambda following: following[1, 0].fill_(-1), "transitions"),
    ("following", lambda following: following[1].copy_(following[1].flip(0)), "transitions"),
    ("following", lambda following: following[1, 0].fill_(10**6), "not there"),
    ("stage", lambda stage: stage[0].fill_(1), "not there"),
    ("stage", lambda stage: stage[1].fill_(-1), "not there"),
]


@pytest.mark.parametrize(("name", "change", "step"), SPOILINGS)
def test_the_checker_names_the_step_that_fails(proved, name, change, step):
    with pytest.raises(CertificateError, match=step):
        extractor.check(spoiled(proved[1].certificate, name, change), proved[0])


def test_the_checker_goes_by_the_weights_and_the_machine(proved):
    weights, certificate = proved[0], proved[1].certificate
    assert extractor.check(certificate, weights | {"out.bias": weights["out.bias"] + 0.01}).status == "equal"
    for key in weights.keys() - {"rnn.bias_hh_l0"}:
        with pytest.raises(CertificateError):
            extractor.check(certificate, weights | {key: -3 * weights[key]})
    with pytest.raises(CertificateError, match="output"):
        extractor.check(replace(certificate, machine=certificate.machine.relabelled(lambda label: not label)), weights)
    with pytest.raises(CertificateError, match="units"):
        extractor.check(certificate, m.compiled(*PARITY))
    with pytest.raises(InputError, match="over"):
        extractor.check(certificate, weights, alphabet="10")
    with pytest.raises(InputError, match="after a proof"):
        extractor.check(None, weights)


def test_a_saved_certificate_is_the_same_and_holds_its_machine(proved, tmp_path):
    certificate = proved[1].certificate
    certificate.save(tmp_path / "proof.json")
    again = load_certificate(tmp_path / "proof.json")
    assert all(torch.equal(part, getattr(again.sets, name)) for name, part in vars(certificate.sets).items())
    assert extractor.compare(tmp_path / "proof.json", proved[1]).status == "equal"


def test_a_certificate_of_version_1_still_passes_with_its_keys_in_any_order(tmp_path):
    content = json.loads((SAVED / "certificate_v1.json").read_text(), object_pairs_hook=lambda pairs: dict(pairs[::-1]))
    (tmp_path / "reversed.json").write_text(json.dumps(content))
    assert extractor.check(tmp_path / "reversed.json", m.compiled(*MOD_3, gain=2)).status == "equal"
    assert extractor.check(SAVED / "certificate_v1.json", m.compiled(*MOD_3, gain=2)).status == "equal"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "Upgrade"),
        ({"version": "1"}, "not a whole number"),
        ({"format": "other"}, "not a certificate"),
        ({"sets": 1}, "damaged"),
        ({"units": 10**9}, "damaged"),
        ({"axes": "?"}, "damaged"),
        ({"machine": []}, "damaged"),
        ({"min_length": 10**9}, "damaged"),
        ({"reading": {"module": "evil.py:Net"}}, "'module' is missing or unknown"),
        ({"reading": {"trust": True}}, "'trust' is missing or unknown"),
        ({"reading": {"alphabet": {"0": "x", "1": None}}}, "id"),
    ],
)
def test_a_damaged_certificate_gets_a_message(proved, tmp_path, change, cause):
    (tmp_path / "bad.json").write_text(json.dumps(json.loads((SAVED / "certificate_v1.json").read_text()) | change))
    with pytest.raises(InputError, match=cause):
        extractor.check(tmp_path / "bad.json", proved[0])


def test_the_plot_draws_each_set_around_its_hidden_states(proved):
    from matplotlib.figure import Figure

    *points, outlines = extractor.plots.certificate(proved[1], Figure().add_subplot()).collections
    assert len(outlines.get_paths()) == len(proved[1].certificate.sets)
    for point in np.concatenate([some.get_offsets() for some in points]):
        assert any(path.get_extents().padded(1e-3).contains(*point) for path in outlines.get_paths())


def test_the_commands_refute_repair_and_check(tmp_path):
    leaky, mended, proof = (tmp_path / name for name in ("leaky.pt", "mended.pt", "proof.json"))
    torch.save({"net": m.leaky_latch(1e-2)}, leaky)
    done = run("certify", leaky, "--alphabet", "01", "-o", proof)
    assert done.exit_code == 1 and "different: On 1 0^" in done.stdout and not proof.exists()
    done = run("repair", leaky, "--alphabet", "01", "--key", "net", "-o", mended, "--certificate", proof, "--json")
    report = json.loads(done.stdout)
    assert done.exit_code == 0 and report["certified"]["status"] == "equal" and report["movement"]["steps"]
    assert "equal: Proved" in run("check", proof, mended).stdout
    done = run("check", proof, leaky)
    assert done.exit_code == 1 and "does not hold" in done.stderr
    assert run("check", mended, proof).exit_code == run("check", proof, CHECKPOINT, "--bos", 0).exit_code == 2


def test_a_repair_that_cannot_be_made_writes_nothing(tmp_path):
    torch.save(extractor.compile("anbn", "lstm").state_dict(), tmp_path / "counter.pt")
    done = run("repair", tmp_path / "counter.pt", "-o", tmp_path / "out.pt")
    assert done.exit_code == 3 and "finite machine" in done.stdout and not (tmp_path / "out.pt").exists()


def test_a_module_that_was_seen_to_leave_its_graph_is_not_called_repaired():
    class OddAtOneLength(LastSymbol):
        def forward(self, ids):
            scores = super().forward(ids)
            return -scores if ids.shape[1] == 40 else scores

    result = extractor.extract(OddAtOneLength(CELLS["relu"]), "abc", method="repaired", min_length=1)
    assert result.explained and len(result.faults.shortest) == 40
    assert (result.repaired, result.certificate) == (False, None) and "what its graph does" in result.reason
