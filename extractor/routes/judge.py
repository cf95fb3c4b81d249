"""The verdicts on an answer. No route to an answer sees the target."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from extractor.errors import InputError
from extractor.languages.labelled import LabelledWords, compare_with_labels
from extractor.languages.targets import Target
from extractor.languages.versus import compare_languages
from extractor.languages.word_tests import Responder, compare_on_words, word_set
from extractor.machines.base import Label, Machine
from extractor.machines.finite import FiniteMachine
from extractor.machines.next_symbols import predicts, prefixes
from extractor.machines.verdict import Verdict
from extractor.networks.network import Network
from extractor.routes.answer import Answer
from extractor.routes.faults import Faults, find_faults
from extractor.routes.fidelity import TEST_WORDS, Fidelity, measure_fidelity, verdict_words
from extractor.routes.task import Task
from extractor.words import END, Word, show_tokens, symbols_of


@dataclass(frozen=True)
class Judgement:
    machine_vs_network: Verdict
    machine_vs_target: Verdict | None
    network_vs_target: Verdict | None
    fidelity: Fidelity
    faults: Faults


def require_shared_tokens(network: Network, target: Target) -> None:
    if target.language.alphabet and set(network.alphabet).isdisjoint(target.language.alphabet):
        raise InputError(
            f"The target {target.name} is over {show_tokens(target.language.alphabet)}, and the model's alphabet is "
            f"{show_tokens(network.alphabet)}. Name the model's tokens as the target does, with --alphabet."
        )


def judge(task: Task, answer: Answer, target: Target | None) -> Judgement:
    network, machine, budget = task.network, answer.machine, task.budget
    words = verdict_words(task, machine, answer.length)
    fidelity = answer.fidelity or measure_fidelity(task, words)

    def within(found: Iterable[Word | None]) -> list[list[int]]:
        usable = (w for w in found if w and len(w) <= answer.length and set(w) <= set(network.alphabet))
        return [symbols_of(word, network.alphabet) for word in usable]

    names = ("the machine", "the network")
    versus_network = compare_on_words(machine, network, names, words, task.min_length, budget)
    faults = find_faults(task, machine, [tuple(word) for word in within([versus_network.witness])])
    if within(faults.words[:1]) and faults.shortest != versus_network.witness:
        words = words.plus(within(faults.words))
        versus_network = compare_on_words(machine, network, names, words, task.min_length, budget)
    if target is None:
        return Judgement(versus_network, None, None, fidelity, faults)

    language, least, remark = target.language, max(task.min_length, target.min_length), ""
    asked: Responder = network
    if network.framing.head.predicts and not (isinstance(language, Machine) and predicts(language)):
        asked = _Allowing(network)
        if END not in network.framing.head.labels and isinstance(language, FiniteMachine) and language.is_acceptor:
            language, remark = prefixes(language), " With no end symbol, the target is taken as its prefixes."
    versus_target = compare_languages(
        machine, language, ("the machine", "the target"), least, None, budget, task.rng("target")
    )
    if isinstance(language, LabelledWords):
        return Judgement(versus_network, versus_target, _network_on_labels(task, asked, language), fidelity, faults)
    if telling := within([versus_target.witness]):  # if the network is right there, it has left the machine
        words = words.plus(telling)
        if versus_network:
            versus_network = compare_on_words(machine, network, names, words, task.min_length, budget)
            faults = faults if versus_network else find_faults(task, machine, [tuple(word) for word in telling])
        fidelity = measure_fidelity(task, words) if fidelity.faithful else fidelity
    if versus_target.status != "equal":
        led = word_set(network.alphabet, [answer.length], TEST_WORDS, task.rng("target"), [language])
        words = replace(words, batches=(*words.batches, *led.batches[1:]))
    direct = compare_on_words(asked, language, ("the network", "the target"), words, least, budget)
    return Judgement(
        versus_network,
        replace(versus_target, evidence=versus_target.evidence + remark),
        direct,
        fidelity,
        faults,
    )


def _network_on_labels(task: Task, asked: Responder, labelled: LabelledWords) -> Verdict:
    """The labels say how long the words are that matter, unless `max_length` does."""

    def run(words: list[Word]) -> list[Label]:
        outputs: list[Label] = []
        for length, group in itertools.groupby(words, len):
            task.budget.tick(f"running the network on labelled words of length {length}")
            batch = np.array([symbols_of(word, asked.alphabet) for word in group], dtype=np.int64)
            if asked is task.network:
                outputs += map(task.network.label, task.network.last_codes(batch).tolist())
            else:
                codes, labels = asked.along(batch)
                outputs += [labels[code] for code in codes[:, -1].tolist()]
        return outputs

    words = [word for word in labelled.labels if task.min_length <= len(word) <= (task.max_length or len(word))]
    return compare_with_labels(run, words, labelled, ("the network", "the target"))


class _Allowing:
    """A next-symbol network as an acceptor of the words that it allows."""

    def __init__(self, network: Network) -> None:
        self.network, self.alphabet = network, network.alphabet

    def along(self, words: np.ndarray) -> tuple[np.ndarray, list[Label]]:
        codes, framing = self.network.codes_along(words), self.network.framing
        if END in framing.head.labels:
            return (codes & framing.head.code(frozenset({END})) > 0) * 1, [False, True]
        allowed = np.column_stack([np.ones(len(words), dtype=bool), codes[:, :-1] & framing.token_bits[words] > 0])
        return allowed * 1, [False, True]

    def run(self, word: Word) -> Label:
        if END in self.network.framing.head.labels:
            return END in self.network.run(word)  # type: ignore[operator]
        return not word or word[-1] in self.network.run(word[:-1])  # type: ignore[operator]
