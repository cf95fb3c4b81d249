"""The table of the kinds of machine, and the machine that a file describes."""

from typing import Any

from extractor.errors import InputError, first_line
from extractor.formats.automata import Nfa, Transducer
from extractor.machines.base import Machine
from extractor.machines.counter import CounterMachine
from extractor.machines.determinize import determinized, moore_machine
from extractor.machines.finite import FiniteMachine
from extractor.machines.mealy import MealyMachine
from extractor.machines.probabilistic import ProbabilisticMachine
from extractor.machines.pushdown import PushdownMachine
from extractor.machines.unreduced import ExactCounterMachine

# The first that recognises a saved machine loads it.
KINDS: list[type[Machine]] = [
    CounterMachine,
    FiniteMachine,
    PushdownMachine,
    ExactCounterMachine,
    MealyMachine,
    ProbabilisticMachine,
]


def machine_from(automaton: Nfa | Transducer | dict[str, Any], name: str) -> Machine:
    """`name` is that of its file, for messages."""
    if isinstance(automaton, Nfa):
        return determinized(automaton, name)
    if isinstance(automaton, Transducer):
        moore = moore_machine(automaton, name)
        return moore.mealy() if automaton.stays_mealy else moore
    try:
        for kind in KINDS:
            if kind.recognises(automaton):
                return kind.from_dict(automaton)
        raise KeyError(automaton["kind"])
    except KeyError as error:
        raise InputError(f"{name} is damaged: {error} is missing or unknown. Save the machine again.") from None
    except (InputError, ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        cause = str(error) if isinstance(error, InputError) else first_line(error) + "."
        raise InputError(f"{name} is damaged. {cause} Save the machine again.") from None
