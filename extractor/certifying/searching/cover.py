"""A graph of hidden states that the network does reach, such that each step from one ends near another.

"Near" is by a metric of each point's own, which says how much a displacement there grows in the steps that follow.
So the points gather where the network is sensitive. That is where sets must be small, and where faults begin.
"""

import math

import numpy as np
import torch
from torch import Tensor

from extractor.budget import keep_time
from extractor.certifying.checking.claim import ANY_OUTPUT, Claim
from extractor.certifying.searching.groups import best_of_each
from extractor.certifying.searching.sensitivity import jacobians, sensitivity, size_of, swept
from extractor.circuit import Circuit, Role
from extractor.circuit.devices import reproducibly
from extractor.graph.graph import Graph
from extractor.words import Symbols

# These were chosen by trial.
FIRST_TOLERANCE, FIRST_POINTS = 1.0, 100  # of the first graph, which knows no metric yet
GROWTH, REFINED_SHARE = 1.25, 0.1  # the metrics are renewed after such growth; edges for each point are redone at once
CANDIDATES = 3  # the nearest points by a stage's mean metric, of which the nearest by its own is taken
SATURATED_CELL = 4.0  # tanh cannot tell a cell's values apart past this, so they are bounded only by a box
MOST_PASSES = 4000  # that add points. It bounds time along a slow drift, where each adds only one
MOST_SUSPECTS, ROWS_AT_ONCE = 8, 512


