"""A stand-in for a GPU: tensors that say that they are on the meta device, and keep their values on the CPU.

As with CUDA, they do not mix with CPU tensors and do not turn into arrays. Calls that would wait for them are counted,
and so are copies to the device. It can be made to fail.
"""

import math
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
import torch
import torch._dynamo  # which cannot be imported once torch.Generator is replaced
import torch.utils._device
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

CPU, DEVICE = torch.device("cpu"), torch.device("meta:1")  # the loaders use plain "meta" for their own ends
WAITING = ("_local_scalar_dense", "nonzero", "equal", "masked_select", "_unique2", "unique_dim")
INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
UNORDERED = ("index_add", "index_add_", "scatter_add", "scatter_add_")  # CUDA adds in any order, unless told not to
PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
FULL = "CUDA error: out of memory"
BUSY = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"


class Remote(torch.Tensor):
    @staticmethod
    def __new__(cls, kept):
        options = {"storage_offset": kept.storage_offset(), "dtype": kept.dtype, "device": DEVICE}
        remote = torch.Tensor._make_wrapper_subclass(cls, kept.shape, kept.stride(), **options)
        remote.kept = kept
        return remote

    is_meta = False  # it has values
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return Dispatch().__torch_dispatch__(op, types, args, kwargs)

    def tolist(self):
        return self.cpu().tolist()


class Dispatch(TorchDispatchMode):
    """After `lasts` operations on the device, each raises `error`. A layer takes at most `most_rows` at once."""

    waits = uploads = operations = 0
    unordered = rounded = 0  # operations that CUDA would do in any order, and with TF32 or cuDNN
    opened = False  # CUDA would have made a context
    lasts, error, most_rows = math.inf, torch.AcceleratorError(BUSY), math.inf

    def use(self):
        self.opened, self.operations = True, self.operations + 1
        if self.operations > self.lasts:
            raise self.error

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), op.overloadpacket.__name__
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        remote, asked = any(isinstance(t, Remote) for t in tensors), kwargs.get("device")
        if not remote and asked != DEVICE:
            return op(*args, **kwargs)
        indices = [t for t in args[1] if t is not None] if name in INDEXING else []
        local = [t for t in tensors if not isinstance(t, Remote) and t.ndim and not any(t is i for i in indices)]
        if remote and local and name != "copy_":
            raise RuntimeError(f"{name} has tensors on two devices")
        leaves = remote and asked is not None and asked != DEVICE
        self.use()
        self.uploads += bool(local) + sum(not isinstance(index, Remote) for index in indices)
        self.unordered += name in UNORDERED and not torch.are_deterministic_algorithms_enabled()
        if name in PRODUCTS and args[0].dtype == torch.float32:
            self.rounded += torch.backends.cuda.matmul.fp32_precision == "tf32" or torch.backends.cudnn.enabled
        if name == "embedding" and len(args[1]) > self.most_rows:
            raise torch.OutOfMemoryError("CUDA out of memory")
        self.waits += leaves or name in WAITING or any(index.dtype == torch.bool for index in indices)
        kwargs |= {"device": torch.device("cpu")} if asked else {}
        plain_args, plain_kwargs = tree_map_only(Remote, lambda t: t.kept, (args, kwargs))
        try:
            result = op(*plain_args, **plain_kwargs)
        except IndexError:  # on CUDA, nothing works after this
            self.lasts, self.error = 0, torch.AcceleratorError("CUDA error: device-side assert triggered")
            raise self.error from None
        if torch.Tag.inplace_view in op.tags and args[0].stride() != result.stride():  # as in a batch-first RNN
            with torch._C._DisableTorchDispatch():
                args[0].as_strided_(result.shape, result.stride(), result.storage_offset())
        if name.endswith("_") and not name.startswith(("__", "_fused", "_foreach")):
            return args[0]
        return result if leaves else tree_map_only(torch.Tensor, Remote, result)


class Indices(TorchFunctionMode):
    """torch would put a list of indices, or a number, on the real meta device, where its values are lost."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function == torch.Tensor.data.__set__ and isinstance(args[0], Remote):  # as `module.double()` does
            args[0].kept = args[1].kept
        if function in (torch.tensor, torch.as_tensor) and DEVICE in ((kwargs or {}).get("device"), _default_device()):
            return function(*args, **{**(kwargs or {}), "device": "cpu"}).to(DEVICE)
        if getattr(function, "__name__", "") in ("__getitem__", "__setitem__") and isinstance(args[0], Remote):
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(
                torch.from_numpy(np.array(p, None if len(p) else int)) if isinstance(p, list | np.ndarray) else p
                for p in parts
            )
            values = (v if torch.is_tensor(v) else Remote(torch.tensor(v, dtype=args[0].dtype)) for v in args[2:])
            args = (args[0], index, *values)
        return function(*args, **(kwargs or {}))


def _default_device():
    return torch.utils._device.CURRENT_DEVICE


@contextmanager
def elsewhere(free_bytes=2**30, any_size=True):
    """It is the GPU that "cuda" and "auto" find. With `any_size`, no work is too small for it. Gives the `Dispatch`."""
    generator, adam, device = torch.Generator, torch.optim.Adam, Dispatch()

    def room(_):
        device.use()
        return free_bytes

    with ExitStack() as stack:
        if any_size:
            stack.enter_context(patch("extractor.circuit.devices.LAUNCH_PRODUCTS", 0))
        for name, stand_in in {
            "extractor.circuit.torch_backend.choose_device": lambda name: CPU if str(name) == "cpu" else DEVICE,
            "extractor.circuit.torch_backend.free_bytes": room,
            "torch.Generator": lambda device=None: generator(),
            "torch.optim.Adam": lambda *args, fused=None, **options: adam(*args, **options),
        }.items():
            stack.enter_context(patch(name, stand_in))
        stack.enter_context(Indices())
        yield stack.enter_context(device)
