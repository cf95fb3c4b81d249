"""Calls a module on a GPU, for as long as it is seen to give there what it gives on the CPU."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from extractor.circuit.devices import CPU, device_for, repays_a_gpu, reproducibly
from extractor.circuit.torch_backend import Halving
from extractor.errors import TimedOut, UnsupportedModel, first_line, is_gpu_failure
from extractor.global_state import without_warnings
from extractor.networks.calling.convention import Convention
from extractor.networks.copying import private_copy

USUAL_ROWS, USUAL_LENGTH = 256, 16  # of a batch of test words
OPERATIONS_PER_TENSOR = 4  # in a call, for each tensor of weights, roughly
GPU_ROOM = 32  # times the words that a call takes on the CPU
CHECKED_WORDS, TOLERANCE = 2, 1e-3  # a share of the largest output, for float32 rounding


@dataclass(frozen=True)
class Placed:
    """A module on the device where it is called."""

    module: nn.Module
    device: torch.device

    @property
    def room(self) -> int:
        """How many times `Network.rows_per_call` a call may take."""
        return 1 if self.device == CPU else GPU_ROOM

    def __call__(self, convention: Convention, symbols: Tensor) -> Tensor:
        """The outputs stay on the device."""
        with torch.no_grad(), without_warnings(), reproducibly(self.device):
            return convention(self.module, symbols.to(self.device))


class Placement:
    """`module` is on the CPU, and `asked` is the user's `device`. `say` is given what the report must tell."""

    def __init__(self, module: nn.Module, convention: Convention, asked: Any, say: Callable[[str], None]) -> None:
        self.module, self.convention, self.asked, self.say = module, convention, asked, say
        sizes = [weight.numel() for weight in module.parameters()]
        self._weights_per_operation = sum(sizes) / max(OPERATIONS_PER_TENSOR * len(sizes), 1)
        self._checked_length = 0

    @cached_property
    def placed(self) -> Placed:
        device = device_for(self.asked, self._products(USUAL_ROWS, USUAL_LENGTH))
        if device != CPU:
            try:
                placed = Placed(private_copy(self.module, device), device)
                self.say(f"the module was called on {device}, in float32 or finer with no TF32")
                return placed
            except Exception as error:
                self._leave(error)
        return Placed(self.module, CPU)

    def outputs(
        self, symbols: Tensor, rows: int, read: Callable[[Tensor], Tensor], on_cpu: Callable[[Tensor], Tensor]
    ) -> Tensor | None:
        """What `on_cpu` would give, in calls of `rows` words at most. None where that must answer, or is as quick.

        `read` takes from the module's outputs what is wanted, so that no more is copied back.
        """
        is_small = self.asked == "auto" and not repays_a_gpu(self._products(*symbols.shape))
        if is_small or not symbols.numel() or self.placed.device == CPU:
            return None
        # The CPU goes first at a greater length: on a GPU, an index past a table of positions ends all use of it.
        length = symbols.shape[1]
        expected = on_cpu(symbols[:CHECKED_WORDS]) if length > self._checked_length else None

        def call(part: slice) -> Tensor:
            return read(self.placed(self.convention, symbols[part])).cpu()

        try:
            outputs = torch.cat(Halving(rows * self.placed.room).map(call, 0, len(symbols)))
            if expected is not None and not _close(expected, outputs[:CHECKED_WORDS]):
                raise UnsupportedModel(f"it gives other outputs than on the CPU, on words of length {length}")
        except Exception as error:
            if not isinstance(error, TimedOut) and not is_gpu_failure(error):
                on_cpu(symbols[:CHECKED_WORDS])  # this raises if it is the model that fails, and not its place
            self._leave(error)
            return None
        self._checked_length = max(self._checked_length, length)
        return outputs

    def _products(self, rows: int, length: int) -> float:
        """The multiplications in an average operation of such a call."""
        at_once = (1 if self.convention.single else rows) * (1 if self.convention.layout.stepped else length)
        return at_once * self._weights_per_operation

    def _leave(self, error: Exception) -> None:
        """The CPU answers from now on, unless the GPU that the user asked for has failed."""
        if isinstance(error, TimedOut) or (is_gpu_failure(error) and self.asked != "auto"):
            raise error
        why = error.reason if isinstance(error, UnsupportedModel) else first_line(error, 100)
        self.say(f"the module went back to the CPU from the GPU ({why})")
        self.placed = Placed(self.module, CPU)


def _close(expected: Tensor, found: Tensor) -> bool:
    expected, found = expected.double(), found.double()
    tolerance = TOLERANCE * float(expected.nan_to_num(0, 0, 0).abs().max())
    return expected.shape == found.shape and torch.allclose(expected, found, 0, tolerance, equal_nan=True)
