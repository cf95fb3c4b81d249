"""The report leads with the answer, and each command that it names does what it says."""

import json
import shlex
import shutil
from dataclasses import replace

import pytest
import torch
from test_claims import played, task_for
from torch import nn
from typer.testing import CliRunner

import extractor
from extractor.cli.main import app
from extractor.demo import CHECKPOINT
from extractor.judging.call import Call, as_flag
from extractor.networks.options import parse_inputs
from extractor.querying.faults import find_faults, recounted
from extractor.words import token_ids


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def commands_in(text):
    return [shlex.split(line)[1:] for line in text.splitlines() if line.strip().startswith("extractor ")]


def leaking_latch(path):
    """It accepts once it has seen a 1, and forgets that after some 0s."""
    rnn, out = nn.RNN(2, 1), nn.Linear(1, 1)
    weights = {"weight_ih_l0": [[0.0, 4.0]], "weight_hh_l0": [[1.0]], "bias_ih_l0": [0.0], "bias_hh_l0": [0.0]}
    rnn.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
    out.load_state_dict({"weight": torch.tensor([[20.0]]), "bias": torch.tensor([-4.0])})
    torch.save(nn.ModuleDict({"rnn": rnn, "out": out}).state_dict(), path)
    return path


def test_the_answer_comes_first_and_the_limit_has_one_line():
    done = run("extract", CHECKPOINT, "--alphabet", "01", "--target", "tomita4")
    lead, rest = done.stdout.split("\n\n")
    machine, target, trust, step, _ = (line.split(None, 1)[1] for line in lead.splitlines())
    assert machine == "DFA with 4 states" and target.startswith("equal: the machine is tomita4")
    assert trust.startswith("tested to length 64") and "no proof" in trust and "To prove" in step
    assert "leaves the network on" in rest and "Least saturated" not in rest
    assert "Least saturated" in run("extract", CHECKPOINT, "--alphabet", "01", "--verbose").stdout


def test_a_fault_leads_to_a_repair_and_that_to_a_proof(tmp_path):
    done = run("extract", leaking_latch(tmp_path / "a latch.pt"), "--alphabet", "01", "--target", ".*1.*")
    model = extractor.trace(tmp_path / "a latch.pt", "01")
    first = next(n for n in range(1, 64) if not model.run(["1" + "0" * (n - 1)], scale=1)[0])
    assert f"first fault at length {first}," in done.stdout
    (repair,) = commands_in(done.stdout)
    done = run(*repair)
    assert repair[0] == "repair" and "the repaired copy is proved" in done.stdout and not commands_in(done.stdout)
    (certify,) = commands_in(run("extract", repair[-1], "--alphabet", "01").stdout)
    report = json.loads(run(*certify, "--json").stdout)
    assert report["trust"]["status"] == "proved" and report["next"] == []


def test_another_reading_and_a_larger_machine_are_named(tmp_path):
    shutil.copy(CHECKPOINT, path := tmp_path / "m.pt")
    (reading,) = commands_in(run("extract", path, "--alphabet", "10", "--target", "tomita4").stdout)
    assert run(*reading).exit_code == 0
    result = extractor.extract(path, ["0", "1"], states=2)
    (larger,) = commands_in(str(result))
    assert result.trust.status == "approximate" and "DFA with 4 states" in run(*larger).stdout


def test_no_step_is_named_that_cannot_work():
    result = played(extractor.target("tomita4"))  # it has no graph, and so no proof
    assert result.trust.status == "tested" and "next" not in dict(result.rows())
    result = extractor.extract(torch.load(CHECKPOINT), "01")
    assert "extractor.extract(…, certify=True)" in str(result)


def test_a_lone_fault_counts_against_its_length():
    secret = "0110100110010110"

    class AllButOne(nn.Module):
        def forward(self, ids):
            wrong = ["".join(map(str, word)) == secret for word in ids.tolist()]
            return torch.where((ids.sum(1) % 2 == 0) ^ torch.tensor(wrong), 5.0, -5.0)[:, None]

    task, parity = task_for(AllButOne(), "01"), extractor.target("parity")
    faults = find_faults(task, parity, [tuple(map(int, secret)), (0,) * 20], explained=True)
    counts = faults.by_length[16]
    assert faults.shortest == tuple(secret) and faults.accuracy_by_length[16] < 1 == faults.accuracy_by_length[20]
    assert counts.overall.either - counts.overall.both == 1 and set(counts.by_output) == {"accept", "reject"}
    line = faults.show_lengths().splitlines()[0]
    assert line.startswith("at 16, 99.") and "100%" not in line and f"of {counts.overall.either})" in line
    assert faults.to_dict()["by_length"]["16"]["either"] == counts.overall.either
    plain = find_faults(task, parity, [], explained=True)
    assert (
        plain.accuracy_by_length[16]
        == 1
        > recounted(task, parity, replace(plain, words=faults.words)).accuracy_by_length[16]
    )


def test_each_word_counts_once_at_its_length():
    by_output = played(extractor.target("tomita4")).faults.by_length[3].by_output
    assert {output: share.either for output, share in by_output.items()} == {"accept": 7, "reject": 1}


@pytest.mark.parametrize("alphabet", [["a", "b"], ["ab"], ["a=1", "b=2"], ["put(x,y)", " ", "'"], {"a,b": 4, "c": 5}])
def test_an_alphabet_is_repeated_as_it_was_meant(alphabet):
    assert token_ids(shlex.split(as_flag("alphabet", alphabet))[1]) == token_ids(alphabet)


def test_what_has_no_flag_is_repeated_in_python():
    assert parse_inputs(shlex.split(as_flag("inputs", {"a": [1, 0.5], "b": [0, 1]}))[1]) == {"a": [1, 0.5], "b": [0, 1]}
    assert (
        Call.of("m.pt", {"trust": True, "bos": 0}).again("certify", {}, {}) == "extractor certify m.pt --trust --bos 0"
    )
    for keywords in ({"target": len}, {"data": ["01"]}, {"classes": [1, 2]}, {"forward": len}):
        assert Call.of("m.pt", keywords).again("certify", {"certify": True}, {}).startswith("extractor.extract(")


def test_a_leak_that_shows_on_one_token_is_found():
    class LateLeak(nn.Module):
        """It accepts what starts with 0. After a start of eighty 2s, it also accepts at a 1."""

        def forward(self, ids):
            twos = (ids == 2).cumprod(1).cumsum(1)
            is_next = twos == torch.arange(ids.shape[1])
            return torch.where((ids[:, :1] == 0) | (is_next & (twos >= 80) & (ids == 1)), 5.0, -5.0)[..., None]

    for seed in range(3):  # a random tail would find it on some
        result = extractor.extract(LateLeak(), "012345", seed=seed, method="observed")
        assert result.faults.shortest == (*"2" * 80, "1") and "on 2^80 1." in str(result.trust)
