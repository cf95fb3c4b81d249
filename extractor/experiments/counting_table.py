"""Table 1 of the paper: two-unit language models on aⁿbⁿc, with and without noise."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from extractor.api import extract
from extractor.errors import ExtractorError
from extractor.experiments.training import descend, in_the_limit, ramp
from extractor.networks.architectures import RecurrentAcceptor

A, B, C, PAST_THE_END = 0, 1, 2, -100  # cross_entropy ignores the last
NOISES = {"": 0.0, ", noise": 0.1}  # by the end of a model's name
MODELS = {cell.upper() + end: (cell, noise) for end, noise in NOISES.items() for cell in ("srn", "gru", "lstm")}
PAPER = dict(zip(MODELS, zip((100.0, 99.9, 99.9, 49.9, 53.9, 99.9), [100.0] * 6)))
MEASURES = ("accuracy", "accuracy on c")
LEAST_N, HIGHEST_N, TESTED_N = 5, 1000, range(2000, 2201)  # as in the paper
QUICK_STEPS, QUICK_SECONDS, QUICK_TESTED_N = 40, 2, range(20, 23)  # just enough to run everything
# The rest were chosen by trial.
TRIALS, STEPS, BATCH, RATE = 2, 4000, 16, 0.05
FIRST_HIGHEST_N, N_RAMP = 10, (-1, 3)  # see `ramp`. The range of n grows over the middle third
RATE_RAMP = 2.02, -2  # it falls over the second half


def trial(name: str, seed: int, quick: bool) -> dict[str, Any]:
    """The greatest n of a batch is usually small, and is drawn from a range that grows to the paper's."""
    steps, highest, tested = (QUICK_STEPS, FIRST_HIGHEST_N, QUICK_TESTED_N) if quick else (STEPS, HIGHEST_N, TESTED_N)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would seed every GPU too
    rng = np.random.default_rng(seed)
    cell, noise = MODELS[name]
    model = RecurrentAcceptor(3, 2, cell, outputs=3)
    model.noise, model.conventions = noise, {"alphabet": list("abc"), "classes": list("abc")}
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = RATE * ramp(step, steps, *RATE_RAMP)
        most = round(FIRST_HIGHEST_N * (highest / FIRST_HIGHEST_N) ** (rng.random() ** 2 * ramp(step, steps, *N_RAMP)))
        ids, following = _words(rng.integers(LEAST_N, most + 1, BATCH).tolist())
        with torch.enable_grad():
            loss = functional.cross_entropy(model(ids).transpose(1, 2), following, reduction="sum")
            descend(model, optimizer, loss / BATCH)
    model.eval()
    try:
        result = extract(model, method="limit", device="cpu", timeout=QUICK_SECONDS if quick else None, progress=False)
        machine = result.machine.summary()
    except ExtractorError as error:
        machine = str(error).splitlines()[0]
    return {
        "chosen_by": sum(_accuracies(model, range(LEAST_N, highest + 1, LEAST_N))),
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
