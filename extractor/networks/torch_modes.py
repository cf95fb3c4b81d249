"""Keeps the caller's settings of torch apart from ours."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

from extractor.errors import GpuFailed, is_gpu_failure


@contextmanager
def own_torch_modes() -> Iterator[None]:
    """The caller's inference mode, autocast, default device and random state neither touch our work nor are
    touched by it. Whatever torch raises for a GPU that fails comes out as a GpuFailed."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False) if torch.is_autocast_enabled("cuda") else nullcontext(),
        torch.device("cpu") if torch.get_default_device().type != "cpu" else nullcontext(),
        torch.random.fork_rng([]),
        np.errstate(all="ignore"),  # as in torch, a model may overflow or take log 0 with no warning
    ):
        try:
            yield
        except Exception as error:
            if not is_gpu_failure(error):
                raise
            raise GpuFailed.of(error) from None
