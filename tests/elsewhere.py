"""A stand-in for a GPU: tensors that say that they are on the meta device, and keep their values on the CPU.

As with CUDA, they do not mix with CPU tensors and do not turn into arrays. Calls that would wait for them are counted.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
import torch
import torch._dynamo  # which cannot be imported once torch.Generator is replaced
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
WAITING = ("_local_scalar_dense", "nonzero", "equal", "masked_select", "_unique2", "unique_dim")
INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")


class Remote(torch.Tensor):
    @staticmethod
    def __new__(cls, kept):
        options = {"storage_offset": kept.storage_offset(), "dtype": kept.dtype, "device": DEVICE}
        remote = torch.Tensor._make_wrapper_subclass(cls, kept.shape, kept.stride(), **options)
        remote.kept = kept
        return remote

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return Dispatch().__torch_dispatch__(op, types, args, kwargs)

    def tolist(self):
        return self.cpu().tolist()


class Dispatch(TorchDispatchMode):
    waits = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), op.overloadpacket.__name__
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        remote, asked = any(isinstance(t, Remote) for t in tensors), kwargs.get("device")
        if not remote and asked != DEVICE:
            return op(*args, **kwargs)
        indices = [t for t in args[1] if t is not None] if name in INDEXING else []
        local = [t for t in tensors if not isinstance(t, Remote) and t.ndim and not any(t is i for i in indices)]
        assert not (remote and local) or name == "copy_", f"{name} has tensors on two devices"
        leaves = remote and asked is not None and asked != DEVICE
        self.waits += leaves or name in WAITING or any(index.dtype == torch.bool for index in indices)
        kwargs |= {"device": torch.device("cpu")} if asked else {}
        plain_args, plain_kwargs = tree_map_only(Remote, lambda t: t.kept, (args, kwargs))
        result = op(*plain_args, **plain_kwargs)
        if name.endswith("_") and not name.startswith(("__", "_fused", "_foreach")):
            return args[0]
        return result if leaves else tree_map_only(torch.Tensor, Remote, result)


class Indices(TorchFunctionMode):
    """torch would put a list of indices, or a number, on the real meta device, where its values are lost."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if getattr(function, "__name__", "") in ("__getitem__", "__setitem__") and isinstance(args[0], Remote):
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(
                torch.from_numpy(np.array(p, None if len(p) else int)) if isinstance(p, list | np.ndarray) else p
                for p in parts
            )
            values = (v if torch.is_tensor(v) else Remote(torch.tensor(v, dtype=args[0].dtype)) for v in args[2:])
            args = (args[0], index, *values)
        return function(*args, **(kwargs or {}))


@contextmanager
def elsewhere(free_bytes=2**30):
    """Every network's graph is put there. Gives what counts the `waits`."""
    generator, adam = torch.Generator, torch.optim.Adam
    with ExitStack() as stack:
        for name, stand_in in {
            "extractor.networks.network.choose_device": lambda _: DEVICE,
            "extractor.circuit.torch_backend.free_bytes": lambda _: free_bytes,
            "torch.Generator": lambda device=None: generator(),
            "torch.optim.Adam": lambda *args, fused=None, **options: adam(*args, **options),
        }.items():
            stack.enter_context(patch(name, stand_in))
        stack.enter_context(Indices())
        yield stack.enter_context(Dispatch())
