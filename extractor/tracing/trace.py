"""Records a model, rolls the recording up, and checks the circuit against the model."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from extractor.circuits.circuit import Circuit
from extractor.circuits.evaluate import Evaluator
from extractor.errors import UnsupportedModel
from extractor.graph.backend import TorchBackend
from extractor.tracing.alignment import alignments
from extractor.tracing.recorder import Recorder
from extractor.tracing.rollup import NoSteadyStep, roll_up
from extractor.tracing.tape import by_value

Call = Callable[[Tensor], Tensor]  # (batch, length) symbols -> (batch, outputs), after the last symbol
TRACED_LENGTH = 4
CHECKED_LENGTHS = (1, 2, 3, 7, 12, 67)
ADVICE = 'The method "observed" needs no trace: it works on any model that can be called.'


class Recording:
    """What the model computes on a word of TRACED_LENGTH symbols, and on one of a symbol more."""

    def __init__(self, module: nn.Module, call: Call, n_symbols: int, batch: int) -> None:
        self.call, self.batch = call, batch
        recorder = Recorder(module, n_symbols)
        self.tape, self.escapes = recorder.tape, recorder.escapes
        outputs = []
        for length in (TRACED_LENGTH, TRACED_LENGTH + 1):
            symbols = (torch.arange(length) % n_symbols).repeat(batch, 1)
            choices = np.broadcast_to(self.tape.literal(np.arange(n_symbols)), (length, n_symbols))
            recorder.write(symbols, self.tape.lookup(np.arange(length), choices))
            try:
                with recorder.watching():
                    output = call(symbols)
            except UnsupportedModel as error:
                raise UnsupportedModel("The model cannot be traced", error.problems, ADVICE) from error
            outputs.append(recorder.shadow(output)[0])
        first = self.tape.merge_equal()
        self.short, self.long = (first[ids] for ids in outputs)

    @property
    def last_operations(self) -> tuple[str, ...]:
        """What made the output, and what made its argument: "affine" where a weight feeds it directly."""
        scalar = self.long[0]
        calls = [self.tape.call_of(s) for s in (scalar, max(self.tape.a[scalar], 0))]
        names = [call.name if call.op == "function" else call.op for call in calls]
        return ("affine",) if self.tape.weighted[scalar] and names[0] != "log_softmax" else tuple(names)

    def circuit(self) -> Circuit:
        tape = self.tape
        cone = tape.cone(self.long)
        unknown = [tape.calls[call] for call, _ in by_value(tape.call[cone[tape.is_op(cone, "opaque")]])]
        problems = [
            *self.escapes,
            *(f"{call.name} is not supported, at {call.site.source}" for call in unknown),
        ]
        refusal = None
        for alignment in alignments(tape, self.short, self.long):
            if problems or alignment.problems:
                refusal = refusal or UnsupportedModel(
                    "The model cannot be traced", problems + alignment.problems, ADVICE
                )
                continue
            try:
                return self._checked(roll_up(tape, alignment, self.long, TRACED_LENGTH))
            except NoSteadyStep:
                refusal = refusal or UnsupportedModel(
                    "The model has no step that it repeats for each symbol", (), ADVICE
                )
            except UnsupportedModel as error:
                refusal = refusal or error
        assert refusal
        raise refusal

    def _checked(self, circuit: Circuit) -> Circuit:
        for length in CHECKED_LENGTHS:
            if not self.reproduces(circuit, length):
                raise UnsupportedModel(
                    f"The traced graph does not reproduce the model on words of length {length}, so the model "
                    "does not take the same step at every position",
                    advice=ADVICE,
                )
        return circuit

    def reproduces(self, circuit: Circuit, length: int) -> bool:
        """A chaotic network magnifies rounding, so the tolerance grows with what rounding does to the circuit."""
        words = torch.randint(circuit.n_symbols, (16, length), generator=torch.Generator().manual_seed(length))
        try:
            expected = self.call(words).double()
        except UnsupportedModel:
            return length in (1, CHECKED_LENGTHS[-1])  # a stray squeeze, or a table of limited length
        precise = _outputs(circuit, words, torch.float64)
        tolerance = 1e-4 * (precise.abs().amax(1) + 1e-2)
        gap = (precise - expected).nan_to_num(0).abs().amax(1)
        if (gap <= tolerance).all():
            return True
        noise = (_outputs(circuit, words, torch.float32) - precise).nan_to_num(0).abs().max()
        return bool((gap <= tolerance + 100 * noise).all())


def _outputs(circuit: Circuit, words: Tensor, dtype: torch.dtype) -> Tensor:
    evaluator = Evaluator(circuit, TorchBackend(torch.device("cpu"), dtype))
    states = evaluator.initial().expand(len(words), -1)
    for symbols in words.T:
        states = evaluator.step(states, symbols)
    return evaluator.read(states).double()
