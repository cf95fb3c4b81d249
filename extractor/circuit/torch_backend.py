"""Circuits on torch tensors, on any device."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from extractor.circuit.backends import NumpyBackend
from extractor.circuit.circuit import Circuit
from extractor.errors import InputError

T = TypeVar("T")
SHARE_OF_FREE = 4  # a batch takes a quarter of free memory. The rest is for temporaries and for the tables of results


class TorchBackend(NumpyBackend):
    """In float64 by default, which TF32 never touches."""

    sigmoid: Any = staticmethod(torch.sigmoid)
    relu: Any = staticmethod(torch.relu)

    def __init__(self, device: torch.device, dtype: torch.dtype = torch.float64) -> None:
        self.device, self.dtype, self._on_cpu = device, dtype, device.type == "cpu"

    def _from_library(self, name: str) -> Any:
        return getattr(torch, name)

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


class Halving:
    """Work in batches of `size` rows, or of fewer once memory has run out."""

    def __init__(self, size: int) -> None:
        self.size = max(size, 1)

    def map(self, work: Callable[[slice], T], first: int, end: int) -> list[T]:
        """A batch that runs out of memory is done again in halves, so `work` must change nothing."""
        results = []
        while first < end:
            rows = slice(first, min(first + self.size, end))
            try:
                results.append(work(rows))
                first = rows.stop
            except torch.OutOfMemoryError:
                if rows.stop - first == 1:
                    raise
                self.size = (rows.stop - first) // 2
        return results


class Batches(Halving):
    """`size` rows on a CPU. On a GPU, as many as fit when each is stepped on every symbol."""

    def __init__(self, circuit: Circuit, device: torch.device, size: int) -> None:
        if device.type != "cpu":
            widths = sum(node.width for node, reads in zip(circuit.nodes, circuit.reads) if reads)
            size = free_bytes(device) // (SHARE_OF_FREE * 8 * widths * circuit.n_symbols)
        super().__init__(size)


def free_bytes(device: torch.device) -> int:
    """With what torch holds and is not using."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
