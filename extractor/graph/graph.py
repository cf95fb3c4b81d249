"""The discrete computation graph of a network."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from extractor.circuit import Circuit, Evaluator, EverFiner, ExactEvaluator, Framing, Runner
from extractor.circuit.circuit import BEYOND_STATE
from extractor.circuit.devices import CPU
from extractor.circuit.fused import FusedEvaluator
from extractor.circuit.torch_backend import TorchBackend
from extractor.display.circuits import by_layer, circuit_dot, to_networkx
from extractor.display.pictures import Drawable, Picture
from extractor.errors import GpuFailed, InputError, UnsupportedModel, is_gpu_failure, require_choice
from extractor.graph.whole_words import read_words
from extractor.labels import Label
from extractor.limit.attention import CountedAttention, counted_attention
from extractor.limit.counted_sums import with_counted_sums
from extractor.limit.discrete_state import with_discrete_state
from extractor.limit.explore import ever_finer
from extractor.limit.filters import filters
from extractor.limit.saturate import frozen, with_decision, with_switches
from extractor.word_arrays import padded
from extractor.words import Word, counted, show_tokens, symbols_of, word_over

if TYPE_CHECKING:
    from extractor.circuit.symbolic import ByUnit

Words = Iterable[Iterable[str]]


@dataclass(frozen=True, eq=False, repr=False)
class Graph(Drawable):
    """An initial state, a step and a readout, with the units that N scales marked."""

    circuit: Circuit
    framing: Framing
    device: torch.device
    scanned: bool = False  # the module works out all positions at once, so it rounds differently from this step
    falls_back: bool = False  # if its GPU fails, words are run on the CPU

    @property
    def alphabet(self) -> tuple[str, ...]:
        return self.framing.alphabet

    @cached_property
    def steps(self) -> bool:
        """Whether the network at a finite N is a step on a state of fixed size."""
        return not self.circuit.having(*BEYOND_STATE)

    @cached_property
    def limit_circuit(self) -> Circuit:
        """Switches in place of saturated units, over an exact state. Raises if there is no such limit."""
        return self.attention.circuit if self.circuit.having("attend") else self._switched

    @cached_property
    def attention(self) -> CountedAttention:
        return counted_attention(self._switched, TorchBackend(self.device))

    @cached_property
    def limit(self) -> Runner:
        """It steps the limit, unless that reads backwards or has a stack."""
        return Runner(ExactEvaluator(self.limit_circuit, TorchBackend(self.device)), self.framing)

    @cached_property
    def quick_limit(self) -> Runner:
        """The same, but on a CPU in numpy, whose calls cost less."""
        return Runner(ExactEvaluator(self.limit_circuit), self.framing) if self.device.type == "cpu" else self.limit

    @cached_property
    def network(self) -> Runner:
        return Runner(Evaluator(self.circuit, TorchBackend(self.device)), self.framing)

    def quick(self, dtype: type[np.floating] = np.float64) -> Runner:
        """Like `network`, where only the values matter. On a CPU it is fused, and works in numpy's `dtype`."""
        if self.device.type != "cpu":
            return self.network
        if dtype not in self._fused:
            self._fused[dtype] = Runner(FusedEvaluator(self.circuit, dtype), self.framing)
        return self._fused[dtype]

    @cached_property
    def _fused(self) -> dict[type, Runner]:
        return {}

    def on(self, device: torch.device) -> "Graph":
        return self if device == self.device else replace(self, device=device)

    def run(self, words: Words, scale: float | None = None) -> list[Label]:
        """The output for each word at N = `scale`, by default in the limit."""
        head, scores = self.framing.head, self.scores(words, scale)
        return [head.label(code) for code in head.codes(TorchBackend(CPU), scores, _is_limit(scale)).tolist()]

    def scores(self, words: Words, scale: float | None = 1) -> Tensor:
        """The logits for each word at a finite N. In the limit, their signs or their maxima. On the CPU."""
        symbols = self._symbols(words)
        return self._fetched(lambda graph: graph._scores(symbols, scale))

    def _scores(self, symbols: list[list[int]], scale: float | None) -> Tensor:
        if scale == 1 and self.steps and len(set(map(len, symbols))) > 1:
            return torch.as_tensor(self.quick().scores(self.quick().after(symbols))).contiguous()
        xp, (words, lengths) = TorchBackend(self.device), padded(symbols)
        scores = xp.floats(np.zeros((len(symbols), self.circuit.nodes[self.circuit.output].width)))
        for length in np.unique(lengths):
            rows = np.flatnonzero(lengths == length)
            scores[xp.indices(rows)] = self.batch_scores(words[rows, :length], scale)
        return scores

    def batch_scores(self, words: np.ndarray, scale: float | None) -> Tensor:
        """`scores`, for (n, length) symbols. They stay on the device."""
        if scale == 1 and self.steps:
            runner = self.quick()
            return torch.as_tensor(runner.scores(runner.last(words)))
        runner = self._runner(scale)
        try:
            fed = runner.xp.indices(self.framing.framed(words))
            return read_words(runner.evaluator, fed, scale or 1)
        except EverFiner as error:
            raise self.tie_error(error, words.tolist()) from None

    def states(self, words: Words, scale: float | None = None) -> Tensor:
        """The state after each word, as it is read forwards. `units(scale)` names the columns. On the CPU."""
        symbols = self._symbols(words)
        return self._fetched(lambda graph: graph._states(symbols, scale))

    def _states(self, symbols: list[list[int]], scale: float | None) -> Tensor:
        runner = self._runner(scale)
        if self.circuit.having("stack"):
            raise InputError("The state of a stack network has no fixed size. Use machine.trace(word).")
        try:
            return runner.after(symbols)
        except EverFiner as error:
            raise self.tie_error(error, symbols) from None

    def units(self, scale: float | None = None) -> tuple[str, ...]:
        return self._runner(scale).circuit.units

    def filters(self) -> dict[str, tuple[Word, ...]]:
        """For each filter that is pooled by its maximum, the n-grams on which it fires in the limit."""
        return filters(self._switched, self.alphabet) if self.circuit.having("max") else {}

    def to_networkx(self) -> Any:
        """A DiGraph with a node for each operation on vectors. Edges with `delay=1` close the recurrence."""
        return to_networkx(self.circuit)

    def to_dot(self) -> str:
        return circuit_dot(self.circuit)

    def formulas(self, limit: bool = True) -> dict[str, Any]:
        """A sympy expression for each unit, by its name: in the limit, or else at N = 1."""
        from extractor.circuit.symbolic import ByUnit

        makers = self.formula_makers(limit)
        return ByUnit({unit: make() for unit, make in makers.items()}, makers.aliases)

    def formula_makers(self, limit: bool = True) -> "ByUnit":
        from extractor.circuit.symbolic import formulas

        names = [*self.alphabet, *(n for n in ("bos", "eos") if getattr(self.framing, n) is not None)]
        return formulas(with_switches(self.circuit) if limit else self.circuit, names)

    def draw(self, by: str = "layer", output: str | None = None) -> Picture:
        """By "layer", or by "unit" and sliced to what the unit named in `output` depends on."""
        from extractor.display.units import by_unit

        require_choice("way to draw", by, ("layer", "unit"))
        if by == "layer" and output is None:
            return by_layer(self.circuit, "The discrete computation graph, by layer.")
        return by_unit(self.formula_makers(), output or f"output[{self.circuit.nodes[self.circuit.output].width - 1}]")

    def __repr__(self) -> str:
        saturated = counted(sum(node.width for node in self.circuit.nodes if node.saturated), "saturating unit")
        return f"<Graph over {show_tokens(self.alphabet)}: state {self.circuit.state_summary()}; {saturated}>"

    @cached_property
    def _switched(self) -> Circuit:
        return frozen(
            with_decision(with_switches(with_discrete_state(with_counted_sums(self.circuit))), self.framing.head)
        )

    def _fetched(self, work: Callable[["Graph"], Tensor]) -> Tensor:
        try:
            return work(self).cpu()
        except Exception as error:
            if not is_gpu_failure(error):
                raise
            if not self.falls_back:
                raise GpuFailed.of(error) from None
        return work(self.on(CPU))

    def _symbols(self, words: Words) -> list[list[int]]:
        if isinstance(words, str):
            raise InputError(f"Give a list of words, such as [{words!r}].")
        return [symbols_of(word, self.alphabet) for word in words]

    def _runner(self, scale: float | None) -> Runner:
        if _is_limit(scale):
            return self.limit
        if not isinstance(scale, Real) or not scale > 0:
            raise InputError(f"scale must be a positive number, or None for the limit, not {scale!r}.")
        if scale == 1:
            return self.network
        gain = float(scale)
        scaled = Evaluator(self.circuit, TorchBackend(self.device), lambda index, rule, x: rule(x * gain))
        return Runner(scaled, self.framing)

    def tie_error(self, error: EverFiner, words: list[list[int]]) -> UnsupportedModel:
        """Find the shortest prefix of these words that meets ever finer fractions."""
        states = self.limit.start(len(words))
        for length in range(1, max(map(len, words)) + 1):
            going = [i for i, word in enumerate(words) if len(word) >= length]
            words, states = [words[i] for i in going], states[going]
            try:
                states = self.limit.step(states, self.limit.xp.indices([word[length - 1] for word in words]))
                self.limit.codes(states)
            except EverFiner as first:
                word = word_over((self.alphabet[s] for s in words[first.row][:length]), self.alphabet)
                return ever_finer(first, word)
        return ever_finer(error, ())


def _is_limit(scale: float | None) -> bool:
    return scale is None or scale == math.inf
