"""A model, ready to be asked about words: our own copy of it, the way to call it, and its graph."""

from __future__ import annotations

import bisect
import warnings
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from extractor.circuits.backends import NUMPY
from extractor.circuits.runner import Framing, Runner
from extractor.errors import UnsupportedModel, first_line
from extractor.graph.backend import TorchBackend, choose_device
from extractor.graph.graph import Graph
from extractor.graph.saturate import marked
from extractor.machines.base import Label
from extractor.networks.architectures import RecurrentAcceptor
from extractor.networks.convention import Convention
from extractor.networks.options import ModelOptions
from extractor.networks.outputs import as_scores, head_of, output_form, rejecting_short_words, scoring
from extractor.networks.stock import StockNetwork
from extractor.networks.vocabulary import Vocabulary
from extractor.tracing.recording import Recording, Subject
from extractor.tracing.trace import first_recording, traced_circuit
from extractor.words import symbols_of

NO_OUTPUT = -1  # the code of a word on which the model cannot be called
LONGEST_KERNEL = 17
LONGEST_TABLE, UNLIMITED = 200, 10**9
CALL_SYMBOLS = 2**16
REMEMBERED_SCORES = 2**23
CPU = TorchBackend(torch.device("cpu"))


class Network:
    """The model as trained. The module stays on the CPU; its graph runs on `device`."""

    def __init__(
        self,
        module: nn.Module,
        convention: Convention,
        vocabulary: Vocabulary,
        options: ModelOptions,
        name: str,
        assumed: Iterable[str],
    ) -> None:
        self.module, self.convention, self.vocabulary, self.options, self.name = (
            module,
            convention,
            vocabulary,
            options,
            name,
        )
        self.alphabet, self.device = tuple(vocabulary.ids), choose_device(options.device)
        self._recent: dict[object, Tensor] = {}
        self.first_tokens: frozenset[str] | None = None  # what may begin a word, where nothing predicts it
        n_symbols = len(vocabulary.fed)
        shortest = next((n for n in range(1, LONGEST_KERNEL) if self._takes(n)), LONGEST_KERNEL)
        self._subject = Subject(module, self._last, n_symbols, 1 if convention.single else 2, shortest)
        samples = torch.randint(n_symbols, (32, shortest + 5), generator=torch.Generator().manual_seed(0))
        outputs = self._call(samples)
        if outputs.isnan().any():
            raise UnsupportedModel("The model gives NaN on short words", advice="Check its weights and its input.")
        self._n_outputs = outputs.shape[-1]
        self._recording: Recording | UnsupportedModel
        try:
            self._recording = first_recording(self._subject)
            self.form = output_form(self._recording.last_operations, outputs)
        except UnsupportedModel as error:
            self._recording, self.form = error, output_form((), outputs)
        head, reading = head_of(options, outputs.shape[-1], vocabulary.ids, self.form)
        self._assumed, self.assumed = tuple(assumed), (*assumed, reading)
        bos = None if vocabulary.bos is None else len(self.alphabet)
        self.framing = Framing(self.alphabet, head, bos, None if vocabulary.eos is None else n_symbols - 1)

    def with_module(self, module: nn.Module) -> Network:
        """Another module of the same class, read in the same way."""
        other = Network(module, self.convention, self.vocabulary, self.options, self.name, self._assumed)
        other.first_tokens, other.shortest_word = self.first_tokens, self.shortest_word
        return other

    @cached_property
    def traced(self) -> Graph | UnsupportedModel:
        """The graph, or why there is none."""
        if isinstance(self._recording, UnsupportedModel):
            return self._recording
        try:
            circuit = traced_circuit(self._subject, self._recording)
        except UnsupportedModel as error:
            return error
        circuit = rejecting_short_words(
            scoring(circuit, self.form, self.framing.head), self._subject.shortest, self.framing.head
        )
        return Graph(marked(circuit), self.framing, self.device)

    @property
    def graph(self) -> Graph:
        if isinstance(self.traced, UnsupportedModel):
            raise self.traced
        return self.traced

    @cached_property
    def runner(self) -> Runner | None:
        """What steps the hidden state, where there is a graph with a state of fixed size."""
        return self.traced.network if isinstance(self.traced, Graph) and self.traced.steps else None

    @cached_property
    def shortest_word(self) -> int:
        """The least length of word on which the model can be called."""
        framing = sum(s is not None for s in (self.framing.bos, self.framing.eos))
        return max(self._subject.shortest - framing, 0) * (self._subject.shortest > 1 or not self._takes(0))

    @cached_property
    def longest_word(self) -> int:
        """A table of positions may set an end to the words that the model takes."""
        if isinstance(self.traced, Graph) or self._takes(LONGEST_TABLE):
            return UNLIMITED
        lengths = range(self._subject.shortest, LONGEST_TABLE)
        refused = lengths.start + bisect.bisect(lengths, False, key=lambda length: not self._takes(length))
        return max(refused - 1 - sum(s is not None for s in (self.framing.bos, self.framing.eos)), 1)

    def scores(self, words: np.ndarray, every_position: bool = False) -> Tensor:
        """By calling the module itself, with the start and end symbols put around each word."""
        symbols = torch.from_numpy(self.framing.framed(words))
        rows = max(2, CALL_SYMBOLS // max(symbols.shape[1], 1))
        parts = [self._call(part) if every_position else self._last(part) for part in symbols.split(rows)]
        return as_scores(torch.cat(parts), self.form, self.framing.head)

    def _called_along(self, words: np.ndarray) -> Tensor:
        """By calling the module. NaN where it cannot be called."""
        if self.convention.causal and self.framing.eos is None and words.size and words.shape[1] <= self.longest_word:
            scores = self.scores(words, every_position=True)
            if self.framing.bos is not None:
                return scores
            return torch.cat([self.scores_or_nan(words[:1, :0]).expand(len(words), 1, -1), scores], 1)
        return self._prefix_by_prefix(words)

    def _prefix_by_prefix(self, words: np.ndarray) -> Tensor:
        columns, group = [], np.zeros(len(words), dtype=np.int64)
        for length in range(words.shape[1] + 1):
            keys = group * len(self.alphabet) + words[:, length - 1] if length else group
            _, first, group = np.unique(keys, return_index=True, return_inverse=True)
            columns.append(self.scores_or_nan(words[first, :length])[group])
        return torch.stack(columns, 1)

    def _suits_the_module(self, words: np.ndarray) -> bool:
        """torch's own layers read a few long words far sooner than the graph steps through them."""
        fused = isinstance(self.module, StockNetwork | RecurrentAcceptor) and self.convention.causal
        return fused and self.framing.eos is None and words.shape[1] > 8 * len(words)

    def _stepped_along(self, words: np.ndarray) -> Tensor:
        assert self.runner
        return torch.from_numpy(self.runner.along(words, self.runner.scores))

    def codes_of(self, scores: Tensor) -> np.ndarray:
        array = scores.numpy()
        with np.errstate(invalid="ignore"):
            codes, missing = self.framing.head.codes(NUMPY, array), np.isnan(array)
        return np.where(missing.any(-1), NO_OUTPUT, codes) if missing.any() else codes

    def scores_along(self, words: np.ndarray) -> Tensor:
        """(n, length + 1, outputs): through the graph where there is one. Recent batches are remembered."""
        key = words.shape, words.tobytes()
        if key not in self._recent:
            scores = (
                self._stepped_along(words)
                if self.runner and not self._suits_the_module(words)
                else self._called_along(words)
            )
            if sum(kept.numel() for kept in self._recent.values()) > REMEMBERED_SCORES:
                self._recent.clear()
            self._recent[key] = scores
        return self._recent[key]

    def codes_along(self, words: np.ndarray) -> np.ndarray:
        return self.followed(words, self.codes_of(self.scores_along(words)))

    def last_codes(self, words: np.ndarray) -> np.ndarray:
        """The output code after each whole word."""
        if self.framing.head.predicts:
            return self.codes_along(words)[:, -1]
        return self.codes_of(self.scores_or_nan(words))

    def followed(self, words: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """A next-symbol model never saw what follows a symbol that it does not allow, so that is cut off."""
        if not self.framing.head.predicts:
            return codes
        codes, bits = codes.copy(), self.framing.token_bits
        if self.framing.bos is None:
            codes[:, 0] = self.framing.head.code(self.first_tokens or frozenset(self.alphabet))
        codes[:, 1:] *= np.logical_and.accumulate(codes[:, :-1] & bits[words] > 0, 1)
        return codes

    def label(self, code: int) -> Label:
        return None if code == NO_OUTPUT else self.framing.head.label(code)

    def labelled(self, codes: np.ndarray) -> tuple[np.ndarray, list[Label]]:
        head = self.framing.head
        if not head.predicts:
            return codes, [*head.labels, None]
        distinct, places = np.unique(codes, return_inverse=True)
        return places, [self.label(code) for code in distinct.tolist()]

    def along(self, words: np.ndarray) -> tuple[np.ndarray, list[Label]]:
        return self.labelled(self.codes_along(words))

    def run(self, word: Iterable[str]) -> Label:
        """What the module itself says."""
        words = np.array([symbols_of(word, self.alphabet)], dtype=np.int64)
        if self.framing.head.predicts:
            return self.label(int(self.followed(words, self.codes_of(self._called_along(words)))[0, -1]))
        return self.label(int(self.last_codes(words)[0]))

    def scores_or_nan(self, words: np.ndarray) -> Tensor:
        try:
            return self.scores(words)
        except UnsupportedModel:
            if isinstance(self.traced, Graph):  # a word that is too short has the output that the graph gives it
                return self.traced.batch_scores(words, 1).cpu()
            return torch.full((len(words), self._n_outputs), torch.nan, dtype=torch.float64)

    def _takes(self, length: int) -> bool:
        try:
            return not self._last(torch.zeros((2, length), dtype=torch.int64)).isnan().any()
        except UnsupportedModel:
            return False

    def _call(self, symbols: Tensor) -> Tensor:
        try:
            with torch.no_grad(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return self.convention(self.module, symbols)
        except Exception as error:
            raise UnsupportedModel(
                f"The model fails on words of length {symbols.shape[1]}", [first_line(error)]
            ) from error

    def _last(self, symbols: Tensor) -> Tensor:
        outputs = self._call(symbols)
        if not outputs.shape[1]:
            raise UnsupportedModel("The model has no output on the empty word")
        return outputs[:, -1]
