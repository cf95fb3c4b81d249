"""Comparing checkpoints, and sweeps over epochs."""

import csv
import itertools
import json
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from safetensors.torch import save_file
from test_cli import run
from test_outputs import predicted
from test_sweep import stand_in, study  # noqa: F401
from torch import nn

import extractor
from extractor import CounterMachine, FiniteMachine, Verdict
from extractor.demo import CHECKPOINT
from extractor.demo.train import Acceptor
from extractor.experiments.journal import Journal
from extractor.experiments.sweeps import rows as sweeping
from extractor.experiments.sweeps.runs import numbers_in_name, runs_of
from extractor.experiments.sweeps.sweep import Sweep
from extractor.machines.pushdown_building import as_pushdown
from extractor.networks.training_record import training_record
from extractor.verifying import parting

SAVED = Path(__file__).parent / "saved"
WEIGHTS = {"rnn.weight": torch.ones(2, 2)}


def words(alphabet, lengths):
    return ["".join(word) for n in lengths for word in itertools.product(alphabet, repeat=n)]


@pytest.mark.parametrize(("a", "b", "least"), [("(0|1)*00", "1*(01+)*0?", 0), ("0*1*", "(0|2)*1", 3)])
def test_witnesses_and_counts_are_those_of_brute_force(a, b, least):
    found = extractor.compare(a, b, min_length=least)
    tokens = sorted(set(re.findall(r"\d", a + b)))
    apart = [w for w in words(tokens, range(least, 7)) if bool(re.fullmatch(a, w)) != bool(re.fullmatch(b, w))]
    assert [len(word) for word in found.witnesses] == [len(word) for word in apart[:5]]
    assert found.witnesses[0] == found.witness and {"".join(word) for word in found.witnesses} <= set(apart)
    for n in range(least, 7):
        assert found.by_length[n] == parting.Share(sum(len(w) == n for w in apart), len(tokens) ** n, True)
    assert min(found.by_length) == least


def test_a_rare_difference_is_counted_exactly_and_never_shown_as_none():
    found = extractor.compare("0{40}", "1{100}")
    assert found.by_length[40] == parting.Share(1, 2**40, True) and str(found.by_length[40]) == "9.1e-11%"
    assert "31: they differ on 100%" in dict(extractor.compare("a*", "(aa)*").rows())["machines by length"]
    assert str(parting.Share(2**80 - 1, 2**80, True)) == "over 99.9%"
    assert extractor.compare("anbn", "dyck1").by_length[20].differing == 16_796 - 1  # a Catalan number


def test_what_is_not_counted_is_said_to_be_sampled(monkeypatch):
    of_predicate = extractor.compare("(0|1)*1", lambda word: word[:1] == ("1",))
    monkeypatch.setattr(parting, "MOST_FINITE_EDGES", 10)
    for found in of_predicate, extractor.compare("(0|1)*1", "1(0|1)*"):
        assert found.by_length[8] == parting.Share(128, 256, True)
        assert 0.44 < found.by_length[32].share < 0.56 and "sampled" in str(found.by_length[32])


def test_plain_machines_give_a_plain_verdict_at_no_further_cost(monkeypatch):
    monkeypatch.setattr(parting, "_counted", None)
    found = extractor.compare("tomita3", "tomita4")
    plain = pickle.loads(pickle.dumps(found))
    assert isinstance(found, Verdict) and type(plain) is Verdict and found == plain == found
    assert (str(found), repr(found), found.to_dict()) == (str(plain), repr(plain), plain.to_dict())
    assert run("compare", "tomita3", "tomita4").stdout == f"{plain}\n"


