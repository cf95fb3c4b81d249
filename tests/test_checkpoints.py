"""Checkpoints as people really save them."""

import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import gzip
import json
import os
import pathlib
import pickle
import random
import re
import sys
import types
import typing
import zipfile

import models as m
import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings, strategies as st
from models import ALPHABET, randomized
from test_cli import run
from test_loading import IDS, MakesAFile, assert_same_function
from torch import nn

import extractor
from extractor import ExtractorError, InputError, TooLarge
from extractor.demo import CHECKPOINT
from extractor.formats.checkpoints import is_checkpoint
from extractor.networks.loading.checkpoint import load_checkpoint
from extractor.networks.loading.files import read_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:.*batch size")


class AttributeDict(dict):
    pass


def lightning(weights):
    beside = {"args": argparse.Namespace(lr=0.1, out=pathlib.Path("runs")), "best": np.float64(0.5), "n": np.int64(3)}
    beside |= {
        "hyper_parameters": AttributeDict(a=1),
        "curve": np.arange(3),
        "seen": collections.defaultdict(list, a=[1]),
    }
    return {
        "state_dict": {f"model._orig_mod.{k}": t for k, t in weights.items()} | {"loss.weight": torch.ones(2)},
        **beside,
    }


SAVERS = {
    "old format": lambda w, path: torch.save(w, path, _use_new_zipfile_serialization=False),
    "lightning": lambda w, path: torch.save(lightning(w), path),
    "old lightning": lambda w, path: torch.save(lightning(w), path, _use_new_zipfile_serialization=False),
    "safetensors": safetensors.torch.save_file,
    "npz": lambda w, path: np.savez_compressed(
        path.open("wb"), epoch=3, args=np.array([{}]), **{k: t.numpy() for k, t in w.items()}
    ),
    "DataParallel": lambda w, path: torch.save({f"module.{k}": t for k, t in w.items()}, path),
    **{
        str(d): lambda w, path, d=d: torch.save({k: t.to(d) for k, t in w.items()}, path)
        for d in (torch.half, torch.bfloat16, torch.double)
    },
}


@pytest.mark.parametrize("module", [None, f"{m.__file__}:Stock('LSTM', layers=2)"])
@pytest.mark.parametrize("saver", SAVERS)
def test_each_way_of_saving(saver, module, tmp_path):
    model = randomized(m.Stock("LSTM", 2), 0, integers=True)
    SAVERS[saver](model.state_dict(), tmp_path / "model")
    assert_same_function(tmp_path / "model", model.logits(IDS), module=module)
    assert is_checkpoint(tmp_path / "model")


class Tied(m.Stock):
    def __init__(self):
        super().__init__(units=4, outputs=3)
        self.head.weight = self.embed.weight


@pytest.mark.parametrize("module", [None, Tied])
def test_tied_embeddings(module, tmp_path):
    model = randomized(Tied(), 0)
    safetensors.torch.save_model(model, tmp_path / "m.safetensors")
    for source in (model.state_dict(), tmp_path / "m.safetensors", dict(model.named_parameters())):
        assert_same_function(source, model.logits(IDS), module=module)


@pytest.mark.parametrize("sort", [list, sorted])
@pytest.mark.parametrize(("activation", "layer"), [(None, nn.ReLU), ("tanh", nn.Tanh)])
def test_an_mlp_head(activation, layer, sort):
    model = m.Stock()
    model.head = nn.Sequential(nn.Linear(5, 7), layer(), nn.Dropout(), nn.Linear(7, 4), layer(), nn.Linear(4, 1))
    weights = randomized(model, 0).state_dict()
    assert_same_function({key: weights[key] for key in sort(weights)}, model.logits(IDS), activation=activation)


@pytest.mark.parametrize("nested", [True, False])
def test_several_models_are_listed_and_chosen_by_key(nested):
    models = {name: randomized(m.Stock(), len(name)) for name in ("teacher", "ema")}
    content = (
        {name: model.state_dict() for name, model in models.items()} if nested else nn.ModuleDict(models).state_dict()
    )
    with pytest.raises(ExtractorError, match=r"teacher, ema.*--key"):
        extractor.trace(content, ALPHABET)
    assert_same_function(content, models["ema"].logits(IDS), key="ema")


