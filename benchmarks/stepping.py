"""Running the graph of a stock network, beside the module itself."""

import itertools
from functools import partial

import numpy as np
import torch
from measuring import Ratio, timed
from torch import nn

from extractor.api import network_of
from extractor.threads import one_thread

ALPHABET, WORDS, LENGTH, REPEATS = "abcd", 1000, 40, 7


class Stock(nn.Module):
    def __init__(self, kind, units):
        super().__init__()
        self.embed, self.head = nn.Embedding(len(ALPHABET), units), nn.Linear(units, 1)
        self.rnn = kind(units, units, batch_first=True)

    def forward(self, ids):
        return self.head(self.rnn(self.embed(ids))[0])


def stepping(options):
    """Both sides have one thread, and give the output after every prefix. `Graph.scores` gives only the last."""
    words = np.random.default_rng(0).integers(len(ALPHABET), size=(WORDS, LENGTH))
    texts = ["".join(ALPHABET[symbol] for symbol in word) for word in words]
    for kind, units in itertools.product((nn.GRU, nn.LSTM), (32, 128)):
        torch.manual_seed(0)
        model = Stock(kind, units).requires_grad_(False)
        graph = network_of(model, ALPHABET, {"device": options.device}).graph
        runner = graph.quick(np.float32)
        works = (
            partial(runner.along, words, runner.scores),
            partial(graph.scores, texts),
            partial(model, torch.from_numpy(words)),
        )
        with one_thread():
            (ours, found), (precise, _), (theirs, expected) = (timed(work, REPEATS) for work in works)
        assert np.allclose(found[:, 1:], expected, atol=1e-4)
        remark = f"`Graph.scores`, in float64 and from text: {theirs / precise:.2f}"
        yield Ratio(
            f"the graph on {WORDS:,} words of {LENGTH}, {kind.__name__} {units}", "the module", ours, theirs, remark
        )