def test_comparing_and_drawing_machines_needs_no_torch(tmp_path):
    code = "import sys\nfrom extractor.cli.main import main\ntry: main()\nfinally: assert 'torch' not in sys.modules"
    arguments = ["compare", SAVED / "dfa_v1.json", SAVED / "dfa_v1.jff", "--details", "-o", tmp_path / "d.html"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert "Traceback" not in done.stderr and "<svg" in (tmp_path / "d.html").read_text()


@pytest.mark.parametrize("name", ["dfa", "moore", "mealy", "counter", "exact_counter", "pushdown", "probabilistic"])
def test_every_kind_is_shown(name):
    found = extractor.compare(SAVED / f"{name}_v1.json", SAVED / f"{name}_v1.json", max_states=50, max_length=4)
    assert found and found._repr_html_().count('class="cluster"') == 2
    assert json.loads(json.dumps(found.to_dict(details=True)))["witnesses"] == []


def test_the_picture_marks_the_witness_and_keeps_text_as_text(tmp_path):
    token = '<b>"&'
    odd = FiniteMachine([token, "x"], [[1, 0], [0, 1]], [False, True])
    found = extractor.compare(odd, FiniteMachine(["x"], [[0]], [False]))
    texts = "\n".join(ElementTree.fromstring(found.draw().svg).itertext())
    assert f"On {token}: accept" in texts and f"On {token}: reject, as it has no token {token}" in texts
    assert re.findall(r"(\w+ -> \w+) .*penwidth", found.draw().dot) == ["a0 -> a1"]
    found.save(tmp_path / "d.html")
    assert token not in (tmp_path / "d.html").read_text()


class Stepping(nn.Module):
    """Accepts an even number of 1s, but not past the length `until`. `empty` is its score on the empty word."""

    def __init__(self, until=10**6, empty=1.0):
        super().__init__()
        self.until, self.empty = until, empty
        self.bits = nn.Embedding.from_pretrained(torch.tensor([[0.0], [1.0]]))

    def forward(self, ids):
        even = (self.bits(ids).sum(1) % 2 == 0) & (ids.shape[1] <= self.until)
        return (2.0 * even - 1) * (1 if ids.shape[1] else self.empty)


def test_two_checkpoints(study):  # noqa: F811
    done = run("compare", "=trained.pt", "c.pt", "--alphabet", "01", "--json", "-o", "d.png", "-o", "d.html")
    report = json.loads(done.stdout)
    assert (done.exit_code, report["status"], report["min_length"]) == (1, "different", 1)
    apart = [w for w in words("01", range(1, 9)) if ("000" not in w) != (w.count("1") % 2 == 0)]
    for part in report, report["networks"]:
        assert ["".join(witness["word"]) for witness in part["witnesses"]] == apart[:5]
        assert part["by_length"]["8"]["differing"] == sum(len(word) == 8 for word in apart)
    assert report["by_length"]["32"]["exact"] and not report["networks"]["by_length"]["32"]["exact"]
    assert Path("d.png").read_bytes().startswith(b"\x89PNG") and "networks by length" in Path("d.html").read_text()


def test_equal_machines_say_nothing_of_their_networks():
    model = Acceptor()
    model.load_state_dict(torch.load(CHECKPOINT))
    found = extractor.compare(model, model.state_dict(), alphabet="01")
    assert (found.status, found.networks.status, found.exit_status) == ("equal", "agrees", 0)
    assert "proves nothing of a network" in found.evidence


def test_a_witness_of_the_networks_is_one_on_the_modules():
    drifting = extractor.extract(Stepping(until=20), "01", max_length=8)
    found = extractor.compare(drifting, "parity")
    assert (found.status, found.witnesses, found.networks.status, found.exit_status) == ("equal", (), "different", 0)
    assert [(len(word) > 20, word.count("1") % 2) for word in found.network_witnesses] == [(True, 0)] * 5
    # Here it is the machines that differ, on words on which the networks do not.
    small = extractor.extract(Stepping(until=20), "01", states=1, max_length=8)
    found = extractor.compare(small, drifting)
    assert (found.status, found.networks.status, found.exit_status) == ("different", "agrees", 3)
    assert "The machine of the first does not explain its network" in found.evidence
    assert "does not explain" in found.draw().dot and found.network_witnesses == ()


def test_a_model_with_no_end_symbol_is_compared_with_the_prefixes_of_a_target():
    result = predicted(lambda a, b: (~a, a), "(ab)*", output_ids="a=0,b=1")
    for found in extractor.compare(result, "(ab)*"), extractor.compare("(ab)*", result):
        assert (
            (found.status, found.networks.status) == (result.machine_vs_target.status, "agrees") == ("equal", "agrees")
        )


def test_the_empty_word_is_left_out_if_the_data_lacks_it():
    a, b = Stepping(), Stepping(empty=-1.0)
    assert extractor.compare(a, b, alphabet="01", max_length=6).witness == ()
    found = extractor.compare(a, b, alphabet="01", max_length=6, data=iter(["0", "11"]))
    assert (found.status, found.networks.status) == ("equal", "agrees") and "non-empty" in found.evidence


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.pt", "missing.pth"], "missing.pth: no such file"),
        (["broken.pt", "a.pt"], "broken.pt is not a PyTorch checkpoint"),
        (["a.pt", "b.pt", "--alphabet", "012"], "a.pt: "),
        (["a.pt", "tomita44"], "Did you mean tomita4"),
        (["tomita3", "tomita4", "--bos", "2"], "--bos is for a checkpoint"),
        (["a.pt", "b.pt", "-o", "d.json"], "end the name in"),
        (["a.pt", "b.pt", "-o", "b.pt"], "overwritten"),
    ],
)
def test_a_slip_in_compare(study, arguments, cause):  # noqa: F811
    done = run("compare", *arguments)
    assert done.exit_code == 2 and cause in done.stderr


