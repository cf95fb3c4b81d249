"""What a report says of the network is true of the module."""

import itertools
import json
import re
from dataclasses import replace
from unittest.mock import patch

import models as m
import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from strategies import seeds
from test_observed import compiled, observed
from torch import nn

import extractor
from extractor import CounterMachine, FiniteMachine
from extractor.budget import Budget
from extractor.learning.guard_synthesis import _without_idle_counters
from extractor.learning.lstar import MOST_TABLE_ROWS, LStar
from extractor.learning.unbounded import counts_far
from extractor.networks.opening import open_network
from extractor.networks.options import ModelOptions
from extractor.querying.agreement import Agreement, measure_agreement
from extractor.querying.counting import counting_words
from extractor.querying.evidence import Evidence
from extractor.querying.faults import find_faults
from extractor.querying.rare_words import add_network_words
from extractor.querying.task import Task
from extractor.routes.methods import METHODS, Method, by_observing


class Playing(nn.Module):
    """A black box that gives a machine's verdict after each prefix."""

    def __init__(self, machine):
        super().__init__()
        self.machine = machine

    def forward(self, ids):
        places, labels = self.machine.along(np.array(ids.tolist(), dtype=np.int64))
        return torch.tensor(8.0 * np.array(labels)[places[:, 1:], None] - 4)


def played(machine, target=None, **options):
    return extractor.extract(Playing(machine), machine.alphabet, target, forward=lambda f, ids: f(ids), **options)


def task_for(model, alphabet, **options):
    return Task(open_network(model, ModelOptions(alphabet, **options)), Budget(), 0, 1, None)


def playing_task(machine):
    return task_for(Playing(machine), machine.alphabet, forward=lambda f, ids: f(ids))


class Meddling(nn.Module):
    """A network for "no 000", to which something is done at some lengths only."""

    def __init__(self, meddle):
        super().__init__()
        self.inner, self.meddle = extractor.compile("tomita4", "srn"), meddle

    def forward(self, ids):
        return self.meddle(self.inner, ids)


MEDDLINGS = {
    "keeps the first 70": (lambda f, ids: f(ids[:, :70])[:, -1], 80, 71),
    "turns the last output at 10": (lambda f, ids: f(ids)[:, -1] * (-1 if ids.shape[1] == 10 else 1), 12, 10),
    "turns all outputs at 23": (lambda f, ids: f(ids) * (-1 if ids.shape[1] == 23 else 1), 30, 23),
}


@pytest.mark.parametrize("name", MEDDLINGS)
def test_what_a_module_does_at_some_lengths_only_is_seen(name):
    meddle, max_length, first = MEDDLINGS[name]
    model = Meddling(meddle)
    result = extractor.extract(model, "01", "tomita4", max_length=max_length, min_length=1)
    word = result.network_vs_target.witness
    assert len(word) == first
    assert (model(torch.tensor([list(map(int, word))])).ravel()[-1] > 0) == ("000" in "".join(word))
    assert "treats some lengths apart" in result.notes[0]


def test_a_cut_far_past_the_tested_lengths_is_a_fault():
    result = extractor.extract(Meddling(lambda f, ids: f(ids[:, -300:])[:, -1]), "01", "tomita4", min_length=1)
    assert result.network_vs_target.status == "agrees" and 300 < len(result.faults.shortest) <= 384


def test_no_length_is_cited_that_the_module_does_not_take():
    positions = torch.zeros(250, 1)
    result = extractor.extract(Meddling(lambda f, ids: f(ids) + positions[torch.arange(ids.shape[1])]), "01")
    assert (result.faults.shortest, result.faults.pumped_to) == (None, 250)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_empty_word_has_the_modules_own_output(sign):
    class Highest(nn.Module):
        def __init__(self):
            super().__init__()
            self.levels = nn.Parameter(torch.tensor([[-5.0], [5.0]]))

        def forward(self, ids):
            top = -torch.ones(len(ids), 1)
            for column in ids.T:
                top = torch.maximum(top, self.levels[column].tanh())
            return sign * top

    for method in ("observed", "limit"):
        assert extractor.extract(Highest(), "ab", method=method).machine.accepts("") == (sign < 0)


