"""Keeps the caller's settings of torch apart from ours."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from extractor.errors import TooLarge
from extractor.threads import one_thread


@contextmanager
def own_torch_modes() -> Iterator[None]:
    """The caller's inference mode, autocast, default device and random state neither touch our work nor are
    touched by it."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False) if torch.is_autocast_enabled("cuda") else nullcontext(),
        torch.device("cpu") if torch.get_default_device().type != "cpu" else nullcontext(),
        torch.random.fork_rng([]),
        one_thread(),
    ):
        try:
            yield
        except torch.OutOfMemoryError:
            raise TooLarge("The GPU ran out of memory. Lower --max-states, or use --device cpu.") from None