def lightning(monitor, step):
    state = {"monitor": monitor, "current_score": torch.tensor(0.5), "best_model_score": torch.tensor(0.25)}
    state["best_k_models"] = {"/logs/epoch=2-step=30.ckpt": torch.tensor(0.5)}
    return {"epoch": 2, "global_step": step, "callbacks": {"ModelCheckpoint{}": state}, "hyper_parameters": {"loss": 9}}


@pytest.mark.parametrize(
    ("name", "beside", "record"),
    [
        ("m.pt", {"epoch": 0, "loss": torch.tensor(0.5, requires_grad=True)}, {"epoch": 0, "loss": 0.5}),
        ("m.pt", {"epoch": np.int64(3), "train_loss": np.float32(0.25)}, {"epoch": 3, "loss": 0.25}),
        ("m.pt", {"Epoch": torch.tensor(3), "val/loss": np.array(0.5, ">f8")}, {"epoch": 3, "val_loss": 0.5}),
        ("m.pt", {"meta": {"iter": 7}, "losses": [2.0, np.float64(1.5)]}, {"step": 7, "loss": 1.5}),
        ("m.pt", {"epochs": 9, "best_loss": 0.1, "loss": nn.BCELoss(), "args": {"epoch": 9}}, {}),
        ("m.pt", {"epoch": 4, "loss": float("nan"), "step": 10**400}, {"epoch": 4}),
        ("m.ckpt", lightning("val_loss", 30), {"epoch": 2, "step": 30, "val_loss": 0.5}),
        ("m.ckpt", lightning("val_acc", 30), {"epoch": 2, "step": 30}),
        ("last.ckpt", lightning("train_loss", 30), {"epoch": 2, "step": 30, "loss": 0.5}),
        ("last.ckpt", lightning("train_loss", 3), {"epoch": 2, "step": 3}),
    ],
)
def test_what_a_checkpoint_records(tmp_path, name, beside, record):
    torch.save({"state_dict": WEIGHTS, **beside}, tmp_path / name)
    assert repr(sorted(training_record(str(tmp_path / name)).items())) == repr(sorted(record.items()))


def test_what_other_files_record(tmp_path):
    np.savez(tmp_path / "m.npz", weight=np.ones((2, 2)), epoch=5, loss=0.5)
    save_file(WEIGHTS, tmp_path / "model.safetensors", {"epoch": "5", "loss": "0.5"})
    for name in "m.npz", "model.safetensors":
        assert training_record(str(tmp_path / name)) == {"epoch": 5, "loss": 0.5}
    log = [{"loss": 0.9, "step": 10}, {"loss": 0.7, "step": 20}, {"eval_loss": 0.8, "step": 25}, {"train_loss": 3}]
    (tmp_path / "trainer_state.json").write_text(json.dumps({"epoch": 2.5, "global_step": 25, "log_history": log}))
    assert training_record(str(tmp_path / "model.safetensors")) == {
        "epoch": 2.5,
        "step": 25,
        "loss": 0.7,
        "val_loss": 0.8,
    }


