"""Table 2 of the paper: reversing binary words, with an LSTM, an LSTM with attention, and a stack."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from extractor.experiments.training import descend, in_the_limit
from extractor.networks.architectures import StackAcceptor

BLANK = 2
UNITS = 10
PAPER = {"LSTM": (94.0, 51.6), "LSTM with attention": (100.0, 51.7), "stack": (100.0, 100.0)}
MEASURES = ("validation", "generalization")
TRIALS = 10
BATCH = 32


class Seq2Seq(nn.Module):
    """The decoder is fed its last output, and in training the right one. It is told how many to give."""

    def __init__(self, attends: bool) -> None:
        super().__init__()
        self.encoder, self.decoder = (nn.LSTM(3, UNITS, batch_first=True) for _ in range(2))
        self.query = nn.Linear(UNITS, UNITS, bias=False) if attends else None
        self.head = nn.Linear(UNITS * (1 + attends), 2)

    def forward(self, words: Tensor) -> Tensor:
        values, state = self.encoder(self._one_hot(words))
        fed = functional.pad(words.flip(1)[:, :-1], (1, 0), value=BLANK)
        if self.training:
            return self._decode(fed, state, values)[0]
        outputs, last = [], fed[:, :1]
        for _ in range(words.shape[1]):
            logits, state = self._decode(last, state, values)
            last = logits.argmax(2)
            outputs.append(logits)
        return torch.cat(outputs, 1)

    def _decode(self, fed: Tensor, state: Any, values: Tensor) -> tuple[Tensor, Any]:
        h, state = self.decoder(self._one_hot(fed), state)
        if self.query is not None:
            h = torch.cat([h, torch.softmax(self.query(h) @ values.transpose(1, 2), 2) @ values], 2)
        return self.head(h), state

    def _one_hot(self, ids: Tensor) -> Tensor:
        return functional.one_hot(ids, 3).to(self.head.weight.dtype)


class StackReverser(nn.Module):
    """With a feedforward controller. It reads the word and then as many blanks, and answers on those."""

    def __init__(self) -> None:
        super().__init__()
        self.network = StackAcceptor(3, UNITS, 2, recurrent=False, outputs=2)

    def forward(self, words: Tensor) -> Tensor:
        return self.network(functional.pad(words, (0, words.shape[1]), value=BLANK))[:, words.shape[1] :]


def trial(name: str, seed: int, quick: bool) -> dict[str, Any]:
    """All trials see the same words. The epoch with the best validation accuracy is kept."""
    data = np.random.default_rng(0)
    training, validation, test = (_batches(*shape, data) for shape in ((800, 10, 2), (100, 10, 2), (100, 50, 5)))
    torch.manual_seed(seed)
    model = StackReverser() if name == "stack" else Seq2Seq("attention" in name)
    optimizer, best = torch.optim.Adam(model.parameters(), 0.02), (-1.0, model)
    for _ in range(1 if quick else 40 if name == "stack" else 150):
        for i in torch.randperm(len(training)).tolist():
            with torch.enable_grad():
                logits = model.train()(training[i])
                descend(model, optimizer, functional.cross_entropy(logits.transpose(1, 2), training[i].flip(1)))
        if (accuracy := _accuracy(model, validation)) >= best[0]:
            best = accuracy, copy.deepcopy(model)
    limit = in_the_limit(best[1])
    return {
        "first": best[0],
        "second": _accuracy(best[1], test),
        "limit_first": _accuracy(limit, validation),
        "limit_second": _accuracy(limit, test),
    }


def _batches(count: int, mean: float, spread: float, rng: np.random.Generator) -> list[Tensor]:
    lengths, counts = np.unique(rng.normal(mean, spread, count).round().clip(1).astype(int), return_counts=True)
    return [
        part for n, k in zip(lengths, counts) for part in torch.from_numpy(rng.integers(2, size=(k, n))).split(BATCH)
    ]


def _accuracy(model: nn.Module, batches: list[Tensor]) -> float:
    """The percentage of symbols that are right."""
    right = [(model.eval()(words).argmax(2) == words.flip(1)).flatten() for words in batches]
    return 100 * float(torch.cat(right).double().mean())
