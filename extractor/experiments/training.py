"""Trains one of the paper's architectures on a target, as an acceptor or a language model."""

from __future__ import annotations

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from extractor.api import extract, own_torch_modes
from extractor.budget import Budget
from extractor.circuit.torch_backend import choose_device
from extractor.display.progress import running
from extractor.errors import InputError, require_choice, require_whole
from extractor.experiments.training_words import (
    JITTER,
    RATE,
    Course,
)
from extractor.networks.architectures import (
    RECURRENT,
    Architecture,
    AttentionAcceptor,
    ConvAcceptor,
    RecurrentAcceptor,
    StackAcceptor,
)
from extractor.targets.resolve import language_of
from extractor.words import Alphabet

ARCHITECTURES = ("srn", "gru", "lstm", "cnn", "attention", "stack")
HEADS = ("accept", "next", "next-set")
CHECK_EVERY = 100
HUGE = 1e9  # times the weights of one layer on one-hot input, in float64: as good as the limit


def train(
    language: Any,
    arch: str = "gru",
    *,
    alphabet: Alphabet | None = None,
    head: str = "accept",
    units: int | None = None,
    width: int = 3,
    length: int = 16,
    steps: int = 2000,
    attempts: int = 3,
    noise: float = 0.0,
    saturate: bool = False,
    seed: int = 0,
    device: Any = "auto",
    progress: bool = True,
) -> Architecture:
    """A network that has been trained on a target. It records its alphabet, so `extract(model)` needs no more.

    It starts afresh, up to `attempts` times, until it is right on every held-out word. `model.accuracy` is the
    share that it got, and with `saturate`, `model.limit_accuracy` is that of its limit.
    """
    require_choice("arch", arch, ARCHITECTURES)
    require_choice("head", head, HEADS)
    require_whole(units=(units, 1, 4096), width=(width, 1, 15), length=(length, 1, 500), seed=(seed, 0, 2**62))
    require_whole(steps=(steps, 1, 10**8), attempts=(attempts, 1, 1000))
    if not 0 <= noise < math.inf:
        raise InputError(f"noise is a standard deviation, such as 0.1, not {noise}.")
    with running(Budget(), progress) as budget, own_torch_modes():
        budget.tick("making training words")
        course = Course(language_of(language, alphabet), head, length, arch == "stack", seed, choose_device(device))
        tried = []
        for attempt in range(attempts):
            torch.manual_seed(seed + attempt * 1_000_003)
            model = _untrained(arch, course, units, width).to(course.device)
            model.noise = noise
            if saturate and isinstance(model, AttentionAcceptor) and attempt % 2 == 0:
                model.query.weight.requires_grad_(False).zero_()  # descent alone never ends in a tie, so in no mean
            _fit(model, course, steps, saturate and arch not in RECURRENT, budget, f"attempt {attempt + 1}")
            if saturate and arch in RECURRENT:
                _harden(model, progress, seed, course.device)
            scores = course.accuracy(model), course.accuracy(in_the_limit(model)) if saturate else 1.0
            tried.append((sum(scores), -attempt, scores, model))
            if min(scores) == 1:
                break
        *_, scores, model = max(tried, key=lambda entry: entry[:2])
    if course.hinted:
        _keep_outputs(model, course.n_outputs)
    vars(model).update(accuracy=scores[0], limit_accuracy=scores[1] if saturate else None)
    return model.cpu().eval().requires_grad_()


def in_the_limit(model: nn.Module) -> nn.Module:
    """A copy with huge weights, in float64."""
    huge = copy.deepcopy(model).double().eval().requires_grad_(False)
    for weight in huge.parameters():
        weight.mul_(HUGE)
    return huge


def descend(model: nn.Module, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()


def _untrained(arch: str, course: Course, units: int | None, width: int) -> Architecture:
    n, outputs = course.n_inputs, course.n_outputs + course.hinted * course.n_inputs
    model: Architecture
    if arch in RECURRENT:
        model = RecurrentAcceptor(n, units or 16, arch, outputs=outputs)
    elif arch == "cnn":
        model = ConvAcceptor(n, units or 8, [width], outputs=outputs)
    elif arch == "attention":
        model = AttentionAcceptor(n, units or 4, outputs=outputs)
    else:
        model = StackAcceptor(n, units or 16, width, outputs=outputs)
        model.commands.bias.data[2] = 3  # every value has this in common, which tells a top from an empty stack
    model.conventions = course.conventions
    return model


def _fit(model: Architecture, course: Course, steps: int, jitter: bool, budget: Budget, doing: str) -> None:
    """Words grow over the first fifth. It stops once it has been right at three checks in a row."""
    optimizer, longest, streak = torch.optim.Adam(model.parameters(), RATE), max(course.samples), 0
    for step in range(1, steps + 1):
        model.jitter = JITTER * min(max(2.5 * step / steps - 0.75, 0), 1) * jitter
        optimizer.param_groups[0]["lr"] = RATE * min(1, 4.2 - 4 * step / steps)
        with torch.enable_grad():
            loss = course.loss(model.train(), course.batch(math.ceil(longest * min(0.25 + 3.75 * step / steps, 1))))
            descend(model, optimizer, loss)
        budget.tick(f"training, {doing}: step {step:,} of {steps:,}, loss {loss.item():.4f}", step / steps)
        if step % CHECK_EVERY == 0 and 5 * step >= steps and not (jitter or model.noise or course.head == "next"):
            streak = streak + 1 if course.accuracy(model) == 1 else 0
            if streak == 3:
                break
    model.eval()


def _harden(model: Architecture, progress: bool, seed: int, device: torch.device) -> None:
    result = extract(model, method="hardened", seed=seed, device=device, progress=progress)
    model.load_state_dict(result.model.state_dict())


def _keep_outputs(model: Any, count: int) -> None:
    model.head.weight, model.head.bias = (nn.Parameter(p[:count].detach().clone()) for p in model.head.parameters())
    model.head.out_features = model.settings["outputs"] = count
