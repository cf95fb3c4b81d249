"""Work on many rows, as many at a time as the device has room for."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import torch

from extractor.circuits.circuit import Circuit

T = TypeVar("T")
SHARE_OF_FREE = 4  # the rest is for temporaries, and for the tables that the results go into


class Batches:
    """`size` rows on a CPU. On a GPU, as many as fit when each is stepped on every symbol."""

    def __init__(self, circuit: Circuit, device: torch.device, size: int) -> None:
        if device.type != "cpu":
            widths = sum(node.width for node, reads in zip(circuit.nodes, circuit.reads) if reads)
            size = free_bytes(device) // (SHARE_OF_FREE * 8 * widths * circuit.n_symbols)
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


def free_bytes(device: torch.device) -> int:
    """With what torch holds and is not using."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
