"""The same answers from every way of exploring, and on every device."""

from dataclasses import replace

import models as m
import numpy as np
import pytest
import torch
from elsewhere import DEVICE, elsewhere
from hypothesis import given, reject, settings, strategies as st
from models import ALPHABET, randomized
from strategies import seeds
from test_certifying import task_of
from test_limit import limit_of

import extractor
from extractor import FiniteMachine, InputError, TooLarge
from extractor.budget import Budget
from extractor.certifying.searching.closing import Failure
from extractor.certifying.searching.prover import Prover
from extractor.circuit.exact import ExactEvaluator
from extractor.circuit.ternary import NotTernary
from extractor.demo import CHECKPOINT
from extractor.hardening.repair import FIRM
from extractor.hardening.settling import Settler
from extractor.limit.bit_explore import BitSearch, KeySet
from extractor.limit.explore import breadth_first, minimized_on, reachable
from extractor.limit.row_set import RowSet

MODELS = {
    "RNN": lambda: m.Stock("RNN", units=9),
    "GRU": lambda: m.Stock("GRU", 2, units=3, outputs=3),
    "LSTM": lambda: m.Stock("LSTM", units=3),
    "ties": m.OneHotRnn,
    "cnn": lambda: extractor.ConvAcceptor(3, 3),
    "attention": lambda: extractor.AttentionAcceptor(3, 2, "srn"),
    "both ways": lambda: extractor.BidirectionalAcceptor(3, 2),
    "stack": lambda: extractor.StackAcceptor(3, 2, 2),
}


def model_of(name):
    return randomized(MODELS[name](), 1, integers=name == "ties")


def in_tensors(limit):
    return reachable(limit, Budget(), in_bits=False)[0].to_dict()


@settings(max_examples=30)
@given(
    seeds, st.sampled_from(["RNN", "GRU"]), st.sampled_from([0, 1e-9, 1e-7, 1e-5, 1]), st.sampled_from([1e-6, 1, 1e6])
)
def test_bits_give_the_machine_that_tensors_give(seed, kind, blur, gain):
    """Odd weights that are slightly blurred put sums on and beside 0, where float32 cannot tell."""
    normal, gates = torch.Generator().manual_seed(seed), 1 + 2 * (kind == "GRU")
    shapes = {"cell.weight_ih": (7 * gates, 3), "cell.weight_hh": (7 * gates, 7), "head.weight": (1 + seed % 3, 7)}
    weights = {key: torch.randint(-2, 2, shape, generator=normal) * 2.0 + 1 for key, shape in shapes.items()}
    blur = blur or 1e-12 * (kind == "GRU")  # a true tie in a gate has no finite limit
    weights = {k: gain * (w + blur * torch.randn(w.shape, generator=normal).double()) for k, w in weights.items()}
    limit = extractor.trace(weights, "ab" if seed % 2 else "abc", eos=2 if seed % 2 else None).limit
    try:
        assert breadth_first(BitSearch(limit, Budget()), Budget())[0].to_dict() == in_tensors(limit)
    except NotTernary:
        reject()


@pytest.mark.parametrize("width", [1, 3])
def test_both_tables_number_rows_as_a_dict_does(width):
    rng, numbers = np.random.default_rng(0), {}
    keys, rows = KeySet(width), RowSet(width, torch.device("cpu"))
    for count in (1, 50, 3000, 20_000, 7):
        batch = rng.integers(round(30_000 ** (1 / width)), size=(count, width)) << 40
        expected = [numbers.setdefault(row.tobytes(), len(numbers)) for row in batch]
        assert keys.add(batch.view(np.uint64)).tolist() == rows.add(torch.from_numpy(batch)).tolist() == expected


def test_the_stand_in_for_a_gpu_refuses_what_cuda_refuses():
    with elsewhere() as device:
        there = torch.arange(3).to(DEVICE)
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.arange(3)
        with pytest.raises((TypeError, RuntimeError)):
            there.numpy()
        assert (int(there.sum()), there.tolist(), device.waits, device.uploads) == (3, [0, 1, 2], 2, 1)


@pytest.mark.parametrize("name", MODELS)
def test_each_limit_stays_on_its_device(name):
    expected = limit_of(model_of(name)).to_dict()
    with elsewhere() as device:
        assert limit_of(model_of(name)).to_dict() == expected
    assert device.waits


def test_observing_and_hardening_stay_on_their_device():
    expected = extractor.extract(CHECKPOINT, "01", "tomita4").to_dict()
    with elsewhere() as device:
        assert extractor.extract(CHECKPOINT, "01", "tomita4").to_dict() == expected
        soft = {key: weight / 8 for key, weight in extractor.compile("parity").named_parameters()}
        soft["rnn.bias_hh_l0"][-1] = 0.1
        result = extractor.extract(soft, "01", "parity", method="hardened")
    assert result.hardened and result.machine_vs_target.status == "equal"
    assert not (device.unordered or device.rounded)


