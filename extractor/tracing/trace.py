"""Rolls a model's recording up into a circuit, and checks the circuit against the model."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import torch

from extractor.circuit import Builder, Circuit, Evaluator
from extractor.circuit.circuit import BEYOND_STATE
from extractor.circuit.fused import FusedEvaluator
from extractor.circuit.torch_backend import TorchBackend
from extractor.errors import UnsupportedModel
from extractor.graph.whole_words import read_words
from extractor.tracing.alignment import alignments
from extractor.tracing.attention import attention_circuit
from extractor.tracing.recording import ADVICE, Recording, Subject, untraceable
from extractor.tracing.rollup import NoSteadyStep, Roller, finished
from extractor.tracing.two_way import two_way_circuit

Reader = Callable[[torch.Tensor], torch.Tensor]  # from (batch, length) symbols to the outputs after the last
CPU = torch.device("cpu")
TRACED_LENGTH = 4  # enough for a first step, a last step, and steady ones between
LONGEST_TRACE = 48  # bounds the time that wide filters take
POOL_WINDOW = 4  # the reach that is assumed of filters that are not convolutions
CHECKED_LENGTHS, CHECKED_WORDS = (1, 2, 3, 7, 12, 67), 16  # short and long, odd and even; words of each length
TOLERANCE, SMALL_OUTPUT = 1e-4, 1e-2  # for float32's rounding: a share of the output's size, plus that of a small one
NOISE_MARGIN = 100  # times what float32 changes in the circuit's own output, since the model rounds differently


def first_recording(subject: Subject) -> Recording:
    return Recording(subject, subject.shortest - 1 + TRACED_LENGTH)


def traced_circuit(subject: Subject, recording: Recording) -> tuple[Circuit, bool]:
    """The first circuit that reproduces the model, and whether the model scans where the circuit steps. Otherwise
    all that stands in the way."""
    plain = next(alignments(recording.tape, recording.short, recording.long, recording.opaque))
    if recording.unsupported():
        raise untraceable(recording.unsupported() + plain.problems)
    lengths = sorted(n for n in {*CHECKED_LENGTHS, *range(1, 2 * recording.tape.window + 3)} if n >= subject.shortest)

    def first_wrong(circuit: Circuit) -> int | None:
        precise = _reader(circuit)
        return next((n for n in lengths if not _reproduces(subject, circuit, precise, n, recording.tape.scanned)), None)

    def from_two_symbols() -> Circuit | None:
        """A scan that pairs positions up in a tree has no steady step, but on two symbols it takes just one step."""
        if subject.shortest > 1 or recording.attends:
            return None
        return next((c for c in _recurrences(Recording(subject, 1), range(1)) if first_wrong(c) is None), None)

    failure = None
    for circuit in _candidates(subject, recording):
        wrong = first_wrong(circuit)
        if wrong is None:
            # A tree may also pass for a recurrence that reaches several steps back, and starts late.
            starts_late = any(slot.name == "after2" for slot in circuit.slots) and not recording.tape.window
            simpler = from_two_symbols() if starts_late else None
            return simpler or circuit, recording.tape.scanned or simpler is not None
        failure = failure or wrong
    if simpler := from_two_symbols():
        return simpler, True
    if failure is None:
        raise untraceable(plain.problems or ["it has no step that it repeats for each symbol"])
    found = f"The traced graph does not reproduce the model on words of length {failure}"
    raise UnsupportedModel(f"{found}, so the model does not take the same step at every position", advice=ADVICE)


def _candidates(subject: Subject, recording: Recording) -> Iterator[Circuit]:
    yield from _recurrences(recording, warm_ups=range(1))
    for build in (attention_circuit, two_way_circuit):
        with suppress(NoSteadyStep):
            if circuit := build(subject, recording):
                yield circuit
    if recording.tape.window or recording.tape.is_op(np.arange(recording.tape.size), "max").any():
        window = recording.tape.window or POOL_WINDOW
        # Filters meet the padding at both ends, so the word must have a middle that is clear of it.
        longer = Recording(subject, min(2 * window + 3, LONGEST_TRACE), brief=True)
        yield from _recurrences(longer, warm_ups=range(window + 2))


def _recurrences(recording: Recording, warm_ups: range) -> Iterator[Circuit]:
    for alignment in alignments(recording.tape, recording.short, recording.long):
        if alignment.problems:
            continue
        for warm_up in warm_ups:
            builder = Builder()
            try:
                roller = Roller(recording.tape, alignment, recording.length, builder, warm_up)
                output = roller.read(recording.long)
                for length in (n for n in recording.brief if n <= warm_up):
                    output = builder.choose(roller.at(length), roller.read(recording.brief[length], length), output)
                circuit = finished(builder, roller.slots(), output, recording.tape.n_symbols)
            except NoSteadyStep:
                break
            yield circuit


def _reader(circuit: Circuit) -> Reader:
    if circuit.having(*BEYOND_STATE):
        return partial(read_words, Evaluator(circuit, TorchBackend(CPU)))
    fused = FusedEvaluator(circuit)

    def read(words: torch.Tensor) -> torch.Tensor:
        states = fused.spread(fused.initial(), (len(words),))
        for symbols in words.numpy().T:
            states = fused.step(states, symbols)
        return torch.from_numpy(fused.read(states))

    return read


def _reproduces(subject: Subject, circuit: Circuit, run: Reader, length: int, scanned: bool) -> bool:
    """A chaotic network magnifies rounding, so the tolerance grows with what rounding does to the circuit."""
    words = torch.randint(subject.n_symbols, (CHECKED_WORDS, length), generator=torch.Generator().manual_seed(length))
    try:
        expected = subject.call(words).double()
    except UnsupportedModel:
        return length == CHECKED_LENGTHS[-1]  # a table of limited length
    if scanned:  # its running sums grow with the length, and so does their rounding, until they overflow
        finite = expected.isfinite().all(1)
        words, expected = words[finite], expected[finite]
        if not len(words):
            return length > TRACED_LENGTH + 1
    precise = run(words)
    tolerance = TOLERANCE * (length if scanned else 1) * (expected.abs().amax(1) + SMALL_OUTPUT)
    gap = torch.where(expected.isfinite(), precise - expected, 0).abs().amax(1)
    if (gap <= tolerance).all():
        return True
    rough = read_words(Evaluator(circuit, TorchBackend(CPU, torch.float32)), words)
    noise = (rough - precise).nan_to_num(0).abs().max()
    return bool((gap <= tolerance + NOISE_MARGIN * noise).all())
