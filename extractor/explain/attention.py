"""Runs any module with its attention saturated, and keeps what each head attends to. It needs no graph."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from extractor.display.tables import Shown
from extractor.errors import InputError
from extractor.global_state import SETTINGS_LOCK
from extractor.labels import Label, show_output
from extractor.networks.network import Network
from extractor.networks.oracles import ModuleOracle
from extractor.words import Word, show_word, symbols_of, word_over

SHORT = 20  # a word up to this long is probed with one more symbol, and a longer one with one less
TIE = 1e-6  # scores this close, for their size, are equal but for float32 rounding


@dataclass(frozen=True, eq=False, repr=False)
class Attention(Shown):
    """`maps` has a (heads, queries, keys) array of shares for each layer. A lone query is the last position's."""

    tokens: Word  # as they were fed, with any start and end symbols
    maps: dict[str, np.ndarray]
    output: Label  # with that attention
    network_output: Label

    def rows(self) -> list[tuple[str, str]]:
        def attended(shares: np.ndarray) -> str:
            return ",".join(map(str, np.flatnonzero(shares >= shares.max() / 2) + 1))

        output = f"{show_output(self.output)}; the network as it is gives {show_output(self.network_output)}"
        rows = [("word", show_word(self.tokens)), ("output", output)]
        for name, heads in self.maps.items():
            for number, head in enumerate(heads, 1):
                queries = enumerate(head, len(self.tokens) - len(head) + 1)
                rows.append((f"{name}, head {number}", "  ".join(f"{t}→{attended(shares)}" for t, shares in queries)))
        return rows

    def to_dict(self) -> dict[str, Any]:
        outputs = {"output": show_output(self.output), "network_output": show_output(self.network_output)}
        return {"tokens": list(self.tokens), **outputs, "maps": {name: m.tolist() for name, m in self.maps.items()}}


def attention_on(network: Network, word: Any, scale: float | None) -> Attention:
    """A softmax is attention if its length follows the word's."""
    symbols = symbols_of(word, network.alphabet)
    if not symbols:
        raise InputError("There is nothing to attend to in the empty word. Give a longer one.")
    can_grow = len(symbols) <= SHORT and network.longest_within(len(symbols) + 1) > len(symbols)
    words, other = np.array([symbols]), np.array([[*symbols, 0] if can_grow else symbols[1:]])
    plain, probe = (_Softmaxes(network, w, {}, 1).shapes for w in (words, other))
    query_axes = {}
    for call, shape in enumerate(plain):
        twin = probe[max(call + len(probe) - len(plain), 0)]
        if shape[-1] != twin[-1]:
            query_axes[call] = next((axis for axis, (a, b) in enumerate(zip(shape[:-1], twin)) if a != b), None)
    if not query_axes:
        raise InputError(f"{network.name} has no softmax over positions, so it attends to nothing.")
    run, framing = _Softmaxes(network, words, query_axes, scale), network.framing
    tokens = [network.alphabet[s] for s in symbols]
    if framing.bos is not None:
        tokens.insert(0, "<bos>")
    if framing.eos is not None:
        tokens.append("<eos>")
    oracle = ModuleOracle(network)
    said = (oracle.label(int(oracle.codes_of(scores.numpy())[0])) for scores in (run.scores, network.scores(words)))
    return Attention(word_over(tokens, network.alphabet), run.maps, *said)


class _Softmaxes(TorchDispatchMode):
    """One call of the module, in which the softmaxes numbered in `query_axes` are scaled."""

    def __init__(
        self, network: Network, words: np.ndarray, query_axes: dict[int, int | None], scale: float | None
    ) -> None:
        super().__init__()
        self.query_axes, self.scale, self.batch = query_axes, scale, 1 if network.convention.single else 2
        self.shapes: list[tuple[int, ...]] = []
        self.maps: dict[str, np.ndarray] = {}
        self.inside = [""]
        _ = network.traced  # tracing calls the module too, and must not be watched
        with SETTINGS_LOCK, ExitStack() as undo:
            undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            torch.backends.mha.set_fastpath_enabled(False)
            for name, part in network.module.named_modules():
                if not isinstance(part, torch.jit.ScriptModule):
                    undo.enter_context(part.register_forward_pre_hook(lambda *_, name=name: self.inside.append(name)))
                    undo.enter_context(part.register_forward_hook(lambda *_: self.inside.__delitem__(-1)))
            with sdpa_kernel(SDPBackend.MATH), self:
                self.scores = network.scores_of_one_call(words)[:, -1]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch._dynamo, which takes a second

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if op.overloadpacket.__name__ not in ("_softmax", "_safe_softmax"):
            return op(*args, **(kwargs or {}))
        call, scores = len(self.shapes), args[0].movedim(args[1], -1)
        self.shapes.append(tuple(scores.shape))
        if call not in self.query_axes:
            return op(*args, **(kwargs or {}))
        shares, axis = self._shares(scores), self.query_axes[call]
        grid = shares[..., None, :] if axis is None else shares.movedim(axis, -2)
        name = self.inside[-1] or "attention"
        if name in self.maps:
            name += f" ({len(self.maps) + 1})"
        self.maps[name] = grid.reshape(self.batch, -1, *grid.shape[-2:])[0].double().numpy()
        return shares.movedim(-1, args[1]).contiguous()

    def _shares(self, scores: Tensor) -> Tensor:
        if self.scale is not None:
            return torch.softmax(scores * self.scale, -1)
        top = scores.amax(-1, keepdim=True)
        best = (scores >= top - TIE * top.abs()).to(scores.dtype)
        return best / best.sum(-1, keepdim=True)
