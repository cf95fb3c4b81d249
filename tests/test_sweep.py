import csv
import functools
import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from test_cli import run

import extractor
from extractor import InputError
from extractor.demo import CHECKPOINT
from extractor.experiments.sweeps import sweep as sweeping
from extractor.experiments.sweeps.identity import by_digest


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(CHECKPOINT, "=trained.pt")
    for name, language, arch in (("a", "tomita4", "srn"), ("b", "tomita4", "gru"), ("c", "parity", "srn")):
        torch.save(extractor.compile(language, arch).state_dict(), f"{name}.pt")
    Path("broken.pt").write_text("no")
    return tmp_path


def files_by_group(found):
    return [[row["file"] for row in rows] for rows in found.groups.values()]


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_rows_groups_and_resuming(study, name, monkeypatch):
    options = {"target": "tomita4", "min_length": 1, "workers": 0, "machines": "machines"}
    found = extractor.sweep("*.pt", name, **options)
    assert files_by_group(found) == [["=trained.pt", "a.pt", "b.pt"], ["c.pt"]]
    assert [row["machine_vs_target"] for row in found.rows] == ["equal", "equal", "equal", None, "different"]
    assert extractor.compare(f"machines/{found.rows[0]['group']}.json", "tomita4").status == "equal"
    assert "not a PyTorch checkpoint" in repr(found)
    Path(name).write_text(Path(name).read_text()[:-30])
    shutil.copy("c.pt", "a.pt")
    again = extractor.sweep("*.pt", name, **options)
    assert again.resumed == 3 and again.rows[0] == found.rows[0]
    assert files_by_group(again) == [["=trained.pt", "b.pt"], ["a.pt", "c.pt"]]
    assert len(Path(name).read_text().splitlines()) == 5 + name.endswith("csv")


def test_a_manifest_with_options_for_each_file(study):
    Path("list.csv").write_text("My study\nfile;alphabet;Accept-Class\n=trained.pt;01;\n=trained.pt;1,0;0\n")
    assert run("sweep", "list.csv", "-o", "rows.csv", "--workers", 0, "--target", ".*111.*").exit_code == 0
    rows = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    assert [(row["file"], row["machine_vs_target"]) for row in rows] == [
        ("'=trained.pt", "different"),
        ("'=trained.pt", "equal"),
    ]
    assert "overwritten" in run("sweep", "list.csv", "-o", "list.csv").stderr
    assert "something other" in run("sweep", "a.pt", "-o", "list.csv").stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,colour\na.pt,red", "line 2: 'colour'"),
        ("file,bos\na.pt,x", "line 2: bos"),
        ("file,module\na.pt,m.py:M", "--trust"),
    ],
)
def test_a_bad_manifest(study, text, cause):
    Path("list.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        extractor.sweep("list.csv")


@pytest.fixture
def deadly(study):
    Path("dies.py").write_text("import os\nos._exit(9)\n")
    rows = [{"file": "a.pt", "module": "dies.py:Net"}, {"file": "b.pt"}, {"file": "broken.pt"}]
    Path("list.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "list.jsonl"


def test_a_dead_worker_takes_only_its_own_checkpoint(deadly):
    assert [row["status"] for row in extractor.sweep(deadly, workers=1, trust=True).rows] == ["lost", "ok", "error"]


def test_a_dask_cluster(deadly):
    import dask
    from distributed import LocalCluster

    quiet = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, threads_per_worker=2, **quiet) as cluster,
    ):
        found = extractor.sweep(deadly, "rows.csv", scheduler=cluster.scheduler_address, trust=True)
    assert [row["status"] for row in found.rows] == ["lost", "ok", "error"]


@pytest.mark.parametrize(("name", "field"), [("sweep_v1.csv", "n_states"), ("trials_v1.jsonl", "seed")])
def test_rows_of_version_1_are_read_whole(name, field, tmp_path):
    from extractor.experiments import reproduce
    from extractor.experiments.journal import Journal

    saved = Path(__file__).parent / "saved" / name
    shutil.copy(saved, tmp_path)
    format, columns = (
        ("extractor-sweep 1", sweeping.COLUMNS) if "sweep" in name else ("extractor-trial 1", reproduce.COLUMNS)
    )
    assert isinstance(Journal(tmp_path / name, format, columns).rows[0][field], int)
    assert (tmp_path / name).read_text() == saved.read_text()


@pytest.mark.parametrize("slip", [{"method": "limt"}, {"target": "tomita44"}])
def test_a_mistyped_option_is_refused_at_once(study, slip):
    with pytest.raises(InputError, match=r"limit|tomita4\?"):
        extractor.sweep("*.pt", **slip)