@pytest.mark.parametrize("zipped", [True, False])
def test_a_whole_module_needs_trust(zipped, tmp_path, monkeypatch):
    model = randomized(m.SecondOrder(), 0)
    monkeypatch.setattr(m.SecondOrder, "__module__", "__main__")
    with monkeypatch.context() as saving:
        saving.setattr("__main__.SecondOrder", m.SecondOrder, raising=False)
        torch.save(model, tmp_path / "m.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match=r"__main__.SecondOrder.*--trust --module FILE.py:SecondOrder"):
        extractor.trace(tmp_path / "m.pt", ALPHABET)
    with pytest.raises(InputError, match="cannot be imported"):
        extractor.trace(tmp_path / "m.pt", ALPHABET, trust=True)
    assert_same_function(tmp_path / "m.pt", model.logits(IDS), trust=True, module=f"{m.__file__}:SecondOrder")


def test_torchscript_needs_trust(tmp_path):
    model = randomized(m.Stock(), 0)
    torch.jit.trace(model, IDS).save(tmp_path / "m.pt")
    assert "--trust" in run("extract", tmp_path / "m.pt").stderr
    assert_same_function(tmp_path / "m.pt", model.logits(IDS), trust=True)
    assert run("extract", tmp_path / "m.pt", "--trust", "--method", "limit").exit_code == 0


class MakesAFolder(MakesAFile):
    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}])
@pytest.mark.parametrize("payload", [MakesAFile, MakesAFolder])
def test_code_runs_only_with_trust(payload, options, tmp_path):
    torch.save({"model": m.Stock().state_dict(), "extra": payload(tmp_path / "made")}, tmp_path / "m.pt", **options)
    assert "--trust" in run("inspect", tmp_path / "m.pt").stderr and not (tmp_path / "made").exists()
    assert run("inspect", tmp_path / "m.pt", "--trust").exit_code == 0 and (tmp_path / "made").exists()


WRITERS = {
    "zip": torch.save,
    "old": functools.partial(torch.save, _use_new_zipfile_serialization=False),
    "protocol 1": functools.partial(torch.save, pickle_protocol=1),
    "protocol 5": functools.partial(torch.save, pickle_protocol=5),
    "old, protocol 4": functools.partial(torch.save, pickle_protocol=4, _use_new_zipfile_serialization=False),
    "pickle": lambda content, path: path.write_bytes(pickle.dumps(content)),
    "pickle, protocol 2": lambda content, path: path.write_bytes(pickle.dumps(content, 2)),
}


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class Config:
    kinds: tuple = (typing.Any, list[int], typing.Optional[int], int | None, type(None))  # noqa: UP045
    colour: Colour = Colour.RED

    class Nested(list):
        pass


def plain_data():
    config = Config()
    config.parent = config  # as the nodes of an OmegaConf config have
    return [
        *(range(10**18), slice(2), {1, (2, 3)}, frozenset("ab"), b"\xff", bytearray(3), 1j, 10**400, re.compile("a")),
        *(collections.defaultdict(list, a=[1]), collections.deque([0.5], 5), collections.Counter("aab")),
        *(datetime.datetime.now(datetime.UTC), datetime.timedelta(1), decimal.Decimal("0.1"), fractions.Fraction(1, 3)),
        *(pathlib.PureWindowsPath("a"), argparse.Namespace(a=1), types.SimpleNamespace(a=1), AttributeDict(a=1)),
        *(np.float32(1), np.eye(2), np.random.default_rng(0), np.random.RandomState(0), random.Random(0)),
        *(torch.device("cpu"), torch.half, torch.Size([2]), torch.get_rng_state(), torch.ones(2).to_sparse()),
        *(config, Config.Nested([1]), {Colour.RED: 1, Config: 2, (1, "a"): 3}, functools.partial(max, 1), os.getcwd),
    ]


