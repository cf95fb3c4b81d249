"""Watches a model run, and writes each operation on the tape.

Every tensor's storage has a shadow that holds the tape's number for each element. A view of the tensor is
the same view of the shadow, so views, and writes through them, need no rules.
"""

import linecache
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from extractor.budget import keep_time
from extractor.global_state import SETTINGS_LOCK
from extractor.graph.neural_stack import stack_step
from extractor.tracing.moves import MOVED, follow_embedding, follow_move, tabulate
from extractor.tracing.over_time import OverTime
from extractor.tracing.tape import NONE, NoRule, Site, Tape

TORCH, TRACER = os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep
CALLER = os.path.join("tracing", "recording.py")  # it calls the model, so the frames above it do not matter
FACTORIES = ("zeros", "ones", "empty", "full", "zero", "rand", "randn", "empty_strided")
VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk")  # not marked as such
COPIES = ("clone", "_to_copy", "copy", "contiguous", "detach", "alias")
ESCAPES = ("item", "tolist", "numpy", "__array__", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose")


class Recorder(TorchDispatchMode):
    def __init__(self, module: nn.Module, n_symbols: int) -> None:
        super().__init__()
        self.tape = Tape(n_symbols)
        self.escapes: list[str] = []  # where a value that depends on the word left torch
        self.softmax_widths: set[int] = set()
        self._arithmetic = OverTime(self.tape)
        self._shadows: dict[int, tuple[Any, np.ndarray]] = {}
        self._sites: dict[tuple[Any, ...], Site] = {}
        self._names = {id(t): name for name, t in (*module.named_buffers(), *module.named_parameters())}
        self._owned: dict[int, list[Tensor]] = {}
        for tensor in (*module.buffers(), *module.parameters()):
            self._owned.setdefault(tensor.untyped_storage().data_ptr(), []).append(tensor)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch._dynamo, which takes a second

    @contextmanager
    def watching(self) -> Iterator[None]:
        with SETTINGS_LOCK, torch.inference_mode(False), torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
            fused = torch.backends.mkldnn.enabled
            torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
            try:
                with _EscapeWatcher(self), self:
                    yield
            finally:
                torch.backends.mkldnn.enabled = fused

    def shadow(self, tensor: Tensor) -> np.ndarray:
        """A tensor that was there before the recording began is a weight."""
        storage = tensor.untyped_storage()
        if not tensor.numel():
            return np.zeros(tensor.shape, dtype=np.int64)
        if storage.data_ptr() not in self._shadows:
            whole = torch.empty(0, dtype=tensor.dtype).set_(storage)
            for part in self._owned.get(storage.data_ptr(), [whole]):
                values = part.detach().double().numpy()
                name = self._names.get(id(part), "")
                ids = self.tape.weight(name, values) if part.is_floating_point() else self.tape.literal(values)
                self.write(part, ids)
        flat = self._shadows[storage.data_ptr()][1]
        strides = [stride * flat.itemsize for stride in tensor.stride()]
        return np.ndarray(tensor.shape, flat.dtype, flat, int(tensor.storage_offset()) * flat.itemsize, strides)

    def write(self, tensor: Tensor, ids: np.ndarray) -> None:
        storage = tensor.untyped_storage()
        if tensor.numel():
            if storage.data_ptr() not in self._shadows:  # the storage is kept, so that its address stays its own
                flat = np.zeros(storage.nbytes() // tensor.element_size(), np.int64)
                self._shadows[storage.data_ptr()] = storage, flat
            self.shadow(tensor)[...] = ids

    def depends_on_word(self, tensor: Tensor) -> bool:
        return bool((self.tape.time[self.shadow(tensor)] != NONE).any())

    def site(self) -> Site:
        frames, frame = [], sys._getframe(1)
        while frame.f_back is not None and not frame.f_code.co_filename.endswith(CALLER):
            if not frame.f_code.co_filename.startswith(TRACER):
                frames.append(frame)
            frame = frame.f_back
        key = tuple((f.f_code, f.f_lasti) for f in frames)
        if key not in self._sites:
            own = next((f for f in frames if not f.f_code.co_filename.startswith(TORCH)), None)
            self._sites[key] = Site(len(self._sites) + 1, _line(own) if own else "")
        return self._sites[key]

    def stack_step(self, memory: Any, value: Tensor, pop: Tensor, push: Tensor) -> Any:
        with torch._C._DisableTorchDispatch():
            read, memory = stack_step(memory, value, pop, push)
            self.tape.here = self.site()
            command = np.column_stack([self.shadow(t).reshape(len(value), -1) for t in (value, pop, push)])
            self.write(read, self.tape.over_vector("stack", command)[:, :-2])
        return read, memory

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self._record(op, args, kwargs or {})

    def _record(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        keep_time()
        name = op.overloadpacket.__name__
        if name != "lift_fresh" and (op.is_view or torch.Tag.inplace_view in op.tags or name in VIEWS):
            self.shadow(args[0])
            return op(*args, **kwargs)
        name = name if name.endswith("__") else name.removesuffix("_")
        self.tape.here = self.site()
        fresh = name == "lift_fresh" or name.removeprefix("new_").removesuffix("_like") in FACTORIES
        given = [] if fresh else _tensors([*args, *kwargs.values()])
        shadows = [self.shadow(t) for t in given]
        varies = any((self.tape.time[ids] != NONE).any() for ids in shadows)
        result = op(*args, **kwargs)
        if name in ("_softmax", "_safe_softmax"):
            self.softmax_widths.add(args[0].shape[args[1]])
        outputs = _tensors([result])
        if not outputs or not outputs[0].numel():
            return result
        made: tuple[np.ndarray, ...] = ()
        # Arithmetic on constants is followed too: it may be the first step of a recurrence.
        if varies or (shadows and outputs[0].is_floating_point()):
            try:
                made = self._follow(name, op, args, {k: v for k, v in kwargs.items() if k != "out"}, outputs[0], varies)
            except NoRule as error:
                name = str(error) or name
        varies &= not (made and name == "_pack_padded_sequence")  # its second result is the batch sizes
        made += tuple(self._unknown(name, shadows, t, varies) for t in outputs[len(made) :])
        for tensor, ids in zip(outputs, made):
            self.write(tensor, ids)
        return result

    def _follow(self, name: str, op: Any, args: tuple, kwargs: dict[str, Any], output: Tensor, varies: bool) -> Any:
        if name in COPIES:
            source = args[1] if name == "copy" else args[0]
            if output.is_floating_point() or output.dtype == source.dtype:
                return (self.shadow(source).copy(),)
        elif name == "embedding":
            return (follow_embedding(self.tape, self.shadow(args[0]), self.shadow(args[1])),)
        elif name in MOVED:
            return follow_move(self.tape, self.shadow, name, op, args, kwargs)
        elif (rule := self._arithmetic.rule_for(name)) and output.is_floating_point():
            made = rule(*(self.shadow(arg) if isinstance(arg, Tensor) else arg for arg in args), **kwargs)
            return made if isinstance(made, tuple) else (made,)
        return (tabulate(self.tape, self.shadow, name, op, args, kwargs),) if varies else ()

    def _unknown(self, name: str, shadows: list[np.ndarray], output: Tensor, varies: bool) -> np.ndarray:
        if varies and output.numel():
            return self.tape.opaque(name, np.concatenate([ids.ravel() for ids in shadows]), tuple(output.shape))
        values = np.zeros(output.shape) if "empty" in name else output.detach().double().numpy()
        if output.numel() and output.is_floating_point() and any(self.tape.weighted[ids].any() for ids in shadows):
            return self.tape.weight("", values)
        return self.tape.literal(values)


class _EscapeWatcher(TorchFunctionMode):
    """`.item()`, `.tolist()` and their kin let Python branch on the word, which one recording cannot show."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if func is stack_step:
            return self.recorder.stack_step(*args)
        if name in ESCAPES:
            with torch._C._DisableTorchDispatch():
                varies = any(self.recorder.depends_on_word(t) for t in args if isinstance(t, Tensor))
            source = self.recorder.site().source
            if varies and ": assert " not in source:  # an assertion only checks the word, and steers nothing
                self.recorder.escapes.append(f"{name.strip('_')}() takes a value out of torch, at {source}")
        return func(*args, **(kwargs or {}))


def _tensors(values: list[Any]) -> list[Tensor]:
    """aten's arguments and results nest one list deep at most."""
    return [t for v in values for t in (v if isinstance(v, list | tuple) else (v,)) if isinstance(t, Tensor)]


def _line(frame: FrameType) -> str:
    file = frame.f_code.co_filename
    text = linecache.getline(file, frame.f_lineno).strip()
    return f"{os.path.basename(file)}:{frame.f_lineno}" + (f": {text[:100]}" if text else "")
