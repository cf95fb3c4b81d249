"""What goes to a GPU, under which settings, and what happens when it fails."""

import os
import subprocess
import sys
from unittest.mock import patch

import models as m
import numpy as np
import pytest
import torch
from elsewhere import BUSY, DEVICE, FULL, elsewhere
from torch import nn

import extractor
from extractor import TooLarge
from extractor.api import network_of
from extractor.budget import Budget
from extractor.certifying.checking.checker import images_of
from extractor.circuit.devices import CPU, falling_back, reproducibly
from extractor.demo import CHECKPOINT
from extractor.experiments.workers import finishing
from extractor.networks.torch_modes import own_torch_modes

WORDS = np.random.default_rng(0).integers(2, size=(300, 9))
FAILURES = torch.AcceleratorError(BUSY), torch.AcceleratorError(FULL), RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")


class Positions(nn.Module):
    """It has no graph, ends at 24 positions, and makes a tensor with no device and one on "cuda"."""

    def __init__(self, width=4, last=lambda scores: scores):
        super().__init__()
        torch.default_generator.manual_seed(0)
        self.tokens, self.positions, self.last = nn.Embedding(2, width), nn.Embedding(24, width), last
        self.mix, self.head = nn.Linear(width, width), nn.Linear(width, 1)

    def forward(self, ids):
        x = self.tokens(ids.cuda()) * self.positions(torch.arange(ids.shape[1]))
        return self.last(self.head(self.mix(x).sort(1).values[:, 0] * torch.tensor(0.5)))


def opened(model, device="auto"):
    return network_of(model, "01", {"device": device})


def same_as_on_the_cpu(network, words=WORDS):
    return torch.allclose(network.scores(words), opened(network.module, "cpu").scores(words), atol=1e-4)


@pytest.fixture
def tf32():
    torch.set_float32_matmul_precision("high")
    yield
    assert torch.get_float32_matmul_precision() == "high" and torch.backends.cudnn.enabled
    assert not torch.are_deterministic_algorithms_enabled()
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("make", [Positions, lambda: extractor.TransformerAcceptor(2, 4, 1, 1)])
def test_a_model_with_no_graph_is_called_on_the_device_in_one_batch(make, tf32):
    with elsewhere() as device:
        network = opened(make(), "cuda")
        assert same_as_on_the_cpu(network) and network.placed.device == DEVICE and "TF32" in network.assumed[-1]
        device.waits = device.uploads = 0
        network.scores(WORDS.repeat(30, 0))  # more than a call takes on the CPU
    assert device.waits == 1 and 1 <= device.uploads <= 3 and not device.rounded


def test_the_newer_setting_for_tf32_is_put_back_too():
    matmul = torch.backends.cuda.matmul
    usual, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        with reproducibly(DEVICE):
            assert not matmul.allow_tf32
        assert matmul.fp32_precision == "tf32"
    finally:
        matmul.fp32_precision = usual


def test_a_word_that_is_too_long_never_reaches_the_device():
    with elsewhere():
        network = opened(Positions(), "cuda")
        assert network.scores_or_nan(WORDS.repeat(3, 1)).isnan().all() and list(network.failures)[-1] == 27
        assert same_as_on_the_cpu(network) and network.placed.device == DEVICE


@pytest.mark.parametrize("last", [lambda x: torch.from_numpy(x.numpy()), lambda x: x if x.is_cpu else x + 1])
def test_a_module_that_fails_or_differs_on_the_device_goes_back_to_the_cpu(last):
    with elsewhere():
        network = opened(Positions(last=last), "cuda")
        assert same_as_on_the_cpu(network) and network.placed.device == CPU and "went back" in network.assumed[-1]
    assert 9 not in network.failures


def test_calls_shrink_when_memory_runs_out():
    with elsewhere() as device:
        network, device.most_rows = opened(Positions(), "cuda"), 100
        assert same_as_on_the_cpu(network) and network.placed.device == DEVICE


@pytest.mark.parametrize("error", FAILURES, ids=str)
def test_a_device_that_fails_is_not_a_model_that_fails(error):
    with elsewhere() as device:
        asked, chosen = opened(Positions(), "cuda"), opened(Positions())
        assert asked.placed.device == chosen.placed.device == DEVICE
        device.lasts, device.error = 0, error
        assert same_as_on_the_cpu(chosen)
        with pytest.raises(TooLarge, match=r"^The GPU .*--device cpu"), own_torch_modes():
            asked.scores_or_nan(WORDS)
    assert 9 not in asked.failures | chosen.failures


def test_auto_leaves_small_work_on_the_cpu_and_opens_no_context():
    with patch("extractor.circuit.torch_backend.choose_device") as looking:
        extractor.extract(m.compiled([[0, 1], [1, 0]], [0]), "01", certify=True)
        extractor.train("parity", length=3, steps=1, attempts=1)
    assert not looking.called
    with elsewhere(any_size=False) as device:
        opened(Positions()).scores(WORDS)
        large = opened(Positions(width=256))
        large.scores(WORDS[:8])
        assert not device.opened
        assert same_as_on_the_cpu(large) and device.waits
    middling, wide = (opened(extractor.RecurrentAcceptor(2, units, "srn")) for units in (80, 200))
    with elsewhere(any_size=False):
        assert (middling.graph.device, images_of(middling).xp.device, wide.graph.device) == (CPU, DEVICE, DEVICE)


@pytest.mark.parametrize("lasts", [0, 60], ids=["at once", "later"])
def test_auto_falls_back_and_cuda_says_why_not(lasts):
    model = m.compiled([[0, 1], [1, 0]], [0])
    expected = extractor.find_scale(model, "01", length=2, device="cpu")
    with elsewhere() as device:
        device.lasts = lasts
        assert repr(extractor.find_scale(model, "01", length=2)) == repr(expected) and device.operations > lasts
        with pytest.raises(TooLarge, match=r"busy or unavailable.*--device cpu"):
            extractor.extract(model, "01", device="cuda")