class Cover:
    """Point 0 is the start. Edge `point * tokens + symbol` has an image, and the `target` that stands for that."""

    def __init__(self, graph: Graph, claim: Claim, most_points: int, batch: int) -> None:
        self.runner, self.most_points, self.batch = graph.network, most_points, batch
        self.xp, self.n_tokens = self.runner.xp, len(graph.alphabet)
        self.following, self.codes = self.xp.indices(claim.following), self.xp.indices(claim.codes)
        self.cells, self.pools = (self.xp.indices(mask) > 0 for mask in _cells_and_pools(self.runner.circuit))
        self.suspects: list[Symbols] = []  # on which the graph of the network gives another output than the claim
        self.passes = 0
        start, no_rows = self.runner.start(), self.xp.indices([])
        self.points, self.images, self.distance = start[:0], start[:0], start[:0, 0].float()
        self.stage, self.due, self.target, self.parent, self.metric_of = (no_rows,) * 5
        self.metrics = torch.eye(start.shape[1], dtype=torch.float32, device=start.device)[None]
        self.jacobians = self.metrics[:0]
        self._mean_metrics: dict[int, Tensor] = {}  # the Cholesky factor, by stage
        self._add(start, self.xp.indices([0]), self.xp.indices([-1]), self.xp.indices([0]))
        with reproducibly(start.device):
            self._refine(FIRST_TOLERANCE, min(FIRST_POINTS, most_points))
            self._measure()

    def __len__(self) -> int:
        return len(self.points)

    def grow(self) -> bool:
        """Adds points where images are farthest from their targets. False if none is left to add."""
        before = len(self)
        with reproducibly(self.points.device):
            while len(self) < min(GROWTH * before, self.most_points) and self.distance.max() > 0:
                if self.suspects or self.passes > MOST_PASSES:
                    break
                far = self.distance.topk(math.ceil(REFINED_SHARE * before)).values[-1]
                self._refine(0.999 * float(far), min(2 * before, self.most_points))
            self._measure()
        return len(self) > before

    def word_to(self, point: int) -> Symbols:
        parents, symbols = self.parent.tolist(), []
        while point:
            point, symbol = divmod(parents[point], self.n_tokens)
            symbols.append(symbol)
        return tuple(reversed(symbols))

    def loose(self, points: Tensor) -> Tensor:
        """The units that keep or add to their value for ever, which no ellipsoid could hold."""
        return self.pools | (self.cells & (points.abs() > SATURATED_CELL))

    def _refine(self, tolerance: float, most: int) -> None:
        """Until every image is within the tolerance of its target. Past `most` points, any target will do."""
        while not self.suspects:
            keep_time()
            self.passes += 1
            if len(self) > most or self.passes > MOST_PASSES:
                tolerance = torch.finfo(torch.float32).max
            edges = (self.distance > tolerance).nonzero()[:, 0]
            self._move_to_nearest(edges)
            edges = edges[self.distance[edges] > tolerance]
            if not len(edges):
                return
            edges = edges[best_of_each(self.target[edges] * len(self.codes) + self.due[edges], self.distance[edges])]
            inherited = self.metric_of[self.target[edges]]
            self.target[edges], self.distance[edges] = len(self) + self.xp.indices(range(len(edges))), 0
            self._add(self.images[edges], self.due[edges], edges, inherited)

    def _add(self, points: Tensor, stage: Tensor, parent: Tensor, metric_of: Tensor) -> None:
        images, due, first = self.runner.step_all(points).flatten(0, 1), self.following[stage].ravel(), len(self.due)
        self.points, self.stage = torch.cat([self.points, points]), torch.cat([self.stage, stage])
        self.parent, self.metric_of = torch.cat([self.parent, parent]), torch.cat([self.metric_of, metric_of])
        self.images, self.due = torch.cat([self.images, images]), torch.cat([self.due, due])
        self.target = torch.cat([self.target, torch.zeros_like(due)])
        self.distance = torch.cat([self.distance, torch.where(due >= 0, torch.inf, 0).float()])

        scores, codes = self.runner.scores(images), self.codes[due]
        margins = self.runner.framing.head.margins(self.xp, scores, codes.clamp(min=0))
        margins = torch.where(images.float().isfinite().all(1), margins.nan_to_num(-torch.inf), -torch.inf)
        wrong = ((margins < 0) & (codes != ANY_OUTPUT) & (due >= 0)).nonzero()[:, 0]
        for edge in (first + wrong[margins[wrong].argsort(stable=True)][:MOST_SUSPECTS]).tolist():
            self.suspects.append((*self.word_to(edge // self.n_tokens), edge % self.n_tokens))

    def _move_to_nearest(self, edges: Tensor) -> None:
        for stage in self.due[edges].unique().tolist():
            others = 1 + (self.stage[1:] == stage).nonzero()[:, 0]
            if not len(others):
                continue
            points, factor = self._seen(self.points[others]), self._mean_metrics.get(stage, self.metrics[0])
            whitened = (points - points[0]).float() @ factor
            for some in edges[self.due[edges] == stage].split(ROWS_AT_ONCE):
                keep_time()
                rough = torch.cdist((self._seen(self.images[some]) - points[0]).float() @ factor, whitened)
                near = others[rough.topk(min(CANDIDATES, len(others)), largest=False).indices]
                distance, nearest = torch.stack([self._distances(some, column) for column in near.T]).min(0)
                better = distance <= self.distance[some]
                self.target[some[better]] = near.gather(1, nearest[:, None])[better, 0]
                self.distance[some[better]] = distance[better]

    def _measure(self) -> None:
        if self.suspects:
            return
        new = jacobians(self.runner, self.points[len(self.jacobians) // self.n_tokens :], self.batch)
        self.jacobians = torch.cat([self.jacobians, new * (self.due[len(self.jacobians) :] >= 0)[:, None, None]])
        loose = self.loose(self.points)
        self.metrics = swept(self.metrics[self.metric_of], self.jacobians, self.target, loose, self.batch)
        self.metric_of = self.xp.indices(range(len(self)))
        for stage in self.stage.unique().tolist():
            metrics = self.metrics[self.stage == stage]
            mean = (metrics / sensitivity(metrics)[:, None, None] ** 2).mean(0).double()
            self._mean_metrics[stage] = torch.linalg.cholesky(mean + 1e-2 * torch.eye(len(mean)).to(mean)).float()
        for edges in (self.due >= 0).nonzero()[:, 0].split(ROWS_AT_ONCE):
            self.distance[edges] = self._distances(edges, self.target[edges])

    def _distances(self, edges: Tensor, points: Tensor) -> Tensor:
        """A sensitive point counts for more yet, since it also magnifies the error of each step's linear bounds."""
        offsets = self._seen(self.images[edges]) - self._seen(self.points[points])
        metrics = self.metrics[self.metric_of[points]]
        return (size_of(offsets.float(), metrics) * sensitivity(metrics).sqrt()).nan_to_num(1e30, 1e30)

    def _seen(self, states: Tensor) -> Tensor:
        return torch.where(self.cells, states.clamp(-SATURATED_CELL - 1, SATURATED_CELL + 1), states)


def _cells_and_pools(circuit: Circuit) -> tuple[np.ndarray, np.ndarray]:
    return circuit.units_of(circuit.cells), circuit.units_of(circuit.slots_with(Role.POOL))
