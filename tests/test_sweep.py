import csv
import functools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from test_cli import largest_file, posix, run

import extractor
from extractor import InputError, TooLarge
from extractor.demo import CHECKPOINT
from extractor.experiments import workers
from extractor.experiments.sweeps import rows as sweeping
from extractor.experiments.sweeps.identity import by_digest
from extractor.experiments.sweeps.manifest import jobs_of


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
        ("file,traget\na.pt,parity", "line 2: 'traget' .* Did you mean target"),
        ("file,Sede\na.pt,1", "Did you mean seed"),
        ("file,max_len\na.pt,5", "Did you mean max_length"),
        ("file,certify\na.pt,true", "cannot give certify"),
        ("file,seed,Seed\na.pt,1,2", "two columns"),
        ("path,checkpoint\na.pt,b.pt", "both path and checkpoint"),
        ("file,seed\na.pt,1.5", "line 2: seed must be a whole number"),
        ("file,seed\na.pt,1.23457E+18", "seed must be a whole number"),
        ("file,seed\na.pt,-1", "line 2: seed must be a whole number from 0"),
        ('{"file": "a\\u0000.pt"}', "line 1: .* cannot be the name of a file"),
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
        ("extractor-sweep 1", sweeping.COLUMNS_1) if "sweep" in name else ("extractor-trial 1", reproduce.COLUMNS)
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
    vars(result).update(dict.fromkeys(sweeping.VERDICTS), faults=SimpleNamespace(shortest=("1", "0"), length=64))
    vars(result).update(agreement=None, certified=None, repaired=None)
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


def rows_in(name):
    with open(name, newline="") as stream:
        return list(csv.DictReader(stream) if name.endswith(".csv") else map(json.loads, stream))


@pytest.mark.parametrize("source", ["runs", "runs/**/*.pt", "runs/*"])
def test_numbers_in_names_are_in_natural_order(tmp_path, source):
    names = ["seed9/epoch2.pt", "seed9/epoch10.pt", "seed9/last.pt", "seed10/7.pt", "seed10/epoch1.pt"]
    files = [tmp_path / "runs" / name for name in names]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    assert [Path(file) for file, _ in jobs_of([tmp_path / source], {})] == files


def test_the_file_ends_up_in_the_order_of_the_checkpoints(stand_in):
    for epoch in (10, 2):
        shutil.copy("a.pt", f"epoch{epoch}.pt")
        extractor.sweep("epoch*.pt", "rows.csv", workers=0)
    assert [row["file"] for row in rows_in("rows.csv")] == ["epoch2.pt", "epoch10.pt"]


def test_a_pattern_of_manifests(study):
    Path("list1.csv").write_text("file\nb.pt\n")
    Path("list2.csv").write_text("file\na.pt\n")
    assert [file for file, _ in jobs_of(["list*.csv"], {})] == ["b.pt", "a.pt"]
    with pytest.raises(InputError, match="overwritten"):
        extractor.sweep("list*.csv", "list2.csv")


@pytest.mark.parametrize(
    "text",
    [
        ",file,seed,bos,max_states\n0,a.pt,1.0,2.0,1000000.0\n1,b.pt,,,\n",
        "Unnamed: 0,File,Seed,BOS,Max states,,\n0,a.pt,1.00,2,1E+06,,\n1,b.pt,#N/A\n",
        '"","file","seed","bos","max_states"\n"1","a.pt",1,2,1e+06\n"2","b.pt",NA,NA,NA\n',
        '{"file":"a.pt","seed":1.0,"bos":2.0,"max_states":1e6}\n{"file":"b.pt","seed":null,"bos":NaN}\n',
    ],
    ids=["pandas", "spreadsheet", "R", "JSON"],
)
def test_whole_numbers_and_gaps_as_tables_write_them(study, text):
    Path("list.csv").write_text(text)
    jobs = [("a.pt", {"seed": 1, "bos": 2, "max_states": 1_000_000}), ("b.pt", {"seed": 7})]
    assert repr(jobs_of(["list.csv"], {"seed": 7})) == repr(jobs)  # since 1.0 == 1


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_other_columns_are_copied_and_redo_nothing(stand_in, name):
    extractor.sweep("c.pt", name, workers=0)
    Path("list.csv").write_text("file,Val loss,score,n_hidden,group\na.pt,-0.5,=1,8,x\nb.pt,0.25,,16,y\n")
    found = extractor.sweep("list.csv", name, workers=0)
    assert [(row["score"], row["manifest_group"]) for row in found.rows] == [("=1", "x"), (None, "y")]
    assert len(found.groups) == 1 and "Val loss, score, n_hidden, manifest_group" in repr(found)
    assert [row["Val loss"] or None for row in rows_in(name)] == [None, "-0.5", "0.25"]
    Path("list.csv").write_text("file,n_hidden,date\na.pt,32,today\n")
    again = extractor.sweep("list.csv", name, workers=0)
    assert again.resumed == 1 and again.rows == [found.rows[0] | {"n_hidden": "32", "date": "today"}]
    assert [row["n_hidden"] or None for row in rows_in(name)] == [None, "16", "32"]


