"""Table 1 of the paper: two-unit language models on aⁿbⁿc, with and without noise."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from extractor.api import extract
from extractor.errors import ExtractorError
from extractor.experiments.training import descend, in_the_limit
from extractor.networks.architectures import RecurrentAcceptor

A, B, C, PAST_THE_END = 0, 1, 2, -100
MODELS = {
    f"{cell.upper()}{', noise' * bool(noise)}": (cell, noise) for noise in (0.0, 0.1) for cell in ("srn", "gru", "lstm")
}
PAPER = dict(zip(MODELS, zip((100.0, 99.9, 99.9, 49.9, 53.9, 99.9), [100.0] * 6)))
MEASURES = ("accuracy", "accuracy on c")
TRIALS = 2
BATCH = 16


def trial(name: str, seed: int, quick: bool) -> dict[str, Any]:
    """The greatest n of a batch is usually small, and is drawn from a range that grows to the paper's."""
    steps, highest, tested = (40, 10, range(20, 23)) if quick else (4000, 1000, range(2000, 2201))
    torch.manual_seed(seed)
    rng, model = np.random.default_rng(seed), RecurrentAcceptor(3, 2, MODELS[name][0], outputs=3)
    model.noise, model.conventions = MODELS[name][1], {"alphabet": list("abc"), "classes": list("abc")}
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.05 * min(1, 2.02 - 2 * step / steps)
        most = round(10 * (highest / 10) ** (rng.random() ** 2 * min(max(3 * step / steps - 1, 0), 1)))
        ids, following = _words(rng.integers(5, most + 1, BATCH).tolist())
        with torch.enable_grad():
            descend(
                model,
                optimizer,
                functional.cross_entropy(model(ids).transpose(1, 2), following, reduction="sum") / BATCH,
            )
    model.eval()
    try:
        machine = extract(
            model, method="limit", device="cpu", timeout=2 if quick else None, progress=False
        ).machine.summary()
    except ExtractorError as error:
        machine = str(error).splitlines()[0]
    return {
        "chosen_by": sum(_accuracies(model, range(5, highest + 1, 5))),
        **dict(zip(("first", "second"), _accuracies(model, tested))),
        **dict(zip(("limit_first", "limit_second"), _accuracies(in_the_limit(model), tested))),
        "machine": machine,
    }


def _words(counts: Any) -> tuple[Tensor, Tensor]:
    """What is fed, and the symbol that follows each."""
    words = [torch.tensor([A] * n + [B] * n + [C]) for n in counts]
    padded = nn.utils.rnn.pad_sequence(words, batch_first=True, padding_value=PAST_THE_END)
    return padded[:, :-1].clamp(min=0), padded[:, 1:]


def _accuracies(model: nn.Module, counts: range) -> tuple[float, float]:
    ids, following = _words(counts)
    right = (model(ids).argmax(2) == following).double()
    return 100 * float(right[following >= 0].mean()), 100 * float(right[following == C].mean())
