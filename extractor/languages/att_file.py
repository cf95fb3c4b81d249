"""An acceptor in OpenFst's text format: `source target input [output] [weight]`, or `final [weight]`."""

from __future__ import annotations

from extractor.errors import InputError
from extractor.machines.finite import FiniteMachine
from extractor.machines.nfa import Nfa

EPSILONS = ("<eps>", "<epsilon>", "@0@", "@_epsilon_symbol_@")


def machine_from_att(text: str, name: str) -> FiniteMachine:
    nfa = Nfa()
    for number, line in enumerate(text.split("\n"), 1):
        fields = line.strip().split("\t") if line.strip().count("\t") >= 2 else line.split()
        fields = [field.strip() for field in fields if field.strip()]
        if not fields:
            continue
        is_arc = len(fields) > 2
        states, weights = (fields[:2], fields[4:]) if is_arc else (fields[:1], fields[1:])
        if len(fields) > 5 or not all(s.isascii() and s.isdigit() for s in states) or not all(map(_is_number, weights)):
            raise InputError(
                f"{name}, line {number}: expected `source target token` or a final state, with states as "
                f"numbers, and found {line.strip()[:40]!r}."
            )
        if len(fields) > 3 and fields[3] != fields[2] and not _is_number(fields[3]):
            raise InputError(
                f"{name}, line {number}: the arc reads {fields[2]!r} and writes {fields[3]!r}, so this is a "
                "transducer. Make it an acceptor with `fstproject`."
            )
        states = [state.lstrip("0") for state in states]
        nfa.starts = nfa.starts or [states[0]]
        if weights and float(weights[0]) == float("inf"):  # the zero of the tropical semiring
            continue
        if is_arc:
            nfa.add(states[0], None if fields[2].lower() in EPSILONS else fields[2], states[1])
        else:
            nfa.finals.add(states[0])
    if not nfa.starts:
        raise InputError(f"{name} has no arcs and no states. Save it again.")
    return nfa.determinized(nfa.tokens, name)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
