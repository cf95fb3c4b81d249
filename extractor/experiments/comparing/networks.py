"""Tests the networks behind two machines against each other, or one against a target, on words."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from extractor.budget import Budget
from extractor.networks.oracles import AllowedWords, true_oracle
from extractor.networks.torch_modes import own_torch_modes
from extractor.querying.fidelity import TEST_WORDS
from extractor.targets.labelled_words import LabelledWords
from extractor.verifying.compare import Pair
from extractor.verifying.parting import Parting, find_parting
from extractor.verifying.sides import Side
from extractor.verifying.verdict import Names, Verdict, different
from extractor.verifying.word_tests import compare_on_words, compare_with_labels, word_set
from extractor.words import Word


def compare_networks(
    pair: Pair, results: Sequence[Any], names: Names, lengths: range, known: Iterable[Word], budget: Budget
) -> tuple[Verdict, Parting]:
    """`results` has None for a side that is no network. The `known` words are tried, and each network's faults."""
    extracted = [result for result in results if result is not None]

    def longest_within(length: int) -> int:
        return min(result._network.longest_within(length) for result in extracted)

    with own_torch_modes():
        a, b = (_asked(result, language) for result, language in zip(results, pair.languages))
        if isinstance(a, LabelledWords) or isinstance(b, LabelledWords):
            asked, labelled, names = (b, a, names[::-1]) if isinstance(a, LabelledWords) else (a, b, names)
            longest = longest_within(pair.max_length or max(map(len, labelled.labels)))
            return _against_labels(asked, labelled, names, range(pair.min_length, longest + 1))

        left, right = Side(a, pair.alphabet), Side(b, pair.alphabet)
        lengths = range(lengths.start, longest_within(lengths.stop - 1) + 1)
        believed = longest_within(max(pair.min_length, *(result.max_length for result in extracted)))
        rng = np.random.default_rng(pair.seed)
        tested = word_set(
            pair.alphabet, sorted({believed, max(lengths, default=believed)}), TEST_WORDS, rng, pair.languages
        )
        verdict = compare_on_words(a, b, names, tested, pair.min_length, budget)

        suspects = [*([] if verdict.witness is None else [verdict.witness]), *known]
        suspects += [word for result in extracted for word in result.faults.words]
        suspects = [word for word in suspects if pair.min_length <= len(word) == longest_within(len(word))]
        parting = find_parting(left, right, lengths, suspects, pair.seed, budget)
        if parting.witnesses and parting.witnesses[0].word != verdict.witness:
            word, outputs = parting.witnesses[0]
            verdict = different(word, names, outputs, False)
        return verdict, parting


def _asked(result: Any, language: Any) -> Any:
    """Where a next-symbol machine stands for the words that it allows, so does its network."""
    if result is None:
        return language
    oracle = true_oracle(result._network)
    return AllowedWords(oracle) if result.machine.predicts and not language.predicts else oracle


def _against_labels(asked: Any, labelled: LabelledWords, names: Names, lengths: range) -> tuple[Verdict, Parting]:
    outputs = (False, True) if isinstance(asked, AllowedWords) else asked.framing.head.labels
    labelled = labelled.against(outputs, names[0])
    verdict = compare_with_labels(asked, labelled, [word for word in labelled.labels if len(word) in lengths], names)
    return verdict, Parting((), {})
