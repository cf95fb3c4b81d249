"""Trains one of the paper's architectures on a target, as an acceptor or a language model."""

from __future__ import annotations

import copy
import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from extractor.api import extract, own_torch_modes
from extractor.budget import Budget
from extractor.circuit.torch_backend import choose_device
from extractor.display.progress import running
from extractor.errors import InputError, require_choice, require_whole
from extractor.experiments.training_words import Samples, continuations, move_kinds, samples_by_length, stack_actions
from extractor.labels import show_output
from extractor.machines.base import Machine
from extractor.networks.architectures import (
    RECURRENT,
    Architecture,
    AttentionAcceptor,
    ConvAcceptor,
    RecurrentAcceptor,
    StackAcceptor,
)
from extractor.targets.predicate import Predicate
from extractor.targets.resolve import language_of
from extractor.words import Alphabet

ARCHITECTURES = ("srn", "gru", "lstm", "cnn", "attention", "stack")
HEADS = ("accept", "next", "next-set")
BATCH, RATE = 64, 0.02
CHECK_EVERY = 100
JITTER = 1.2
PULL = 0.5  # of a stack controller toward one code for each move of the target
HUGE = 1e9  # times the weights of one layer on one-hot input, in float64: as good as the limit


@dataclass(frozen=True)
class Batch:
    ids: Tensor
    answers: Tensor  # at each position: a class, or a row of flags
    hints: Tensor | None = None  # at each position: the tokens that may come next, and then `stack_actions`
    kinds: Tensor | None = None  # `move_kinds`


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