@pytest.mark.parametrize(
    ("file", "numbers"),
    [
        ("lr1e-3/gru_Epoch_012.pth.tar", {"epoch": 12}),
        ("epoch=2-step=30-val_loss=0.12.ckpt", {"epoch": 2, "step": 30, "val_loss": 0.12}),
        ("out/checkpoint-500/model.safetensors", {"step": 500}),
        ("ckpt_3.pt", {"epoch": 3}),
        ("epochs100/deep3_seed4.pt", {}),
        ("model_3.pt", {}),
    ],
)
def test_numbers_in_a_name(file, numbers):
    assert numbers_in_name(file) == numbers


@pytest.mark.parametrize(
    "runs",
    [
        [{"a/epoch1.pt": 1, "a/epoch2.pt": 2, "a/best.pt": 2}, {"b/x81.pt": 1, "b/y07.pt": 2}],
        [{"s1_ep1_0.5.pt": 1, "s1_ep2_0.75.pt": 2}, {"s2_ep1_0.6.pt": 1, "s2_ep2_0.9.pt": 2}],
        [{"gru_1.pt": 0, "gru_2.pt": 1}, {"lstm_1.pt": 0, "lstm_2.pt": 1}],
        [{"a/checkpoint-5/m.bin": 1, "a/checkpoint-10/m.bin": 2}, {"b/checkpoint-5/m.bin": 1}],
        [{"seed1.pt": 2}, {"seed2.pt": 2}],
    ],
)
def test_which_checkpoints_are_one_run(runs):
    names = runs_of([{"file": file, "epoch": epoch, "step": None} for own in runs for file, epoch in own.items()])
    assert [len(list(same)) for _, same in itertools.groupby(names)] == list(map(len, runs))


def test_a_sweep_over_epochs_certifies_and_plots(study):  # noqa: F811
    torch.save({"model": torch.load("a.pt"), "epoch": 1, "loss": np.float64(0.5)}, "one.pt")
    torch.save({"model": {"weight": torch.full((2, 2), torch.nan)}, "epoch": 3}, "diverged.pt")
    sources = ["one.pt", "diverged.pt", "--alphabet", "01", "--workers", 0, "-o", "rows.csv"]
    assert "end the name" in run("sweep", *sources, "--plot", "p.jpg").stderr and not Path("rows.csv").exists()
    done = run("sweep", *sources, "--certify", "--plot", "p.svg")
    rows = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    assert [(row["epoch"], row["loss"], row["agreement"], row["certified"]) for row in rows] == [
        ("1", "0.5", "1.0", "equal"),
        ("3", "", "", ""),
    ]
    assert "1 proved, 0 refuted" in done.stdout
    assert all(text in Path("p.svg").read_text() for text in ("proved", "not known"))


def test_the_plot_has_a_line_for_each_run_and_says_why_there_is_no_fault():
    def row(run, epoch, **own):
        usual = {"status": "ok", "explained": True, "n_states": epoch + 1, "agreement": 1.0, "tested_to": 64}
        return dict.fromkeys(sweeping.COLUMNS) | usual | {"run": run, "epoch": epoch} | own

    rows = [row("$a$", 3, certified="equal"), row("$a$", 1, explained=False), row("$a$", 2, first_fault=9), row("b", 5)]
    axes = Sweep(rows, 0).plot(Figure())
    lines = [line.get_xydata().tolist() for line in axes["states"].lines if line.get_linestyle() != "None"]
    assert lines == [[[1, 2], [2, 3], [3, 4]], [[5, 6]]] and "loss" not in axes
    names = [label.get_text() for label in axes["bands"].get_yticklabels()]
    placed = {x: names[round(y)] for line in axes["bands"].lines for x, y in line.get_xydata()}
    assert placed == {1: "not explained", 3: "proved", 5: "no fault found to length 64"}
    assert {(x, y) for line in axes["first_fault"].lines for x, y in line.get_xydata() if y == y} == {(2, 9)}