@pytest.mark.parametrize("writer", WRITERS)
def test_plain_data_needs_no_trust_and_no_import(writer, tmp_path, monkeypatch):
    weights = torch.load(CHECKPOINT)
    WRITERS[writer]({"hyper_parameters": plain_data(), "state_dict": weights}, tmp_path / "model.bin")
    monkeypatch.setitem(sys.modules, __name__, None)  # so that importing its classes would fail
    torch.testing.assert_close(load_checkpoint(tmp_path / "model.bin").weights, weights, rtol=0, atol=0)


@pytest.mark.parametrize("writer", WRITERS)
def test_tensors_are_read_as_they_were_saved(writer, tmp_path):
    whole, noted = torch.arange(24.0).reshape(4, 6), torch.ones(2)
    noted.note = "an attribute"
    tensors = [whole, whole[1:, ::2].T, whole[2, 3], torch.ones(0, 3), nn.Parameter(whole + 1), noted]
    tensors += [(whole * 1j).conj(), (whole * 1j).conj().imag, whole.bool(), whole.long(), whole.bfloat16()]
    tensors += [whole.to(torch.uint16)]
    WRITERS[writer](tensors, tmp_path / "m")
    torch.testing.assert_close(read_checkpoint(tmp_path / "m")[0], tensors, rtol=0, atol=0)
    assert is_checkpoint(tmp_path / "m")


def test_a_file_with_no_checksums(tmp_path):
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        torch.save([torch.eye(2)], tmp_path / "m")
    assert read_checkpoint(tmp_path / "m")[0][0].tolist() == [[1, 0], [0, 1]]


class Calls:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def test_a_small_file_takes_little_time_and_memory(tmp_path):
    doubled = ()
    for _ in range(80):
        doubled = (doubled, doubled)
    huge = [Calls(bytearray, 10**14), Calls(set, range(10**14)), Calls(collections.Counter, [doubled]), doubled]
    torch.save({"model": torch.load(CHECKPOINT), "extra": huge}, tmp_path / "m")
    assert load_checkpoint(tmp_path / "m").key == "model"
    torch.save({"w": torch.eye(2), "_extra_state": {"format": "extractor-model", "version": doubled}}, tmp_path / "m")
    with pytest.raises(InputError, match="describes no architecture"):
        load_checkpoint(tmp_path / "m")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\x80\x02})" + b"q\x00h\x00\x86" * 80 + b"Ns.", "no state dict"),  # a key of 2^80 parts
        (b"\x80\x02Nr\xff\xff\xff\x7f.", "no state dict"),  # a far place in the memo
        (b"\x80\x04\x8e" + (2**50).to_bytes(8, "little") + b".", "truncated"),
        (b"\x80\x02" + b"}" * 2000 + b".", "over 1,000 objects"),
        (gzip.compress(b"anything"), "Unpack it"),
    ],
    ids=range(5),
)
def test_files_that_hold_no_model(content, cause, tmp_path, monkeypatch):
    monkeypatch.setattr("extractor.networks.loading.pickles.MAX_OBJECTS", 1000)
    (tmp_path / "m.pth.tar").write_bytes(content)
    with pytest.raises(ExtractorError, match=cause):
        load_checkpoint(tmp_path / "m.pth.tar")
    assert not is_checkpoint(tmp_path / "m.pth.tar")


class Outdated(nn.Linear):
    def __setstate__(self, state):
        self.size = self.added_later


@pytest.mark.parametrize("writer", ["zip", "old", "pickle"])
def test_each_failure_of_a_trusted_file_names_its_cause(writer, tmp_path, monkeypatch):
    def failure():
        with pytest.raises(InputError) as raised:
            load_checkpoint(path, trust=True)
        return str(raised.value)

    WRITERS[writer](Outdated(2, 2), path := tmp_path / "m")
    assert "no attribute 'added_later'" in failure() and "truncated" not in failure()
    monkeypatch.delattr(sys.modules[__name__], "Outdated")
    assert "has no Outdated" in failure() and "truncated" not in failure()
    WRITERS[writer](Calls(__import__, "no_such_package"), path)
    assert "No module named 'no_such_package'" in failure() and "truncated" not in failure()
    WRITERS[writer](nn.Linear(2, 2), path)
    path.write_bytes(path.read_bytes()[:-5])
    assert "truncated" in failure()


