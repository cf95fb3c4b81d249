"""Training words for a target: balanced between its outputs, and with near misses."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from extractor.errors import InputError
from extractor.labels import Label, show_output
from extractor.machines.base import Machine
from extractor.machines.finite import FiniteMachine
from extractor.machines.pushdown import PushdownMachine
from extractor.machines.sampling import distinct, random_words
from extractor.networks.architectures import (
    RecurrentAcceptor,
    StackAcceptor,
)
from extractor.targets.predicate import Predicate

POOL = 1500  # walks, whose prefixes are the candidates of every length
BATCH, RATE = 64, 0.02
JITTER = 1.2
PULL = 0.5  # of a stack controller toward one code for each move of the target


@dataclass(frozen=True)
class Samples:
    """Words of one length. `outputs` has a place in the labels after every prefix, and `odds` balances the last."""

    words: np.ndarray
    outputs: np.ndarray
    odds: np.ndarray


def samples_by_length(
    language: Machine | Predicate, longest: int, rng: np.random.Generator
) -> tuple[dict[int, Samples], list[Label]]:
    """Near misses are words of the rarest output with one symbol changed, put in or taken out."""
    n_tokens, labels = len(language.alphabet), {}  # type: ignore[var-annotated]

    def outputs_of(words: np.ndarray) -> np.ndarray:
        places, found = language.along(words)
        used = np.unique(places)
        return np.array([labels.setdefault(found[p], len(labels)) for p in used])[np.searchsorted(used, places)]

    walks = random_words(n_tokens, POOL, longest, rng)
    if isinstance(language, Machine):
        walks = np.concatenate([walks[: POOL // 3], language.sample(POOL, longest, rng)])
    said = outputs_of(walks)
    rare = np.bincount(said[:, 1:].ravel(), minlength=len(labels))
    rarest = np.where(rare > 0, rare, rare.max() + 1).argmin()
    seeds = {n: distinct(walks[said[:, n] == rarest, :n]) for n in range(1, longest + 1)}
    found = {}
    for n in seeds:
        misses = [_edited(seeds[m], n, n_tokens, rng) for m in (n - 1, n, n + 1) if len(seeds.get(m, ()))]
        plain = distinct(np.concatenate([seeds[n], walks[rng.permutation(len(walks))[: POOL // 4], :n]]))
        words = np.concatenate([plain, *misses])
        outputs = outputs_of(words)
        odds = 1 / np.bincount(outputs[:, -1])[outputs[:, -1]]
        found[n] = Samples(words, outputs, odds / odds.sum())
    return found, list(labels)


def _edited(words: np.ndarray, length: int, n_tokens: int, rng: np.random.Generator) -> np.ndarray:
    words = words[rng.integers(len(words), size=POOL // 8)]
    at, positions = rng.integers(length, size=(len(words), 1)), np.arange(length)
    shift = words.shape[1] - length
    edited = np.take_along_axis(words, (positions + shift * (positions >= at)).clip(0, words.shape[1] - 1), 1)
    return distinct(edited if shift > 0 else np.where(positions == at, rng.integers(n_tokens, size=at.shape), edited))


def continuations(acceptor: Machine, words: np.ndarray) -> np.ndarray:
    """(n, length + 1, tokens + 1): after each prefix, which tokens may come next, and whether it may end."""
    live = acceptor.prefixes() if isinstance(acceptor, FiniteMachine) else None
    machine, sinks = live or acceptor, getattr(acceptor, "sinks", ())
    rows: dict[object, list[bool]] = {}
    table = np.zeros((len(words), words.shape[1] + 1, len(acceptor.alphabet) + 1), dtype=bool)
    for word, out in zip(words.tolist(), table):
        config = machine.start
        for t, symbol in enumerate([*word, 0]):
            if config not in rows:
                (following,) = machine.successors([config])
                rows[config] = [bool(machine.output(c) or (not live and c[0] not in sinks)) for c in following]
            out[t, :-1], config = rows[config], machine.advance(config, symbol)
    places, labels = acceptor.along(words)
    table[..., -1] = np.array(labels, dtype=bool)[places]
    return table


def stack_actions(machine: Machine, words: np.ndarray) -> np.ndarray:
    """(n, length, 3): whether the machine pops and pushes at each step, and whether that matters.

    One counter is a stack as deep as its size. Other machines have no actions to show.
    """
    actions = np.zeros((*words.shape, 3), dtype=bool)
    if not isinstance(machine, PushdownMachine) and machine.n_counters != 1:
        return actions
    for word, out in zip(words.tolist(), actions):
        config = machine.start
        for t, symbol in enumerate(word):
            before, config = config, machine.advance(config, symbol)
            old, new = (len(c[1]) if isinstance(machine, PushdownMachine) else abs(c[1][0]) for c in (before, config))
            replaced = new == old and before[1] != config[1]
            out[t] = new < old or replaced, new > old or replaced, config[0] not in getattr(machine, "sinks", ())
    return actions


def move_kinds(machine: Machine, words: np.ndarray) -> np.ndarray:
    """(n, length): a number for each step, the same where the state, the token and the top or sign are."""
    numbers: dict[object, int] = {}
    kinds, sinks = np.zeros(words.shape, dtype=np.int64), getattr(machine, "sinks", ())
    for word, out in zip(words.tolist(), kinds):
        config = machine.start
        for t, symbol in enumerate(word):
            state, memory = (config, ()) if isinstance(machine, FiniteMachine) else config
            top = memory[-1:] if isinstance(machine, PushdownMachine) else tuple(np.sign(memory))
            out[t] = numbers.setdefault(state if state in sinks else (state, top, symbol), len(numbers))
            config = machine.advance(config, symbol)
    return kinds


@dataclass(frozen=True)
class Batch:
    ids: Tensor
    answers: Tensor  # at each position: a class, or a row of flags
    hints: Tensor | None = None  # at each position: the tokens that may come next, and then `stack_actions`
    kinds: Tensor | None = None  # `move_kinds`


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