def test_a_manifest_counts_over_what_is_recorded(stand_in):  # noqa: F811
    for name in "xyz":
        torch.save({"model": WEIGHTS, "epoch": 7, "loss": 0.5}, f"{name}.pt")
    Path("list.csv").write_text("file;epoch;run;loss\nx.pt;1.0;=A;0,25\ny.pt;NA\nz.pt;final\n")
    for _ in range(2):
        rows = extractor.sweep("list.csv", "rows.csv", workers=0).rows
        said = [(row["epoch"], row["loss"], row["run"], row["manifest_epoch"]) for row in rows]
        assert repr(said) == repr([(1, 0.25, "=A", None), (7, 0.5, "y.pt", None), (7, 0.5, "z.pt", "final")])


def balance(step=1, until=None):
    """#a = #b. With `until`, it is wrong from that many more of a."""
    edges = [("q", "a", "", f"c+{step}", "q"), ("q", "b", "", f"c-{step}", "q")]
    outputs = [["q", "c=0", True], *([["q", f"c>={until}", True]] if until else []), ["q", "", False]]
    return CounterMachine.from_dict(
        {"alphabet": "ab", "counters": ["c"], "cells": {}, "start": "q", "edges": edges, "outputs": outputs}
    )


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_machines_with_memory_are_grouped_by_proof_across_sweeps(stand_in, monkeypatch, name):  # noqa: F811
    dyck = extractor.target("dyck1")
    machines = {"1": balance(), "2": balance(2), "3": balance(until=40), "4": dyck, "5": extractor.target("dyck2")}
    machines["6"] = as_pushdown(dyck.stacked(), dyck.alphabet)

    def extract(file, **_):
        stand_in.machine = machines[Path(file).stem]
        return stand_in

    monkeypatch.setattr("extractor.api.extract", extract)
    for stem in machines:
        shutil.copy("a.pt", f"{stem}.pt")
    first = extractor.sweep(["2.pt", "4.pt"], name, workers=0)
    found = extractor.sweep("[1-6].pt", name, workers=0, machines="machines")
    assert [[row["file"][0] for row in rows] for rows in found.groups.values()] == [
        ["1", "2"],
        ["4", "6"],
        ["3"],
        ["5"],
    ]
    assert found.resumed == 2 and found.groups.keys() > first.groups.keys()
    assert {file.stem for file in Path("machines").iterdir()} == found.groups.keys()
    assert extractor.compare(f"machines/{found.rows[0]['group']}.json", "equal-ab").status == "equal"


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_rows_of_version_1_are_resumed_and_gain_their_epochs(stand_in, name):  # noqa: F811
    torch.save({"model": WEIGHTS, "epoch": 7, "loss": 0.5}, "x.pt")
    (row,) = extractor.sweep("x.pt", workers=0).rows
    old = Journal(name, "extractor-sweep 1", sweeping.COLUMNS_1, ["loss", "agreement"])
    old.add(row | {"loss": "0.25", "agreement": "mine"})
    found = extractor.sweep("x.pt", name, workers=0, certify=False)
    assert found.resumed == 1
    assert found.rows == [row | {"loss": 0.25, "tested_to": None, "manifest_agreement": "mine"}]


@pytest.mark.parametrize("version", [1, 2])
def test_saved_rows_open(tmp_path, version):
    copy = shutil.copy(SAVED / f"sweep_v{version}.csv", tmp_path)
    (row,) = Journal(copy, sweeping.FORMAT, sweeping.COLUMNS, older=sweeping.OLDER).rows
    assert (row["n_states"], row["explained"], row["epoch"]) == (3, True, 3 if version == 2 else None)
    assert version == 1 or Path(copy).read_text() == (SAVED / "sweep_v2.csv").read_text()
