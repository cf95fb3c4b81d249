"""Arithmetic on affine forms: what a node can be, in the network's own floats, while the state ranges over a set.

The set is the image of a ball. For every ε with |ε| <= 1 that stands for a state of the set, a node's value is within
`slack` of `centre + ε · slopes`, and between `low` and `high`. A value that may overflow, or be undefined, gets NaN.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from extractor.circuit.functions import Function

FLOAT32 = 2.0**-23  # twice the unit roundoff, so that k operations in a row err by less than k times this
FUNCTION_ERROR = 2.0**-20  # assumed of the library's functions: 8 units in the last place, of 1 or of the result
OWN_ERROR = 2.0**-40  # covers our own float64 arithmetic, as a share of the size of its terms
UNDERFLOW, OVERFLOW = 1e-30, 1e37  # well within float32's range


class Form(NamedTuple):
    centre: Tensor
    slopes: Tensor | None  # the first axis is that of ε. None where the value does not depend on it
    reach: Tensor  # the norm of the slopes, which is the most that ε · slopes can be
    slack: Tensor
    low: Tensor
    high: Tensor
    size: Tensor  # at least |centre| + reach + slack. For a sum, at least the total size of its terms
    terms: int = 1  # of a sum. A library may add them up in any order

    @property
    def radius(self) -> Tensor:
        return torch.maximum(self.high - self.centre, self.centre - self.low)


def form(
    centre: Tensor, slopes: Tensor | None, slack: Tensor, low: Tensor, high: Tensor, reach: Tensor | None = None
) -> Form:
    """With our own rounding allowed for, and with the interval cut down to what the rest permits."""
    if reach is None:
        reach = torch.zeros_like(centre) if slopes is None else slopes.square().sum(0).sqrt()
    size = centre.abs() + reach + slack
    slack = torch.where(size < OVERFLOW, slack + OWN_ERROR * size + UNDERFLOW, torch.nan)
    spread = reach + slack
    low, high = torch.maximum(low, centre - spread), torch.minimum(high, centre + spread)
    return Form(centre, slopes, reach, slack, low, high, centre.abs() + spread)


def number(x: Tensor) -> Form:
    """It may be used as it is, or be rounded to float32 first."""
    rounded = x.float().double()
    return form(x, None, (x - rounded).abs(), torch.minimum(x, rounded), torch.maximum(x, rounded))


def add(a: Form, b: Form, sign: int = 1) -> Form:
    terms, size = a.terms + b.terms, a.size + b.size
    error = terms * FLOAT32 * size
    low, high = (a.low + b.low, a.high + b.high) if sign > 0 else (a.low - b.high, a.high - b.low)
    low, high = _rounded(low, high) if terms == 2 else (low - error, high + error)
    slopes = _total(a.slopes, b.slopes if sign > 0 or b.slopes is None else -b.slopes)
    reach = a.reach + b.reach if a.slopes is None or b.slopes is None else None
    return _as_sum(form(a.centre + sign * b.centre, slopes, a.slack + b.slack + error, low, high, reach), size, terms)


def multiply(a: Form, b: Form) -> Form:
    shift, rest = _product_of_deviations(a, b)
    slopes = _total(_scaled(a.slopes, b.centre), _scaled(b.slopes, a.centre))
    slack = a.slack * b.centre.abs() + b.slack * a.centre.abs() + rest + FLOAT32 * a.size * b.size
    low, high = _rounded(*_ends([x * y for x in (a.low, a.high) for y in (b.low, b.high)]))
    return _or_interval(form(a.centre * b.centre + shift, slopes, slack, low, high))


def matmul(times: Callable[[Tensor, Tensor], Tensor], terms: int, a: Form, b: Form) -> Form:
    size = times(a.size, b.size)
    error = (terms + 1) * FLOAT32 * size
    slopes = _total(
        None if a.slopes is None else times(a.slopes, b.centre), None if b.slopes is None else times(a.centre, b.slopes)
    )
    slack = times(a.slack, b.centre.abs()) + times(a.centre.abs(), b.slack) + times(a.radius, b.radius) + error
    (x, dx), (y, dy) = (((f.high + f.low) / 2, (f.high - f.low) / 2) for f in (a, b))
    middle, spread = times(x, y), times(dx, y.abs() + dy) + times(x.abs(), dy) + error
    return _as_sum(form(times(a.centre, b.centre), slopes, slack, middle - spread, middle + spread), size, terms + 1)


def blend(z: Form, a: Form, b: Form) -> Form:
    """z a + (1 - z) b, however it is spelt. Taken apart, it would not be seen to lie between a and b."""
    gap = add(a, b, -1)
    shift, rest = _product_of_deviations(z, gap)
    error = 4 * FLOAT32 * (a.size + b.size) * (1 + z.size)
    slopes = _total(b.slopes, _scaled(gap.slopes, z.centre), _scaled(z.slopes, gap.centre))
    slack = z.centre.abs() * a.slack + (1 - z.centre).abs() * b.slack + gap.centre.abs() * z.slack + rest + error
    corners = [w * x + (1 - w) * y for w in (z.low, z.high) for x in (a.low, a.high) for y in (b.low, b.high)]
    low, high = _ends(corners)
    return _or_interval(form(b.centre + z.centre * gap.centre + shift, slopes, slack, low - error, high + error))


def apply(function: Function, x: Form, *parameters: float) -> Form:
    """The function is replaced by its chord over the interval, and the slack takes in how far it strays from that."""

    def f(at: Tensor) -> Tensor:
        return function.rule(torch, at, *parameters)

    first, last, width = f(x.low), f(x.high), x.high - x.low
    slope = (last - first) / width.clamp(min=OWN_ERROR)
    if function.turns:
        turns = [turn.clamp(x.low, x.high) for turn in function.turns(torch, slope, *parameters)]
        least, most = _ends([first - slope * x.low, last - slope * x.high, *(f(at) - slope * at for at in turns)])
    else:
        least, most = _ends([first - slope * x.low, last - slope * x.high])
        least, most = least - function.bend * width**2 / 8, most + function.bend * width**2 / 8
    error = (
        torch.zeros_like(first) if function.exact else FUNCTION_ERROR * torch.maximum(first.abs(), last.abs()).clamp(1)
    )
    low, high = first - error, last + error
    if not function.rising:  # such as gelu, whose error goes with its argument
        error = error + FUNCTION_ERROR * x.size * (function.bend < torch.inf)
        low, high = first - torch.inf, last + torch.inf
    slack = slope.abs() * x.slack + (most - least) / 2 + error + OWN_ERROR * x.size * slope.abs().clamp(1)
    low, high = low.clamp(*function.bounds), high.clamp(*function.bounds)
    centre = slope * x.centre + (least + most) / 2
    return _or_interval(form(centre, _scaled(x.slopes, slope), slack, low, high, slope.abs() * x.reach))


def _product_of_deviations(a: Form, b: Form) -> tuple[Tensor, Tensor]:
    """The middle and the radius of (a - a.centre) (b - b.centre). On a ball, (ε·u) (ε·v) is (u·v ± |u| |v|) / 2."""
    plain = a.radius * b.radius
    if a.slopes is None or b.slopes is None:
        return torch.zeros_like(plain), plain
    finer = a.reach * b.reach / 2 + a.reach * b.slack + a.slack * b.reach + a.slack * b.slack
    return (finer < plain) * (a.slopes * b.slopes).sum(0) / 2, torch.minimum(finer, plain)


def _rounded(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """Of one operation, which is rounded to the nearest float32, or is fused with the next and not rounded.

    Rounding never reverses an order. That is what bounds a cell that adds for ever: it stops at 2²⁴.
    """
    low, high = low - OWN_ERROR * low.abs() - UNDERFLOW, high + OWN_ERROR * high.abs() + UNDERFLOW
    return torch.minimum(low, low.float().double()), torch.maximum(high, high.float().double())


def _or_interval(x: Form) -> Form:
    """Where the slack alone is wider than the interval, the interval says more."""
    radius = (x.high - x.low) / 2
    wider = x.slack > radius
    if not wider.any():
        return x
    centre, slack = torch.where(wider, x.low + radius, x.centre), torch.where(wider, radius, x.slack)
    return form(centre, _scaled(x.slopes, ~wider), slack, x.low, x.high, x.reach * ~wider)


def _as_sum(x: Form, size: Tensor, terms: int) -> Form:
    size = torch.maximum(x.size, size)
    return x._replace(slack=torch.where(size < OVERFLOW, x.slack, torch.nan), size=size, terms=terms)


def _ends(values: list[Tensor]) -> tuple[Tensor, Tensor]:
    stacked = torch.stack(torch.broadcast_tensors(*values))
    return stacked.amin(0), stacked.amax(0)


def _scaled(slopes: Tensor | None, by: Tensor) -> Tensor | None:
    return None if slopes is None else slopes * by


def _total(*slopes: Tensor | None) -> Tensor | None:
    present = [part for part in slopes if part is not None]
    return sum(present[1:], present[0]) if present else None
