"""Copies of a module, with all that it holds on one device. The module itself is never changed."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from extractor.circuit.devices import CPU
from extractor.errors import UnsupportedModel, first_line, is_gpu_failure


class Undistributed(nn.Module):
    """Takes the place of DistributedDataParallel, which needs its process group. The weights keep their names."""

    module: nn.Module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


def private_copy(module: nn.Module, device: torch.device = CPU) -> nn.Module:
    """A copy in eval mode and at least float32, which runs in this process and on this device alone."""
    wrappers = {part: Undistributed() for part in module.modules() if isinstance(part, DistributedDataParallel)}
    memo = {id(old): new for old, new in wrappers.items()}
    try:
        with _CopyingTo(device):
            for old, new in wrappers.items():
                new.module = copy.deepcopy(old.module, memo)
            duplicate = copy.deepcopy(module, memo)
        duplicate.to(device).eval()  # TorchScript copies its own weights, where they are
    except Exception as error:
        if is_gpu_failure(error):
            raise
        advice = "Take that attribute off it."
        raise UnsupportedModel("The model cannot be copied", [first_line(error)], advice) from error
    for part in duplicate.modules():
        if isinstance(part, nn.DataParallel):
            part.device_ids = []  # as on a machine with no GPU, where it only calls its module
        for key, value in vars(part).items():
            if isinstance(value, torch.device) or (key == "device" and isinstance(value, str)):
                vars(part)[key] = device
    return duplicate.float() if has_16_bits(duplicate.parameters()) else duplicate


def unwrapped(module: nn.Module) -> nn.Module:
    """A wrapper hides the signature and the methods that say how to call the module."""
    only_wraps = isinstance(module, nn.DataParallel) and type(module).forward is nn.DataParallel.forward
    return unwrapped(module.get_submodule("module")) if only_wraps or isinstance(module, Undistributed) else module


def has_16_bits(weights: Iterable[Tensor]) -> bool:
    return any(weight.dtype in (torch.float16, torch.bfloat16) for weight in weights)


class _CopyingTo(TorchFunctionMode):
    """Has deepcopy put each tensor straight on the device, however deep it lies. So a full GPU can be copied from."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func is Tensor.clone:  # which is how a Parameter copies itself
            return args[0].to(self.device, copy=True)
        # deepcopy also refuses a tensor that is part of an autograd graph, such as a hidden state left from training.
        if func is Tensor.__deepcopy__ and (args[0].device != self.device or not args[0].is_leaf):
            moved = args[0].detach().to(self.device, copy=True)
            return nn.Parameter(moved, args[0].requires_grad) if isinstance(args[0], nn.Parameter) else moved
        return func(*args, **(kwargs or {}))
