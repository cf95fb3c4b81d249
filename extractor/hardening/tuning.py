"""Tunes weights, through the traced graph, until every transition of a machine has one discrete code.

Each step starts from a pool of the network's own hidden states, with several for every transition, so rare
transitions weigh as much as common ones. It reads two symbols with noise before each squash, and asks for
the right output, for a linear probe to read off the state, and for the hidden state to be the rounded
mean of its transition. Once that holds, the limit has a finite set of codes that is closed under the step.
Cells that follow a counter are asked to be that counter plus their code. "Tidy" ones must also stop in a sink,
which makes a proof easier to find; "free" ones are left to the other losses.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from extractor.circuit import Evaluator, Runner
from extractor.circuit.devices import reproducibly
from extractor.circuit.evaluate import Rule
from extractor.circuit.torch_backend import TorchBackend
from extractor.hardening.transitions import TransitionTable
from extractor.learning.cells import slopes
from extractor.limit.discrete_state import with_discrete_state
from extractor.querying.task import Task

# These were chosen by trial, on trained networks.
BATCH, REPLICAS, MOST_STARTS = 256, 4, 64  # states in a step, in the pool for each transition, and more from the start
MARGIN, PULL, EMPTY_WORD_WEIGHT = 2.0, 15.0, 0.1  # asked of outputs; the weights in the loss of the codes and of ε
BETAS, MOST_GRADIENT, FIRST_NOISE = (0.9, 0.99), 1.0, 0.3  # for Adam; the last is a share of the recipe's noise
CHECK_EVERY, RESEED_EVERY = 20, 5  # steps between checks of the limit, and between fresh states for the pool
RANGE_WORDS, RANGE_LENGTH, CELL_GROWTH = 64, 12, 1.5  # a unit of the limit that grows so much on such words is a cell
TUNED_SLOPE, TUNED_FIT = 0.4, 0.8  # the least of a cell that is made to follow a counter. See `slopes`
PROBE_LOGIT, PROBE_RIDGE, PROBE_RANGE = 5, 0.3, 1.5  # the probe starts as a ridge regression, on units cut to ±1.5
SATURATING = 100.0  # times a sign: where every squash has reached its limit in float32


@dataclass(frozen=True)
class Recipe:
    steps: int
    ramp: int  # steps over which the noise and the pull reach full strength
    rate: float
    noise: float
    unrolled: int = 2
    cells: Literal["tidy", "counting", "free"] = "tidy"  # what is asked of the cells when the machine counts


class Tuner:
    """`soft` runs the weights with noise, and `hard` runs their limit. An edge is one transition of the table."""

    def __init__(self, task: Task, table: TransitionTable, recipe: Recipe, seed: int) -> None:
        self.task, self.table, self.recipe = task, table, recipe
        graph = task.network.graph
        self.circuit = with_discrete_state(graph.circuit)
        self.xp = TorchBackend(graph.device, torch.float32)
        self.random = torch.Generator(graph.device).manual_seed(seed)
        self.weights = {
            name: weight.detach().to(graph.device, torch.float32, copy=True).requires_grad_()
            for name, weight in task.network.module.named_parameters()
        }
        self.noise = 0.0
        targets, kinds = self._number_edges()
        with reproducibly(graph.device):
            self.soft = Runner(Evaluator(self.circuit, self.xp, self._noisy, self.weights), graph.framing)
            self.hard = Runner(Evaluator(self.circuit, self.xp, self._saturated, self.weights), graph.framing)
            self.pool = self.soft.after(self.words)[:, None].repeat(1, REPLICAS, 1)
            self._choose_counting_cells(targets, kinds, self._choose_ranges())
            self.probe = self._first_probe()

    def train(self) -> Iterator[int]:
        """Yields the number of steps taken, at each point where `hard` is worth checking."""
        recipe = self.recipe
        optimizer = torch.optim.Adam([*self.weights.values(), self.probe], recipe.rate, betas=BETAS, fused=True)
        for step in range(recipe.steps + 1):
            self.task.budget.tick(f"hardening: step {step:,} of at most {recipe.steps:,}")
            if step % CHECK_EVERY == 0:
                with reproducibly(self.xp.device):
                    self.hard.evaluator.bind(self.weights)
                yield step
            with reproducibly(self.xp.device):
                self._step(step, optimizer)

    def _step(self, step: int, optimizer: torch.optim.Optimizer) -> None:
        strength = min(1, step / self.recipe.ramp)
        with torch.enable_grad():
            self.noise = self.recipe.noise * min(1, FIRST_NOISE + strength)
            self.soft.evaluator.bind(self.weights)
            optimizer.zero_grad()
            self._loss(strength).backward()
        torch.nn.utils.clip_grad_norm_(self.weights.values(), MOST_GRADIENT)
        optimizer.step()
        if step % RESEED_EVERY == 0:  # a state that has gone wrong would otherwise stay in the pool for good
            self.noise = 0
            self.soft.evaluator.bind(self.weights)
            self.pool[:, step // RESEED_EVERY % REPLICAS] = self.soft.after(self.words)

    def _loss(self, strength: float) -> Tensor:
        n_starts = min(2 * self.task.n_tokens, MOST_STARTS)
        edges = torch.multinomial(self.odds, BATCH, replacement=True, generator=self.random)
        states = torch.cat([self.pool[edges, self._draw(REPLICAS, BATCH)], self.soft.start(n_starts)])
        configs = functional.pad(self.targets[edges], (0, n_starts))
        visited, taken = [], []
        for _ in range(self.recipe.unrolled):
            symbols = self._draw(self.task.n_tokens, len(configs))
            inside = _places(self.edges[configs, symbols] >= 0)
            edges = self.edges[configs, symbols][inside]
            states, configs = self.soft.step(states[inside], symbols[inside]), self.targets[edges]
            visited.append(states)
            taken.append(edges)
        states, edges = torch.cat(visited), torch.cat(taken)

        margins = self.task.head.margins(self.xp, self.soft.scores(states), self.codes[edges])
        guesses = self._features(states) @ self.probe
        loss = functional.softplus(MARGIN - margins).mean() + functional.cross_entropy(guesses, self.groups[edges])
        if self.task.min_length == 0:
            scores = self.soft.scores(self.soft.start())
            first = self.task.head.margins(self.xp, scores, self.xp.indices(self.table.codes[:1]))
            loss = loss + EMPTY_WORD_WEIGHT * functional.softplus(MARGIN - first).mean()
        with torch.no_grad():
            goals = self._goals(states, edges, strength)
            good = _places((guesses.argmax(1) == self.groups[edges]) & (margins > 0))
            self._refill(edges[good], states[good])
        pull = functional.smooth_l1_loss(states, goals, reduction="none") * self.pulled[edges]
        return loss + PULL * strength * pull.mean()

    def _goals(self, states: Tensor, edges: Tensor, strength: float) -> Tensor:
        kinds, counted = self.kinds[edges], self.counted[edges]
        members = functional.one_hot(kinds, len(self.counting)).float()
        means = members.T @ (states - counted) / members.sum(0).clamp(min=1)[:, None]
        means = torch.where(self.counting, means, means.clamp(self.low, self.high))
        nearer_end = torch.where(2 * means > self.low + self.high, self.high, self.low)
        codes = torch.where(self.two_valued, nearer_end, means.round())
        return means.lerp(codes, strength)[kinds] + counted

    def _refill(self, edges: Tensor, states: Tensor) -> None:
        """Where rows compete for a place the last one wins, whatever the device."""
        places = edges * REPLICAS + self._draw(REPLICAS, len(edges))
        order = places.argsort(stable=True)
        last = order[functional.pad(places[order].diff() != 0, (0, 1), value=True)[: len(order)]]
        self.pool.view(-1, self.pool.shape[2])[places[last]] = states[last]

    def _number_edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Gives each edge's target and kind. Edges of one kind have one token and the same groups, and share a code."""
        table, indices = self.table, self.xp.indices
        sources, symbols = np.nonzero(table.following >= 0)
        targets = table.following[sources, symbols]
        signatures = [table.groups[sources], symbols, table.groups[targets]]
        kinds = np.unique(signatures, axis=1, return_inverse=True)[1].ravel()
        edges = np.full(table.following.shape, -1)
        edges[sources, symbols] = np.arange(len(sources))
        self.edges, self.targets, self.kinds = indices(edges), indices(targets), indices(kinds)
        self.codes, self.groups = indices(table.codes[targets]), indices(table.groups[targets])
        self.words = [(*table.words[q], a) for q, a in zip(sources.tolist(), symbols.tolist())]
        self.odds = self.xp.floats(1 / np.sqrt(np.bincount(kinds)[kinds]))
        return targets, kinds

    def _choose_ranges(self) -> np.ndarray:
        """Sets the two values that each unit may take. Gives 1 for each unit that is a cell, and takes any integer."""
        words = self.task.rng("codes").integers(self.task.n_tokens, size=(RANGE_WORDS, RANGE_LENGTH))
        states = self.hard.states_along(words)
        low, high, is_cell = np.zeros((3, states.shape[2]))
        for slot in self.circuit.slots:
            span = self.circuit.spans[slot.node]
            start, seen = states[0, 0, span], states[:, 1:, span]
            is_cell[span] = np.abs(seen).max() > np.abs(start).max() + CELL_GROWTH
            if self.circuit.nodes[slot.next].saturated and seen.max() > seen.min():
                low[span], high[span] = seen.min(), seen.max()
            else:
                low[span], high[span] = (-1 if seen.min() < 0 else 0), 1
        self.low, self.high = self.xp.floats(low), self.xp.floats(high)
        self.two_valued = self.xp.floats(is_cell) == 0
        return is_cell

    def _choose_counting_cells(self, targets: np.ndarray, kinds: np.ndarray, is_cell: np.ndarray) -> None:
        """Sets which cells are to follow the counters, and which units are `pulled` toward a code on each edge."""
        states = self.xp.to_numpy(self.pool[:, 0])
        live, counters = self.table.live[targets], self.table.counters[targets]
        follows = np.zeros((counters.shape[1], states.shape[1]))
        if counters.size and live.any():
            fitted, fit = slopes(states[live], counters[live], kinds[live])
            follows = np.sign(fitted) * (np.abs(fitted) > TUNED_SLOPE) * (fit > TUNED_FIT) * is_cell
        self.counted = self.xp.floats(counters @ follows * live[:, None])
        self.counting = self.xp.floats(np.outer(np.bincount(kinds, live) > 0, follows.any(0))) > 0
        free = np.outer(~live, follows.any(0)) & (self.recipe.cells == "counting")
        free |= (is_cell > 0) & (self.recipe.cells == "free")
        self.pulled = self.xp.floats(~free)

    def _first_probe(self) -> Tensor:
        x = self._features(self.pool[:, 0])
        y = PROBE_LOGIT * functional.one_hot(self.groups, int(self.table.groups.max()) + 1).float()
        ridge = PROBE_RIDGE * torch.eye(x.shape[1], dtype=x.dtype, device=x.device)
        return torch.linalg.solve(x.T @ x + ridge, x.T @ y).contiguous().requires_grad_()

    def _features(self, states: Tensor) -> Tensor:
        return functional.pad(states.clamp(-PROBE_RANGE, PROBE_RANGE), (0, 1), value=1)

    def _draw(self, choices: int, count: int) -> Tensor:
        return torch.randint(choices, (count,), generator=self.random, device=self.xp.device)

    def _noisy(self, index: int, rule: Rule, x: Tensor) -> Tensor:
        if not self.noise:
            return rule(x)
        spread = self.noise * (2 if self.circuit.nodes[index].name == "sigmoid" else 1)  # σ(2x) is as steep as tanh x
        return rule(x + spread * torch.randn(x.shape, generator=self.random, dtype=x.dtype, device=x.device))

    def _saturated(self, index: int, rule: Rule, x: Tensor) -> Tensor:
        softmax = self.circuit.nodes[index].op == "softmax"
        return rule(SATURATING * (x - x.amax(-1, keepdim=True) if softmax else x).sign())


def _places(mask: Tensor) -> Tensor:
    """Each use of a mask as an index would wait for the GPU, and this waits once."""
    return mask.nonzero()[:, 0]
