"""Trains weights until the hidden state settles at one code for each transition of a machine, whatever came before.

Each step starts from codes with noise added, reads a few symbols, and asks for the right outputs and the right codes.
The codes are learned too. They begin as the network's own mean states, and those of different states are kept apart,
or the easiest way to settle would be to forget. A gate that keeps a unit's old value is asked to let go of it: a kept
value leaks, so only one that is written afresh at each step can be proved to last.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from extractor.certifying.checking.claim import ANY_OUTPUT, Claim
from extractor.certifying.checking.images import blends
from extractor.circuit import Circuit, Evaluator, Runner
from extractor.circuit.devices import reproducibly
from extractor.circuit.evaluate import Rule
from extractor.circuit.torch_backend import TorchBackend
from extractor.machines.crawl import NOWHERE, Crawl
from extractor.querying.task import Task

# These were chosen by trial, on trained networks.
BATCH, STARTS = 128, 8  # words in a step, and those of them that begin at the network's own start
MARGIN, SEPARATION_WEIGHT = 2.0, 3.0  # asked of outputs; the weight in the loss of codes that are too near
BETAS, MOST_GRADIENT = (0.9, 0.99), 1.0  # for Adam
RAMP = 300  # steps over which the noise, and the letting go, reach full strength
WALKS, WALK_LENGTH = 32, 6  # from each state, over which the first codes are means
FAR = 1e9


@dataclass(frozen=True)
class Course:
    steps: int
    rate: float  # it falls to 0 over the second half
    unrolled: int
    separation: float  # asked of the codes of different states, as a multiple of the network's own
    state_noise: float
    unit_noise: float  # before each squash or ReLU
    letting_go: float  # the weight in the loss of the gates that keep


class Settler:
    def __init__(self, task: Task, claim: Claim, seed: int) -> None:
        graph = task.network.graph
        self.task, self.xp = task, TorchBackend(graph.device, torch.float32)
        self.random = torch.Generator(graph.device).manual_seed(seed)
        self.weights = {
            name: weight.detach().to(graph.device, torch.float32, copy=True).requires_grad_()
            for name, weight in task.network.module.named_parameters()
        }
        self.steps, self.noise = 0, 0.0
        self.keeping, self.kept = _keeping_gates(graph.circuit), list[Tensor]()
        nodes = (replace(node, saturated=node.saturated or node.name == "relu") for node in graph.circuit.nodes)
        circuit = replace(graph.circuit, nodes=tuple(nodes))

        # An edge is a stage with a token that it allows.
        sources, symbols = np.nonzero(claim.following != NOWHERE)
        targets = claim.following[sources, symbols]
        edges = np.full(claim.following.shape, NOWHERE)
        edges[sources, symbols] = np.arange(len(sources))
        self.edges, self.targets = self.xp.indices(edges), self.xp.indices(targets)
        self.outputs, self.states = self.xp.indices(claim.codes[targets]), self.xp.indices(claim.states[targets])
        self.first_output = int(claim.codes[0])
        with reproducibly(graph.device):
            self.runner = Runner(Evaluator(circuit, self.xp, self._noisy, self.weights), graph.framing)
            means = self._mean_states(claim, list(zip(sources.tolist(), symbols.tolist())))
            self.codes = means.detach().requires_grad_()
            separation = float(self._separations(self._draw(len(targets), BATCH)).detach().median())
        self.own_separation = separation if separation < FAR else 0
        self.optimizer = torch.optim.Adam([*self.weights.values(), self.codes], betas=BETAS, fused=True)

    def train(self, course: Course) -> None:
        for step in range(course.steps):
            self.steps += 1
            self.task.budget.tick(f"repairing: step {self.steps:,}")
            self.optimizer.param_groups[0]["lr"] = course.rate * min(1, 2 * (1 - step / course.steps))
            with torch.enable_grad(), reproducibly(self.xp.device):
                self.optimizer.zero_grad()
                self._loss(course, min(1, self.steps / RAMP)).backward()
            torch.nn.utils.clip_grad_norm_(self.weights.values(), MOST_GRADIENT)
            self.optimizer.step()

    def _loss(self, course: Course, strength: float) -> Tensor:
        self.runner.evaluator.bind(self.weights)
        self.kept, self.noise = [], strength * course.unit_noise
        first = self._draw(len(self.codes), BATCH - STARTS)
        codes = self.codes[first]
        # A ReLU that is off is exactly 0, and is not disturbed.
        codes = codes + strength * course.state_noise * self._normal(codes) * codes.detach().abs().clamp(max=1)
        starts = self.runner.start(STARTS)
        states, edges = self._walk(
            torch.cat([codes, starts]), functional.pad(self.targets[first], (0, STARTS)), course.unrolled
        )

        self.noise = 0
        loss = _root_mean_square(states - self.codes[edges]) * states.shape[1] ** 0.5
        loss = loss + self._output_loss(states, self.outputs[edges])
        if self.first_output != ANY_OUTPUT:
            loss = loss + self._output_loss(starts[:1], self.xp.indices([self.first_output])) / STARTS
        crowding = (course.separation * self.own_separation - self._separations(first)).relu()
        loss = loss + SEPARATION_WEIGHT * crowding.mean()
        return loss + strength * course.letting_go * torch.stack(self.kept).mean() if self.kept else loss

    def _output_loss(self, states: Tensor, outputs: Tensor) -> Tensor:
        margins = self.task.head.margins(self.xp, self.runner.scores(states), outputs.clamp(min=0))
        return (functional.softplus(MARGIN - margins) * (outputs != ANY_OUTPUT)).mean()

    def _walk(self, states: Tensor, stages: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """The states along random words, each with the edge that led to it."""
        visited, taken = [], []
        for _ in range(length):
            allowed = self.edges[stages] != NOWHERE
            going = allowed.any(1).nonzero()[:, 0]  # as a mask, each use of it would wait for the GPU
            symbols = torch.multinomial(allowed[going].float(), 1, generator=self.random)[:, 0]
            edges = self.edges[stages[going], symbols]
            states, stages = self.runner.step(states[going], symbols), self.targets[edges]
            visited.append(states)
            taken.append(edges)
        return torch.cat(visited), torch.cat(taken)

    def _mean_states(self, claim: Claim, edges: list[tuple[int, int]]) -> Tensor:
        search = Crawl([0], lambda stages: np.maximum(claim.following[list(stages)], 0).tolist())
        search.finish()
        access = dict(zip(search.nodes, search.paths()))
        nearest = self.runner.after([(*access[stage], symbol) for stage, symbol in edges])
        some = self._draw(len(edges), WALKS * len(access))
        states, taken = self._walk(nearest[some], self.targets[some], WALK_LENGTH)
        members = functional.one_hot(taken, len(edges)).to(states)
        return (members.T @ states + nearest) / (members.sum(0)[:, None] + 1)

    def _separations(self, edges: Tensor) -> Tensor:
        """From each of their codes to the nearest code of another state. FAR where the machine has only one."""
        gaps = torch.cdist(self.codes[edges], self.codes)
        return gaps.masked_fill(self.states[edges, None] == self.states, FAR).amin(1)

    def _noisy(self, index: int, rule: Rule, x: Tensor) -> Tensor:
        if index in self.keeping:  # -log(1 - the share that is kept), which still has a slope where the gate is shut
            self.kept.append(_root_mean_square(functional.softplus(self.keeping[index] * x)))
        return rule(x + self.noise * self._normal(x)) if self.noise else rule(x)

    def _draw(self, choices: int, count: int) -> Tensor:
        return torch.randint(choices, (count,), generator=self.random, device=self.xp.device)

    def _normal(self, like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=self.random, dtype=like.dtype, device=like.device)


def _root_mean_square(x: Tensor) -> Tensor:
    """A proof goes by the worst unit on the worst transition, which a plain mean would neglect."""
    return (x.square().mean() + 1e-6).sqrt()


def _keeping_gates(circuit: Circuit) -> dict[int, int]:
    """The sigmoids that pass a slot on to its own next value: 1 for one that keeps when open, -1 when shut."""
    nodes, mixed = circuit.nodes, dict(blends(circuit))
    gates = {}
    for slot in circuit.slots:
        if slot.next in mixed:
            z, a, b = mixed[slot.next]
            if slot.node in (a, b):
                gates[z] = 1 if slot.node == a else -1
        elif nodes[slot.next].op == "add":
            products = (nodes[term].args for term in nodes[slot.next].args if nodes[term].op == "mul")
            gates |= {factor: 1 for factors in products if slot.node in factors for factor in factors}
    return {index: sign for index, sign in gates.items() if nodes[index].name == "sigmoid"}
