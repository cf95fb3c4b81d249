import configparser
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import models as m
import pytest
import torch
from typer.testing import CliRunner

import extractor
from extractor.cli.main import app, main
from extractor.demo import CHECKPOINT

posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs links, signals or limits of POSIX")


def run(*arguments, **options):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], **options)


@contextmanager
def largest_file(size):
    """A write past this size fails, as on a full disk."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_demo(tmp_path):
    done = run("demo", "-o", tmp_path / "m.json", "-o", tmp_path / "m.dot", "-o", tmp_path / "m.svg")
    assert done.exit_code == 0
    assert all(text in done.stdout for text in ("DFA with 4 states", "equal:", "leaves the network on"))
    assert (tmp_path / "m.svg").read_text().startswith("<?xml")
    assert run("compare", tmp_path / "m.json", tmp_path / "m.dot").exit_code == 0
    assert run("run", tmp_path / "m.json", "0010", "000").stdout == "0010\taccept\n000\treject\n"
    assert run("run", tmp_path / "m.json", input="1\n\n").stdout == "1\taccept\nε\taccept\n"


def test_a_difference_gives_status_1_and_json_alone_on_stdout():
    done = run("extract", CHECKPOINT, "--alphabet", "01", "--target", "[01]*", "--json")
    report = json.loads(done.stdout)
    assert done.exit_code == 1
    assert report["machine_vs_target"]["witness"] == report["network_vs_target"]["witness"] == list("000")
    assert report["target"] == "[01]* (regex)"
    assert run("compare", "tomita3", "tomita3-adjacent").exit_code == 1


def test_own_module(tmp_path):
    model = m.randomized(m.SecondOrder(), 1)
    torch.save(model.state_dict(), tmp_path / "own.pt")
    arguments = "extract", tmp_path / "own.pt", "--alphabet", "a,b,c", "--method", "limit", "-o", tmp_path / "m.json"
    assert "--module" in run(*arguments).stderr
    assert run(*arguments, "--module", f"{m.__file__}:SecondOrder").exit_code == 0
    m.assert_is_limit(extractor.load(tmp_path / "m.json"), model)
    assert "does not fit" in run(*arguments, "--module", f"{m.__file__}:HandLstm").stderr


def test_harden_writes_weights_for_the_users_class(tmp_path):
    from extractor.demo.train import Acceptor

    assert run("harden", CHECKPOINT, "--alphabet", "01", "-o", tmp_path / "hard.pt").exit_code == 0
    Acceptor().load_state_dict(torch.load(tmp_path / "hard.pt"))
    assert run("extract", tmp_path / "hard.pt", "--method", "limit", "--target", "tomita4").exit_code == 0


def test_inspect_and_languages():
    assert "GRU 8" in run("inspect", CHECKPOINT).stdout
    assert {"tomita3", "anbn"} <= {row["name"] for row in json.loads(run("languages", "--json").stdout)}


def with_nan():
    weights = torch.load(CHECKPOINT)
    weights["head.bias"][0] = torch.nan
    return weights


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "is empty"),
        (CHECKPOINT.read_bytes()[:900], "truncated"),
        (b"\x80\x02\x8a\nl\xfc", "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"hello", "not a PyTorch checkpoint"),
        (with_nan(), "head.bias has NaN"),
        ({"epoch": 1}, "no state dict"),
    ],
    ids=range(8),
)
def test_a_bad_checkpoint_gets_one_line(tmp_path, content, cause):
    path = tmp_path / "model.pt"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content:
        torch.save(content, path)
    done = run("extract", path, "--alphabet", "01")
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--alphabet 012", "does not fit"),
        ("--alphabet 0", "does not fit"),
        ("--alphabet 00", "twice"),
        ("--alphabet ab --target tomita4", "is over 0, 1"),
        ("--target (01", "never closed"),
        ("--method best", "one of auto"),
        ("--classes a,b,c", "3 labels"),
        ("--device cuda:99", "no CUDA device"),
        ("--max-length 0", "max_length"),
        ("-o m.txt", ".json"),
        ("-o nowhere/m.json", "no folder"),
    ],
)
def test_a_bad_option_gets_one_line(arguments, cause):
    done = run("extract", CHECKPOINT, *arguments.split())
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def test_a_limit_gives_status_3_and_a_bug_status_4(monkeypatch):
    assert run("extract", CHECKPOINT, "--method", "limit", "--max-states", "2").exit_code == 3
    monkeypatch.setattr("extractor.api.open_network", lambda *_: 1 / 0)
    assert run("extract", CHECKPOINT).exit_code == 4


def test_the_input_is_never_overwritten(tmp_path):
    (tmp_path / "model.pt").write_bytes(CHECKPOINT.read_bytes())
    assert "overwritten" in run("harden", tmp_path / "model.pt", "-o", tmp_path / "model.pt").stderr


def test_commands_on_machines_do_not_import_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "extractor", "compare", "tomita1", "1*"],
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith("equal") and " torch\n" not in done.stderr


def test_the_report_keeps_every_field_of_version_1():
    def fields(report):
        if isinstance(report, list):
            return {field for item in report for field in fields(item)}
        if not isinstance(report, dict):
            return set()
        return {(key, *inner) for key, value in report.items() for inner in [(), *fields(value)]}

    saved = json.loads((Path(__file__).parent / "reports/report_v1.json").read_text())
    assert fields(saved) <= fields(json.loads(run("demo", "--json").stdout))


@pytest.mark.parametrize(("arch", "flags", "status"), [("srn", ["--max-states", 2], 3), ("gru", [], 2)])
def test_the_status_says_whether_more_states_could_prove_a_scale(arch, flags, status, tmp_path):
    torch.save(extractor.compile("tomita4", arch).state_dict(), tmp_path / "model.pt")
    done = run("scale", tmp_path / "model.pt", "--length", 3, "--json", "-o", tmp_path / "scaled.pt", *flags)
    assert done.exit_code == status and "was not written" in done.stderr
    assert list(json.loads(done.stdout)) == ["length", "agreement", "sufficient", "proved", "margin", "why_unproved"]


@pytest.fixture(params=["x" * 300, "~nobody0/x", "a\0b", "~a\0b/x", "loop", "loop/x", "file/x"], ids=range(7))
def bad_path(request, tmp_path, monkeypatch):
    """With no ending."""
    monkeypatch.chdir(tmp_path)
    Path("file").write_text("x")
    for ending in ("", ".json", ".csv", ".pt", ".py", ".tok"):
        os.symlink("loop" + ending, "loop" + ending)
    return request.param


@posix
def test_a_bad_path_is_bad_input(bad_path):
    for command in (
        "convert tomita4 -o BAD.json",
        "example xor -o BAD.pt",
        "extract MODEL -o BAD.json",
        "extract MODEL --module BAD.py:Net",
        "compare BAD.json tomita4",
        "compare BAD.tok tomita4",
        "check BAD.json MODEL",
        "reproduce counting --quick -o BAD.csv",
        "sweep BAD.pt -o rows.csv",
        "sweep BAD.csv -o rows.csv",
        "sweep MODEL -o BAD.csv",
        "sweep MODEL -o rows.csv --machines BAD",
        "sweep MODEL -o rows.csv --data BAD.csv",
        "sweep MODEL -o rows.csv --module BAD.py:Net",
    ):
        done = run(*(CHECKPOINT if part == "MODEL" else part.replace("BAD", bad_path) for part in command.split()))
        assert done.exit_code == 2, command
    for function in (extractor.target("parity").save, extractor.load, extractor.target, extractor.trace):
        with pytest.raises(extractor.InputError):
            function(Path(bad_path + ".json"))


@pytest.mark.parametrize("name", ["~m.att", "m" * 251 + ".att"], ids=["no user", "no room for .syms"])
def test_an_odd_name_that_is_a_file_is_read(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    extractor.target("parity").save(name)
    assert extractor.compare(name, "parity").status == "equal"


def test_too_many_tokens():
    model = torch.nn.ModuleDict({"e": torch.nn.Embedding(4097, 2), "r": torch.nn.GRU(2, 2), "o": torch.nn.Linear(2, 2)})
    with pytest.raises(extractor.InputError, match="4,097 tokens, and the limit is 4,096"):
        extractor.trace(model.state_dict())


def test_a_missing_permission_is_said_before_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr("os.access", lambda _, mode, **__: mode != os.W_OK)  # root may write anywhere
    done = run("extract", CHECKPOINT, "-o", tmp_path / "m.json")
    assert (done.exit_code, done.stdout) == (2, "") and "read-only" in done.stderr


@pytest.mark.parametrize("seed", [-1, 2**63])
@pytest.mark.parametrize(
    "command",
    [
        ["extract", CHECKPOINT],
        ["complexity", CHECKPOINT],
        ["compare", "tomita4", "parity"],
        ["train", "--language", "parity", "-o", "m.pt"],
        ["sweep", CHECKPOINT, "-o", "rows.csv"],
    ],
    ids=lambda command: command[0],
)
def test_a_seed_out_of_range(command, seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = run(*command, "--seed", seed)
    assert done.exit_code == 2 and "seed must be a whole number from 0" in done.stderr


@posix
def test_a_full_disk_leaves_the_old_file(tmp_path):
    (tmp_path / "m.json").write_text("old")
    with largest_file(20):
        done = run("convert", "tomita4", "-o", tmp_path / "m.json")
    assert done.exit_code == 2 and [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@pytest.mark.parametrize("python_flags", [[], ["-u"]])
def test_stdout_on_a_full_disk(python_flags):
    with open("/dev/full", "w") as full:
        command = [sys.executable, *python_flags, "-m", "extractor", "run", "parity", "1"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "error: The output cannot be written: No space left on device.\n")


@pytest.mark.parametrize("name", ["m.att", "m.txt"])
def test_the_symbol_table_beside_an_input_is_never_overwritten(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(name).write_text("0 0 1 1\n0 0 2 2\n0\n")
    Path("m.syms").write_text(table := "<eps> 0\na 1\nb 2\n")
    for command in (["convert", name], ["extract", CHECKPOINT, "--target", name]):
        done = run(*command, "-o", tmp_path / "m.syms")
        assert done.exit_code == 2 and "symbol table" in done.stderr and Path("m.syms").read_text() == table
    assert run("convert", name, "-o", "m.json").exit_code == 0
    assert run("convert", "m.json", "-o", "m.syms").exit_code == 0


def test_windows_is_not_asked_to_expand_a_regex(monkeypatch):
    asked = {}
    monkeypatch.setattr("typer.core.TyperGroup.main", lambda _, **given: asked.update(given))
    monkeypatch.setattr("sys.excepthook", sys.excepthook)  # which typer replaces
    main()
    assert asked["windows_expand_args"] is False


INTERRUPTED_IMPORT = """
import pkgutil, runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("as a compiled module may say") from None
sys.meta_path.insert(0, Finder())
"""


@pytest.mark.parametrize(("as_script", "module"), [(True, "typer"), (False, "typer"), (False, "torch")])
def test_ctrl_c_during_an_import(as_script, module):
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[1] / "setup.cfg")
    entry = setup["options.entry_points"]["console_scripts"].split()[-1]
    start = f"pkgutil.resolve_name({entry!r})()" if as_script else "runpy.run_module('extractor', run_name='__main__')"
    command = [sys.executable, "-c", INTERRUPTED_IMPORT.format(module=module) + start, "demo"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 130 and done.stderr.endswith("Interrupted.\n") and "Traceback" not in done.stderr