@pytest.fixture
def stand_in(study, monkeypatch):
    """In place of `extract`, a result that the test can change."""
    result = SimpleNamespace(machine=extractor.target("parity"), method="observed", explained=True, cut_short=())
    vars(result).update(dict.fromkeys(sweeping.VERDICTS), faults=SimpleNamespace(shortest=("1", "0")))
    monkeypatch.setattr("extractor.api.extract", lambda *_, **__: result)
    return result


def resumes(**options):
    return extractor.sweep("a.pt", "rows.jsonl", workers=0, **options).resumed == 1


def defined(source, name="f"):
    scope = {"__name__": "a_script"}
    exec(source, scope)
    return scope[name]


OPTIONS = {
    "a default": lambda n: {"target": lambda word, n=n: len(word) == n},
    "a closure": lambda n: {"forward": lambda model, ids: model(ids)[n]},
    "the code": lambda n: {"target": defined(f"def f(word): return len(word) == {n}")},
    "a global": lambda n: {"target": defined(f"N = {{{n}, 'x'}}\ndef f(word): return any(t in N for t in word)")},
    "a callee": lambda n: {"target": defined(f"def g(w): return g(w[1:]) if w else {n}\nf = lambda w: g(w)")},
    "a class": lambda n: {"module": defined(f"import torch\nclass f(torch.nn.Module):\n def forward(s): return {n}")},
    "a partial": lambda n: {"target": functools.partial(re.fullmatch, "0" * n)},
    "a method": lambda n: {"target": re.compile("0" * 300 + "1" * n).fullmatch},
    "weights": lambda n: {"module": torch.nn.PReLU(init=n)},
    "an array": lambda n: {"inputs": {"0": np.arange(2000) == 1000 + n}},
    "automata-lib": lambda n: {"target": extractor.target("0" * n, "01").to_automata()},
    "its method": lambda n: {"target": extractor.target("0" * n, "01").to_automata().accepts_input},
    "a machine's method": lambda n: {"target": extractor.target("0" * n, "01").accepts},
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_resuming_goes_by_what_a_function_or_object_holds(stand_in, options):
    assert [resumes(**options(n)) for n in (1, 1, 2)] == [False, True, False]


def test_an_object_that_cannot_be_looked_into_is_never_resumed(stand_in):
    data = (word for word in ["01"])
    assert [resumes(data=data), resumes(data=data)] == [False, False]


@pytest.mark.parametrize(
    ("options", "file"),
    [
        ({"module": "net.py:Net(8)"}, "net.py"),
        ({"symbols": "table.txt"}, "table.txt"),
        ({"target": Path("m.att")}, "m.syms"),
        ({"target": Path("main.tok")}, "labels.txt"),
        ({"target": Path("main.txt"), "format": "flare"}, "labels.txt"),
    ],
)
def test_resuming_notices_a_change_in_any_file_that_is_read(stand_in, options, file):
    Path(file).write_text("one")
    assert [resumes(**options), resumes(**options)] == [False, True]
    Path(file).write_text("another")
    assert not resumes(**options)


def test_a_format_comes_from_the_manifest_or_else_from_the_flag(stand_in, monkeypatch):
    formats = []
    monkeypatch.setattr("extractor.api.extract", lambda _, **given: formats.append(given["format"]) or stand_in)
    Path("list.csv").write_text("file,format\na.pt,abbadingo\nb.pt,\n")
    assert run("sweep", "list.csv", "-o", "rows.csv", "--workers", 0, "--format", "csv").exit_code == 0
    assert formats == ["abbadingo", "csv"]


def test_plain_options_keep_the_digests_of_version_1():
    options = {"alphabet": ["0", "1"], "target": extractor.target("parity"), "data": Path("/none/words"), "seed": 3}
    job = "/none/a.pt", options | {"device": torch.device("cpu"), "bos": np.int64(2)}
    assert list(by_digest([job])) == ["x8afcf53dcdf4"]


def test_a_row_that_was_cut_short_says_so_and_is_retried(stand_in):
    stand_in.cut_short = ("Faults: no time.", "Fidelity: no time.")
    found = extractor.sweep("a.pt", "rows.jsonl", workers=0)
    assert (found.rows[0]["status"], found.rows[0]["error"]) == ("ok", "Faults: no time. Fidelity: no time.")
    assert "1 cut short" in repr(found)
    stand_in.cut_short = ()
    assert [resumes(), resumes(retry=True), resumes(retry=True)] == [True, False, True]


def test_only_a_machine_that_explains_the_network_gives_it_a_first_fault(stand_in):
    assert extractor.sweep("a.pt", workers=0).rows[0]["first_fault"] == 2
    stand_in.explained = False
    assert extractor.sweep("a.pt", workers=0).rows[0]["first_fault"] is None
