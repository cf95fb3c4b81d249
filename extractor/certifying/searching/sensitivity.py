"""How much a small displacement of a hidden state counts, summed over the steps that follow it.

That is a metric M for each point: a displacement d has the size √(d M d).
"""

import math

import torch
from torch import Tensor

from extractor.budget import keep_time
from extractor.circuit import Runner

# These were chosen by trial.
SWEEPS, PARTS = 8, 32  # passes over the graph at each renewal; a pass takes the points in so many parts, the last first
MOST_SENSITIVITY = 1e3  # on a cycle that expands, there is no bound
LOOSE_WEIGHT = 1e-3  # of a unit that only a box binds
NUDGE = 1e-6
TINY = 1e-12


def size_of(displacements: Tensor, metrics: Tensor) -> Tensor:
    return ((displacements[:, None] @ metrics)[:, 0] * displacements).sum(1).abs().sqrt()


def sensitivity(metrics: Tensor) -> Tensor:
    """1 where the next step forgets a displacement, and about 1 / (1 - λ) where each step keeps a share λ of it."""
    return metrics.diagonal(dim1=-2, dim2=-1).mean(-1).abs().sqrt()


def jacobians(runner: Runner, points: Tensor, at_once: int) -> Tensor:
    """(edges, units, units): row i is how the image moves with unit i."""
    units = points.shape[1]
    nudges = NUDGE * torch.eye(units).to(points)
    found = []
    for some in points.split(at_once):
        moved = runner.step_all((some[:, None] + nudges).flatten(0, 1)).unflatten(0, (len(some), units))
        found.append(((moved - runner.step_all(some)[:, None]) / NUDGE).transpose(1, 2).flatten(0, 1).float())
    return torch.cat(found).nan_to_num(0).clamp(-MOST_SENSITIVITY, MOST_SENSITIVITY)


def swept(metrics: Tensor, jacobians: Tensor, targets: Tensor, loose: Tensor, at_once: int) -> Tensor:
    """The metrics after some more passes. Each becomes its own step's, plus that of its worst successors."""
    count, units = loose.shape
    jacobians, targets = jacobians.view(count, -1, units, units), targets.view(count, -1)
    own = torch.diag_embed(torch.where(loose, LOOSE_WEIGHT, 1).float())
    parts = torch.arange(count, device=loose.device).flip(0).split(min(max(math.ceil(count / PARTS), 32), at_once))
    for rows in parts * SWEEPS:
        keep_time()
        later = jacobians[rows] @ metrics[targets[rows]] @ jacobians[rows].mT
        sizes = sensitivity(later) + TINY
        weights = (sizes / sizes.amax(1, keepdim=True)) ** 4  # a soft maximum over the tokens
        later = (later * (weights / weights.sum(1, keepdim=True))[..., None, None]).sum(1)
        # Sizes add up, and not their squares: this is the least metric above the sum of the two norms.
        size = sensitivity(later)[:, None, None] + TINY
        metrics[rows] = (size + 1).clamp(max=MOST_SENSITIVITY) ** 2 / (size + 1) * (later / size + own[rows])
    return metrics
