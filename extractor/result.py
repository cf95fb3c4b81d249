"""What an extraction returns."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from extractor.display.pictures import Picture, picture_or_hint
from extractor.display.tables import Shown, as_html
from extractor.errors import InputError
from extractor.explain.states import CounterStory, StateStory, explain_counter, explain_state
from extractor.explain.units import UnitRule, explain_unit
from extractor.explain.words import WordStory, explain_word
from extractor.files import PathLike, write_atomically
from extractor.machines.base import Machine
from extractor.machines.finite import FiniteMachine
from extractor.machines.next_symbols import allowed_language, predicts
from extractor.machines.unreduced import ExactCounterMachine
from extractor.verifying.verdict import Verdict
from extractor.version import __version__
from extractor.words import END, counted, show_tokens, show_words

if TYPE_CHECKING:
    from torch import nn

    from extractor.graph.graph import Graph
    from extractor.judging.suggestions import Suggestion
    from extractor.learning.score import Candidate
    from extractor.networks.network import Network
    from extractor.querying.agreement import Agreement
    from extractor.querying.faults import Faults
    from extractor.querying.fidelity import Fidelity

REPORT_VERSION = 1
LISTED_FILTERS = 16
LISTED_STATES = 1000  # `to_dict` leaves out the tables of a larger machine


@dataclass(frozen=True, eq=False, repr=False)
class Result(Shown):
    """The machine, how it was reached, and how it compares with the network and with the target."""

    machine: Machine
    method: str  # "limit", "observed" or "hardened"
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
    _network: Network
    _original: Network
    agreement: Agreement | None = None  # with the network, output by output, on fresh words
    notes: tuple[str, ...] = ()
    cut_short: tuple[str, ...] = ()  # each stage that a timeout or a failure ended, and why
    _machine_errs: bool = False  # where the machine and the network part, it is not the network that is wrong

    @property
    def model(self) -> nn.Module:
        """A copy of the module behind the answer: after hardening, the tuned one."""
        return self._network.module

    @property
    def graph(self) -> Graph:
        return self._network.graph

    @property
    def limit_vs_network(self) -> Verdict | None:
        return self.fidelity.verdict

    @cached_property
    def language(self) -> Machine:
        """For a next-symbol model, the acceptor of the words that it allows. Otherwise the machine."""
        if predicts(self.machine) and not isinstance(self.machine, ExactCounterMachine):
            return allowed_language(self.machine, END in self._network.framing.head.labels)
        return self.machine

    @cached_property
    def dfa(self) -> Any:
        """The answer as an automata-lib DFA."""
        if not isinstance(self.language, FiniteMachine) or not self.language.is_acceptor:
            raise InputError(f"The answer is a {self.machine.summary()}, which is no DFA. Use result.machine.")
        return self.language.to_automata()

    @property
    def exit_status(self) -> int:
        if any(v is not None and v.status == "different" for v in (self.machine_vs_target, self.network_vs_target)):
            return 1
        # The limit is what was asked for, even where it does not explain the network.
        return 3 if self.cut_short or not (self.explained or self.method == "limit") else 0

    def to_dict(self) -> dict[str, Any]:
        machine = self.machine
        verdicts = (
            "machine_vs_network",
            "machine_vs_target",
            "network_vs_target",
            "machine_vs_limit",
            "limit_vs_network",
        )
        size = {"kind": machine.kind, "n_states": machine.n_states, "n_counters": machine.n_counters}
        tables = machine.to_dict() if machine.n_states <= LISTED_STATES and not hasattr(machine, "circuit") else {}
        return {
            "format": "extractor-report",
            "version": REPORT_VERSION,
            "extractor": __version__,
            "network": self._network.name,
            "assumed": list(self.assumed),
            **{key: getattr(self, key) for key in ("method", "reason", "explained", "hardened", "target")},
            "machine": {**size, "alphabet": list(machine.alphabet), **tables},
            **{key: None if (v := getattr(self, key)) is None else v.to_dict() for key in verdicts},
            "suggestion": self.suggestion and self.suggestion.options,
            "agreement": self.agreement and self.agreement.to_dict(),
            "notes": list(self.notes),
            "cut_short": list(self.cut_short),
            "fidelity": self.fidelity.to_dict(),
            "faults": self.faults.to_dict(),
            "candidates": [candidate.to_dict() for candidate in self.candidates],
            **{key: getattr(self, key) for key in ("min_length", "max_length", "seed")},
        }

    def rows(self) -> list[tuple[str, str]]:
        """The report, as headings and texts."""
        machine = self.machine.summary()
        if self.agreement and not self.explained:
            machine += (
                ", which does not explain the network" if self.method == "limit" else ", which is only an approximation"
            )
        if self.language is not self.machine:
            machine += f"; the language that it allows has {counted(self.language.n_states, 'state')}"
        rows = [
            ("network", self._network.name),
            ("assumed", "; ".join(self.assumed)),
            ("machine", machine),
            ("counters", self._cells()),
            *self._architecture(),
            ("method", f"{self.method}: {self.reason}"),
            ("cut short", "\n".join(self.cut_short) or None),
            ("note", "\n".join(self.notes) or None),
            ("target", self.target),
            ("machine vs target", self.machine_vs_target),
            ("proof", (self.machine_vs_target and self.machine_vs_target.proof) or None),
            ("network vs target", self.network_vs_target),
            ("try", self.suggestion),
            ("agreement", self.agreement),
            ("machine vs network", self.machine_vs_network),
            ("machine vs hardened limit" if self.hardened else "machine vs limit", self.machine_vs_limit),
            ("limit vs network", self.fidelity),
            (
                "machine's errors" if self._machine_errs else "network's faults",
                self.faults,
            ),
        ]
        return [(heading, str(text)) for heading, text in rows if text is not None]

    def _architecture(self) -> list[tuple[str, str | None]]:
        """What the limit's filters detect, and whether its attention ever takes a mean."""
        if self.method != "limit":
            return []
        graph, unique = self.graph, None
        if graph.circuit.having("attend"):
            unique = (
                "the maximum is always unique, up to equal values"
                if graph.attention.unique
                else "different values can share the maximum, and their mean is taken"
            )
        fired = [
            f"{name}: {show_words(grams) or 'never fires inside a word'}" for name, grams in graph.filters().items()
        ]
        more = [f"… {len(fired)} in all, in result.graph.filters()"] * (len(fired) > LISTED_FILTERS)
        return [("filters", "\n".join(fired[:LISTED_FILTERS] + more) or None), ("attention", unique)]

    def _cells(self) -> str | None:
        cells = getattr(self.machine, "cells", None)
        if not isinstance(cells, dict):
            return None
        return "; ".join(
            f"{name} is kept in {show_tokens(units, 6) or 'no single unit'}" for name, units in cells.items()
        )

    def draw(self, hide_dead: bool | None = None, word: Iterable[str] | None = None) -> Picture:
        """The machine, by default with the path of any word on which it differs from the target."""
        witness = None if self.machine_vs_target is None else self.machine_vs_target.witness
        runnable = witness is not None and set(witness) <= set(self.machine.alphabet)
        return self.machine.draw(hide_dead, witness if word is None and runnable else word)

    def explain_state(self, state: int | str) -> StateStory:
        """A shortest word that reaches it, the units that tell it apart, and suffixes that separate it."""
        return explain_state(self._network, self.machine, state, self.method != "observed")

    def explain_unit(self, unit: str) -> UnitRule:
        """Its rule in the limit, simplified over the reachable states. `graph.formulas()` has every unit's name."""
        return explain_unit(self.graph, unit)

    def explain_counter(self, counter: str | None = None) -> CounterStory:
        """Its cells, and what moves it."""
        return explain_counter(self.machine, counter)

    def explain_word(self, word: Iterable[str] | None = None) -> WordStory:
        """The original network and its limit side by side: by default, on a word on which they part."""
        if word is None and self.fidelity.cut_short:
            raise InputError("The test of the limit against the network was cut short. Give a word.")
        if word is None and self.fidelity.witness is None:
            raise InputError("No word was found on which the limit and the network part. Give a word.")
        return explain_word(self._original, self.machine, self.fidelity.witness or () if word is None else word)

    def save(self, path: PathLike) -> None:
        """A report for a name that ends in .html. Otherwise the machine, as `machine.save` writes it."""
        from extractor.display.page import html_report

        if Path(path).suffix.lower() == ".html":
            write_atomically(path, html_report(self))
        else:
            self.machine.save(path)

    def _repr_html_(self) -> str:
        return picture_or_hint(self) + as_html(self.rows())