@pytest.mark.parametrize(("cycle", "turns"), [("0", 141), ("0", 3000), ("011", 100)])
def test_a_fault_at_the_end_of_a_long_cycle_is_found(cycle, turns):
    pattern = re.compile(f"1({cycle}){{{turns}}}")
    result = observed(lambda word: (word.count("1") % 2 == 0) != bool(pattern.search(word)), target="parity")
    assert (result.machine_vs_target.status, result.explained) == ("equal", True)
    assert pattern.search("".join(result.faults.shortest))
    assert len(result.faults.shortest) <= len(cycle) * turns + 8


def test_rare_words_are_found_by_the_hidden_state():
    secret = "dacbbdacab"
    evidence = Evidence(task_for(compiled(extractor.target(secret, "abcd")), "abcd"))
    add_network_words(evidence, 12, 100, np.random.default_rng(0))
    rejecting = FiniteMachine("abcd", [[0] * 4], [False])
    assert evidence.counterexamples(rejecting) == [tuple(map("abcd".index, secret))]


def test_evidence_counts_each_word_once():
    evidence = Evidence(playing_task(extractor.target("parity")))
    batches = np.random.default_rng(0).integers(2, size=(3, 40, 7))
    for words in batches:
        evidence.add(words)
    words = {tuple(word[:n]) for word in batches.reshape(-1, 7).tolist() for n in range(1, 8)}
    even = sum(sum(word) % 2 == 0 for word in words)
    assert evidence.confusion(FiniteMachine("01", [[0, 0]], [True])) == {(1, 1): even, (1, 0): len(words) - even}


def test_to_reject_everything_does_not_explain_a_rare_language():
    task = playing_task(extractor.target("anbncn"))
    agreement = measure_agreement(task, FiniteMachine("abc", [[0] * 3], [False]), 12)
    assert agreement.by_output["reject"].share > 0.999 and not agreement.high
    assert "accept 0% (0 of 4)" in str(agreement)
    assert measure_agreement(task, extractor.target("anbncn"), 12).high


def test_a_short_word_on_which_the_network_is_firm_is_not_drift():
    nearly = extractor.target("(0*10*1)*0*|0010110", "01")
    agreement = measure_agreement(playing_task(nearly), extractor.target("parity"), 12)
    assert min(share.share for share in agreement.by_output.values()) > 0.99
    assert (agreement.high, agreement.sure_of) == (False, tuple("0010110"))


def test_a_machine_must_be_right_on_the_data_too():
    data = ["0" * n + "11" for n in range(20, 40)]
    result = observed(lambda word: word.count("1") % 2 == 0 and len(word) < 20, data=data, max_states=8)
    assert not result.explained and "On the data" in str(result.agreement)


@pytest.mark.parametrize("language", ["w#wr", "aⁿbaⁿ"])
def test_a_machine_that_memorizes_or_approximates_is_not_said_to_explain(language):
    edges = [("A", "a", "", "c+1", "A"), ("A", "b", "", "", "B"), ("B", "a", "c>0", "c-1", "B")]
    machine = extractor.target(language) if "#" in language else CounterMachine("ab", "c", edges, {"B": "c=0"})
    result = played(machine, max_states=60)
    assert not result.explained or extractor.compare(result, machine)
    if not result.explained:
        rows = dict(result.rows(verbose=True))
        assert "machine's errors" in rows and "network's faults" not in rows and "counting" not in str(result)


def test_candidates_of_all_kinds_face_the_same_words():
    result = played(extractor.target("anbn"), "anbn")
    assert (result.machine_vs_target.status, result.explained) == ("equal", True)
    assert {candidate.machine.kind for candidate in result.candidates} == {"dfa", "counter"}
    assert len({candidate.tested for candidate in result.candidates}) == 1
    assert min((c for c in result.candidates if not c.wrong), key=lambda c: c.score).machine is result.machine


def test_a_counter_that_nothing_tests_is_dropped():
    edges = [("q", "a", "", "x+1, y+1", "q"), ("q", "b", "", "x-2, y-1", "q")]
    machine = CounterMachine("ab", "xy", edges, {"q": "y=0"})
    smaller = _without_idle_counters(machine)
    assert smaller.counters == ("y",) and extractor.compare(smaller, "equal-ab").status == "equal"
    assert _without_idle_counters(CounterMachine("ab", "xy", edges, ["q"])) is None


