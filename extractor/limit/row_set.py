"""A hash table of rows of integers, which takes whole batches and stays on their device."""

import torch
from torch import Tensor

EMPTY = 2**62  # above any row's number, since the least number wins a slot
PROBES_BETWEEN_WAITS = 8  # on a GPU, to ask which rows are left costs more than to probe them all


class RowSet:
    """Numbers rows in the order of their first appearance. Rows are compared whole, never by hash alone."""

    def __init__(self, width: int, device: torch.device) -> None:
        self.size, self.device = 0, device
        self._rows = torch.empty((1024, width), dtype=torch.int64, device=device)
        self._slots = torch.full((4096,), EMPTY, device=device)
        odd = torch.randint(2**62, (width,), generator=torch.Generator().manual_seed(0), device="cpu") * 2 + 1
        self._multipliers = odd.to(device)

    @property
    def rows(self) -> Tensor:
        return self._rows[: self.size]

    def add(self, rows: Tensor) -> Tensor:
        """The number of each row."""
        size, count = self.size, len(rows)
        self._reserve(size + count)
        self._rows[size : size + count] = rows  # for now, each under a number of its own
        drafts = torch.arange(size, size + count, device=self.device)
        owners, slots = self._insert(rows, drafts)
        is_new = owners == drafts
        new = is_new.nonzero()[:, 0]
        final = is_new.cumsum(0) + (size - 1)
        self.size += len(new)
        self._rows[size : self.size] = rows.index_select(0, new)
        self._slots[slots[new]] = final[new]
        return torch.where(owners < size, owners, final.index_select(0, (owners - size).clamp(min=0)))

    def _insert(self, rows: Tensor, numbers: Tensor, distinct: bool = False) -> tuple[Tensor, Tensor]:
        """For each row, the number and slot of the first equal row. Equal rows probe in step with each other."""
        mask = len(self._slots) - 1
        mixed = rows * self._multipliers
        hashes = ((mixed ^ (mixed >> 29)) * self._multipliers).sum(1)
        probe = (hashes >> (64 - mask.bit_length())) & mask
        owners, slots = torch.empty_like(numbers), torch.empty_like(numbers)
        waiting = torch.arange(len(rows), device=self.device)
        probes = 1 if self.device.type == "cpu" else PROBES_BETWEEN_WAITS
        while len(waiting):
            for _ in range(probes):  # a row that has found its slot stays there
                found = self._slots.index_select(0, probe)
                self._slots.scatter_reduce_(0, probe, torch.where(found == EMPTY, numbers, found), "amin")
                found = self._slots.index_select(0, probe)
                moves = found != numbers if distinct else (self._rows.index_select(0, found) != rows).any(1)
                probe = (probe + moves) & mask
            owners[waiting], slots[waiting], left = found, probe, moves.nonzero()[:, 0]
            waiting, numbers, probe, rows = (part.index_select(0, left) for part in (waiting, numbers, probe, rows))
        return owners, slots

    def _reserve(self, size: int) -> None:
        if size > len(self._rows):
            rows = self._rows.new_empty((2 * size, self._rows.shape[1]))
            rows[: self.size] = self.rows
            self._rows = rows
        if 3 * size > len(self._slots):  # these sizes only trade memory for speed
            self._slots = torch.full((1 << (8 * size).bit_length(),), EMPTY, device=self.device)
            for start in range(0, self.size, 1 << 18):
                rows = self.rows[start : start + (1 << 18)]
                self._insert(rows, torch.arange(start, start + len(rows), device=self.device), distinct=True)
