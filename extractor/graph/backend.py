"""Circuits on torch tensors, on any device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from extractor.circuits.backends import NumpyBackend
from extractor.errors import InputError


class TorchBackend(NumpyBackend):
    """In float64 by default, which TF32 never touches."""

    tanh = staticmethod(torch.tanh)
    exp = staticmethod(torch.exp)
    log = staticmethod(torch.log)
    sqrt = staticmethod(torch.sqrt)
    erf = staticmethod(torch.erf)
    sign = staticmethod(torch.sign)
    clip = staticmethod(torch.clamp)
    maximum = staticmethod(torch.maximum)
    broadcast_to = staticmethod(torch.broadcast_to)

    def __init__(self, device: torch.device, dtype: torch.dtype = torch.float64) -> None:
        self.device, self.dtype, self._on_cpu = device, dtype, device.type == "cpu"

    def floats(self, values: Any) -> Tensor:
        return torch.from_numpy(np.array(values, dtype=np.float64)).to(self.device, self.dtype)

    def indices(self, values: Any) -> Tensor:
        indices = torch.from_numpy(np.array(values, dtype=np.int64, order="C"))
        return indices if self._on_cpu else indices.to(self.device)

    def to_numpy(self, values: Tensor) -> np.ndarray:
        return values.detach().cpu().numpy()

    def as_floats(self, mask: Tensor) -> Tensor:
        return mask.to(self.dtype)

    def rows(self, table: Tensor, indices: Tensor) -> Tensor:
        return table.index_select(0, indices)

    def columns(self, x: Tensor, indices: Tensor) -> Tensor:
        return x.gather(-1, indices.expand(*x.shape[:-1], -1))

    def sigmoid(self, x: Tensor) -> Tensor:
        return torch.sigmoid(x)

    def relu(self, x: Tensor) -> Tensor:
        return torch.relu(x)

    def largest(self, x: Tensor) -> Tensor:
        return x.amax(-1, keepdim=True)

    def join(self, parts: Sequence[Tensor], axis: int = -1) -> Tensor:
        return torch.cat(list(parts), axis)


def choose_device(device: str | torch.device) -> torch.device:
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        raise InputError(f"{device!r} is not a device. Use auto, cpu, cuda or cuda:N.") from None
    if chosen.type not in ("cpu", "cuda"):
        raise InputError(f"The device {device} is not supported: exact signs need float64. Use cpu or cuda.")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no CUDA device {device} here, or this torch has no CUDA. Use --device cpu.")
    return chosen
