"""A neural stack, after Grefenstette et al. (2015) and Hao et al. (2018)."""

import torch
from torch import Tensor, nn
from torch.overrides import handle_torch_function, has_torch_function

Memory = tuple[Tensor, Tensor]  # (batch, cells, width) values and (batch, cells) strengths, the top cell first


def stack_step(memory: Memory | None, value: Tensor, pop: Tensor, push: Tensor) -> tuple[Tensor, Memory]:
    if has_torch_function((value,)):  # so that the tracer sees one operation, whose memory has no fixed size
        return handle_torch_function(stack_step, (value,), memory, value, pop, push)
    values, strengths = memory or (value.new_zeros(len(value), 0, value.shape[1]), value.new_zeros(len(value), 0))
    above = strengths.cumsum(1) - strengths
    strengths = torch.relu(strengths - torch.relu(pop.reshape(-1, 1) - above))
    values, strengths = torch.cat([value[:, None], values], 1), torch.cat([push.reshape(-1, 1), strengths], 1)
    shares = torch.minimum(strengths, torch.relu(1 - (strengths.cumsum(1) - strengths)))
    return (shares[:, None] @ values)[:, 0], (values, strengths)


class NeuralStack(nn.Module):
    """Pops with strength `pop`, from the top down; pushes `value` with strength `push`; and reads the top
    cells, weighted by their strengths, up to a total of 1.

    `read, memory = stack(memory, value, pop, push)`. The memory starts as None, and the first read as zeros.
    """

    def forward(self, memory: Memory | None, value: Tensor, pop: Tensor, push: Tensor) -> tuple[Tensor, Memory]:
        return stack_step(memory, value, pop, push)
