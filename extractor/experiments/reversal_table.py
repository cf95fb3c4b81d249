"""Table 2 of the paper: reversing binary words, with an LSTM, an LSTM with attention, and a stack."""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from extractor.experiments.training import descend, in_the_limit
from extractor.networks.architectures import StackAcceptor

BLANK = 2
PAPER = {"LSTM": (94.0, 51.6), "LSTM with attention": (100.0, 51.7), "stack": (100.0, 100.0)}
MEASURES = ("validation", "generalization")
UNITS, TRIALS = 10, 10  # as in the paper, like the lengths of the words
WORD_SETS = (800, 10, 2), (100, 10, 2), (100, 50, 5)  # training, validation and test, as `_batches` takes them
BATCH, RATE, LSTM_EPOCHS, STACK_EPOCHS = 32, 0.02, 150, 40  # chosen by trial


class Seq2Seq(nn.Module):
    """The decoder is fed its last output, and in training the right one. It is told how many to give."""

    def __init__(self, attends: bool) -> None:
        super().__init__()
        self.encoder, self.decoder = (nn.LSTM(3, UNITS, batch_first=True) for _ in range(2))
        self.query = nn.Linear(UNITS, UNITS, bias=False) if attends else None
        self.head = nn.Linear(2 * UNITS if attends else UNITS, 2)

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


MODELS: dict[str, Any] = dict(zip(PAPER, (partial(Seq2Seq, False), partial(Seq2Seq, True), StackReverser)))


def trial(name: str, seed: int, quick: bool) -> dict[str, Any]:
    """All trials see the same words. The epoch with the best validation accuracy is kept."""
    data = np.random.default_rng(0)
    training, validation, test = (_batches(*shape, data) for shape in WORD_SETS)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would seed every GPU too
    model = MODELS[name]()
    optimizer = torch.optim.Adam(model.parameters(), RATE)
    epochs = STACK_EPOCHS if isinstance(model, StackReverser) else LSTM_EPOCHS
    best, best_accuracy = model, 0.0
    for _ in range(1 if quick else epochs):
        for i in torch.randperm(len(training)).tolist():
            with torch.enable_grad():
                logits = model.train()(training[i])
                descend(model, optimizer, functional.cross_entropy(logits.transpose(1, 2), training[i].flip(1)))
        accuracy = _accuracy(model, validation)
        if accuracy >= best_accuracy:
            best, best_accuracy = copy.deepcopy(model), accuracy
    limit = in_the_limit(best)
    return {
        "first": best_accuracy,
        "second": _accuracy(best, test),
        "limit_first": _accuracy(limit, validation),
        "limit_second": _accuracy(limit, test),
    }


def _batches(count: int, mean: float, spread: float, rng: np.random.Generator) -> list[Tensor]:
    """So many words, whose lengths are normally distributed. A batch has one length."""
    lengths, counts = np.unique(rng.normal(mean, spread, count).round().clip(1).astype(int), return_counts=True)
    by_length = [torch.from_numpy(rng.integers(2, size=(k, n))) for n, k in zip(lengths, counts)]
    return [batch for words in by_length for batch in words.split(BATCH)]


def _accuracy(model: nn.Module, batches: list[Tensor]) -> float:
    """The percentage of symbols that are right."""
    right = [(model.eval()(words).argmax(2) == words.flip(1)).flatten() for words in batches]
    return 100 * float(torch.cat(right).double().mean())
