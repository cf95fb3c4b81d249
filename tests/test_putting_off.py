"""Verdicts that nobody has asked for are worked out when they are first read. Small work keeps to one thread."""

import copy
import dataclasses
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import models as m
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import extractor
from extractor.budget import Budget
from extractor.demo import CHECKPOINT
from extractor.judging.judge import Judge
from extractor.threads import one_thread


@pytest.fixture
def judged(monkeypatch):
    """An entry for each time that an answer is judged."""
    calls, judge = [], Judge.judge
    monkeypatch.setattr(Judge, "judge", lambda self: calls.append(self) or judge(self))
    return calls


def test_the_machine_needs_no_verdict_and_the_report_is_the_same_later(judged, tmp_path):
    weights = torch.load(CHECKPOINT)
    result = extractor.extract(weights, "01")
    machine = result.machine
    result.save(tmp_path / "machine.json")
    assert result.dfa.accepts_input("001") and result.agreement.high and result.draw() and "faults" in dir(result)
    assert not judged
    for tensor in weights.get("state_dict", weights).values():
        tensor.zero_()  # as if training had gone on
    at_once = extractor.extract(torch.load(CHECKPOINT), "01", timeout=1000)
    assert len(judged) == 1
    assert result.to_dict() == at_once.to_dict() and str(result) == str(at_once) and result.machine is machine
    assert len(judged) == 2


def test_every_field_is_there(judged):
    result = extractor.extract(CHECKPOINT, "01")
    assert not hasattr(result, "fault") and not judged
    copied = copy.copy(result)
    assert all(getattr(copied, field.name) is getattr(result, field.name) for field in dataclasses.fields(result))
    assert extractor.extract(CHECKPOINT, "01").mealy().faults == result.faults
    with pytest.raises(dataclasses.FrozenInstanceError):
        extractor.extract(CHECKPOINT, "01").method = "limit"


@pytest.mark.parametrize("options", [{"target": "tomita4"}, {"timeout": 1000}, {"forward": lambda model, x: model(x)}])
def test_what_was_asked_for_or_runs_the_users_code_does_not_wait(judged, options):
    extractor.extract(CHECKPOINT, "01", **options)
    assert len(judged) == 1


def test_a_module_of_the_users_does_not_wait(judged):
    extractor.extract(m.Stock("GRU"), m.ALPHABET)
    assert len(judged) == 1


def test_threads_that_read_at_once_share_one_judging(judged):
    result = extractor.extract(CHECKPOINT, "01")
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: id(result.faults), range(4)))) == 1
    assert len(judged) == 1


def test_a_reading_that_is_interrupted_can_be_made_again(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    result = extractor.extract(CHECKPOINT, "01")
    with monkeypatch.context() as patch:
        patch.setattr("extractor.judging.judge.measure_fidelity", interrupt)
        with pytest.raises(KeyboardInterrupt, match="Interrupted after"):
            str(result)
    assert result.to_dict() == extractor.extract(CHECKPOINT, "01").to_dict()


def test_the_wait_is_not_counted_in_seconds(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("extractor.budget.time.monotonic", lambda: now[0])
    result = extractor.extract(CHECKPOINT, "01")
    now[0] += 1000
    assert result.seconds == 0


def thread_counts():
    return torch.get_num_threads(), {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def counts_at_work(monkeypatch):
    """By what was being done, in a process that has two threads."""
    seen, tick = {}, Budget.tick

    def ticking(budget, position, done=None):
        if position not in seen:
            seen[position] = thread_counts()
        tick(budget, position, done)

    monkeypatch.setattr(Budget, "tick", ticking)
    torch.set_num_threads(2)
    yield seen
    torch.set_num_threads(1)


def test_small_work_has_one_thread_and_the_callers_come_back(counts_at_work):
    with threadpool_limits(2, "blas"):
        before = thread_counts()
        str(extractor.extract(CHECKPOINT, "01"))
        assert thread_counts() == before and before[0] == 2
    for position in ("testing the machine on fresh words", "testing the network on words of length 4,096"):
        assert counts_at_work[position][0] == 1 and counts_at_work[position][1] <= {1}


def test_calls_that_overlap_leave_every_thread_as_it_was(counts_at_work):
    first_is_in, second_is_in, first_is_out = Event(), Event(), Event()

    def first():
        with one_thread():
            first_is_in.set()
            second_is_in.wait()
        first_is_out.set()
        return torch.get_num_threads()

    def second():
        first_is_in.wait()
        with one_thread():
            second_is_in.set()
            first_is_out.wait()
        return torch.get_num_threads()

    before = thread_counts()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda work: work(), (first, second))) == [2, 2]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(thread_counts).result() == thread_counts() == before


def test_a_large_network_keeps_the_callers_threads(counts_at_work, monkeypatch):
    monkeypatch.setattr("extractor.networks.network.THREADED_WEIGHTS", 10)
    extractor.extract(CHECKPOINT, "01")
    assert counts_at_work["testing the machine on fresh words"] == thread_counts()
