"""Runs code that was written for a GPU on the device of our choice, which may be the CPU of a machine that has none."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from extractor.circuit.devices import CPU
from extractor.global_state import SETTINGS_LOCK

OLD_TYPES = [f"{kind}Tensor" for kind in ("Float", "Double", "Half", "Long", "Int", "Short", "Byte", "Char", "Bool")]


class Redirection(TorchFunctionMode):
    """Any GPU that the code names is taken to be `device`. If that is the CPU, tensors on a GPU are brought to it."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.needed = False  # the code has asked for a GPU
        self._brought: dict[int, tuple[Tensor, Tensor]] = {}  # each with its one copy, so that a write is not lost

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if self.device == CPU:
            args, kwargs = self._here(args), {key: self._here(value) for key, value in kwargs.items()}
        if "device" in kwargs:
            kwargs["device"] = self._named(kwargs["device"])
        if func is Tensor.to and len(args) > 1:
            args = (args[0], self._named(args[1]), *args[2:])
        elif func is Tensor.cuda or (func is Tensor.pin_memory and self.device == CPU):
            self.needed = True
            return args[0].to(self.device)
        elif func is Tensor.type and (dtype := _dtype_of_cuda_type(args[1] if len(args) > 1 else kwargs.get("dtype"))):
            self.needed = True
            return args[0].to(self.device, dtype)
        return func(*args, **kwargs)

    def _named(self, given: Any) -> Any:
        """A number is a GPU's, and is -1 where it came from `get_device` on the CPU."""
        is_name = isinstance(given, str | torch.device)
        if type(given) is int or (is_name and torch.device(given).type not in ("cpu", "meta")):
            self.needed = True
            return self.device
        return given

    def _here(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._here, value))
        if not isinstance(value, Tensor) or value.is_cpu or value.is_meta:
            return value
        self.needed = True
        if id(value) not in self._brought:
            with _disable_current_modes():  # the tracer reads each tensor that it sees as an array
                self._brought[id(value)] = value, value.cpu()
        return self._brought[id(value)][1]


def _dtype_of_cuda_type(kind: Any) -> torch.dtype | None:
    """Of `torch.cuda.FloatTensor` and its kin, or of their names."""
    if isinstance(kind, str) and kind.startswith("torch.cuda."):
        return getattr(torch, kind.removeprefix("torch.cuda.")).dtype
    return kind.dtype if getattr(kind, "is_cuda", False) else None


@contextmanager
def redirected(device: torch.device = CPU) -> Iterator[Redirection]:
    """On a GPU, tensors that are made with no device are made there."""
    with ExitStack() as undo:
        if device != CPU:
            undo.enter_context(torch.device(device))
        elif not torch.cuda.device_count():
            # No mode sees these names. With no GPU they could only raise errors, so no other thread can miss them.
            undo.enter_context(_replaced(torch.cuda, _in_place_of_cuda()))
        yield undo.enter_context(Redirection(device))


@contextmanager
def script_on_cpu() -> Iterator[None]:
    """For a script that builds a model. Were it to make a GPU the default, that would outlast it."""
    set_type = torch.set_default_tensor_type
    stand_ins = {
        "set_default_device": lambda device: None,
        "set_default_tensor_type": lambda kind: None if _dtype_of_cuda_type(kind) else set_type(kind),
    }
    with _replaced(torch, stand_ins), redirected():
        yield


def _in_place_of_cuda() -> dict[str, Any]:
    return {
        **{name: getattr(torch, name) for name in OLD_TYPES},
        "current_device": lambda: 0,
        "device": nullcontext,
        "get_device_name": lambda device=None: "CPU",
        "set_device": lambda device: None,
        "synchronize": lambda device=None: None,
    }


@contextmanager
def _replaced(library: Any, stand_ins: dict[str, Any]) -> Iterator[None]:
    with SETTINGS_LOCK:
        usual = {name: getattr(library, name) for name in stand_ins}
        vars(library).update(stand_ins)
        try:
            yield
        finally:
            vars(library).update(usual)
