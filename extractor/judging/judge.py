"""The verdicts on an answer. No route to an answer sees the target."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from extractor.errors import InputError
from extractor.labels import Label, same_output, show_output
from extractor.machines.base import Machine
from extractor.machines.finite import FiniteMachine
from extractor.machines.next_symbols import allowed_language, predicts, prefixes
from extractor.networks.network import Network
from extractor.networks.oracles import Oracle
from extractor.querying.faults import Faults, find_faults, longest_call
from extractor.querying.fidelity import TEST_WORDS, Fidelity, measure_fidelity, verdict_words
from extractor.querying.task import Symbols, Task
from extractor.routes.answer import Answer
from extractor.targets.labelled import LabelledWords, compare_with_labels
from extractor.targets.predicate import Predicate
from extractor.targets.resolve import Target
from extractor.verifying.compare import compare_languages
from extractor.verifying.equivalence import require_like_outputs
from extractor.verifying.verdict import Verdict
from extractor.verifying.word_tests import Responder, WordSet, compare_on_words, word_set
from extractor.words import END, Word, show_tokens, show_word, symbols_of


def require_comparable(network: Network, target: Target, min_length: int) -> None:
    """What is wrong with a target is said before any long work begins."""
    language, head = target.language, network.framing.head
    if language.alphabet and set(network.alphabet).isdisjoint(language.alphabet):
        raise InputError(
            f"The target {target.name} is over {show_tokens(language.alphabet)}, and the model's alphabet is "
            f"{show_tokens(network.alphabet)}. Name the model's tokens as the target does, with --alphabet."
        )
    if isinstance(language, Machine) and not head.predicts:
        every_output = FiniteMachine(network.alphabet, [[0] * len(network.alphabet)] * len(head.labels), head.labels)
        require_like_outputs(every_output, language, ("the model", "the target"))
    if isinstance(language, Predicate):
        language.run(network.alphabet[:1] * max(min_length, 1))


class Judge:
    """Each verdict is a stage of its own, and stays None if that is cut short.

    All of them test the network on the same words, to which each witness is added. So they name the same first fault.
    """

    def __init__(self, task: Task, answer: Answer, target: Target | None, min_length: int) -> None:
        self.task, self.answer, self.target = task, answer, target
        self._least = max(min_length, target.min_length if target else 0)  # for comparing with the target
        if min_length > answer.length:
            self.answer = replace(answer, length=task.max_length or min_length)
        self.machine_vs_network: Verdict | None = None
        self.machine_vs_target: Verdict | None = None
        self.network_vs_target: Verdict | None = None
        self.faults = Faults()
        self.machine_errs = not answer.explained  # where the two part first, it is not the network that is wrong
        self.fidelity = Fidelity(None, cut_short=True)
        self._unseen: Word | None = None
        self._suspects: list[Symbols] = list(answer.agreement.mistakes[:8]) if answer.agreement else []

    def judge(self) -> None:
        attempt = self.task.budget.attempt
        if self.target:
            with attempt("comparing the machine with the target"):
                self._machine_against_target(self.target)
        with attempt("testing the machine against the network"):
            self._machine_against_network()
        if self.target:
            with attempt("testing the network against the target"):
                self._network_against_target(self.target)
        with attempt("searching for faults"):
            self._find_faults()

    def measure_fidelity(self) -> Fidelity:
        """Gives what it is on words that the target had no part in, since a route goes by that."""
        self.fidelity = unsteered = measure_fidelity(self.task, self._own_words)
        if unsteered.faithful and (suspects := self._within(self._suspects)):
            self.fidelity = measure_fidelity(self.task, self._own_words.plus(suspects))
        return unsteered

    def corrected(self, answer: Answer) -> Answer:
        """Withdraws "explained" where a fault refutes it. This comes last, as the target may have led to that fault."""
        if not self._unseen:
            return answer
        why = f"But on {show_word(self._unseen)} the network has an output that the test never met, so it may not be."
        return replace(answer, explained=False, reason=f"{answer.reason} {why}")

    def _machine_against_target(self, target: Target) -> None:
        task, machine = self.task, self.answer.machine
        language, remark = self._language(target)
        if self._as_acceptor(target):
            machine = allowed_language(machine, END in task.network.framing.head.labels)
        names = "the machine", "the target"
        verdict = compare_languages(machine, language, names, self._least, None, task.budget, task.rng("target"))
        self.machine_vs_target = replace(verdict, evidence=verdict.evidence + remark)
        self._suspect(verdict)  # if the network is right there, it has left the machine

    def _machine_against_network(self) -> None:
        task, names = self.task, ("the machine", "the network")
        verdict = compare_on_words(self.answer.machine, task.truth, names, self._words(), task.min_length, task.budget)
        self.machine_vs_network = verdict
        self._suspect(verdict)

    def _network_against_target(self, target: Target) -> None:
        task, language = self.task, self._language(target)[0]
        asked: Responder = _Allowing(task.truth) if self._as_acceptor(target) else task.truth
        if isinstance(language, LabelledWords):
            verdict = _network_on_labels(task, asked, language, self._least)
        else:
            words, least = self._words(), self._least
            if self.machine_vs_target is None or self.machine_vs_target.status != "equal":
                led = word_set(words.alphabet, [self.answer.length], TEST_WORDS, task.rng("target"), [language])
                words = replace(words, batches=(*words.batches, *led.batches[1:]))
            verdict = compare_on_words(asked, language, ("the network", "the target"), words, least, task.budget)
        self.network_vs_target = verdict
        self._suspect(verdict)

    def _find_faults(self) -> None:
        task, answer, target = self.task, self.answer, self.target
        faults = find_faults(task, answer.machine, self._suspects, answer.explained)
        first = faults.shortest
        if first is not None and len(first) <= answer.length:
            self._suspects += [tuple(symbols_of(word, task.network.alphabet)) for word in faults.words]
            self._machine_against_network()
            if target and self.network_vs_target is not None and not isinstance(target.language, LabelledWords):
                self._network_against_target(target)
        self.faults = faults
        self._unseen = self._with_unseen_output(faults)
        if self._unseen:
            self.machine_errs = True
        if first is not None and target and self._target_sides_with_network(target, first):
            self.machine_errs = True

    def _with_unseen_output(self, faults: Faults) -> Word | None:
        """A word within the explained lengths that shows the machine to miss all the words of some output."""
        agreement, truth = self.answer.agreement, self.task.truth
        if not (self.answer.explained and agreement) or truth.framing.head.predicts:
            return None
        short = (word for word in faults.words if len(word) <= agreement.length)
        return next((word for word in short if show_output(truth.run(word)) not in agreement.by_output), None)

    def _target_sides_with_network(self, target: Target, word: Word) -> bool:
        language = self._language(target)[0]
        if not set(word) <= set(language.alphabet) or (
            isinstance(language, LabelledWords) and word not in language.labels
        ):
            return False
        sides = (_Allowing(self.task.truth) if self._as_acceptor(target) else self.task.truth), language
        right = same_output(*(side.run(word) for side in sides))
        return right and self.machine_vs_target is not None and self.machine_vs_target.status == "different"

    @cached_property
    def _own_words(self) -> WordSet:
        return verdict_words(self.task, self.answer.machine, self.answer.length)

    def _words(self) -> WordSet:
        return self._own_words.plus(self._within(self._suspects))

    def _within(self, words: Iterable[Symbols]) -> list[Symbols]:
        return [word for word in words if len(word) <= self.answer.length]

    def _suspect(self, verdict: Verdict) -> None:
        network = self.task.network
        for word in (verdict.witness, *verdict.mistakes):
            if word is not None and set(word) <= set(network.alphabet) and len(word) <= self._longest(len(word)):
                self._suspects.append(tuple(symbols_of(word, network.alphabet)))

    def _longest(self, length: int) -> int:
        return longest_call(self.task, length) if length > self.answer.length else length

    def _as_acceptor(self, target: Target) -> bool:
        """Against anything but another predictor, a next-symbol model stands for the words that it allows."""
        language = target.language
        return self.task.network.framing.head.predicts and not (isinstance(language, Machine) and predicts(language))

    def _language(self, target: Target) -> tuple[Machine | Predicate | LabelledWords, str]:
        language = target.language
        if not self._as_acceptor(target) or END in self.task.network.framing.head.labels:
            return language, ""
        if isinstance(language, FiniteMachine) and language.is_acceptor:
            return prefixes(language), " With no end symbol, the target is taken as its prefixes."
        return language, " With no end symbol, the model stands for every word that it allows, finished or not."


def _network_on_labels(task: Task, asked: Responder, labelled: LabelledWords, least: int) -> Verdict:
    """The labels say how long the words are that matter, unless `max_length` does."""

    def run(words: list[Word]) -> list[Label]:
        outputs: list[Label] = []
        for length, group in itertools.groupby(words, len):
            task.budget.tick(f"running the network on labelled words of length {length}")
            batch = np.array([symbols_of(word, asked.alphabet) for word in group], dtype=np.int64)
            if asked is task.truth:
                outputs += map(task.truth.label, task.truth.last_codes(batch).tolist())
            else:
                codes, labels = asked.along(batch)
                outputs += [labels[code] for code in codes[:, -1].tolist()]
        return outputs

    longest = task.network.longest_within(task.max_length or max(map(len, labelled.labels)))
    words = [word for word in labelled.labels if least <= len(word) <= longest]
    return compare_with_labels(run, words, labelled, ("the network", "the target"))


class _Allowing:
    """A next-symbol network as an acceptor of the words that it allows."""

    def __init__(self, network: Oracle) -> None:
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