class Course:
    """What a network is shown, and what it should answer.

    From its outputs alone, a network seldom learns to use a stack. With `hinted`, it is also shown when the target
    pops and pushes, and further outputs learn which tokens may come next.
    """

    def __init__(
        self, language: Machine | Predicate, head: str, longest: int, hinted: bool, seed: int, device: torch.device
    ) -> None:
        if not language.alphabet:
            raise InputError("This language has no tokens to train on.")
        self.language, self.head, self.device, self.rng = language, head, device, np.random.default_rng(seed)
        self.samples, labels = samples_by_length(language, longest, self.rng)
        self.held_out, others = samples_by_length(language, longest, self.rng)
        self.orders = {id(self.samples): labels, id(self.held_out): others}
        answers = {label for batch in self.samples.values() for label in batch.outputs[:, -1].tolist()}
        if len(answers) == 1 and isinstance(language, Machine) and language.n_states > 1:
            raise InputError(f"Every training word of up to {longest} symbols has the same output. Raise --length.")
        accepts = all(isinstance(label, bool) for label in labels)
        self.labels: list[Any] = [False, True] if accepts else sorted({*labels, *others}, key=show_output)
        self.hinted = hinted and head == "accept" and accepts and isinstance(language, Machine)
        n = len(language.alphabet)
        self.n_inputs = n + (head != "accept")
        self.n_outputs = n + 1 if head != "accept" else 1 if accepts else max(len(self.labels), 2)
        self.conventions: dict[str, Any] = {"alphabet": list(language.alphabet)}
        if head != "accept":
            if not (accepts and True in labels and isinstance(language, Machine)):
                raise InputError(f"A language model needs a machine that accepts some word of up to {longest} symbols.")
            for source in (self.samples, self.held_out) if language.accepts(()) else ():
                accepted = np.array([[self.orders[id(source)].index(True)]])
                source[0] = Samples(np.zeros((1, 0), dtype=np.int64), accepted, np.ones(1))
            self.conventions |= {"head": head, "bos": n, "eos": n}
        elif not accepts:
            self.labels += self.labels[:1] * (len(self.labels) == 1)
            self.conventions["classes"] = [x if isinstance(x, str | int) else show_output(x) for x in self.labels]
        self._table = cache(self._tabulate)

    def batch(self, longest: int) -> Batch:
        usable = [n for n in self.samples if self._table(n, False)[1].any()]
        length = int(self.rng.choice([n for n in usable if n <= longest] or usable[:1]))
        whole, odds = self._table(length, False)
        rows = torch.from_numpy(self.rng.choice(len(odds), BATCH, p=odds / odds.sum())).to(self.device)
        return replace(whole, **{name: part[rows] for name, part in vars(whole).items() if part is not None})

    def loss(self, model: Any, batch: Batch) -> Tensor:
        """Where the model answers at every position, every prefix is a word too."""
        end = batch.ids.shape[1]
        if self.head != "accept" and not isinstance(model, RecurrentAcceptor | StackAcceptor):
            end = int(self.rng.integers(end)) + 1
        commands: list[Tensor] = []
        controls: list[Tensor] = []
        with ExitStack() as hooks:
            for layer, kept in [(model.commands, commands), (model.controller, controls)] if self.hinted else ():
                hooks.enter_context(layer.register_forward_hook(lambda *call, kept=kept: kept.append(call[2])))
            logits = model(batch.ids[:, :end])
        logits = logits if logits.ndim == 3 else logits[:, None]
        answers, own = batch.answers[:, end - logits.shape[1] : end], logits[..., : self.n_outputs]
        if answers.ndim == 3:
            losses = functional.binary_cross_entropy_with_logits(own, answers, reduction="none").mean(-1)
        else:
            losses = functional.cross_entropy(own.transpose(1, 2), answers, reduction="none")
        if batch.hints is not None:
            said = torch.cat([logits[..., self.n_outputs :], torch.stack(commands, 1)[..., :2]], 2)
            wrong = functional.binary_cross_entropy_with_logits(said, batch.hints[..., :-1], reduction="none")
            losses = losses + wrong[..., :-2].mean(2) + wrong[..., -2:].sum(2) * batch.hints[..., -1]
        if batch.kinds is not None and model.jitter:
            units = torch.cat([torch.stack(controls, 1), torch.stack(commands, 1)], 2).tanh()
            losses = losses + PULL * model.jitter / JITTER * _spread(units, batch.kinds)
        return losses.mean() + losses[:, -1].mean() * (self.head == "accept")

    def accuracy(self, model: nn.Module) -> float:
        """On held-out words, balanced as in training. A softmax is right if its likeliest symbol may come next."""
        wrong = total = 0.0
        for length in self.held_out:
            batch, odds = self._table(length, True)
            rows = torch.from_numpy(odds > 0).to(self.device)
            if not odds.any():
                continue
            with torch.no_grad():
                logits = model.eval()(batch.ids[rows])
            logits = (logits if logits.ndim == 3 else logits[:, None])[..., : self.n_outputs]
            logits = logits[:, -1:] if self.head == "accept" else logits
            answers = batch.answers[rows, -logits.shape[1] :]
            if self.head == "next":
                good = answers.gather(2, logits.argmax(2, keepdim=True))[..., 0] > 0
            else:
                good = ((logits > 0) == (answers > 0)).all(2) if answers.ndim == 3 else logits.argmax(2) == answers
            shares = odds[odds > 0] / odds.sum()
            wrong, total = wrong + float(shares @ ~good.all(1).cpu().numpy()), total + 1
        return max(1 - wrong / max(total, 1), 0.0)

    def _tabulate(self, length: int, held_out: bool) -> tuple[Batch, np.ndarray]:
        source = self.held_out if held_out else self.samples
        samples, language = source[length], cast(Machine, self.language)
        classes = np.array([self.labels.index(label) for label in self.orders[id(source)]])[samples.outputs]

        def tensor(array: np.ndarray) -> Tensor:
            return torch.tensor(array, dtype=torch.float32 if array.ndim == 3 else torch.int64, device=self.device)

        if self.head == "accept":
            answers = classes[:, 1:, None] if self.n_outputs == 1 else classes[:, 1:]
            if not self.hinted or held_out:
                return Batch(tensor(samples.words), tensor(answers)), samples.odds
            following, kinds = continuations(language, samples.words)[:, 1:, :-1], move_kinds(language, samples.words)
            hints = np.dstack([following, stack_actions(language, samples.words)])
            return Batch(*map(tensor, (samples.words, answers, hints, kinds))), samples.odds
        edge = np.full((len(samples.words), 1), self.n_inputs - 1)
        plain = self.head == "next" and not held_out
        answers = np.hstack([samples.words, edge]) if plain else continuations(language, samples.words)
        return Batch(tensor(np.hstack([edge, samples.words])), tensor(answers)), samples.odds * classes[:, -1]


def _spread(units: Tensor, kinds: Tensor) -> Tensor:
    """How far each step's units are from one code for its kind. With that at 0, the limit has few states."""
    members = functional.one_hot(kinds.flatten()).to(units.dtype)
    codes = (members.T @ units.detach().flatten(0, 1)).sign()
    return (units - codes[kinds]).square().mean(2)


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
