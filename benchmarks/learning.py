"""Learning a network's machine, beside AALpy's KV learner."""

import json
import random
import time
import warnings
from contextlib import contextmanager
from functools import partial
from statistics import median
from unittest.mock import patch

import numpy as np
import torch
from aalpy import SUL, RandomWMethodEqOracle, run_KV
from measuring import Ratio, timed
from torch import nn

import extractor
from extractor.api import network_of
from extractor.networks.oracles import LimitOracle, Oracle
from extractor.networks.stock import stages

SLOW_SHARE = 8  # KV takes half a minute for as many symbols, so it gets one network in this many
MOST_SECONDS = 120  # for KV, which otherwise follows a drifting network for ever


def cells_of(layer):
    """A torch cell for each layer of an nn.RNN, GRU or LSTM. On one symbol, cells are about twice as fast."""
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
    """Those of the distinct batches of test words that the network reads. Queries and the beam search are left out."""
    batches, along = {}, Oracle.scores_along

    def counted(oracle, words):
        if not isinstance(oracle, LimitOracle):
            batches[words.tobytes()] = words.size
        return along(oracle, words)

    with patch.object(Oracle, "scores_along", counted):
        yield batches


def ours(weights, options, method, device):
    work = partial(extractor.extract, weights, **options, method=method, device=device, progress=False)
    with counting_test_symbols() as batches:
        result = work()
    return timed(work, 2)[0], sum(batches.values()), result.machine.n_states


def cases(folder):
    if folder is None:
        for number in range(1, 8):
            for arch in ("srn", "gru", "lstm"):
                yield (
                    tensors(extractor.train(f"tomita{number}", arch, device="cpu", progress=False)),
                    {"alphabet": "01"},
                )
        return
    for case in map(json.loads, (folder / "cases.jsonl").read_text().splitlines()):
        if "auto" in case["groups"]:
            yield folder / case["file"], case["options"]


def tensors(model):
    return {key: weight.detach() for key, weight in model.named_parameters()}


def learning(options):
    networks = list(cases(options.cases))
    some = networks[::SLOW_SHARE]

    def medians(runs):
        return [median(column) for column in zip(*runs)]

    runs = [(ours(*network, "auto", options.device), kv(*network)) for network in networks]
    (auto, usual), work = map(medians, zip(*runs)), f"median of {len(networks)} trained networks"
    yield Ratio(f"`auto`, {work}", "KV's defaults", auto[0], usual[0], f"{auto[1] / usual[1]:.0f} times the symbols")
    runs = [ours(*network, "observed", options.device) for network in some]
    observed, patient = medians(runs), medians(kv(*network, run[1]) for network, run in zip(some, runs))
    work = f"median of {len(some)} of them"
    yield Ratio(
        f"`observed`, {work}", "KV, as many test symbols", observed[0], patient[0], f"{observed[1]:,.0f} symbols"
    )


def large_dfa(options):
    rng, n, alphabet = np.random.default_rng(0), 100, "0123456789"
    machine = extractor.FiniteMachine(alphabet, rng.integers(n, size=(n, 10)), (rng.random(n) < 0.5).tolist())
    weights, given = tensors(extractor.compile(machine)), {"alphabet": alphabet, "min_length": 0}
    seconds, symbols, states = ours(weights, given, "observed", options.device)
    theirs, _, found = kv(weights, {"alphabet": alphabet}, symbols)
    remark = f"{symbols:,} symbols; we found {states} states, and KV {found}"
    yield Ratio(
        "`observed`, a compiled DFA of 100 states and 10 symbols", "KV, as many test symbols", seconds, theirs, remark
    )