def test_an_extraction_begins_again_on_the_cpu():
    weights = m.compiled([[0, 1], [1, 0]], [0])
    with patch("extractor.api.settle_first_tokens", side_effect=[torch.AcceleratorError(FULL), None]) as stage:
        assert extractor.extract(weights, "01", method="limit").machine.n_states == 2
    assert [call.args[0].network.options.device for call in stage.call_args_list] == ["auto", "cpu"]


def test_auto_passes_over_a_gpu_with_little_room():
    with elsewhere(free_bytes=2**20):
        assert opened(Positions()).placed.device == CPU


def test_a_late_stage_is_run_again_under_auto_and_cut_short_under_cuda():
    @falling_back
    def work(words, device="auto", timeout=None):
        budget, words = Budget(), list(words)
        with own_torch_modes(), budget.attempt("certifying"):
            if device != "cpu":
                raise torch.AcceleratorError(FULL)
        return words, timeout, budget.cut_short

    words, timeout, cut_short = work(iter("ab"), timeout=100)
    assert words == ["a", "b"] and timeout < 100 and not cut_short
    assert work("ab", device="cuda")[2][0].startswith("certifying: The GPU ran out of memory.")


def test_a_graph_gives_tensors_on_the_cpu_whatever_becomes_of_its_device():
    def said(graph):
        return graph.scores(["01"]).numpy().round(9).tolist(), graph.states(["01"]).numpy().tolist(), graph.run(["1"])

    weights = m.compiled([[0, 1], [1, 0]], [0])
    expected = said(extractor.trace(weights, "01", device="cpu"))
    with elsewhere() as device:
        chosen, asked = (extractor.trace(weights, "01", device=name) for name in ("auto", "cuda"))
        assert chosen.device == DEVICE and said(chosen) == said(asked) == expected
        device.lasts = 0
        assert said(chosen) == expected
        with pytest.raises(TooLarge, match="--device cpu"):
            said(asked)


@pytest.mark.parametrize("arch", ["gru", "attention", "stack"])
def test_training_on_the_device_seeds_no_other(arch):
    options = {"length": 3, "steps": 2, "attempts": 1, "units": 2, "noise": 0.1 * (arch == "stack"), "progress": False}
    options["saturate"] = arch == "attention"
    expected = extractor.train("parity", arch, device="cpu", **options)
    with elsewhere() as device, patch("torch.cuda.manual_seed_all") as seeding:
        model = extractor.train("parity", arch, device="cuda", **options)
    assert device.waits and not (device.unordered or device.rounded or seeding.called)
    assert all(torch.allclose(a, b, atol=1e-3) for a, b in zip(model.parameters(), expected.parameters(), strict=True))


@pytest.mark.parametrize("all_on_gpu, seen", [(False, ["", "0"]), (True, ["0", "0"])])
def test_one_worker_sees_the_gpu_unless_all_are_asked_to(all_on_gpu, seen, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    found = finishing(os.getenv, ["CUDA_VISIBLE_DEVICES"] * 2, 2, None, lambda: None, all_on_gpu)
    assert sorted(value for _, value in found) == seen


def run_python(code):
    subprocess.run([sys.executable, "-c", f"import torch, extractor; path = {str(CHECKPOINT)!r}; {code}"], check=True)


@pytest.mark.cuda
def test_small_work_does_not_start_cuda():
    run_python("extractor.extract(path, '01'); assert not torch.cuda.is_initialized()")


@pytest.mark.cuda
@pytest.mark.parametrize("make", [lambda: Positions(256), lambda: extractor.TransformerAcceptor(2, 128)])
def test_cuda_gives_what_the_cpu_does_with_no_graph(make, tf32):
    network = opened(make())
    assert network.scores_or_nan(WORDS.repeat(3, 1)).is_cpu
    assert same_as_on_the_cpu(network) and network.placed.device.type == "cuda"


@pytest.mark.cuda
def test_cuda_with_no_memory_to_give():
    model = extractor.RecurrentAcceptor(2, 200, "srn")
    graph = extractor.trace(model, "01")
    assert graph.device.type == "cuda" and graph.scores(["01"]).is_cpu and graph.states(["01"]).is_cpu
    run_python(
        "import pytest; from extractor.circuit import devices; devices.LAUNCH_PRODUCTS = 0; "
        "torch.cuda.set_per_process_memory_fraction(1e-9); extractor.extract(path, '01'); "
        "pytest.raises(extractor.TooLarge, extractor.extract, path, '01', device='cuda')"
    )


@pytest.mark.cuda
@pytest.mark.parametrize("arch, saturate", [("gru", True), ("lstm", False), ("cnn", False)])
def test_a_seed_gives_the_same_weights_on_cuda_and_leaves_its_state_alone(arch, saturate, tf32):
    before = torch.cuda.get_rng_state_all()
    options = {"steps": 150, "attempts": 1, "length": 8, "noise": 0.05, "saturate": saturate, "device": "cuda"}
    first, second = (extractor.train("tomita4", arch, **options) for _ in range(2))
    assert all(map(torch.equal, first.parameters(), second.parameters()))
    assert all(map(torch.equal, before, torch.cuda.get_rng_state_all()))


@pytest.mark.cuda
def test_a_seed_gives_the_same_repair_on_cuda():
    first, second = (extractor.extract(m.leaky_latch(1e-3), "01", method="repaired", device="cuda") for _ in range(2))
    assert all(map(torch.equal, first.model.parameters(), second.model.parameters()))
