"""The verdicts on an answer. No route to an answer sees the target."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from extractor.budget import Budget
from extractor.certifying.certify import Certification, certify
from extractor.certifying.checking.certificate import Certificate
from extractor.circuit.heads import NEXT_SYMBOL_HEADS, Head
from extractor.errors import InputError
from extractor.fitting.nearness import Nearness
from extractor.hardening.repair import Movement
from extractor.judging.call import Call
from extractor.judging.notes import notes_on
from extractor.judging.suggestions import Suggestion, other_reading
from extractor.labels import Label, same_output, show_output
from extractor.learning.score import Candidate
from extractor.machines import FiniteMachine, Machine
from extractor.machines.pushdown_building import prefixes_of
from extractor.networks.network import Network
from extractor.networks.oracles import AllowedWords
from extractor.querying.agreement import Agreement
from extractor.querying.faults import Faults, find_faults, recounted
from extractor.querying.fidelity import TEST_WORDS, Fidelity, measure_fidelity, verdict_words
from extractor.querying.task import Task
from extractor.routes.answer import Answer
from extractor.targets.labelled_words import LabelledWords
from extractor.targets.predicate import Predicate
from extractor.targets.resolve import Language, Target
from extractor.verifying.compare import AS_PREFIXES, compare_languages, naming_foreign_token
from extractor.verifying.equivalence import require_like_outputs
from extractor.verifying.sides import Responder
from extractor.verifying.verdict import Verdict, different, proved
from extractor.verifying.word_tests import WordSet, compare_on_words, compare_with_labels, word_set
from extractor.words import END, Symbols, Word, show_tokens, show_word, symbols_of

FIRST_SUSPECTS = 8  # of the machine's known mistakes, the shortest so many are among the words of every verdict


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """All that an extraction found, as plain data. `Result` adds the ways to show, save and explain it."""

    machine: Machine
    method: str  # "limit", "observed", "fitted", "hardened" or "repaired"
    reason: str
    explained: bool  # whether the machine passed the test in `agreement`, and did not merely fit it
    hardened: bool | None  # whether hardening got there; None where it was not tried
    machine_vs_network: Verdict | None  # None only if it was cut short
    machine_vs_target: Verdict | None
    network_vs_target: Verdict | None
    machine_vs_limit: Verdict | None  # the limit of `model`; None where they were not compared
    fidelity: Fidelity  # of the original network's limit
    faults: Faults
    candidates: tuple[Candidate, ...]
    target: str | None
    assumed: tuple[str, ...]
    suggestion: Suggestion | None  # another reading of the weights that would match the target
    min_length: int
    max_length: int
    seed: int
    seconds: float
    _network: Network  # behind the answer: after hardening or repair, the tuned copy
    _original: Network
    agreement: Agreement | None  # with the network, output by output, on fresh words
    notes: tuple[str, ...]
    cut_short: tuple[str, ...]  # each stage that a timeout or a failure ended, and why
    _machine_errs: bool  # where the machine and the network part, it is not the network that is wrong
    certified: Verdict | None  # the machine against the network at every length; after a repair, against the copy
    certificate: Certificate | None
    repaired: bool | None  # whether the repair got there; None where it was not tried
    movement: Movement | None  # of the weights in a repair
    nearness: Nearness | None  # of a machine that was fitted, on words that were held out
    states: int | None  # the most that were allowed
    _call: Call = field(default_factory=Call)


def require_comparable(network: Network, target: Target, min_length: int) -> None:
    """What is wrong with a target is said before any long work begins."""
    language, head = target.language, network.framing.head
    if language.alphabet and set(network.alphabet).isdisjoint(language.alphabet):
        raise InputError(
            f"The target {target.name} is over {show_tokens(language.alphabet)}, and the model's alphabet is "
            f"{show_tokens(network.alphabet)}. Name the model's tokens as the target does, with --alphabet."
        )
    if isinstance(language, Machine) and head.kind not in NEXT_SYMBOL_HEADS:
        every_output = FiniteMachine(network.alphabet, [[0] * len(network.alphabet)] * len(head.labels), head.labels)
        require_like_outputs(every_output, language, ("the model", "the target"))
    if isinstance(language, LabelledWords):
        language.against(_outputs_of(head), "the model")
    if isinstance(language, Predicate):
        language.run(network.alphabet[:1] * max(min_length, 1))


def _outputs_of(head: Head) -> Sequence[Label]:
    """Against labelled words, a next-symbol model stands for the words that it allows."""
    return (False, True) if head.kind in NEXT_SYMBOL_HEADS else head.labels


class Judge:
    """Each verdict is a stage of its own, and stays None if that is cut short.

    All of them test the network on the same words, to which each witness is added. So they name the same first fault.
    """

    def __init__(self, task: Task, answer: Answer, target: Target | None, source: Any) -> None:
        """`source` is what the network was opened from, for trying other readings of it."""
        self.task, self.answer, self.target, self.source = task, answer, target, source
        self._least = max(task.compared_from, target.min_length if target else 0)
        self.machine_vs_network: Verdict | None = None
        self.machine_vs_target: Verdict | None = None
        self.network_vs_target: Verdict | None = None
        self.faults = Faults()
        self.machine_errs = not answer.explained  # where the two part first, it is not the network that is wrong
        self.fidelity = Fidelity(None, cut_short=True)
        self.own_fidelity: Fidelity | None = None  # on words that the target had no part in, so a route may go by it
        self.suggestion: Suggestion | None = None
        self.notes: list[str] = []
        self.certification: Certification | None = None
        self._unseen: Word | None = None
        self._suspects = answer.mistakes[:FIRST_SUSPECTS]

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
        with attempt("checking how the model was read"):
            self.notes += notes_on(self.task, self.answer, self.faults)
        with attempt("testing the limit against the network"):
            self._limit_against_network()
        if self.target and self.network_vs_target is not None and self.network_vs_target.status == "different":
            with attempt("trying other readings of the weights"):
                self.suggestion = other_reading(self.task, self.source, self.target)

    def certify(self, answer: Answer) -> None:
        """What it shows of the network at every length goes into the other verdicts too."""
        self.certification = certify(self.task, answer.machine, self.faults.words)
        verdict, target = self.certification.verdict, self.target
        if verdict.witness is not None and not self.faults.words:
            self.faults = replace(self.faults, words=(verdict.witness,))
            if len(verdict.witness) <= self.faults.length:
                with Budget().running():  # these words have been asked before, and a timeout must not leave 100%
                    self.faults = recounted(self.task, answer.machine, self.faults)
        if target and self.network_vs_target is not None and self.network_vs_target.status == "agrees":
            at_every_length = self._certified_against(target, verdict)
            if at_every_length is not None:
                self.network_vs_target = at_every_length

    def _certified_against(self, target: Target, certified: Verdict) -> Verdict | None:
        language, word, of_machine = self._language(target)[0], certified.witness, self.machine_vs_target
        if certified.status == "equal" and of_machine is not None and of_machine.status == "equal":
            return proved(self._least, "the certificate, since the machine is the target")
        if certified.status == "equal" and of_machine is not None:
            word = of_machine.witness
        if word is None or isinstance(language, LabelledWords) or len(word) < self._least:
            return None
        if not set(word) <= set(language.alphabet or word) & set(self.task.network.alphabet):
            return None
        (said,), (due,) = self._asked(target).run_batch([word]), language.run_batch([word])
        return None if same_output(said, due) else different(word, ("the network", "the target"), (said, due), False)

    def findings(self, answer: Answer) -> Findings:
        """For the answer as its route left it. Only now may a fault that the target led to withdraw "explained"."""
        task = self.task
        if self._unseen:
            why = f"on {show_word(self._unseen)} the network has an output that the test never met, so it may not be"
            answer = replace(answer, explained=False, reason=f"{answer.reason} But {why}.")
        certification = answer.repair.proof if answer.repair else self.certification
        return Findings(
            machine=answer.machine,
            method=answer.method,
            reason=answer.reason,
            explained=answer.explained,
            agreement=answer.agreement,
            nearness=answer.nearness,
            hardened=answer.hardened,
            repaired=answer.repaired,
            movement=answer.repair.movement if answer.repair else None,
            certified=certification.verdict if certification else None,
            certificate=certification.certificate if certification else None,
            machine_vs_limit=answer.machine_vs_limit,
            candidates=answer.candidates,
            machine_vs_network=self.machine_vs_network,
            machine_vs_target=self.machine_vs_target,
            network_vs_target=self.network_vs_target,
            fidelity=self.fidelity,
            faults=self.faults,
            notes=tuple(self.notes),
            suggestion=self.suggestion,
            target=None if self.target is None else str(self.target),
            assumed=task.network.assumed,
            cut_short=tuple(task.budget.cut_short),
            min_length=task.compared_from,
            max_length=answer.length,
            states=task.states,
            seed=task.seed,
            seconds=task.budget.elapsed,
            _machine_errs=self.machine_errs,
            _original=task.network,
            _network=answer.network or task.network,
        )

    def _limit_against_network(self) -> None:
        self.fidelity = own = measure_fidelity(self.task, self._own_words)
        if own.faithful and self._within(self._suspects):
            self.fidelity = measure_fidelity(self.task, self._words())
        self.own_fidelity = own

    def _machine_against_target(self, target: Target) -> None:
        task, machine = self.task, self.answer.machine
        language, remark = self._language(target)
        if self._as_acceptor(target):
            machine = machine.allowed_language(END in task.network.framing.head.labels)
        names = "the machine", "the target"
        verdict = compare_languages(machine, language, names, self._least, None, task.budget, task.rng("target"))
        verdict = naming_foreign_token(verdict, (machine, language), names)
        self.machine_vs_target = replace(verdict, evidence=verdict.evidence + remark)
        self._suspect(verdict)  # if the network is right there, it has left the machine

    def _machine_against_network(self) -> None:
        task, names = self.task, ("the machine", "the network")
        verdict = compare_on_words(self.answer.machine, task.truth, names, self._words(), task.min_length, task.budget)
        self.machine_vs_network = verdict
        self._suspect(verdict)

    def _network_against_target(self, target: Target) -> None:
        task, language = self.task, self._language(target)[0]
        asked, names = self._asked(target), ("the network", "the target")
        if isinstance(language, LabelledWords):  # the labels say how long the words are that matter
            longest = task.network.longest_within(task.max_length or max(map(len, language.labels)))
            labelled = [word for word in language.labels if self._least <= len(word) <= longest]
            verdict = compare_with_labels(asked, language, labelled, names)
        else:
            words, least = self._words(), self._least
            if self.machine_vs_target is None or self.machine_vs_target.status != "equal":
                led = word_set(words.alphabet, [self.answer.length], TEST_WORDS, task.rng("target"), [language])
                words = replace(words, batches=(*words.batches, *led.batches[1:]))
            verdict = compare_on_words(asked, language, names, words, least, task.budget)
        self.network_vs_target = verdict
        self._suspect(verdict)

    def _find_faults(self) -> None:
        task, answer, target = self.task, self.answer, self.target
        faults = find_faults(task, answer.machine, [*self._suspects, *answer.mistakes], answer.explained)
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
        unlabelled = isinstance(language, LabelledWords) and word not in language.labels
        if unlabelled or not set(word) <= set(language.alphabet):
            return False
        right = same_output(*self._asked(target).run_batch([word]), *language.run_batch([word]))
        return right and self.machine_vs_target is not None and self.machine_vs_target.status == "different"

    @cached_property
    def _own_words(self) -> WordSet:
        return verdict_words(self.task, self.answer.machine, self.answer.length)

    @cached_property
    def _prefixes(self) -> Machine | None:
        """Of the target."""
        language = self.target and self.target.language
        if not isinstance(language, Machine) or not language.is_acceptor:
            return None
        return prefixes_of(language)

    @cached_property
    def _labelled(self) -> LabelledWords | None:
        """A target of labelled words, with the labels as the network gives them."""
        language = self.target and self.target.language
        if not isinstance(language, LabelledWords):
            return None
        return language.against(_outputs_of(self.task.head), "the model")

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
        return self.task.longest_call(length) if length > self.answer.length else length

    def _as_acceptor(self, target: Target) -> bool:
        """Against anything but another predictor, a next-symbol model stands for the words that it allows."""
        language = target.language
        return self.task.head.kind in NEXT_SYMBOL_HEADS and not (isinstance(language, Machine) and language.predicts)

    def _asked(self, target: Target) -> Responder:
        return AllowedWords(self.task.truth) if self._as_acceptor(target) else self.task.truth

    def _language(self, target: Target) -> tuple[Language, str]:
        """What is compared with, and any remark on that."""
        language = self._labelled or target.language
        if not self._as_acceptor(target) or END in self.task.network.framing.head.labels:
            return language, ""
        if self._prefixes:
            return self._prefixes, AS_PREFIXES
        return language, " With no end symbol, the model stands for every word that it allows, finished or not."
