"""What an extraction returns."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from extractor import plots
from extractor.budget import Budget
from extractor.display.page import html_page
from extractor.display.pictures import Picture, picture_or_hint
from extractor.display.progress import running
from extractor.display.tables import Shown, as_html, as_text
from extractor.errors import DIFFERENT, ExtractorError, InputError, TooLarge
from extractor.explain.hidden import Hidden
from extractor.explain.intervention import Intervention, intervene
from extractor.explain.layers import hidden_state
from extractor.explain.recurrence import RecurrenceStory, explain_recurrence
from extractor.explain.spectrum import spectrum_of
from extractor.explain.stack import StackStory, explain_stack
from extractor.explain.states import CounterStory, StateStory, explain_counter, explain_state
from extractor.explain.unit_fit import fitted_rule
from extractor.explain.units import UnitRule, explain_unit
from extractor.explain.words import WordStory, explain_word
from extractor.files import PathLike, write_atomically
from extractor.graph.graph import Graph
from extractor.judging.judge import Findings
from extractor.machines import FiniteMachine, Machine, ProbabilisticMachine
from extractor.networks.network import Network
from extractor.networks.torch_modes import own_torch_modes
from extractor.report.next_steps import next_steps
from extractor.report.rows import detail_rows, evidence_rows, lead_rows
from extractor.report.trust import Trust, trust_in
from extractor.routes.answer import Answer
from extractor.verifying.verdict import Verdict
from extractor.version import __version__
from extractor.words import END, counted

REPORT_VERSION = 1
VERDICTS = ("machine_vs_network", "machine_vs_target", "network_vs_target", "machine_vs_limit", "limit_vs_network")
FINDINGS = frozenset(field.name for field in fields(Findings))
STEPPED_TRANSITIONS = 400_000  # the most that the HTML report holds, for stepping through words
LISTED_STATES = 1000  # `to_dict` leaves out the tables of a larger machine


class Result(Findings, Shown):
    """The machine, how it was reached, and how it compares with the network and with the target."""

    @classmethod
    def unjudged(cls, answer: Answer, network: Network, judge: Callable[[], Findings]) -> "Result":
        """With no target. `judge` is called when an attribute is first read that the answer does not settle."""
        result = object.__new__(cls)
        vars(result).update(dict.fromkeys(("target", "machine_vs_target", "network_vs_target")))
        vars(result).update(
            {name: getattr(answer, name) for name in ("machine", "agreement", "candidates", "nearness")}
        )
        vars(result).update(_original=network, _pending=(threading.Lock(), judge))
        return result

    if not TYPE_CHECKING:  # where it would hide every misspelt attribute

        def __getattr__(self, name: str) -> Any:
            if name in FINDINGS:
                self._finish()
            return object.__getattribute__(self, name)

    def __dir__(self) -> set[str]:
        return {*super().__dir__(), *FINDINGS}

    def __getstate__(self) -> dict[str, Any]:
        self._finish()
        return vars(self)

    def _finish(self) -> None:
        if pending := vars(self).get("_pending"):
            lock, judge = pending
            with lock:
                if "_pending" in vars(self):
                    vars(self).update(vars(judge()))
                    del vars(self)["_pending"]

    @property
    def model(self) -> nn.Module:
        """A copy of the module behind the answer: after hardening or repair, the tuned one."""
        return self._network.whole_module

    @property
    def graph(self) -> Graph:
        return self._network.graph

    @property
    def limit_vs_network(self) -> Verdict | None:
        return self.fidelity.verdict

    @cached_property
    def language(self) -> Machine:
        """For a next-symbol model, the acceptor of the words that it allows. Otherwise the machine."""
        if isinstance(self.machine, ProbabilisticMachine):
            return self.machine.support()
        if self.machine.predicts and self.machine.is_listed:
            return self.machine.allowed_language(END in self._original.framing.head.labels)
        return self.machine

    @cached_property
    def dfa(self) -> Any:
        """The answer as an automata-lib DFA."""
        if not isinstance(self.language, FiniteMachine) or not self.language.is_acceptor:
            raise InputError(f"The answer is a {self.machine.summary()}, which is no DFA. Use result.machine.")
        return self.language.to_automata()

    @property
    def exit_status(self) -> int:
        verdicts = self.machine_vs_target, self.network_vs_target, self.certified
        if any(v is not None and v.status == "different" for v in verdicts):
            return DIFFERENT
        if self.repaired is False or (self.certified is not None and self.certified.status == "agrees"):
            return TooLarge.exit_status
        # The limit, or a machine of a given size, is what was asked for, even where it does not explain the network.
        is_asked_for = self.method == "limit" or self.states is not None
        return TooLarge.exit_status if self.cut_short or not (self.explained or is_asked_for) else 0

    def to_dict(self) -> dict[str, Any]:
        machine = self.machine
        size = {"kind": machine.kind, "n_states": machine.n_states, "n_counters": machine.n_counters}
        tables = machine.to_dict() if machine.n_states <= LISTED_STATES and machine.is_listed else {}
        return {
            "format": "extractor-report",
            "version": REPORT_VERSION,
            "extractor": __version__,
            "network": self._network.name,
            "assumed": list(self.assumed),
            **{key: getattr(self, key) for key in ("method", "reason", "explained", "hardened", "repaired", "target")},
            "machine": {**size, "alphabet": list(machine.alphabet), **tables},
            **{key: None if (v := getattr(self, key)) is None else v.to_dict() for key in (*VERDICTS, "certified")},
            "trust": self.trust.to_dict(),
            "next": [step._asdict() for step in next_steps(self, self.trust)],
            "movement": self.movement.to_dict() if self.movement else None,
            "suggestion": self.suggestion.options if self.suggestion else None,
            "agreement": self.agreement.to_dict() if self.agreement else None,
            "nearness": self.nearness.to_dict() if self.nearness else None,
            "notes": list(self.notes),
            "cut_short": list(self.cut_short),
            "fidelity": self.fidelity.to_dict(),
            "faults": self.faults.to_dict(),
            "candidates": [candidate.to_dict() for candidate in self.candidates],
            **{key: getattr(self, key) for key in ("min_length", "max_length", "states", "seed")},
        }

    @property
    def trust(self) -> Trust:
        """Whether the network is proved to be the machine, has a fault, or was only tested, and to what length."""
        return trust_in(self)

    def rows(self, verbose: bool = False) -> list[tuple[str, str]]:
        """The report, as headings and texts. With `verbose`, it has every verdict in full."""
        return [row for section in self._sections(verbose) for row in section]

    def report(self, verbose: bool = False, width: int = 110) -> str:
        """As the command prints it."""
        lead, evidence, details = self._sections(verbose)
        return as_text([*lead, *evidence, *details], width, len(lead))

    def __repr__(self) -> str:
        return self.report()

    def _sections(self, verbose: bool = True) -> list[list[tuple[str, str]]]:
        remark = ""
        if not isinstance(self.machine, ProbabilisticMachine) and self.language is not self.machine:
            remark = f"; the language that it allows has {counted(self.language.n_states, 'state')}"
        stack = self._stack_story.summary() if self.explained and self.machine.kind == "pushdown" else None
        evidence = evidence_rows(self, {"stack": stack, "recurrence": self._eigenvalues})
        return [lead_rows(self, remark), evidence, detail_rows(self) if verbose else []]

    @cached_property
    def _eigenvalues(self) -> str | None:
        with suppress(ExtractorError):
            return spectrum_of(self._original.graph).summary()
        return None

    def draw(self, hide_dead: bool | None = None, word: Iterable[str] | None = None, **style: Any) -> Picture:
        """The machine, by default with the path of any word on which it differs from the target.

        It takes `layout`, `names` and `caption`, as `machine.draw` does.
        """
        witness = None if self.machine_vs_target is None else self.machine_vs_target.witness
        runnable = witness is not None and set(witness) <= set(self.machine.alphabet)
        return self.machine.draw(hide_dead, witness if word is None and runnable else word, **style)

    def mealy(self) -> "Result":
        """The same findings about the minimal Mealy machine, which has the same output on every non-empty word."""
        return replace(self, machine=self.machine.mealy())

    def intervene(self, units: Iterable[str] | None = None, hidden: Any = None) -> Intervention:
        """Give words each other's hidden states, and see whether the network goes on as the machine would. Then
        patch and ablate a few units that are enough, or else those that are given."""
        with _working():
            return intervene(hidden_state(self._original, hidden), self.machine, self._lengths, units)

    def explain_state(self, state: int | str, hidden: Any = None) -> StateStory:
        """A shortest word that reaches it, the units that tell it apart and how they hold when they are patched, and
        suffixes that separate it."""
        with _working():
            followed = self._followed(hidden, in_the_limit=self.method in ("limit", "hardened"))
            return explain_state(followed, self.machine, state, self._lengths)

    def explain_unit(self, unit: str, hidden: Any = None) -> UnitRule:
        """Its rule in the limit, simplified over the reachable states, and how well the network keeps to that.
        `graph.formulas()` has every unit's name. A unit of a layer has no rule, and gets the states in which it is
        high."""
        with own_torch_modes():
            if hidden is not None or not isinstance(self._network.traced, Graph):
                return fitted_rule(hidden_state(self._network, hidden), self.machine, unit, self._lengths)
            followed = None if unit in self.graph.circuit.units else self._followed(None)
            if followed and unit in followed.units:
                return fitted_rule(followed, self.machine, unit, self._lengths)
            return explain_unit(self.graph, unit, self.max_length)

    def explain_recurrence(self) -> RecurrenceStory:
        """For a linear recurrence: each token's eigenvalues, and the cycle on which it drifts fastest."""
        with _working():
            return explain_recurrence(self._original, self.machine, self.min_length)

    @property
    def _lengths(self) -> tuple[int, int]:
        return self.min_length, self.max_length

    def _followed(self, hidden: Any, in_the_limit: bool = False) -> Hidden | None:
        """None where no hidden state was asked for and none is found."""
        try:
            return hidden_state(self._network, hidden, in_the_limit)
        except InputError:
            if hidden is not None:
                raise
            return None

    def explain_counter(self, counter: str | None = None) -> CounterStory:
        """Its cells, and what moves it."""
        return explain_counter(self.machine, counter)

    def explain_stack(self) -> StackStory:
        """What pushes and pops each symbol, and the units that follow the top and the height."""
        return self._stack_story

    @cached_property
    def _stack_story(self) -> StackStory:
        with own_torch_modes():
            length = self.agreement.length if self.agreement else self.max_length
            return explain_stack(self._followed(None), self.machine, length)

    def explain_word(self, word: Iterable[str] | None = None) -> WordStory:
        """The original network beside the machine, and beside its limit if it has one. By default, on a word on
        which it parts from the limit, or with no limit from the machine."""
        if word is None and self.fidelity.verdict is None and not self.fidelity.cut_short:
            word = self.faults.shortest
            if word is None:
                raise InputError("No word was found on which the machine and the network part. Give a word.")
        if word is None:
            if self.fidelity.cut_short:
                raise InputError("The test of the limit against the network was cut short. Give a word.")
            word = self.fidelity.witness
        if word is None:
            raise InputError("No word was found on which the limit and the network part. Give a word.")
        return explain_word(self._original, self.machine, word)

    def save(self, path: PathLike) -> None:
        """A report for a name that ends in .html. Otherwise the machine, as `machine.save` writes it."""
        if Path(path).suffix.lower() != ".html":
            self.machine.save(path)
            return
        machine, charts = self.machine, [partial(plot, self) for plot in plots.IN_REPORT]
        lengths = f"the network is believed from length {self.min_length} to {self.max_length}"
        steppable = machine.n_states * len(machine.alphabet) <= STEPPED_TRANSITIONS
        tables = machine.page_tables() if steppable else None
        tables = None if tables is None else {"alphabet": machine.alphabet, **tables}
        facts = [("seed", str(self.seed)), ("lengths", lengths)]
        write_atomically(path, html_page(machine.summary(), machine, self._sections(), charts, facts, tables))

    def _repr_html_(self) -> str:
        lead, evidence, details = map(as_html, self._sections())
        return f"{lead}{picture_or_hint(self)}{evidence}<details><summary>Every verdict</summary>{details}</details>"


@contextmanager
def _working() -> Iterator[None]:
    """For work that may be long enough to show its progress."""
    with running(Budget()), own_torch_modes():
        yield