def test_proving_and_repairing_stay_on_their_device():
    parity = FiniteMachine("01", [[0, 1], [1, 0]], [True, False])
    weights = m.compiled(parity.transitions.tolist(), [0])
    with elsewhere() as device:
        task = task_of(weights)
        prover = Prover(task, task.network, parity)
        proof = next(prover.tries())
        assert prover.cover.grow() and "0 from state s0" in prover._obstacle(Failure(1, True, [2])).why
        settler = Settler(task, prover.claim, 0)
        device.waits = device.uploads = 0
        settler.train(replace(FIRM, steps=2))
    assert device.waits <= 4 and device.uploads <= 8 and not (device.unordered or device.rounded)
    assert extractor.check(proof.certificate, weights) == proof.verdict


def test_a_level_takes_few_waits_however_large_it_is():
    with elsewhere() as device:
        limit = extractor.trace(randomized(m.OneHotRnn(units=24), 0), ALPHABET).limit
        device.waits, machine = 0, reachable(limit, Budget())[0]
        exploring, device.waits = device.waits, 0
        small = minimized_on(machine, DEVICE, Budget())
    levels = 1 + len(next(reversed(machine.access.values())))
    assert machine.n_states > 20_000 and exploring <= 10 * levels and 0 < device.waits <= 17
    assert small.to_dict() == machine.minimized().to_dict()


def test_a_chain_is_refined_on_the_device():
    chain = FiniteMachine(
        "a", np.minimum(np.arange(30_000) + 1, 29_999)[:, None], (np.arange(30_000) > 20_000).tolist()
    )
    with elsewhere():
        assert minimized_on(chain, DEVICE, Budget()).n_states == 20_002


def test_batches_follow_the_free_memory_and_shrink_when_it_runs_out(monkeypatch):
    expected, step_all, sizes, room = limit_of(model_of("RNN")).to_dict(), ExactEvaluator.step_all, [], [10**9]

    def limited(evaluator, states):
        sizes.append(len(states))
        if len(states) > room[0]:
            raise torch.OutOfMemoryError
        return step_all(evaluator, states)

    monkeypatch.setattr(ExactEvaluator, "step_all", limited)
    with elsewhere(free_bytes=2**15):
        assert limit_of(model_of("RNN"), device="cuda").to_dict() == expected
    with elsewhere():
        room[0] = max(sizes)
        assert limit_of(model_of("RNN")).to_dict() == expected and max(sizes) > room[0]
        room[0] = 0
        with pytest.raises(TooLarge, match="--device cpu"):
            extractor.extract(model_of("RNN"), ALPHABET, method="limit", device="cuda")


def test_the_users_default_device_changes_nothing():
    expected, limit = extractor.extract(CHECKPOINT, "01").to_dict(), extractor.trace(model_of("GRU"), ALPHABET).limit
    explored = in_tensors(limit)
    with torch.device("meta"):
        assert extractor.extract(CHECKPOINT, "01").to_dict() == expected and in_tensors(limit) == explored


def test_a_device_that_is_not_there():
    with pytest.raises(InputError, match="no CUDA device"):
        extractor.extract(CHECKPOINT, device="cuda:99")


@pytest.fixture(params=["highest", "high"], ids=["float32", "TF32"])
def precision(request):
    torch.set_float32_matmul_precision(request.param)
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.cuda
@pytest.mark.parametrize("name", MODELS)
def test_cuda_gives_the_same_limit(name, precision):
    assert limit_of(model_of(name), device="cuda").to_dict() == limit_of(model_of(name), device="cpu").to_dict()


@pytest.mark.cuda
def test_cuda_observes_and_hardens_the_same_machine(precision):
    on_cpu, on_cuda = (extractor.extract(CHECKPOINT, "01", device=device) for device in ("cpu", "cuda"))
    assert all(on_cuda.to_dict()[key] == on_cpu.to_dict()[key] for key in ("machine", "candidates", "faults"))
    hardened = extractor.extract(CHECKPOINT, "01", method="hardened", device="cuda")
    assert extractor.compare(limit_of(hardened.model, "01", device="cpu"), on_cpu).status == "equal"


@pytest.mark.cuda
def test_what_cuda_repairs_and_proves_is_checked_on_the_cpu(precision):
    result = extractor.extract(m.leaky_latch(1e-3), "01", method="repaired", device="cuda")
    assert extractor.check(result.certificate, result.model, device="cpu").status == "equal"
