"""Tunes weights, through the traced graph, until every transition of a machine has one discrete code.

Each step starts from a pool of the network's own hidden states, with several for every transition, so rare
transitions weigh as much as common ones. It reads two symbols with noise before each squash, and asks for
the right output, for a linear probe to read off the state, and for the hidden state to be the rounded
mean of its transition. Once that holds, the limit has a finite set of codes that is closed under the step.
Cells that follow a counter are asked to be that counter plus their code. "Tidy" ones must also stop in a sink,
which makes a proof easier to find; "free" ones are left to the other losses.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from extractor.circuit.evaluate import Evaluator, Rule
from extractor.circuit.runner import Runner
from extractor.circuit.torch_backend import TorchBackend
from extractor.hardening.transitions import Lesson
from extractor.learning.cells import slopes
from extractor.limit.discrete_state import with_discrete_state
from extractor.querying.task import Task

BATCH, REPLICAS = 256, 4
PULL, MARGIN = 15.0, 2.0
CHECK_EVERY, RESEED_EVERY = 20, 5
SHARP = 100.0  # times a sign: where every squash has reached its limit in float32


@dataclass(frozen=True)
class Recipe:
    steps: int
    ramp: int  # steps over which the noise and the pull reach full strength
    rate: float
    noise: float
    unrolled: int = 2
    cells: Literal["tidy", "counting", "free"] = "tidy"  # what is asked of the cells when the machine counts


class Tuner:
    def __init__(self, task: Task, lesson: Lesson, recipe: Recipe, seed: int) -> None:
        graph = task.network.graph
        self.task, self.lesson, self.recipe, self.head = task, lesson, recipe, graph.framing.head
        self.circuit, self.xp = with_discrete_state(graph.circuit), TorchBackend(graph.device, torch.float32)
        self.random = torch.Generator(graph.device).manual_seed(seed)
        self.weights = {
            name: weight.detach().to(graph.device, torch.float32, copy=True).requires_grad_()
            for name, weight in task.network.module.named_parameters()
        }
        self.noise = 0.0
        self.soft = Runner(Evaluator(self.circuit, self.xp, self._noisy, self.weights), graph.framing)
        self.hard = Runner(Evaluator(self.circuit, self.xp, self._sharp, self.weights), graph.framing)

        sources, symbols = np.nonzero(lesson.table >= 0)
        targets = lesson.table[sources, symbols]
        self.words = [(*lesson.words[q], a) for q, a in zip(sources.tolist(), symbols.tolist())]
        kinds = np.unique([lesson.groups[sources], symbols, lesson.groups[targets]], axis=1, return_inverse=True)[
            1
        ].ravel()
        edges = np.full(lesson.table.shape, -1)
        edges[sources, symbols] = np.arange(len(sources))
        self.edges, self.targets, self.kinds = map(self.xp.indices, (edges, targets, kinds))
        self.codes, self.groups = (
            self.xp.indices(lesson.codes[targets]),
            self.xp.indices(lesson.groups[targets]),
        )
        self.odds = self.xp.floats(1 / np.sqrt(np.bincount(kinds)[kinds]))
        self.pool = self.soft.after(self.words)[:, None].repeat(1, REPLICAS, 1)
        self._choose_codes(targets, kinds)
        self.probe = self._first_probe()

    def train(self) -> Iterator[int]:
        """Yields the number of steps taken, at each point where `hard` is worth checking."""
        recipe, trained = self.recipe, [*self.weights.values(), self.probe]
        optimizer = torch.optim.Adam(trained, recipe.rate, betas=(0.9, 0.99), fused=True)
        for step in range(recipe.steps + 1):
            self.task.budget.tick(f"hardening: step {step:,} of at most {recipe.steps:,}")
            if step % CHECK_EVERY == 0:
                self.hard.evaluator.bind(self.weights)
                yield step
            strength = min(1, step / recipe.ramp)
            with torch.enable_grad():
                self.noise = recipe.noise * min(1, 0.3 + strength)
                self.soft.evaluator.bind(self.weights)
                optimizer.zero_grad()
                self._loss(strength).backward()
            torch.nn.utils.clip_grad_norm_(trained[:-1], 1.0)
            optimizer.step()
            if step % RESEED_EVERY == 0:  # a state that has gone wrong would otherwise stay in the pool for good
                self.noise = 0
                self.soft.evaluator.bind(self.weights)
                self.pool[:, step // RESEED_EVERY % REPLICAS] = self.soft.after(self.words)

    def _loss(self, strength: float) -> Tensor:
        n_starts = min(2 * self.task.n_tokens, BATCH // 4)
        edges = torch.multinomial(self.odds, BATCH, replacement=True, generator=self.random)
        states = torch.cat([self.pool[edges, self._draw(REPLICAS, BATCH)], self.soft.start(n_starts)])
        configs = functional.pad(self.targets[edges], (0, n_starts))
        visited, taken = [], []
        for _ in range(self.recipe.unrolled):
            symbols = self._draw(self.task.n_tokens, len(configs))
            inside = self.edges[configs, symbols] >= 0
            edges = self.edges[configs, symbols][inside]
            states, configs = self.soft.step(states[inside], symbols[inside]), self.targets[edges]
            visited.append(states)
            taken.append(edges)
        states, edges = torch.cat(visited), torch.cat(taken)

        margins = self.head.margins(self.xp, self.soft.scores(states), self.codes[edges])
        guesses = self._features(states) @ self.probe
        loss = functional.softplus(MARGIN - margins).mean() + functional.cross_entropy(guesses, self.groups[edges])
        if self.task.min_length == 0:
            first = self.head.margins(
                self.xp, self.soft.scores(self.soft.start()), self.xp.indices(self.lesson.codes[:1])
            )
            loss = loss + 0.1 * functional.softplus(MARGIN - first).mean()
        with torch.no_grad():
            goals = self._goals(states, edges, strength)
            good = (guesses.argmax(1) == self.groups[edges]) & (margins > 0)
            self._refill(edges[good], states[good])
        pull = functional.smooth_l1_loss(states, goals, reduction="none") * self.pulled[edges]
        return loss + PULL * strength * pull.mean()

    def _goals(self, states: Tensor, edges: Tensor, strength: float) -> Tensor:
        kinds, counted = self.kinds[edges], self.counted[edges]
        members = functional.one_hot(kinds, len(self.counting)).float()
        means = members.T @ (states - counted) / members.sum(0).clamp(min=1)[:, None]
        means = torch.where(self.counting, means, means.clamp(self.low, self.high))
        codes = torch.where(
            self.two_valued, torch.where(2 * means > self.low + self.high, self.high, self.low), means.round()
        )
        return means.lerp(codes, strength)[kinds] + counted

    def _refill(self, edges: Tensor, states: Tensor) -> None:
        """Where rows compete for a place the last one wins, whatever the device."""
        places = edges * REPLICAS + self._draw(REPLICAS, len(edges))
        order = places.argsort(stable=True)
        last = order[functional.pad(places[order].diff() != 0, (0, 1), value=True)[: len(order)]]
        self.pool.view(-1, self.pool.shape[2])[places[last]] = states[last]

    def _choose_codes(self, targets: np.ndarray, kinds: np.ndarray) -> None:
        """Which values each unit may take, and which units are to follow the counters."""
        lesson, states = self.lesson, self.xp.to_numpy(self.pool[:, 0])
        words = self.task.rng("codes").integers(self.task.n_tokens, size=(64, 12))
        seen = self.hard.along(words, lambda states: states)[:, 1:].reshape(-1, states.shape[1])
        low, high, adds = np.zeros((3, states.shape[1]))
        for slot in self.circuit.slots:
            span = self.circuit.spans[slot.node]
            adds[span] = np.abs(seen[:, span]).max() > np.abs(self.xp.to_numpy(self.hard.start())[0, span]).max() + 1.5
            squashed = self.circuit.nodes[slot.next].saturated and seen[:, span].max() > seen[:, span].min()
            low[span], high[span] = (
                (seen[:, span].min(), seen[:, span].max()) if squashed else (-1.0 * (seen[:, span].min() < 0), 1)
            )
        live, counters = lesson.live[targets], lesson.counters[targets]
        follows = np.zeros((counters.shape[1], states.shape[1]))
        if counters.size and live.any():
            fitted, fit = slopes(states[live], counters[live], kinds[live])
            follows = np.sign(fitted) * (np.abs(fitted) > 0.4) * (fit > 0.8) * adds
        self.low, self.high, self.counted = map(self.xp.floats, (low, high, counters @ follows * live[:, None]))
        free = np.outer(~live, follows.any(0)) & (self.recipe.cells == "counting")
        free |= (adds > 0) & (self.recipe.cells == "free")
        self.pulled = self.xp.floats(~free)
        live_kinds = np.bincount(kinds, live) > 0
        self.two_valued, self.counting = (
            self.xp.floats(adds) == 0,
            self.xp.floats(np.outer(live_kinds, follows.any(0))) > 0,
        )

    def _first_probe(self) -> Tensor:
        x, y = (
            self._features(self.pool[:, 0]),
            5 * functional.one_hot(self.groups, int(self.lesson.groups.max()) + 1).float(),
        )
        return (
            torch.linalg.solve(x.T @ x + 0.3 * torch.eye(x.shape[1], dtype=x.dtype, device=x.device), x.T @ y)
            .contiguous()
            .requires_grad_()
        )

    def _features(self, states: Tensor) -> Tensor:
        return functional.pad(states.clamp(-1.5, 1.5), (0, 1), value=1)

    def _draw(self, choices: int, count: int) -> Tensor:
        return torch.randint(choices, (count,), generator=self.random, device=self.xp.device)

    def _noisy(self, index: int, rule: Rule, x: Tensor) -> Tensor:
        if not self.noise:
            return rule(x)
        spread = self.noise * (2 if self.circuit.nodes[index].name == "sigmoid" else 1)
        return rule(x + spread * torch.randn(x.shape, generator=self.random, dtype=x.dtype, device=x.device))

    def _sharp(self, index: int, rule: Rule, x: Tensor) -> Tensor:
        softmax = self.circuit.nodes[index].op == "softmax"
        return rule(SHARP * (x - x.amax(-1, keepdim=True) if softmax else x).sign())