def test_a_pickled_skorch_net(tmp_path):
    model, net = randomized(m.Stock(), 0), Config()
    vars(net)["_modules"] = ["module"]
    vars(net)["__cuda_dependent_attributes__"] = pickle.dumps({"module_": model, "criterion_": nn.NLLLoss()})
    WRITERS["pickle"](net, tmp_path / "net.pkl")
    with pytest.raises(InputError, match=r"--trust --module FILE.py:Stock.*save_params"):
        load_checkpoint(tmp_path / "net.pkl")
    assert_same_function(tmp_path / "net.pkl", model.logits(IDS), trust=True)


def test_size_limits(tmp_path, monkeypatch):
    torch.save({"rnn.weight_hh_l0": torch.zeros(1).expand(10**6, 10**6)}, tmp_path / "wide.pt")
    with zipfile.ZipFile(tmp_path / "packed.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("w.npy", bytes(10**6))
    monkeypatch.setattr("extractor.networks.loading.files.MAX_BYTES", 10**5)
    for name in ("wide.pt", "packed.npz"):
        with pytest.raises(TooLarge):
            load_checkpoint(tmp_path / name)


@settings(max_examples=150)
@given(
    st.sampled_from(["lightning", "old format", "safetensors", "npz"]),
    st.lists(st.tuples(st.integers(0, 1500), st.integers(0, 255)), min_size=1, max_size=3),
)
def test_a_damaged_checkpoint_raises_only_our_errors(tmp_path, saver, changes):
    SAVERS[saver](torch.load(CHECKPOINT), tmp_path / "m")
    content = bytearray((tmp_path / "m").read_bytes())
    for place, byte in changes:
        content[place] = byte
    (tmp_path / "m").write_bytes(content)
    try:
        assert load_checkpoint(tmp_path / "m").weights
    except ExtractorError as error:
        assert "\n" not in str(error)


def test_our_own_checkpoint_format_of_version_1():
    result = extractor.extract(pathlib.Path(__file__).parent / "saved/model_v1.pt", target="tomita2")
    assert result.machine_vs_target.status == "equal" and result.min_length == 0


def with_start_token():
    machine = extractor.target("#(10)*", "01#")
    return {key: t for key, t in extractor.compile(machine).state_dict().items() if key != "_extra_state"}


def relu_parity():
    torch.manual_seed(0)
    model = m.Stock("RNN", units=8, tokens=2, nonlinearity="relu")
    return m.trained(
        model, lambda: (ids := torch.randint(2, (64, 10)), (ids.cumsum(1) % 2 == 0).float()), 400
    ).state_dict()


@pytest.mark.parametrize(
    ("source", "alphabet", "target", "flags"),
    [
        (lambda: CHECKPOINT, "10", "tomita4", "--alphabet 1=1,0=0"),
        (lambda: CHECKPOINT, "01", ".*000.*", "--accept-class 0"),
        (lambda: CHECKPOINT, "01", ".*111.*", "--alphabet 0=1,1=0 --accept-class 0"),
        (with_start_token, "0=0,1=1", "tomita2", "--bos 2"),
        (relu_parity, "01", "parity", "--nonlinearity relu"),
    ],
)
def test_another_reading_is_suggested_and_not_applied(source, alphabet, target, flags):
    result = extractor.extract(source := source(), alphabet, target, max_length=8)
    assert result.suggestion.flags == flags and flags in repr(result) and result.exit_status == 1
    assert (
        extractor.extract(
            source, **{"alphabet": alphabet} | result.suggestion.options, target=target, max_length=8
        ).exit_status
        == 0
    )


def test_nothing_is_suggested_for_a_network_that_is_just_another_language():
    assert json.loads(run("extract", CHECKPOINT, "--target", "parity", "--json").stdout)["suggestion"] is None


def test_the_public_whole_module(shared):
    done = run("extract", shared / "samples/mdlrnn/an_bn.pt")
    assert done.exit_code == 2 and "mdlrnn" in done.stderr and "--trust" in done.stderr