def test_a_counter_machine_whose_high_counts_lead_nowhere_does_not_count():
    edges = [("A", "a", "", "c+1", "A"), ("A", "b", "c>0, c<4", "c-1", "B"), ("B", "b", "c>0", "c-1", "B")]
    assert not counts_far(CounterMachine("ab", "c", edges, {"B": "c=0"}))
    assert all(counts_far(extractor.target(name)) for name in ("anbn", "anbncn", "majority", "shuffle2"))


def blocks(limit=None):
    """(ab)ⁿ(cd)ⁿ, which plain runs never enter. With a limit, it rejects from that n on."""
    edges = [("A", "a", f"c<{limit - 1}" if limit else "", "c+1", "B"), ("B", "b", "", "", "A")]
    edges += [("A", "c", "c>0", "c-1", "C"), ("C", "d", "", "", "D"), ("D", "c", "c>0", "c-1", "C")]
    return CounterMachine("abcd", "c", edges, {"D": "c=0"})


def test_counting_is_tested_on_words_that_count():
    assert find_faults(playing_task(blocks(limit=21)), blocks(), [], True).stops_counting_at == 21
    sound = find_faults(playing_task(blocks()), blocks(), [], True)
    assert (sound.shortest, sound.stops_counting_at, sound.counts_tested) == (None, None, 32)


def test_a_walk_that_dies_tests_no_count():
    hopeless = CounterMachine("ab", "c", [("A", "a", "", "c+1", "A")], {"A": "c=0"})
    assert not counting_words(hopeless, np.full(8, 5), np.random.default_rng(0).random((8, 2, 2)))[1].any()


def test_a_fault_on_a_labelled_word_is_among_the_faults(tmp_path):
    secret = "011011001011101001110100101"
    (tmp_path / "words.tsv").write_text(f"11\tTRUE\n1\tFALSE\n{secret}\t{secret.count('1') % 2 == 0}\n")
    result = observed(lambda word: (word.count("1") % 2 == 0) != (word == secret), target=tmp_path / "words.tsv")
    assert result.faults.shortest == result.network_vs_target.witness == tuple(secret)


def test_the_network_is_not_blamed_where_the_target_sides_with_it():
    secret = "0110110010111010011"
    target = extractor.target(f"(0*10*1)*0*|{secret}", "01")
    result = observed(target.accepts, target=target)
    assert result.faults.shortest == tuple(secret) and "machine's errors" in dict(result.rows(verbose=True))


def test_an_unfaithful_limit_is_not_said_to_explain():
    result = extractor.extract(m.randomized(m.Stock("RNN"), 3), "abc", method="limit")
    assert (result.limit_vs_network.status, result.explained, result.exit_status) == ("different", False, 0)


def test_the_table_for_a_large_alphabet_is_bounded():
    task = task_for(m.randomized(m.Stock("GRU", tokens=1000), 0).state_dict(), None)
    evidence, lstar = Evidence(task), LStar(task)
    add_network_words(evidence, 6, 100, np.random.default_rng(0))
    while lstar.advance(evidence, 10**6):
        pass
    assert len(lstar.table.words) <= MOST_TABLE_ROWS + 1001 and "its own limit" in lstar.limit


def test_the_limit_that_stopped_the_search_is_named():
    result = played(extractor.target("(a{9})*", "ab"), max_states=4)
    assert not result.explained and "max_states = 4" in result.reason