def test_a_second_sweep_on_one_journal_is_refused_while_the_first_runs(stand_in, monkeypatch):
    before, second = set(os.listdir()), []

    def extract(*_, **__):
        second.append(run("sweep", "c.pt", "-o", Path("rows.csv").resolve(), "--workers", 0))
        return stand_in

    with monkeypatch.context() as during:
        during.setattr("extractor.api.extract", extract)
        extractor.sweep(["a.pt", "b.pt"], "rows.csv", workers=0)
    assert [(done.exit_code, "Another run" in done.stderr) for done in second] == [(2, True)] * 2
    extractor.sweep("c.pt", "rows.csv", workers=0)
    assert [row["file"] for row in rows_in("rows.csv")] == ["a.pt", "b.pt", "c.pt"]
    assert set(os.listdir()) == before | {"rows.csv"}


@posix
def test_a_full_disk_stops_a_sweep_at_a_whole_row(stand_in):
    run("sweep", "a.pt", "-o", "rows.csv", "--workers", 0)
    before = Path("rows.csv").read_bytes()
    with largest_file(len(before) + 20):
        done = run("sweep", "?.pt", "-o", "rows.csv", "--workers", 0)
    assert done.exit_code == 2 and "rows.csv cannot be written" in done.stderr
    assert Path("rows.csv").read_bytes() == before
    with largest_file(20), pytest.raises(InputError, match=r"\.json cannot be written"):
        extractor.sweep("a.pt", machines="machines", workers=0)
    assert os.listdir("machines") == []


@pytest.mark.parametrize("when", ["during a job", "between jobs"])
def test_a_dask_scheduler_that_goes_away(when, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.5)
    results = []
    quiet = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50, "protocol": "tcp"}
    with LocalCluster(n_workers=int(when == "between jobs"), processes=False, **quiet) as cluster:

        def tick():
            if results or cluster.scheduler.tasks:
                cluster.close()

        with pytest.raises(TooLarge, match="went away"):
            for _, result in workers.finishing(abs, [-1, -2], None, cluster.scheduler_address, tick):
                results.append(result)
    assert results == ([1] if when == "between jobs" else [])


def test_an_orphan_ends_even_if_it_keeps_its_parents_id_as_on_windows(monkeypatch):
    died, ended = threading.Event(), threading.Event()
    monkeypatch.setattr("multiprocessing.parent_process", lambda: SimpleNamespace(sentinel=4, join=died.wait))
    monkeypatch.setattr(workers, "os", SimpleNamespace(getppid=lambda: 7, _exit=lambda _: ended.set()))
    threading.Thread(target=workers._end_with, args=(7,), daemon=True).start()
    assert not ended.wait(0.05)
    died.set()
    assert ended.wait(10)


@posix
def test_a_worker_does_not_hear_ctrl_c_while_it_starts():
    def held_back(_):
        return signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, [])

    assert list(workers.finishing(held_back, [0], 1, None, lambda: None)) == [(0, True)] and not held_back(0)


@posix
def test_a_worker_ends_when_its_parent_is_killed():
    script = """
import os, time
from extractor.experiments.workers import finishing
def job(parent):
    os.kill(parent, 9)
    time.sleep(60)
list(finishing(job, [os.getpid()], 1, None, lambda: None))
"""
    # The pipes stay open for as long as the worker lives.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=30).returncode == -signal.SIGKILL


def test_a_folder_gives_its_checkpoints_under_any_ending(tmp_path):
    shutil.copy(CHECKPOINT, tmp_path / "best.pth.tar")
    (tmp_path / "notes.tar").write_text("no weights")
    assert [Path(row["file"]).name for row in extractor.sweep(tmp_path, workers=0).rows] == ["best.pth.tar"]


def test_a_format_for_machines_reaches_the_target(tmp_path):
    (tmp_path / "t.att").write_text("0 0 0 5\n0 0 1 7\n0\n")
    (row,) = extractor.sweep(CHECKPOINT, target=tmp_path / "t.att", format="acceptor", alphabet="01", workers=0).rows
    assert (row["machine_vs_target"], row["witness"]) == ("different", "000")
