"""Where a network misses its target: would another reading of the same weights match? It is only suggested."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from extractor.errors import ExtractorError, tolerating
from extractor.judging.call import as_flag
from extractor.labels import Label, same_output
from extractor.machines import FiniteMachine, Machine
from extractor.networks.calling.signature import input_widths
from extractor.networks.huggingface.folder import ModelFolder
from extractor.networks.network import Network
from extractor.networks.opening import open_network
from extractor.networks.oracles import AllowedWords, ModuleOracle
from extractor.networks.special_ids import real_id
from extractor.networks.stock import StockNetwork, input_of, open_choices
from extractor.querying.evidence import grouped
from extractor.querying.task import Task
from extractor.targets.labelled_words import LabelledWords
from extractor.targets.resolve import Language, Target
from extractor.verifying.sides import Side
from extractor.verifying.word_tests import word_set
from extractor.words import END, Symbols, symbols_of

TESTED_LENGTHS = 10  # a network that is read rightly has not drifted by then
# These bound time.
DRAWN_WORDS = 100
WORDS_OF_A_KIND = 12, 200  # for each length and output: a few that every reading meets, and more for those that pass
MOST_READINGS, MOST_SPARE_IDS = 40, 4
MOST_ORDERS, MOST_PERMUTED_TOKENS = 120, 5  # with more tokens, only swaps of two are tried
LOWER_THRESHOLDS = (0.03, 0.01)  # that are tried, since the end of a word is often rare
LabelledBatch = tuple[np.ndarray, list[Label]]


@dataclass(frozen=True)
class Suggestion:
    options: dict[str, Any]  # keywords of `extract`
    words: int

    @property
    def flags(self) -> str:
        return " ".join(filter(None, (as_flag(key, value) for key, value in self.options.items())))

    def __str__(self) -> str:
        return f"{self.flags}: read that way, the network agrees with the target on {self.words:,} test words."


def other_reading(task: Task, source: Any, target: Target) -> Suggestion | None:
    """The reading with the fewest changes that makes no mistake, unless the given one makes none either."""
    if task.head.predicts:
        return _other_prediction(task, source, target)
    tests = _tests(task, target, target.language)
    if not _has_two_outputs(tests):
        return None
    best = None
    for changes, other in _opened(task, source):
        for more in _matching(other, tests):
            if best is None or len(changes | more) < len(best):
                best = changes | more
        if best is not None and len(best) <= len(changes) + 1:
            break
    return Suggestion(best, sum(len(words) for words, _ in tests)) if best else None


def _other_prediction(task: Task, source: Any, target: Target) -> Suggestion | None:
    """Weights do not say whether a softmax or sigmoids were trained. A folder with no tokenizer may not say its ids."""
    network, language = task.network, target.language
    ways: list[dict[str, Any]] = [{"head": "next"}]
    if task.head.kind == "next":
        ways = [{"head": "next-set"}, *({"threshold": t} for t in LOWER_THRESHOLDS if t < task.head.threshold)]
    if isinstance(source, ModelFolder) and source.tokenizer is None:
        # With no end symbol only prefixes are compared, which is the weaker match.
        ways += sorted(_framings(network, source.n_ids, True), key=lambda way: (way.get("eos") == "none", len(way)))
    whole = _tests(task, target, language)
    unfinished = []
    if isinstance(language, FiniteMachine) and language.is_acceptor:
        unfinished = _tests(task, target, language.prefixes())
    for changes in [{}, *ways][:MOST_READINGS]:
        task.budget.tick("trying other readings of the weights")
        with tolerating(ExtractorError):
            options = replace(network.options, threshold=None) if "head" in changes else network.options
            other = open_network(source, replace(options, **changes)) if changes else network
            other.first_tokens = network.first_tokens
            oracle, predicts = ModuleOracle(other), isinstance(language, Machine) and language.predicts
            tests = whole if predicts or END in other.framing.head.labels else unfinished
            asked = oracle if predicts else AllowedWords(oracle)
            pairs = ((asked.run_batch([task.tokens(word) for word in words]), due) for words, due in tests)
            if _has_two_outputs(tests) and all(all(map(same_output, *pair)) for pair in pairs):
                return Suggestion(changes, sum(len(words) for words, _ in tests)) if changes else None
    return None


def _has_two_outputs(tests: list[LabelledBatch]) -> bool:
    return len({label for _, labels in tests for label in labels}) > 1


def _tests(task: Task, target: Target, language: Language) -> list[LabelledBatch]:
    """Words of each length, with as many of each output as there are."""
    alphabet = task.network.alphabet
    least = max(task.min_length, target.min_length, 1)
    known: dict[Symbols, Label] = {}
    if isinstance(language, LabelledWords):
        known = {tuple(symbols_of(word, alphabet)): label for word, label in language.labels.items()}
    else:
        longest = task.network.longest_within(TESTED_LENGTHS + least - 1)
        drawn = word_set(alphabet, [longest], DRAWN_WORDS, task.rng("readings"), [language])
        for batch in drawn.batches:
            codes, labels = Side(language, alphabet).along(batch, least)
            for row, said in zip(batch.tolist(), codes.tolist()):
                known |= {tuple(row[:n]): labels[said[n]] for n in range(least, len(row) + 1)}
    first, further = [], []
    for same_length in grouped(sorted((word for word in known if len(word) >= least), key=len))[:TESTED_LENGTHS]:
        by_output = grouped(same_length, known.__getitem__)
        few, many = (
            [word for words in by_output for word in words[:: len(words) // most + 1]] for most in WORDS_OF_A_KIND
        )
        first.append(few)
        further.append(sorted(set(many) - set(few)))
    return [(np.array(words), [known[word] for word in words]) for words in first + further if words]


def _opened(task: Task, source: Any) -> Iterator[tuple[dict[str, Any], Network]]:
    network, options = task.network, task.network.options
    yield {}, network
    stock = network.module if isinstance(network.module, StockNetwork) else None
    choices = {} if stock is None or isinstance(source, StockNetwork) else open_choices(stock)
    usual = vars(stock._layout) if stock else {}
    ways = [[{key: value} for value in values if value != usual.get(key)] for key, values in choices.items()]
    width = input_of(stock)[1] if stock else next(iter(input_widths(network.module)), 0)
    framings = _framings(network, width, isinstance(source, ModelFolder))
    combinations = itertools.product(*([{}, *way] for way in [*ways, framings]))
    every = sorted(({k: v for part in parts for k, v in part.items()} for parts in combinations), key=len)
    for changes in every[1:MOST_READINGS]:
        task.budget.tick("trying other readings of the weights")
        with tolerating(ExtractorError):
            yield changes, open_network(source, replace(options, **changes))


def _framings(network: Network, width: int, has_defaults: bool) -> list[dict[str, Any]]:
    """Where the model has spare ids: the tokens may come after them, and one may start or end each word.

    A folder `has_defaults` for bos and eos, so there to do without one is a change too.
    """
    ids, vocabulary = network.vocabulary.ids, network.vocabulary
    if vocabulary.vectors is not None or not 0 < width - len(ids) <= MOST_SPARE_IDS:
        return []
    found = []
    for shift in range(width - max(ids.values())):
        moved = {token: i + shift for token, i in ids.items()}
        spare = [None, *(i for i in range(width) if i not in moved.values())]
        for bos, eos in itertools.product(spare, spare):
            changes: dict[str, Any] = {"alphabet": moved if shift else None, "bos": bos, "eos": eos}
            for mark in ("bos", "eos"):
                if has_defaults and changes[mark] is None and real_id(getattr(network.options, mark)) is not None:
                    changes[mark] = "none"
            found.append({k: v for k, v in changes.items() if v not in (None, getattr(network.options, k))})
    return [changes for changes in found if changes]


def _matching(network: Network, tests: list[LabelledBatch]) -> Iterator[dict[str, Any]]:
    """Other orders of the tokens, and other accepting classes, need no other network."""
    head, ids = network.framing.head, list(network.vocabulary.ids.values())
    n = len(network.alphabet)
    swaps = ([{i: j, j: i}.get(k, k) for k in range(n)] for i, j in itertools.combinations(range(n), 2))
    orders = itertools.permutations(range(n)) if n <= MOST_PERMUTED_TOKENS else itertools.chain([range(n)], swaps)
    for order in itertools.islice(orders, 1 if network.vocabulary.vectors is not None else MOST_ORDERS):
        readings: dict[int | None, tuple[Label, ...]] = {None: head.labels}
        if network.options.classes is None and all(isinstance(label, bool) for label in tests[0][1]):
            readings |= {c: tuple(i == c for i in range(len(head.labels))) for c in range(len(head.labels))}
        for words, expected in tests:
            scores = network.scores_or_nan(np.array(order)[words])
            classes = (scores[:, 0] > 0).long().tolist() if scores.shape[1] == 1 else scores.argmax(1).tolist()
            said = list(zip(classes, expected))
            readings = {c: labels for c, labels in readings.items() if all(same_output(labels[i], e) for i, e in said)}
            if not readings:
                break
        if readings:
            moved = {token: ids[place] for token, place in zip(network.alphabet, order)}
            accepting = next(iter(readings))
            changes = {"alphabet": moved if list(order) != sorted(order) else None, "accept_class": accepting}
            yield {key: value for key, value in changes.items() if value is not None}
