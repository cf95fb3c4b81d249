"""What every route is given. The target is not in it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from extractor.budget import Budget
from extractor.circuit import Head
from extractor.errors import InputError
from extractor.formats.word_marks import ModelAlphabet, model_alphabet
from extractor.machines import Machine
from extractor.networks.network import Network
from extractor.networks.oracles import LimitOracle, Oracle, fast_oracle, true_oracle
from extractor.networks.special_ids import real_id
from extractor.words import Symbols, Word, show_tokens, word_over

DEFAULT_LENGTH = 12  # of the first test words: short enough that few networks have begun to drift
MOST_PRODUCTS = 2**32  # symbols times weights for one word, about a second of a call that cannot be interrupted
LONGEST_QUADRATIC = 384  # of a word for attention or a stack, whose time grows with the square of the length
PREDICTED_WORDS, PREDICTED_LENGTH = 200, 12  # that the model leads, to see what it predicts. Chosen by trial


@dataclass(frozen=True)
class Task:
    """With `of_limit`, every question goes to the network's limit."""

    network: Network
    budget: Budget
    seed: int
    min_length: int
    max_length: int | None  # as the user gave it
    data: tuple[Symbols, ...] = ()
    of_limit: bool = False
    compared_from: int = 0  # the least length that counts against a target
    states: int | None = None  # the most that the user allows the machine

    @classmethod
    def of(
        cls, network: Network, budget: Budget, seed: int, least: int | None, most: int | None, data: Iterable[Symbols]
    ) -> Task:
        """`least` and `most` are the lengths as the user gave them."""
        predicts = network.framing.head.predicts
        network.allow_length(max(least or 0, most or 0))
        if least is None:
            least = 0 if predicts else network.shortest_word
        elif (longest := network.longest_within(least)) < least:
            raise InputError(f"min_length is {least}, and the model fails on words longer than {longest}. Lower it.")
        # What a next-symbol model says of short prefixes decides which longer words it allows.
        return cls(network, budget, seed, 0 if predicts else least, most, tuple(data), compared_from=least)

    @cached_property
    def oracle(self) -> Oracle:
        """Answers the membership queries of learners and searches."""
        return self.limit if self.of_limit else fast_oracle(self.network)

    @cached_property
    def limit(self) -> Oracle:
        return LimitOracle(self.network)

    @cached_property
    def truth(self) -> Oracle:
        """What a verdict rests on."""
        return self.oracle if self.of_limit else true_oracle(self.network)

    @cached_property
    def beam_results(self) -> dict[tuple[Machine, int], list[Symbols]]:
        """The counterexamples of each beam search so far, by machine and length."""
        return {}

    @cached_property
    def long_words(self) -> dict[Machine, np.ndarray]:
        """Those that have been drawn for each machine."""
        return {}

    @property
    def head(self) -> Head:
        return self.network.framing.head

    @property
    def n_tokens(self) -> int:
        return len(self.network.alphabet)

    @property
    def first_length(self) -> int:
        """The length of the first test words."""
        usual = DEFAULT_LENGTH + max(self.min_length - 1, 0)
        return self.network.longest_within(min(usual, self.max_length or usual))

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream for each purpose, so that no stage's words depend on what ran before it."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    def longest_call(self, wanted: int) -> int:
        """`wanted`, or the greatest length at which the module can be called in good time."""
        affordable = LONGEST_QUADRATIC if self.network.is_quadratic else wanted
        return self.network.longest_within(min(wanted, affordable, MOST_PRODUCTS // max(self.network.n_weights, 1)))

    def data_sample(self, most: int, rng: np.random.Generator) -> list[Symbols]:
        """Distinct words of the data, cut to `max_length` and to what the model takes."""
        chosen = [self.data[i][: self.max_length] for i in rng.permutation(len(self.data))[:most]]
        longest = self.network.longest_within(max(map(len, chosen), default=0))
        return list(dict.fromkeys(word[:longest] for word in chosen))

    def tokens(self, symbols: Iterable[int]) -> Word:
        return word_over((self.network.alphabet[s] for s in symbols), self.network.alphabet)


def alphabet_with_ids(network: Network) -> ModelAlphabet:
    """For reading words that hold their bos and eos. A next-symbol model has an eos that it is never fed."""
    return model_alphabet(network.vocabulary.ids, network.vocabulary.bos, real_id(network.options.eos))


def settle_first_tokens(task: Task) -> None:
    """Set them on the network, and add to what it says was assumed."""
    network = task.network
    if task.head.kind == "probabilities" and not network.predicts_first_token:
        given = "those in the data" if any(task.data) else "not known"
        network.assumed += (f"with no bos, the probabilities of the first token are {given}",)
    if not network.framing.head.predicts or network.framing.bos is not None:
        return
    if any(task.data):
        first, why = sorted({word[0] for word in task.data if word}), "as in the data"
    else:
        first, why = _never_predicted(task), "which the model never predicts"
    if tokens := task.tokens(first):
        network.first_tokens = frozenset(tokens)
        network.assumed += (f"words begin with {show_tokens(tokens)}, {why}",)
    else:
        network.assumed += ("any token may come first, since there is no bos and no data",)


def _never_predicted(task: Task) -> list[int]:
    rng = task.rng("first tokens")
    words, predicted = np.zeros((PREDICTED_WORDS, 0), dtype=np.int64), np.zeros(task.n_tokens, dtype=bool)
    allowed = np.ones((PREDICTED_WORDS, task.n_tokens), dtype=bool)
    for _ in range(task.network.longest_within(PREDICTED_LENGTH)):
        words = np.column_stack([words, (rng.random(allowed.shape) + allowed).argmax(1)])
        allowed = task.oracle.last_codes(words)[:, None] & task.network.framing.token_bits > 0
        predicted |= allowed.any(0)
    return np.flatnonzero(~predicted).tolist()
