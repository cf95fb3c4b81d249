"""Learning a network's machine, beside AALpy's KV learner."""

import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from aalpy import SUL, RandomWMethodEqOracle, run_KV
from measuring import Ratio, timed
from torch import nn

import extractor
from extractor.api import network_of
from extractor.networks.oracles import ModuleOracle, Oracle
from extractor.networks.stock import stages

SLOW_SHARE = 8  # KV takes half a minute for as many symbols, so it gets one network in this many
BUSY_SHARE = 3
MOST_SECONDS = 120  # for KV, which otherwise follows a drifting network for ever
TRAINED = {
    "auto": [(f"tomita{number}", arch) for number in range(1, 8) for arch in ("srn", "gru", "lstm")],
    "counters": [("anbn", "lstm"), ("dyck1", "lstm")],
    "nested": [("dyck2", "lstm")],
}
MULTIPLYING = """import torch
torch.set_num_threads({})
x = torch.ones(256, 256)
print(flush=True)
while True: (x @ x).tanh()"""
OTHER_WORK = {
    "a Python loop": "print(flush=True)\nwhile True: pass",
    "a torch process of one thread": MULTIPLYING.format(1),
    "a torch process of all threads": MULTIPLYING.format(os.cpu_count()),
}


def cells_of(layer):
    """A torch cell for each layer of an nn.RNN, GRU or LSTM."""
    if isinstance(layer, nn.RNNCellBase):
        return [layer]
    kinds = {"GRU": nn.GRUCell, "LSTM": nn.LSTMCell, "RNN_TANH": nn.RNNCell}
    kind = kinds.get(layer.mode, partial(nn.RNNCell, nonlinearity="relu"))
    cells = [
        kind(layer.hidden_size if i else layer.input_size, layer.hidden_size, layer.bias)
        for i in range(layer.num_layers)
    ]
    for i, cell in enumerate(cells):
        cell.load_state_dict({key: getattr(layer, f"{key}_l{i}") for key in cell.state_dict()})
    return cells


class Stepped(SUL):
    """The quickest of the usual glue: plain torch cells, called on one symbol at a time."""

    def __init__(self, weights, options):
        super().__init__()
        network = network_of(weights, options["alphabet"], {k: v for k, v in options.items() if k != "alphabet"})
        entry, layers, (self.head,) = stages(network.module)
        self.cells = [cell for layer in layers for cell in cells_of(layer)]
        rows = torch.as_tensor(network.convention.encoding.table)
        self.alphabet, self.bos = list(network.alphabet), network.framing.bos
        rows = rows.reshape(-1) if isinstance(entry, nn.Embedding) else rows
        self.inputs = list((entry(rows) if entry else rows)[:, None])
        self.tokens = {token: place for place, token in enumerate(self.alphabet)}
        self.first = network.graph.run([""], scale=1)[0]
        self.deadline = time.perf_counter() + MOST_SECONDS
        self.labels = network.framing.head.labels

    def pre(self):
        self.states = [None] * len(self.cells)
        if self.bos is not None:
            self.feed(self.bos)

    def post(self):
        pass

    def feed(self, symbol):
        x = self.inputs[symbol]
        for i, cell in enumerate(self.cells):
            state = self.states[i] = cell(x, self.states[i])
            x = state[0] if isinstance(state, tuple) else state
        return x

    def step(self, token):
        if time.perf_counter() > self.deadline:
            raise TimeoutError
        if token is None:
            return self.first
        logits = self.head(self.feed(self.tokens[token]))
        return self.labels[int(logits.item() > 0 if logits.numel() == 1 else logits.argmax())]


class Patient(RandomWMethodEqOracle):
    """Accepts no hypothesis until it has tested `symbols` in all."""

    def __init__(self, sul, symbols):
        super().__init__(sul.alphabet, sul)
        self.symbols = symbols

    def find_cex(self, hypothesis):
        while (found := super().find_cex(hypothesis)) is None and self.num_steps < self.symbols:
            self.freq_dict.clear()
        return found if self.num_steps < self.symbols or not self.symbols else None


def kv(weights, options, symbols=0):
    """Seconds, symbols tested, and states. Loading and glue are not timed."""
    random.seed(0)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        sul = Stepped(weights, options)
        oracle = Patient(sul, symbols)
        try:
            seconds, model = timed(lambda: run_KV(sul.alphabet, sul, oracle, "moore", print_level=0))
        except TimeoutError:
            return MOST_SECONDS, oracle.num_steps, 0
    return seconds, oracle.num_steps, len(model.states)


@contextmanager
def counting_test_symbols():
    """Those of the distinct batches of test words that the module is asked about. What only its graph reads, such as
    the learner's evidence and the beam search, is left out."""
    batches, along = {}, Oracle.scores_along

    def counted(oracle, words):
        if isinstance(oracle, ModuleOracle):
            batches[words.tobytes()] = words.size
        return along(oracle, words)

    with patch.object(Oracle, "scores_along", counted):
        yield batches