@settings(max_examples=8)
@given(seeds, st.sampled_from(["RNN", "GRU", "LSTM"]), st.sampled_from(["tomita4", "dyck1", "anbn"]), st.booleans())
def test_no_crash_and_no_false_claim_on_any_small_network(seed, kind, name, trains):
    target = extractor.target(name)
    torch.manual_seed(seed)
    model = m.Stock(kind, units=2 + seed % 4, tokens=2)

    def batch():
        ids = torch.randint(2, (32, 8))
        places, labels = target.along(ids.numpy())
        return ids, torch.tensor(labels)[places[:, 1:]].float()

    model = m.trained(model, batch, 40 + seed % 80) if trains else m.randomized(model, seed)
    result = extractor.extract(model.state_dict(), target.alphabet, target, progress=False)
    assert not result.cut_short and json.dumps(result.to_dict()) and str(result)

    ids = [torch.tensor(list(itertools.product(range(2), repeat=n))) for n in range(1, 13)]
    words = [tuple(target.alphabet[i] for i in row) for same in ids for row in same.tolist()]
    said = {"network": [bool(d) for same in ids for d in m.decisions(model, same)]}
    said |= {"machine": result.machine.run_batch(words), "target": target.run_batch(words)}
    runs = {"machine": result.machine.run, "target": target.run}
    runs["network"] = lambda word: m.decisions(model, torch.tensor([list(map(target.alphabet.index, word))]))[0]

    for a, b in (("machine", "network"), ("machine", "target"), ("network", "target")):
        verdict = getattr(result, f"{a}_vs_{b}")
        first = next((word for word, x, y in zip(words, said[a], said[b]) if x != y), None)
        if verdict.status == "different":
            assert runs[a](verdict.witness) != runs[b](verdict.witness)
            assert not verdict.shortest or first is None or len(first) == len(verdict.witness)
        else:
            listed = re.search(r"any of the .*?up to length (\d+)", verdict.evidence)
            assert first is None or (verdict.status == "agrees" and len(first) > int(listed[1]))
    assert all(runs["network"](word) != runs["machine"](word) for word in result.faults.words)
    assert result.machine_vs_network.witness in (None, result.faults.shortest)
    for output in (True, False) if result.explained else ():
        ours, theirs = (np.array(said[side]) == output for side in ("machine", "network"))
        assert (ours & theirs).sum() >= 0.9 * (ours | theirs).sum()


def test_one_rare_word_keeps_a_constant_machine_from_explaining():
    listed = observed(lambda word: word.startswith("011010011101"))
    assert listed.machine.accepts("011010011101") or not listed.explained
    model = Playing(extractor.target("dacbbdacab", "abcd"))
    told = extractor.extract(model, "abcd", "dacbbdacab", forward=lambda f, ids: f(ids))
    assert (told.machine.n_states, told.explained, told.notes) == (1, False, ())


def test_the_modules_own_failures_are_named():
    def raising(f, ids):
        if ids.shape[1] > 20:
            raise RuntimeError("no such position")
        return f(ids)

    result = extractor.extract(Meddling(raising), "01", max_length=50)
    assert result.max_length == 20 and "length 21, with RuntimeError: no such position" in result.notes[0]
    with pytest.raises(extractor.InputError, match="longer than 20"):
        extractor.extract(Meddling(raising), "01", min_length=30)
    overflowing = Meddling(lambda f, ids: f(ids)[:, -1] * (torch.nan if ids.shape[1] > 30 else 1))
    assert "gives NaN" in extractor.extract(overflowing, "01", min_length=1).notes[0]


def test_one_stray_word_is_a_fault_and_not_part_of_the_machine():
    anbn, stray = extractor.target("anbn", "01"), "000001011111"
    result = observed(lambda word: anbn.accepts(word) or word == stray, target=anbn, method="observed")
    assert (result.machine_vs_target.status, result.explained, result.agreement.length) == ("equal", True, 11)
    assert result.network_vs_target.witness == result.faults.shortest == tuple(stray)


class Secret(m.Stock):
    word = (3, 0, 2, 1, 1, 3, 0, 2, 0, 1)

    def forward(self, ids):
        return 8.0 * torch.tensor([tuple(row) == self.word for row in ids.tolist()])[:, None] - 4


def test_a_mistake_past_the_explained_lengths_is_among_the_faults():
    beyond = Agreement({}, 1, 12, mistakes=(Secret.word,))
    route = Method(lambda task: replace(by_observing(task), beyond=beyond))
    with patch.dict(METHODS, observed=route):
        result = extractor.extract(Secret(tokens=4), "abcd", forward=lambda f, ids: f(ids), method="observed")
    assert result.faults.shortest == tuple("dacbbdacab")


def test_a_fault_that_the_target_leads_to_does_not_steer_the_route():
    seen = []
    refine = Method(by_observing, lambda task, answer, fidelity: seen.append(answer.explained) or answer, "refining")
    with patch.dict(METHODS, auto=refine):
        told = extractor.extract(Secret(tokens=4), "abcd", "dacbbdacab", forward=lambda f, ids: f(ids))
    assert (seen, told.explained) == ([True], False)
