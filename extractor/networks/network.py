"""A model, ready to be called on words: our own copy of it, the way to call it, and its graph."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from extractor.circuit import Circuit, Framing, Role
from extractor.circuit.devices import CPU, device_for
from extractor.errors import TimedOut, UnsupportedModel, first_line, is_gpu_failure
from extractor.global_state import without_warnings
from extractor.graph.graph import Graph
from extractor.limit.saturate import marked
from extractor.networks.architectures import Architecture
from extractor.networks.calling.convention import Convention
from extractor.networks.calling.outputs import (
    Form,
    as_scores,
    head_of,
    kept_outputs,
    output_form,
    scoring,
    with_short_words,
)
from extractor.networks.calling.vocabulary import Vocabulary
from extractor.networks.narrowing import Narrowing
from extractor.networks.options import ModelOptions
from extractor.networks.placement import Placed, Placement
from extractor.networks.resuming import outputs_along
from extractor.networks.stock import StockNetwork, can_resume, has_hooks, is_causal
from extractor.networks.stock_circuit import stock_circuit
from extractor.threads import all_threads, one_thread
from extractor.tracing.recording import Recording, Subject
from extractor.tracing.trace import first_recording, traced_circuit

LONGEST_KERNEL = 17  # a convolution fails on words shorter than its kernel, so lengths are tried up to this
SAMPLE_WORDS, SAMPLE_EXTRA_LENGTH = 32, 5  # the random words whose outputs tell logits from probabilities
LIKELIEST_STEPS = 4  # how far `_predicts_nothing` follows the likeliest symbols; chosen by trial
LEAST_TOTAL_PROBABILITY = 0.5  # of the next symbols; outputs that add up to less are taken for logits
EMPTY_WORD_TOLERANCE = 1e-4  # for float32 rounding, between the module's scores and the graph's
INFINITE_SCORE = 1e6  # stands for infinity in a circuit's constants
# One call of the module cannot be interrupted, so each is kept to a fraction of a second and to some tens of MB.
CALL_SYMBOLS = 2**16
CALL_PRODUCTS = 2**32  # symbols times weights
CALL_OUTPUTS = 2**24  # symbols times outputs, for a large vocabulary
CALL_PAIRS = 2**23  # of positions, which attention would hold at once
MOST_TRACED = 8_000_000  # weights of a language model. A trace takes some 200 bytes for each
USUAL_STATES = 256  # that the graph steps at once
# More threads pay for a network with so many weights, and for a call that takes so many at all positions at once.
THREADED_WEIGHTS, THREADED_PRODUCTS = 2**20, 2**30
ABOUT_DEVICES = re.compile(r"(?i)cuda|device|nvidia")


class Network:
    """The model as trained. `module` is on the CPU, to be traced and hooked. `graph` and `placed` may be on a GPU."""

    def __init__(
        self,
        module: nn.Module,
        convention: Convention,
        vocabulary: Vocabulary,
        options: ModelOptions,
        name: str,
        assumed: Iterable[str],
        narrowing: Narrowing | None = None,
        context: int | None = None,
    ) -> None:
        self.module, self.convention, self.vocabulary = module, convention, vocabulary
        self.options, self.name, self.narrowing = options, name, narrowing
        self.alphabet = tuple(vocabulary.ids)
        if options.device != "auto":
            device_for(options.device, 0)  # a wrong name is said before any long work begins
        self.n_weights = sum(weight.numel() for weight in module.parameters())
        dtypes = {tensor.dtype for tensor in (*module.parameters(), *module.buffers())}
        self.has_float64 = bool(dtypes & {torch.float64, torch.complex128})
        self.has_complex_weights = any(dtype.is_complex for dtype in dtypes)
        self.was_16_bit = False  # the user's weights were, and ours are float32
        self.first_tokens: frozenset[str] | None = None  # what may begin a word, where nothing predicts it
        self.failures: dict[int, str] = {}  # what the module raised, by the number of symbols fed
        self._n_framing = len(vocabulary.fed) - len(self.alphabet)  # start and end symbols
        self.context = context  # the most symbols that the model was made for, where its config says
        self._bound = None if context is None else max(context - self._n_framing, 1)  # on the length of test words
        self._n_outputs, self._kept = 1, list[int]()  # the module's; and those that are read, if not all
        self._taken = 0  # the longest word that the module has been seen to take
        self._longest: int | None = None  # known once it has refused one
        shortest = next((n for n in range(1, LONGEST_KERNEL) if self._takes(n)), LONGEST_KERNEL)
        self._subject = Subject(module, self._last, len(vocabulary.fed), 1 if convention.single else 2, shortest)
        self._assumed = tuple(assumed)
        self.assumed = self._assumed + self._read_outputs()

    def _read_outputs(self) -> tuple[str, str]:
        """Sets `form` and `framing` from a sample of the outputs, and says what it assumed."""
        shape = (SAMPLE_WORDS, self._subject.shortest + SAMPLE_EXTRA_LENGTH)
        outputs = self.outputs(
            torch.randint(self._subject.n_symbols, shape, generator=torch.Generator().manual_seed(0))
        )
        if outputs.isnan().any():
            raise UnsupportedModel("The model gives NaN on short words", advice="Check its weights and its input.")
        self._n_outputs = outputs.shape[-1]
        width = self.narrowing.n_outputs if self.narrowing else self._n_outputs
        self._kept = kept_outputs(self.options, width, self.vocabulary.ids) or []
        if self.narrowing:
            self._kept = [self.narrowing.ids.index(i) for i in self._kept]
        last_operations: tuple[str, ...] = ("affine",)
        if not self._is_stock_recurrence:
            last_operations = self._recording.last_operations if isinstance(self._recording, Recording) else ()
        self.form = output_form(self.options, last_operations, outputs)
        head, reading = head_of(self.options, outputs, width, self.vocabulary.ids, self.form)
        bos = None if self.vocabulary.bos is None else len(self.alphabet)
        eos = None if self.vocabulary.eos is None else self._subject.n_symbols - 1
        self.framing = Framing(self.alphabet, head, bos, eos)
        guessed_probabilities = self.options.scores is None and self.form is Form.PROBABILITIES
        why = ""
        if guessed_probabilities and head.is_softmax and not self._kept and self._predicts_nothing():
            self.form, why = Form.LOGITS, ", being too small for the probabilities of what comes next (see --scores)"
        return f"its outputs are {self.form}{why}", reading

    @cached_property
    def _recording(self) -> Recording | UnsupportedModel:
        if self.n_weights > MOST_TRACED and (self._kept or self.options.head == "probabilities"):
            return UnsupportedModel(f"The model is not traced, as it has over {MOST_TRACED:,} weights")
        try:
            return first_recording(self._subject)
        except UnsupportedModel as error:
            return error

    def with_module(self, module: nn.Module) -> Network:
        """Another module of the same class, read in the same way."""
        other = self._like(module, self.options)
        other.first_tokens, other.shortest_word = self.first_tokens, self.shortest_word
        return other

    def with_head(self, head: str) -> Network:
        """The same module, with its outputs read by another next-symbol head at the same threshold."""
        options = replace(self.options, head=head, threshold=self.framing.head.threshold)
        return self._like(self.module, options)

    def _like(self, module: nn.Module, options: ModelOptions) -> Network:
        other = Network(
            module, self.convention, self.vocabulary, options, self.name, self._assumed, self.narrowing, self.context
        )
        other._bound = self._bound
        return other

    @cached_property
    def whole_module(self) -> nn.Module:
        """With all its vocabulary."""
        return self.narrowing.widened(self.module) if self.narrowing else self.module

    @cached_property
    def is_ours(self) -> bool:
        """Whether all the code that runs is extractor's own, which is known to treat every length alike."""
        is_our_class = type(self.module) in (StockNetwork, *Architecture.kinds.values())
        return is_our_class and not self.convention.forward and not has_hooks(self.module)

    @property
    def may_run_later(self) -> bool:
        """The user's own code may by then mean something else, and a GPU may be full."""
        return self.is_ours and (self.stand_in or self.placed).device == CPU

    @cached_property
    def _is_stock_recurrence(self) -> bool:
        module = self.module
        return isinstance(module, StockNetwork) and self.is_ours and is_causal(module)

    @cached_property
    def stand_in(self) -> Graph | None:
        """A graph with a state of fixed size, for learners and searches to step. A stock network's needs no trace."""
        if isinstance(self.module, StockNetwork) and self._is_stock_recurrence and self.n_weights <= MOST_TRACED:
            with torch.no_grad():
                fed = self.convention.encoding(torch.arange(self._subject.n_symbols))
                circuit = stock_circuit(self.module, fed, self._kept)
            return self._graph_of(scoring(circuit, self.form, self.framing.head))
        return self.traced if isinstance(self.traced, Graph) and self.traced.steps else None

    @cached_property
    def traced(self) -> Graph | UnsupportedModel:
        """The graph, or why there is none."""
        if isinstance(self._recording, UnsupportedModel):
            return self._recording
        try:
            circuit, scanned = traced_circuit(self._subject, self._recording)
        except UnsupportedModel as error:
            return error
        circuit = self._with_short_words(scoring(circuit, self.form, self.framing.head))
        return self._graph_of(marked(circuit), scanned)

    def _graph_of(self, circuit: Circuit, scanned: bool = False) -> Graph:
        operations = sum("state" in reads for reads in circuit.reads)
        device = device_for(self.options.device, USUAL_STATES * self.n_weights / max(operations, 1))
        return Graph(circuit, self.framing, device, scanned, falls_back=self.options.device == "auto")

    def threads(self) -> AbstractContextManager[None]:
        """For all the work on this network."""
        return one_thread() if self.n_weights < THREADED_WEIGHTS else nullcontext()

    @property
    def graph(self) -> Graph:
        if isinstance(self.traced, UnsupportedModel):
            raise self.traced
        return self.traced

    @property
    def steps(self) -> bool:
        """Whether there is a graph with a state of fixed size."""
        return self.stand_in is not None

    @property
    def placed(self) -> Placed:
        """The module on the device where it answers large batches. One that steps stays on the CPU, where it is the
        check on its graph."""
        return Placed(self.module, CPU) if self.steps else self._placement.placed

    @cached_property
    def _placement(self) -> Placement:
        def say(fact: str) -> None:
            self.assumed += (fact,)

        return Placement(self.module, self.convention, self.options.device, say)

    @property
    def is_quadratic(self) -> bool:
        """Whether it was seen to have attention or a stack, which take time with the square of the length."""
        if self._is_stock_recurrence:
            return False
        if isinstance(self.traced, Graph) and self.traced.circuit.having("stack"):
            return True
        return isinstance(self._recording, Recording) and self._recording.attends

    @cached_property
    def shortest_word(self) -> int:
        """The least length of word on which the model can be called."""
        if self._subject.shortest == 1 and self._takes(0):
            return 0
        return max(self._subject.shortest - self._n_framing, 0)

    @property
    def predicts_first_token(self) -> bool:
        return self.framing.bos is not None or self.shortest_word == 0

    def longest_within(self, length: int) -> int:
        """`length`, or the greatest length that the model takes if its context or a table of positions ends sooner."""
        length = min(length, self._bound or length)
        if self._longest is not None:
            return min(length, self._longest)
        if length <= max(self._taken, self.shortest_word) or (self.is_ours and self.steps):
            return length
        if self._takes(length + self._n_framing, allow_nan=True):
            self._taken = length
            return length
        lengths = range(max(self._taken, self.shortest_word, 1), length)
        refused = bisect.bisect(lengths, False, key=lambda n: not self._takes(n + self._n_framing, allow_nan=True))
        self._longest = max(lengths.start + refused - 1, 1)
        return self._longest

    def allow_length(self, length: int) -> None:
        """The user may ask for words past the context, which a model with rotary positions takes."""
        if self._bound is None or length <= self._bound:
            return
        usual, self._bound = self._bound, length
        longest = self.longest_within(length)
        if longest > usual:
            self.assumed += (f"words of up to {longest:,} tokens go past that context, as was asked",)
        else:
            self.assumed += (f"no word longer than {longest:,} fits that context",)

    def first_failure(self, longest: int) -> tuple[int, str] | None:
        """The least length up to `longest` at which the module has raised an error, past those too short for it."""
        fed = min((n for n in self.failures if n >= self._subject.shortest), default=None)
        if fed is None or fed - self._n_framing > longest or fed > (self.context or fed):
            return None
        return fed - self._n_framing, self.failures[fed]

    def scores(self, words: np.ndarray, every_position: bool = False) -> Tensor:
        """By calling the module itself, with the start and end symbols put around each word. They are on the CPU."""
        symbols = torch.from_numpy(self.framing.framed(words))
        length = max(symbols.shape[1], 1)
        rows = CALL_SYMBOLS // length if self.steps else min(CALL_SYMBOLS // length, CALL_PAIRS // length**2)
        rows = max(rows, 2)
        on_cpu = self._along if every_position else self._last

        def read(outputs: Tensor) -> Tensor:
            return self.kept_of(outputs if every_position else outputs[:, -1])

        outputs = None
        if not self.steps:
            outputs = self._placement.outputs(symbols, min(rows, self.rows_per_call(length)), read, on_cpu)
        if outputs is None:
            is_large = not self.steps and symbols.numel() * self.n_weights >= THREADED_PRODUCTS
            with all_threads() if is_large else nullcontext():
                outputs = torch.cat([on_cpu(part) for part in symbols.split(rows)])
        return as_scores(outputs, self.form, self.framing.head)

    def scores_of_one_call(self, words: np.ndarray) -> Tensor:
        """(n, positions, outputs), with the words not split up: for whoever has hooks on the module."""
        return as_scores(self._call(torch.from_numpy(self.framing.framed(words))), self.form, self.framing.head)

    def scores_or_nan(self, words: np.ndarray) -> Tensor:
        """A word that is too short for the module has the output that the graph gives it."""
        too_short = words.shape[1] + self._n_framing < self._subject.shortest
        try:
            return self.scores(words)
        except UnsupportedModel:
            if too_short and isinstance(graph := self.stand_in or self.traced, Graph):
                return graph.batch_scores(words, 1).cpu()
            missing = torch.full((len(words), len(self._kept) or self._n_outputs), torch.nan)
            return as_scores(missing, self.form, self.framing.head)

    def _with_short_words(self, circuit: Circuit) -> Circuit:
        """The trace is of longer words, so it says nothing of the empty one, or of one shorter than a kernel."""
        head, shortest = self.framing.head, self._subject.shortest
        if shortest == 1 and self._takes(0):
            own = as_scores(self._last(torch.zeros((2, 0), dtype=torch.int64)), self.form, head)[0]
            traced = Graph(circuit, Framing(self.alphabet, head), CPU).scores([()])[0]
            if torch.allclose(own, traced, EMPTY_WORD_TOLERANCE, EMPTY_WORD_TOLERANCE):
                return circuit
            return with_short_words(circuit, 1, own.nan_to_num(posinf=INFINITE_SCORE, neginf=-INFINITE_SCORE).numpy())
        pools = circuit.having("attend") or circuit.slots_with(Role.POOL)
        if head.kind == "accept" and (pools or shortest > 1):
            return with_short_words(circuit, shortest, self._rejecting_scores())
        return circuit

    def _rejecting_scores(self) -> np.ndarray:
        rejecting = self.framing.head.labels.index(False)
        return np.eye(self._n_outputs)[rejecting] if self._n_outputs > 1 else np.array([2.0 * rejecting - 1])

    def _predicts_nothing(self) -> bool:
        """Whether, from every first token, the likeliest path soon has outputs too small to be probabilities."""
        labels = self.framing.head.labels
        columns = [labels.index(token) for token in self.alphabet]
        words = np.arange(len(self.alphabet))[:, None].repeat(max(self._subject.shortest - self._n_framing, 1), 1)
        going, low = np.ones(len(words), dtype=bool), np.zeros(len(words), dtype=bool)
        for _ in range(LIKELIEST_STEPS):
            outputs = self._last(torch.from_numpy(self.framing.framed(words))).numpy()
            low |= going & (outputs.sum(1) < LEAST_TOTAL_PROBABILITY)
            going &= np.isin(outputs.argmax(1), columns)  # a word that has ended has nothing to predict
            words = np.column_stack([words, outputs[:, columns].argmax(1)])
        return bool(low.all())

    def _takes(self, length: int, allow_nan: bool = False) -> bool:
        """NaN on a short word means that it is too short. On a long one it is a fault, to be reported."""
        try:
            outputs = self._last(torch.zeros((2, length), dtype=torch.int64))
        except UnsupportedModel:
            return False
        return allow_nan or not outputs.isnan().any()

    def rows_per_call(self, length: int, attended: int = 0) -> int:
        """How many words one call may take, if `length` symbols of each are fed, and each attends to so many."""
        most = min(CALL_PRODUCTS // max(self.n_weights, 1), CALL_OUTPUTS // self._n_outputs)
        if attended:
            most = min(most, CALL_SYMBOLS, CALL_PAIRS // attended)
        return max(most // max(length, 1), 2)

    def kept_of(self, outputs: Tensor) -> Tensor:
        return outputs[..., self._kept] if self._kept else outputs

    def outputs(self, symbols: Tensor) -> Tensor:
        """(words, positions, outputs) as the module gives them, for words that have their start and end symbols."""
        rows = self.rows_per_call(symbols.shape[1])
        if len(symbols) > rows:
            return torch.cat([self.outputs(part) for part in symbols.split(rows)])
        return self._call(symbols)

    def _along(self, symbols: Tensor) -> Tensor:
        """`outputs`, with no more work than it takes."""
        module = self.module
        if not (isinstance(module, StockNetwork) and self._is_stock_recurrence and can_resume(module)):
            return self.outputs(symbols)
        parts = symbols.split(self.rows_per_call(symbols.shape[1]))
        with torch.no_grad():
            return self.kept_of(torch.cat([outputs_along(module, self.convention.encoding, p.numpy()) for p in parts]))

    def _call(self, symbols: Tensor) -> Tensor:
        try:
            with torch.no_grad(), without_warnings():
                return self.kept_of(self.convention(self.module, symbols))
        except TimedOut:
            raise
        except Exception as error:
            length, cause = symbols.shape[1], first_line(error)
            if not self.convention.names_a_gpu and ABOUT_DEVICES.search(cause):  # in a way that no probe showed
                self.convention = replace(self.convention, names_a_gpu=True)
                return self._call(symbols)
            if is_gpu_failure(error):
                raise
            self.failures[length] = cause
            raise UnsupportedModel(f"The model fails on words of length {length}", [cause]) from error

    def _last(self, symbols: Tensor) -> Tensor:
        outputs = self.outputs(symbols)
        if not (outputs.shape[1] and outputs.shape[2]):
            raise UnsupportedModel("The model has no output on the empty word")
        return outputs[:, -1]
