"""Trains one of the paper's architectures on a target, as an acceptor or a language model."""

import copy
import math
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from extractor.api import extract
from extractor.budget import Budget
from extractor.circuit.devices import device_for, falling_back, reproducibly, seeded
from extractor.display.progress import running
from extractor.errors import MAX_SEED, InputError, require_choice, require_whole
from extractor.experiments.training_words import BATCH, Batch, Course
from extractor.networks.architectures import (
    RECURRENT,
    Architecture,
    AttentionAcceptor,
    ConvAcceptor,
    RecurrentAcceptor,
    StackAcceptor,
)
from extractor.networks.torch_modes import own_torch_modes
from extractor.targets.resolve import language_of
from extractor.words import Alphabet

ARCHITECTURES = ("srn", "gru", "lstm", "cnn", "attention", "stack")
HEADS = ("accept", "next", "next-set")
HUGE = 1e9  # times the weights of one layer on one-hot input, in float64: as good as the limit
SEED_STRIDE = 1_000_003  # between attempts, so that nearby seeds share none
OPERATIONS_PER_PRODUCT = 4  # in a step of a layer, for each product of its units by its units, roughly
# The rest were chosen by trial.
RATE, LARGEST_GRADIENT = 0.02, 1.0
CHECK_EVERY, CHECKS_IN_A_ROW = 100, 3  # training stops early once it has made no mistake at so many checks
JITTER = 1.2  # the most noise on pre-activations, which drives them away from 0
PULL = 0.5  # of a stack controller toward one code for each move of the target
PUSHED_BIAS = 3  # every pushed value has this in common, which tells a top from an empty stack
LENGTH_RAMP = 0.25, 3.75  # see `ramp`. Words grow to their full length over the first fifth
JITTER_RAMP = -0.75, 2.5  # it rises from 30% of the way to 70%
RATE_RAMP = 4.2, -4  # it falls over the last fifth


@falling_back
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
    require_whole(
        units=(units, 1, 4096), width=(width, 1, 15), length=(length, 1, 500), seed=(seed, 0, MAX_SEED // 2 + 1)
    )
    require_whole(steps=(steps, 1, 10**8), attempts=(attempts, 1, 1000))
    if not 0 <= noise < math.inf:
        raise InputError(f"noise is a standard deviation, such as 0.1, not {noise}.")
    with running(Budget(), progress) as budget, own_torch_modes():
        budget.tick("making training words")
        place = device_for(device, BATCH * (units or 0) ** 2 / OPERATIONS_PER_PRODUCT)
        course = Course(language_of(language, alphabet), head, length, arch == "stack", seed, place)
        tried = []
        for attempt in range(attempts):
            with seeded(seed + attempt * SEED_STRIDE, place):
                model = _untrained(arch, course, units, width).to(place)
                model.noise = noise
                if saturate and isinstance(model, AttentionAcceptor) and attempt % 2 == 0:
                    # Descent alone never ends in a tie, so in no mean.
                    model.query.weight.requires_grad_(False).zero_()
                _fit(model, course, steps, saturate and arch not in RECURRENT, budget, f"attempt {attempt + 1}")
            if saturate and arch in RECURRENT:
                hardened = extract(model, method="hardened", seed=seed, device=place, progress=progress).model
                model.load_state_dict(hardened.state_dict())
            scores = _accuracy(model, course), _accuracy(in_the_limit(model), course) if saturate else 1.0
            tried.append((scores, model))
            if min(scores) == 1:
                break
        scores, model = max(tried, key=lambda entry: sum(entry[0]))
        model.cpu()
    if course.hinted:
        _keep_outputs(model, course.n_outputs)
    vars(model).update(accuracy=scores[0], limit_accuracy=scores[1] if saturate else None)
    return model.eval().requires_grad_()


def in_the_limit(model: nn.Module) -> nn.Module:
    """A copy with huge weights, in float64."""
    huge = copy.deepcopy(model).double().eval().requires_grad_(False)
    for weight in huge.parameters():
        weight.mul_(HUGE)
    return huge


def descend(model: nn.Module, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), LARGEST_GRADIENT)
    optimizer.step()


def ramp(step: int, steps: int, start: float, rise: float) -> float:
    """A share that begins at `start` and changes by `rise` over all the steps, kept between 0 and 1."""
    return min(max(start + rise * step / steps, 0), 1)


def _untrained(arch: str, course: Course, units: int | None, width: int) -> Architecture:
    n = course.n_inputs
    outputs = course.n_outputs + n if course.hinted else course.n_outputs
    model: Architecture
    if arch in RECURRENT:
        model = RecurrentAcceptor(n, units or 16, arch, outputs=outputs)
    elif arch == "cnn":
        model = ConvAcceptor(n, units or 8, [width], outputs=outputs)
    elif arch == "attention":
        model = AttentionAcceptor(n, units or 4, outputs=outputs)
    else:
        model = StackAcceptor(n, units or 16, width, outputs=outputs)
        model.commands.bias.data[2] = PUSHED_BIAS
    model.conventions = course.conventions
    return model


