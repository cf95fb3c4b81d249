"""The sets of hidden states that a certificate lists, and the test that an image lies inside one."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from extractor.certifying.checking.forms import Form, form

CHOLESKY_ERROR = 2.0**-48  # times the units squared: more than float64 can err in forming and factoring a matrix


@dataclass(frozen=True, eq=False)
class Sets:
    """Each has a row in every tensor. It is the part of an ellipsoid, centre + axes · ε for |ε| <= 1, within a box."""

    stage: Tensor  # of the claim: the machine's state, with the length so far if that is still too short to count
    low: Tensor
    high: Tensor
    centre: Tensor
    axes: Tensor  # (sets, units, units), lower triangular
    loose: Tensor  # the units that only the box binds
    following: Tensor  # (sets, tokens): the set that holds the image, or -1 where the claim does not go on
    shares: Tensor  # (sets, tokens, units + 2): see `enclosing`

    def __len__(self) -> int:
        return len(self.stage)

    def to(self, device: torch.device) -> "Sets":
        return Sets(*(getattr(self, field.name).to(device) for field in fields(self)))

    def form(self, rows: Tensor) -> Form:
        low, high, centre = (part[rows, None].double() for part in (self.low, self.high, self.centre))
        loose = self.loose[rows, None]
        slopes = self.axes[rows, None].double().permute(3, 0, 1, 2).contiguous() * ~loose
        return form(torch.where(loose, (low + high) / 2, centre), slopes, loose * (high - low) / 2, low, high)

    def shape(self, rows: Tensor) -> Tensor:
        """The matrix P of each ellipsoid. One ellipsoid about 0 holds another if P - Q is positive definite."""
        axes = self.axes[rows].double()
        return axes @ axes.mT

    def parts(self, images: Form, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each image is within the sum of these, about its set's centre: an ellipsoid, an offset and a box."""
        bound = ~self.loose[rows]
        slopes = images.centre[None] * 0 if images.slopes is None else images.slopes
        slopes = slopes.permute(1, 2, 0) * bound[..., None]
        return slopes @ slopes.mT, (images.centre - self.centre[rows]) * bound, images.slack * bound

    def boxes_hold(self, images: Form, rows: Tensor) -> Tensor:
        return ((self.low[rows] <= images.low) & (images.high <= self.high[rows]) & images.slack.isfinite()).all(-1)


def enclosing(ellipsoid: Tensor, offset: Tensor, box: Tensor, shares: Tensor) -> Tensor:
    """An ellipsoid around their sum. By Cauchy-Schwarz, Σs · Σ(Q / s) holds a sum of ellipsoids Q, for any s > 0.

    The offset counts as one flat ellipsoid, and each edge of the box as another.
    """
    shares = shares.double() / shares.double().sum(1, keepdim=True)
    flat = offset[:, :, None] * (offset / shares[:, 1:2])[:, None]
    return ellipsoid / shares[:, :1, None] + flat + torch.diag_embed(box**2 / shares[:, 2:])


def holds(outer: Tensor, inner: Tensor) -> Tensor:
    """Whether outer - inner is positive definite, with room for the rounding of both and of the factoring."""
    scale = (outer + inner).diagonal(dim1=1, dim2=2)
    gap = outer - inner - torch.diag_embed(CHOLESKY_ERROR * (scale.shape[1] + 4) ** 2 * scale)
    return (torch.linalg.cholesky_ex(gap).info == 0) & gap.isfinite().flatten(1).all(1)
