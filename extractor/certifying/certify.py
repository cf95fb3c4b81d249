"""Ends in a proof, in a fault, or in the reason why there is neither."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from extractor.budget import Budget
from extractor.certifying.checking.certificate import Certificate
from extractor.certifying.searching.hunting import CycleHunt, faults_on_longer_words, firm_fault
from extractor.certifying.searching.prover import Proof, Prover
from extractor.errors import TimedOut, TooLarge, UnsupportedModel
from extractor.machines import FiniteMachine, Machine
from extractor.networks.oracles import CheckedOracle
from extractor.querying.evidence import confirmed_faults
from extractor.querying.faults import shortened_faults
from extractor.querying.task import Task
from extractor.threads import all_threads
from extractor.verifying.verdict import Verdict, different
from extractor.words import Symbols, Word, show_word, symbols_of

THREADED_UNITS = 64  # a narrower network's sets are small matrices, and threads would mostly wait for each other


@dataclass(frozen=True)
class Certification:
    verdict: Verdict
    certificate: Certificate | None = None


def certify(task: Task, machine: Machine, known: Sequence[Word] = ()) -> Certification:
    """`known` are faults that have been confirmed. A timeout leaves the question undecided."""
    faults = [tuple(symbols_of(word, machine.alphabet)) for word in known]
    if not faults:
        search = _Search(task, machine)
        is_wide = task.network.stand_in is not None and len(task.network.stand_in.circuit.units) >= THREADED_UNITS
        with task.budget.attempt("certifying"), all_threads() if is_wide else nullcontext():
            search.run()
        if search.proof:
            return Certification(search.proof.verdict, search.proof.certificate)
        if not search.faults:
            return Certification(Verdict("agrees", None, search.undecided()))
        faults = search.faults
    return Certification(_refutation(task, machine, faults))


def provable(task: Task, machine: Machine) -> FiniteMachine:
    """The machine, or an error where what the extraction has seen rules out a proof about the traced step."""
    if not isinstance(machine, FiniteMachine):
        raise UnsupportedModel(f"A proof needs a finite machine, and this is a {machine.kind} machine")
    if isinstance(task.truth, CheckedOracle) and task.truth.parted:
        raise UnsupportedModel("The module does not always give what its graph does")
    return machine


def _refutation(task: Task, machine: Machine, faults: list[Symbols]) -> Verdict:
    def on(fault: Symbols) -> Verdict:
        word = task.tokens(fault)
        return different(word, ("the machine", "the network"), (machine.run(word), task.truth.run(word)), False)

    with Budget().running():  # a fault that has been found is not lost to the timeout
        verdict = on(faults[0])
    if task.oracle.runner:
        with task.budget.attempt("testing whether the fault depends on rounding"):
            if (firm := firm_fault(task, machine, faults)) is None:
                return replace(verdict, evidence=f"{verdict.evidence} In float64 it is right there.")
            return verdict if firm == faults[0] else on(firm)
    return verdict


class _Search:
    """It keeps what it has found so far, in case it is cut short."""

    def __init__(self, task: Task, machine: Machine) -> None:
        self.task, self.machine = task, machine
        self.proof: Proof | None = None
        self.faults: list[Symbols] = []
        self.obstacle, self.searched = "", 0

    def run(self) -> None:
        try:
            self._prove()
        except TimedOut:
            raise
        except UnsupportedModel as error:
            self.obstacle = f"{error.reason}."
        except TooLarge as error:
            self.obstacle = str(error)
        if not self.proof and not self.faults:
            self.faults, self.searched = faults_on_longer_words(self.task, self.machine)
        if self.faults:
            self.faults = shortened_faults(self.task, self.machine, self.faults)

    def undecided(self) -> str:
        ending = "The search was cut short."
        if self.searched:
            ending = f"No fault was found, on words of up to {self.searched:,} symbols."
        return " ".join(filter(None, ["Undecided.", self.obstacle, ending]))

    def _prove(self) -> None:
        task, machine = self.task, provable(self.task, self.machine)
        prover, hunt = Prover(task, task.network, machine), CycleHunt(task, machine)
        for outcome in prover.tries():
            if isinstance(outcome, Proof):
                self.proof = outcome
                return
            self.obstacle = outcome.why
            self.faults = hunt.faults(outcome)
            if self.faults:
                return
            self.obstacle += hunt.remark(outcome)
        self.faults = confirmed_faults(task, machine, prover.suspects)
        if prover.suspects:
            word = show_word(task.tokens(prover.suspects[0]))
            self.obstacle = f"On {word} the module is right, but the same step in float64 is not: rounding decides."