def _fit(model: Architecture, course: Course, steps: int, jitter: bool, budget: Budget, doing: str) -> None:
    optimizer = torch.optim.Adam(model.parameters(), RATE)
    stops_early = not (jitter or model.noise or course.head == "next")
    streak = 0
    for step in range(1, steps + 1):
        model.jitter = JITTER * ramp(step, steps, *JITTER_RAMP) if jitter else 0.0
        optimizer.param_groups[0]["lr"] = RATE * ramp(step, steps, *RATE_RAMP)
        grown = ramp(step, steps, *LENGTH_RAMP)
        with torch.enable_grad(), reproducibly(course.device):
            loss = _loss(model.train(), course, course.batch(math.ceil(course.longest * grown)))
            descend(model, optimizer, loss)
        budget.tick(f"training, {doing}: step {step:,} of {steps:,}, loss {loss.item():.4f}", step / steps)
        if stops_early and grown == 1 and step % CHECK_EVERY == 0:
            streak = streak + 1 if _accuracy(model, course) == 1 else 0
            if streak == CHECKS_IN_A_ROW:
                break
    model.eval()


def _loss(model: Any, course: Course, batch: Batch) -> Tensor:
    """Where the model answers at every position, every prefix is a word too."""
    end = batch.ids.shape[1]
    if course.head != "accept" and not isinstance(model, RecurrentAcceptor | StackAcceptor):
        end = int(course.rng.integers(end)) + 1
    commands: list[Tensor] = []
    controls: list[Tensor] = []
    with ExitStack() as hooks:
        if course.hinted:
            hooks.enter_context(model.commands.register_forward_hook(lambda *call: commands.append(call[2])))
            hooks.enter_context(model.controller.register_forward_hook(lambda *call: controls.append(call[2])))
        logits = _logits(model, batch.ids[:, :end])
    answers = batch.answers[:, end - logits.shape[1] : end]
    own = logits[..., : course.n_outputs]
    if answers.ndim == 3:
        losses = functional.binary_cross_entropy_with_logits(own, answers, reduction="none").mean(-1)
    else:
        losses = functional.cross_entropy(own.transpose(1, 2), answers, reduction="none")
    if batch.hints is not None:
        said = torch.cat([logits[..., course.n_outputs :], torch.stack(commands, 1)[..., :2]], 2)
        wrong = functional.binary_cross_entropy_with_logits(said, batch.hints[..., :-1], reduction="none")
        losses = losses + wrong[..., :-2].mean(2) + wrong[..., -2:].sum(2) * batch.hints[..., -1]
    if batch.kinds is not None and model.jitter:
        units = torch.cat([torch.stack(controls, 1), torch.stack(commands, 1)], 2).tanh()
        losses = losses + PULL * model.jitter / JITTER * _spread(units, batch.kinds)
    return losses.mean() + losses[:, -1].mean() if course.head == "accept" else losses.mean()


def _spread(units: Tensor, kinds: Tensor) -> Tensor:
    """How far each step's units are from one code for its kind. With that at 0, the limit has few states."""
    members = functional.one_hot(kinds.flatten()).to(units.dtype)
    codes = (members.T @ units.detach().flatten(0, 1)).sign()
    return (units - codes[kinds]).square().mean(2)


def _accuracy(model: nn.Module, course: Course) -> float:
    """On held-out words, balanced as in training. A softmax is right if its likeliest symbol may come next."""
    errors = []
    for batch, odds in course.held_out.values():
        if not odds.any():
            continue
        rows = torch.from_numpy(odds > 0).to(course.device)
        with reproducibly(course.device):
            logits = _logits(model.eval(), batch.ids[rows])[..., : course.n_outputs]
        logits = logits[:, -1:] if course.head == "accept" else logits
        answers = batch.answers[rows, -logits.shape[1] :]
        if course.head == "next":
            good = answers.gather(2, logits.argmax(2, keepdim=True))[..., 0] > 0
        else:
            good = ((logits > 0) == (answers > 0)).all(2) if answers.ndim == 3 else logits.argmax(2) == answers
        errors.append(float(odds[odds > 0] / odds.sum() @ ~good.all(1).cpu().numpy()))
    return max(1 - sum(errors) / max(len(errors), 1), 0.0)


def _logits(model: nn.Module, ids: Tensor) -> Tensor:
    """(n, positions, outputs), with one position for a model that answers only at the end."""
    logits = model(ids)
    return logits if logits.ndim == 3 else logits[:, None]


def _keep_outputs(model: Any, count: int) -> None:
    """Drop those that learned the hints."""
    model.head.weight, model.head.bias = (nn.Parameter(p[:count].detach().clone()) for p in model.head.parameters())
    model.head.out_features = model.settings["outputs"] = count