class Run(NamedTuple):
    seconds: float  # until `extract` returns
    with_report: float
    symbols: int  # that were tested by then
    states: int


def ours(weights, options, method, device):
    """The first run counts the symbols, and the second is timed."""
    work = partial(extractor.extract, weights, **options, method=method, device=device, progress=False)
    with counting_test_symbols() as batches:
        work()
    seconds, result = timed(work)
    return Run(seconds, seconds + timed(result.to_dict)[0], sum(batches.values()), result.machine.n_states)


def cases(folder, group="auto"):
    if folder is None:
        for language, arch in TRAINED[group]:
            model = extractor.train(language, arch, device="cpu", progress=False)
            yield tensors(model), {"alphabet": list(extractor.target(language).alphabet)}
        return
    for case in map(json.loads, (folder / "cases.jsonl").read_text().splitlines()):
        if group in case["groups"]:
            yield folder / case["file"], case["options"]


def tensors(model):
    return {key: weight.detach() for key, weight in model.named_parameters()}


def medians(runs):
    return [median(column) for column in zip(*runs)]


def learning(options):
    networks = list(cases(options.cases))
    str(extractor.extract(networks[0][0], **networks[0][1]))  # so that no import is timed
    runs, theirs = zip(*((ours(*network, "auto", options.device), kv(*network)) for network in networks))
    auto, usual, work = Run(*medians(runs)), medians(theirs), f"median of {len(networks)} trained networks"
    yield Ratio(f"`extract`, {work}", "KV", auto.seconds, usual[0], f"{auto.symbols / usual[1]:.0f} times the symbols")
    yield Ratio("the same, with its whole report", "KV", auto.with_report, usual[0])
    slowest = sorted(run.seconds for run in runs)[::-1]
    remark = f"the next slowest take {', '.join(f'{seconds:.2g}' for seconds in slowest[1:4])} s"
    yield Ratio("`extract`, the slowest of them", "KV's slowest", slowest[0], max(theirs)[0], remark)


def patient(options):
    some = list(cases(options.cases))[::SLOW_SHARE]
    runs = [ours(*network, "observed", options.device) for network in some]
    observed, theirs = Run(*medians(runs)), medians(kv(*network, run.symbols) for network, run in zip(some, runs))
    work, remark = f"`observed`, median of {len(some)} of them", f"{observed.symbols:,} symbols"
    yield Ratio(work, "KV, as many test symbols", observed.seconds, theirs[0], remark)


def counting(options):
    for group in ("counters", "nested"):
        runs = []
        for weights, given in cases(options.cases, group):
            for method in ("auto", "observed"):
                work = partial(
                    extractor.extract, weights, **given, method=method, device=options.device, progress=False
                )
                seconds, result = timed(work)
                runs.append((seconds, seconds + timed(result.to_dict)[0]))
        auto, observed = medians(runs[::2]), medians(runs[1::2])
        yield Ratio(f"`extract`, median of {len(runs) // 2} networks: {group}", "`observed`", auto[0], observed[0])
        yield Ratio("the same, with both reports", "`observed`", auto[1], observed[1])


def busy(options):
    """Each network is timed on the idle machine, and then with the other processes let go."""
    some = list(cases(options.cases))[::BUSY_SHARE]
    for name, script in OTHER_WORK.items():
        with ExitStack() as clean_up:
            others = [
                subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(os.cpu_count())
            ]
            for other in others:
                clean_up.callback(other.communicate)
                clean_up.callback(other.kill)
            for other in others:
                other.stdout.readline()
            runs, theirs = [], []
            for network, order in itertools.product(some, (signal.SIGSTOP, signal.SIGCONT)):
                for other in others:
                    other.send_signal(order)
                runs.append(ours(*network, "auto", options.device))
                theirs.append(kv(*network)[0])
        idle, loaded = Run(*medians(runs[::2])), Run(*medians(runs[1::2]))
        slowdowns = loaded.with_report / idle.with_report, median(theirs[1::2]) / median(theirs[::2])
        remark = "with the report, {:.2f} times as long; KV takes {:.2f} times as long".format(*slowdowns)
        work = f"`extract`, median of {len(some)}, with {name} on every core"
        yield Ratio(work, "an idle machine", loaded.seconds, idle.seconds, remark)


def large_dfa(options):
    rng, n, alphabet = np.random.default_rng(0), 100, "0123456789"
    machine = extractor.FiniteMachine(alphabet, rng.integers(n, size=(n, 10)), (rng.random(n) < 0.5).tolist())
    weights, given = tensors(extractor.compile(machine)), {"alphabet": alphabet, "min_length": 0}
    seconds, _, symbols, states = ours(weights, given, "observed", options.device)
    theirs, _, found = kv(weights, {"alphabet": alphabet}, symbols)
    remark = f"{symbols:,} symbols; we found {states} states, and KV {found}"
    yield Ratio(
        "`observed`, a compiled DFA of 100 states and 10 symbols", "KV, as many test symbols", seconds, theirs, remark
    )
