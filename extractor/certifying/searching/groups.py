"""Reductions over the rows that share a number. Each gives the same result on every device."""

import torch
from torch import Tensor


def best_of_each(groups: Tensor, scores: Tensor) -> Tensor:
    """The row with the highest score in each group."""
    order = scores.argsort(descending=True, stable=True)
    order = order[groups[order].argsort(stable=True)]
    first = torch.ones_like(order, dtype=torch.bool)
    first[1:] = groups[order].diff() != 0
    return order[first]


def reduced(table: Tensor, groups: Tensor, rows: Tensor, how: str, include_self: bool = True) -> Tensor:
    """The table, with the "amin" or "amax" of each group's rows in that group's place."""
    return table.scatter_reduce(0, groups[:, None].expand_as(rows), rows, how, include_self=include_self)
