"""Notes the operations of torch that lead from one word to a module's outputs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from extractor.global_state import without_warnings
from extractor.networks.network import Network
from extractor.networks.prefixes.calls import Call, NoReplay, Run, Value, parts_of, with_each

ESCAPES = ("tolist", "numpy", "__array__", "__dlpack__", "data_ptr")  # take values out of torch with no operation
MOST_BYTES = 2**28  # of the tensors of one run, which are all kept
BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]
MOVES = ("view", "_unsafe_view", "select", "slice", "index", "t", "transpose", "unsqueeze", "clone", "alias")


def watched(network: Network, length: int) -> Run:
    symbols = torch.randint(len(network.vocabulary.fed), (1, length), generator=torch.Generator().manual_seed(0))
    watcher = _Watcher(symbols, network.module.parameters())
    buffers = [(part._buffers, dict(part._buffers)) for part in network.module.modules()]
    try:
        # Under a function mode, torch's own layers take no fused path. Their attention is one call, or products.
        with torch.no_grad(), without_warnings(), sdpa_kernel(BACKENDS), _EscapeWatcher(watcher), watcher:
            returned = replace(network.convention, single=True)(network.module, symbols)
    finally:  # nobody has asked for a word this long, so it must leave no trace, such as rescaled positions
        for own, saved in buffers:
            own.update(saved)
    outputs = watcher.value_of(returned)
    if watcher.problem or not outputs.varies:
        raise NoReplay(watcher.problem or "the outputs do not depend on the word")
    needed, calls = {outputs}, []
    for call in reversed(watcher.calls):
        if needed.intersection(call.results):
            needed.update(call.inputs)
            calls.append(call)
    return Run(watcher.symbols, calls[::-1], outputs)


class _Watcher(TorchDispatchMode):
    """It raises nothing while the module runs, since the module might catch that and go another way."""

    def __init__(self, symbols: Tensor, weights: Iterable[Tensor]) -> None:
        super().__init__()
        self.symbols, self.problem = Value(symbols), ""
        self.calls: list[Call] = []
        self._n_bytes = 0
        self._weights = {_memory(weight) for weight in weights}
        # By the memory that they lie in, and then by id. `calls` keeps them alive, so neither is used again.
        self._varying = {_memory(symbols): {id(symbols): self.symbols}}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch._dynamo, which takes a second

    def varies(self, tensor: Tensor) -> bool:
        return tensor.numel() > 0 and _memory(tensor) in self._varying

    def value_of(self, tensor: Tensor) -> Value:
        if not self.varies(tensor):  # the module may write to it later
            return Value(tensor.detach() if _memory(tensor) in self._weights else tensor.clone(), varies=False)
        if id(tensor) not in self._varying[_memory(tensor)]:
            self.problem = "a tensor is read after it was written to through another"
        return self._varying[_memory(tensor)].get(id(tensor), self.symbols)

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            tensors = [part for part in parts_of([*args, *kwargs.values()]) if isinstance(part, Tensor)]
            if self.problem or not any(map(self.varies, tensors)):
                return op(*args, **kwargs)
            if op is torch.ops.aten.baddbmm.default:
                return self._add_product(*args, **kwargs)
            named = dict(zip((argument.name for argument in op._schema.arguments), args)) | kwargs
            call = Call(
                op, {name: with_each(Tensor, self.value_of, given) for name, given in named.items()}, len(args), []
            )
            returned = op(*args, **kwargs)
            if not _is_same_for_all_words(call):
                self._note(call, parts_of([returned]))
            return returned

    def _add_product(self, added: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Any:
        """`nn.MultiheadAttention` adds its mask in the call that makes the scores. They are noted as two."""
        aten, call = torch.ops.aten, self.__torch_dispatch__
        product = call(aten.bmm.default, (), (left, right))
        added = call(aten.mul.Scalar, (), (added, beta)) if beta else product.new_zeros(())
        return call(aten.add.Tensor, (), (added, product), {"alpha": alpha})

    def _note(self, call: Call, results: list[Any]) -> None:
        is_lookup = call.name == "index" and all(value.tensor.dtype == torch.int64 for value in call.inputs[1:])
        is_sized_by_values = torch.Tag.dynamic_output_shape in call.op.tags and not is_lookup
        if is_sized_by_values or not all(isinstance(result, Tensor) for result in results):
            self.problem = f"{call.name} lets the word steer the module's code"
            return
        first = call.inputs[0]
        ids = first.ids if call.name in MOVES else None
        if call.name == "embedding" and call.inputs[1] is self.symbols:
            ids = first.tensor
        for result in results:
            call.results.append(Value(result, ids=ids))
            self._n_bytes += 0 if self.varies(result) else result.nbytes
            if call.op._schema.is_mutable:  # all other views of this memory are now out of date
                self._varying[_memory(result)] = {}
            self._varying.setdefault(_memory(result), {})[id(result)] = call.results[-1]
        self.calls.append(call)
        if self._n_bytes > MOST_BYTES:
            self.problem = "the run is too large to keep"


class _EscapeWatcher(TorchFunctionMode):
    def __init__(self, watcher: _Watcher) -> None:
        super().__init__()
        self.watcher = watcher

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name in ESCAPES and self.watcher.varies(args[0]):
            self.watcher.problem = f"{name} takes a value out of torch"
        return (_one_hot if name == "one_hot" else function)(*args, **(kwargs or {}))


def _one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """torch's own reads the ids, to check their range. Plain calls still do that."""
    count = int(input.max()) + 1 if num_classes < 0 else num_classes
    return (input[..., None] == torch.arange(count, device=input.device)).long()


def _is_same_for_all_words(call: Call) -> bool:
    """As `ids == pad` is, where no word holds that id."""
    if call.op not in (torch.ops.aten.eq.Scalar, torch.ops.aten.ne.Scalar):
        return False
    ids = call.inputs[0].ids
    return ids is not None and not (ids == call.arguments["other"]).any()


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
