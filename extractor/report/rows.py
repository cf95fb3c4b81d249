"""The report, as headings and texts. It leads with the answer, and keeps the limit and the proofs for those who ask."""

from collections.abc import Mapping
from typing import Any

from extractor.judging.judge import Findings
from extractor.machines import ProbabilisticMachine
from extractor.report.next_steps import next_steps
from extractor.report.trust import trust_in
from extractor.words import show_word, show_words

LISTED_FILTERS = 16
Row = tuple[str, Any]  # it is left out if it has no text


def lead_rows(found: Findings, remark: str) -> list[tuple[str, str]]:
    """What the network is, whether that is the target, how far to trust that, and what to do next."""
    machine, trust = found.machine.summary(), trust_in(found)
    if trust.status == "approximate":
        caveat = "does not explain the network" if found.method == "limit" else "is only an approximation"
        machine += f", which {caveat}"
    steps = "\n".join(map(str, next_steps(found, trust)))
    return _filled([("machine", machine + remark), ("target", _target(found)), ("trust", trust), ("next", steps)])


def evidence_rows(found: Findings, insides: Mapping[str, str | None]) -> list[tuple[str, str]]:
    """`insides` say how the network holds the machine."""
    has_outputs, faults = not isinstance(found.machine, ProbabilisticMachine), found.faults
    proves_machine = found.method in ("limit", "hardened")
    return _filled(
        [
            ("cut short", "\n".join(found.cut_short)),
            ("note", "\n".join(found.notes)),
            ("machine vs repaired copy" if found.repaired else "certified", found.certified),
            ("rests on", None if found.certified is None else found.certified.proof),
            ("weights moved", found.movement),
            *found.machine.details(),
            *insides.items(),
            *_architecture(found),
            ("network vs target", found.network_vs_target),
            ("error" if has_outputs else "divergence", found.nearness),
            ("agreement", found.agreement),
            ("accuracy by length", faults.show_lengths() if faults.words else None),
            ("counting", faults.show_counting()),
            ("method", f"{found.method}: {found.reason}"),
            (_against_limit(found), found.machine_vs_limit if proves_machine else None),
            ("limit", _limit(found) if has_outputs else None),
            ("network", found._network.name),
            ("assumed", "; ".join(found.assumed)),
        ]
    )


def detail_rows(found: Findings) -> list[tuple[str, str]]:
    has_outputs, against_target = not isinstance(found.machine, ProbabilisticMachine), found.machine_vs_target
    return _filled(
        [
            ("machine vs target", against_target),
            ("proof", None if against_target is None else against_target.proof),
            ("machine vs network", found.machine_vs_network),
            ("machine's errors" if found._machine_errs else "network's faults", found.faults if has_outputs else None),
            (_against_limit(found), None if found.method in ("limit", "hardened") else found.machine_vs_limit),
            ("limit vs network", found.fidelity if has_outputs else None),
        ]
    )


def _filled(rows: list[Row]) -> list[tuple[str, str]]:
    return [(heading, str(text)) for heading, text in rows if text is not None and str(text)]


def _target(found: Findings) -> str | None:
    verdict = found.machine_vs_target
    if found.target is None:
        return None
    if verdict is None:
        return f"not known: the comparison with {found.target} was cut short."
    relation = {"equal": "is", "agrees": "was tested against", "different": "is not"}[verdict.status]
    return f"{verdict.status}: the machine {relation} {found.target}. {verdict.evidence}"


def _against_limit(found: Findings) -> str:
    return "machine vs hardened limit" if found.hardened else "machine vs limit"


def _limit(found: Findings) -> str:
    fidelity = found.fidelity
    if fidelity.cut_short:
        return str(fidelity)
    if fidelity.verdict is None:
        return "none"
    if fidelity.witness is None:
        return "agrees with the network on the test words"
    return f"leaves the network on {show_word(fidelity.witness)}"


def _architecture(found: Findings) -> list[Row]:
    """What the limit's filters detect, and whether its attention ever takes a mean."""
    if found.method != "limit":
        return []
    graph, unique = found._network.graph, None
    if graph.circuit.having("attend"):
        unique = "different values can share the maximum, and their mean is taken"
        if graph.attention.unique:
            unique = "the maximum is always unique, up to equal values"
    filters = graph.filters().items()
    fired = [f"{name}: {show_words(grams) or 'never fires inside a word'}" for name, grams in filters]
    if len(fired) > LISTED_FILTERS:
        fired[LISTED_FILTERS:] = [f"… {len(fired)} in all, in result.graph.filters()"]
    return [("filters", "\n".join(fired)), ("attention", unique)]
