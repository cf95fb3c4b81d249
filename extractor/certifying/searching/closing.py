"""Grows a set around each point of a cover, until every token takes every set into its target."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from extractor.budget import keep_time
from extractor.certifying.checking.claim import ANY_OUTPUT
from extractor.certifying.checking.forms import Form
from extractor.certifying.checking.images import Images, chosen
from extractor.certifying.checking.sets import Sets, enclosing, holds
from extractor.certifying.searching.cover import SATURATED_CELL, Cover
from extractor.certifying.searching.groups import best_of_each, reduced
from extractor.certifying.searching.sensitivity import sensitivity, size_of
from extractor.circuit.circuit import closure

# These were chosen by trial.
CENTRING_STEPS = 12
# A set grows by a little more than it must, or it would never be done. The share is smaller where it is sensitive.
ELLIPSOID_ROOM, BOX_ROOM, CELL_ROOM = 0.15, 0.03, 0.25
STEPPED_SHARE, LEAST_STEPPED = 0.12, 32  # of the sets that have grown, those that grew most are stepped next
LEAST_AXIS, TINY = 1e-5, 1e-9
ROUNDING_ROOM = 1e-3  # an image must fit by this share, so that it still does when its set is saved in float32


@dataclass(frozen=True)
class Failure:
    point: int  # whose set went wrong
    in_doubt: bool  # its output is; otherwise it was still growing at the end
    cycle: list[int]  # of edges, on which the sets before it fed themselves. It may be empty


class Closing:
    """The sets are numbered as the points are. Those that no edge leads to any longer take no part."""

    def __init__(self, cover: Cover, images: Images, batch: int) -> None:
        self.cover, self.images, self.batch = cover, images, batch
        following = torch.where(cover.due >= 0, cover.target, -1).view(len(cover), -1)
        rows = following.tolist()
        self.used = cover.xp.indices(sorted(closure([0], lambda point: rows[point] if point >= 0 else ()) - {-1}))
        centre = self._centres(following).float()
        count, units = centre.shape
        self.eye = torch.eye(units).to(cover.points)
        axes = (LEAST_AXIS * self.eye).float().repeat(count, 1, 1)
        shares = centre.new_ones(count, cover.n_tokens, units + 2)
        loose = cover.loose(centre)
        loose[0] = True
        self.sets = Sets(cover.stage, centre.clone(), centre.clone(), centre, axes, loose, following, shares)
        self.sensitivity = sensitivity(cover.metrics).double()
        self.growth = cover.xp.floats(np.zeros(count))  # since each set was last stepped
        self.growth[self.used] = 1
        self.stepped = 0  # sets, in the last round
        self.largest, self.cause = torch.zeros_like(self.growth), torch.zeros_like(cover.stage)  # of the images in it
        self._grow_boxes(chosen(images.start(), loose[:1, :1]), self.used[:1])

    def advance(self) -> Sets | Failure | None:
        """One round: the sets that have grown most are stepped, and their targets grow. None if that is not the end."""
        waiting = int((self.growth > 0).sum())
        if not waiting:
            return self._without_unused()
        self.stepped = min(max(int(STEPPED_SHARE * waiting), LEAST_STEPPED), waiting)
        urgent = (self.growth * self.sensitivity).argsort(descending=True, stable=True)[: self.stepped]
        for rows in urgent.sort().values.split(self.batch):
            keep_time()
            if (doubted := self._step(rows)) is not None:
                return self._failure(doubted, True)
        return None

    def unfinished(self) -> Failure:
        return self._failure(int((self.growth * self.sensitivity).argmax()), False)

    def _centres(self, following: Tensor) -> Tensor:
        """Each point moves to the middle of the images that it stands for."""
        centres, going = self.cover.points, following[self.used] >= 0
        targets = following[self.used][going]
        for _ in range(CENTRING_STEPS):
            images = self.cover.runner.step_all(centres[self.used])[going]
            centres = sum(reduced(centres, targets, images, how, False) for how in ("amin", "amax")) / 2
        return centres

    def _step(self, rows: Tensor) -> int | None:
        """Grows their targets, unless one of them leaves its output in doubt."""
        sets, cover = self.sets, self.cover
        self.growth[rows] = 0
        states, codes = sets.form(rows), cover.codes[sets.stage[rows]]
        doubted = ~self.images.decides(states, codes) & (codes != ANY_OUTPUT)
        if doubted.any():
            return int(rows[doubted][0])
        going = sets.following[rows] >= 0
        image, targets = chosen(self.images.step(states), going), sets.following[rows][going]
        places, symbols = going.nonzero().T
        edges = rows[places] * cover.n_tokens + symbols
        unbounded = ~(image.slack + image.low + image.high).isfinite().all(1)
        if unbounded.any():
            return int(rows[places[unbounded][0]])
        self._grow_boxes(image, targets)

        # The shares that make the enclosing ellipsoid smallest, by the target's metric, are the sizes of the parts.
        ellipsoid, offset, box = sets.parts(image, targets)
        metrics = cover.metrics[targets].double()
        sizes = (ellipsoid * metrics).sum((1, 2)).abs().sqrt(), size_of(offset, metrics)
        shares = torch.column_stack([*sizes, box * metrics.diagonal(dim1=1, dim2=2).sqrt()]).add(TINY).float()
        sets.shares.view(-1, shares.shape[1])[edges] = shares
        size = shares.sum(1).double()
        best = best_of_each(targets, size)
        best = best[size[best] >= self.largest[targets[best]]]
        self.largest[targets[best]], self.cause[targets[best]] = size[best], edges[best]
        self._grow_ellipsoids(enclosing(ellipsoid, offset, box, shares) * (1 + ROUNDING_ROOM), targets, size)
        return None

    def _grow_boxes(self, image: Form, targets: Tensor) -> None:
        sets = self.sets
        outside = ~sets.boxes_hold(image, targets)
        low, high, targets = image.low[outside], image.high[outside], targets[outside]
        room = BOX_ROOM * (high - low).clamp(max=1) / self.sensitivity[targets, None]
        for ends, end, sign, how in ((sets.low, low, -1, "amin"), (sets.high, high, 1, "amax")):
            outwards = sets.loose[targets] & (sign * end > SATURATED_CELL) & (sign * (end - ends[targets]) > 0)
            end = end + sign * (room + 1e-6 * (1 + end.abs()) + CELL_ROOM * end.abs() * outwards)
            ends.copy_(reduced(ends, targets, end.float(), how))
        self.growth[targets] += TINY

    def _grow_ellipsoids(self, around: Tensor, targets: Tensor, size: Tensor) -> None:
        """Each takes in the largest image that it lacks, and so on. It gains the positive part of the difference."""
        while True:
            outside = ~holds(self.sets.shape(targets), around)
            around, targets, size = around[outside], targets[outside], size[outside]
            if not len(targets):
                return
            first = best_of_each(targets, size)
            rows = targets[first]
            old, metrics = self.sets.shape(rows), self.cover.metrics[rows].double()
            wanted = around[first] * (1 + ELLIPSOID_ROOM / self.sensitivity[rows, None, None])
            factor = torch.linalg.cholesky(metrics + 1e-4 * self.sensitivity[rows, None, None] ** 2 * self.eye)
            values, vectors = torch.linalg.eigh(factor.mT @ (wanted - old) @ factor)
            gain = torch.linalg.solve_triangular(factor.mT, vectors * values.clamp(min=0).sqrt()[:, None], upper=True)
            new = old + gain @ gain.mT
            new = new + torch.diag_embed(1e-6 * new.diagonal(dim1=1, dim2=2) + LEAST_AXIS**2 * 1e-2)
            self.sets.axes[rows] = torch.linalg.cholesky_ex(new).L.float()
            self.growth[rows] += ((new * metrics).sum((1, 2)).sqrt() - (old * metrics).sum((1, 2)).sqrt()).abs() + TINY
            rest = torch.ones_like(targets, dtype=torch.bool).index_fill(0, first, False)
            around, targets, size = around[rest], targets[rest], size[rest]

    def _failure(self, point: int, in_doubt: bool) -> Failure:
        """Follows the largest images backwards, until they come round or end at the start."""
        causes, met, at = self.cause.tolist(), {}, point
        while at and at not in met:
            met[at] = causes[at]
            at = causes[at] // self.cover.n_tokens
        return Failure(point, in_doubt, list(met.values())[list(met).index(at) :][::-1] if at else [])

    def _without_unused(self) -> Sets:
        sets, used = self.sets, self.used
        following = torch.where(sets.following[used] >= 0, torch.searchsorted(used, sets.following[used]), -1)
        kept = {name: part[used] for name, part in vars(sets).items()}
        return replace(Sets(**kept), following=following).to(torch.device("cpu"))
