"""Which work goes to a GPU, under which of torch's settings, and what happens if the GPU fails."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from extractor.budget import restartable
from extractor.circuit import torch_backend
from extractor.errors import GpuFailed, is_gpu_failure
from extractor.global_state import without_warnings

P = ParamSpec("P")
T = TypeVar("T")
CPU = torch.device("cpu")
# An estimate: the multiplications that a CPU does in the time it takes to start an operation on a GPU, with that
# operation's share of the copies and the waits.
LAUNCH_PRODUCTS = 2**20
LEAST_FREE_BYTES = 2**30  # a GPU with less is somebody else's
LEAST_TIMEOUT = 1e-3


def device_for(asked: Any, products: float) -> torch.device:
    """Where to do work whose operations average so many multiplications. For small work, "auto" leaves CUDA alone."""
    if asked != "auto":
        return torch_backend.choose_device(asked)
    if not repays_a_gpu(products):
        return CPU
    device = torch_backend.choose_device(asked)
    return device if device != CPU and _has_room(device) else CPU


def repays_a_gpu(products: float) -> bool:
    return products >= LAUNCH_PRODUCTS


def _has_room(device: torch.device) -> bool:
    """To ask opens a context, which fails on a GPU that is full, or that another process has to itself."""
    try:
        return torch_backend.free_bytes(device) >= LEAST_FREE_BYTES
    except Exception as error:
        if not is_gpu_failure(error):
            raise
        return False


def falling_back(function: Callable[P, T]) -> Callable[P, T]:
    """With the keyword `device` at "auto", a call in which the GPU fails is made again on the CPU, in the time left."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if kwargs.get("device", "auto") != "auto":
            return function(*args, **kwargs)
        # An iterator would have nothing left for the second call.
        given: Any = [_listed(value) for value in args]
        keywords: Any = {key: _listed(value) for key, value in kwargs.items()}
        began = time.monotonic()
        try:
            with restartable():
                return function(*given, **keywords)
        except GpuFailed:
            keywords["device"] = "cpu"
        if keywords.get("timeout"):
            keywords["timeout"] = max(keywords["timeout"] - (time.monotonic() - began), LEAST_TIMEOUT)
        return function(*given, **keywords)

    return call


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value


@contextmanager
def reproducibly(device: torch.device) -> Iterator[None]:
    """On a GPU: float32 in full, with no TF32, cuDNN or fused attention, and sums in a fixed order."""
    with ExitStack() as undo:
        if device.type != "cpu":
            undo.enter_context(without_warnings())  # it holds the lock on these settings
            undo.enter_context(sdpa_kernel(SDPBackend.MATH))
            undo.enter_context(_without_tf32())
            undo.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
            torch.backends.cudnn.enabled = False
            undo.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
            torch.set_deterministic_debug_mode("warn")  # "error" would refuse a module that has a cumsum
        yield


@contextmanager
def _without_tf32() -> Iterator[None]:
    """torch has an older and a newer setting for it, and raises an error where it finds that they differ."""
    backends: Any = torch.backends
    newer = {part: part.fp32_precision for part in (backends.cuda.matmul, backends.mkldnn.matmul)}
    if newer[backends.cuda.matmul] != "tf32":
        yield
        return
    try:
        older = torch.get_float32_matmul_precision()
    except RuntimeError:  # only the newer was set
        older = "highest"
    torch.set_float32_matmul_precision("highest")  # this sets both
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        for part, precision in newer.items():
            part.fp32_precision = precision


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seeds the CPU and this device, and puts their states back afterwards. `torch.manual_seed` seeds every GPU."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
