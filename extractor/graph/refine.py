"""Minimizes a large machine where its limit was explored: on a GPU, the refinement stays there."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch
from torch import Tensor

from extractor.budget import Budget
from extractor.graph.backend import TorchBackend
from extractor.machines.finite import FiniteMachine
from extractor.machines.partition import Tick, hashed_rounds

WORTH_MOVING = 20_000  # states


def minimized_on(machine: FiniteMachine, device: torch.device, budget: Budget) -> FiniteMachine:
    if device.type == "cpu" or machine.n_states < WORTH_MOVING:
        return machine.minimized(budget)
    return machine.minimized(budget, guess=partial(blocks_on, device))


def blocks_on(device: torch.device, transitions: np.ndarray, codes: np.ndarray, tick: Tick) -> np.ndarray:
    def distinct(signature: Tensor) -> int:
        return 1 + int(signature.sort().values.diff().count_nonzero())

    xp = TorchBackend(device)
    columns = list(xp.indices(transitions.T))
    return hashed_rounds(columns, xp.indices(codes), distinct, tick).cpu().numpy()
