"""Automata: run, minimize, compare, save and draw them. No torch here."""

from extractor.machines.arrays import ArrayMachine as ArrayMachine
from extractor.machines.base import Machine as Machine
from extractor.machines.counter import CounterMachine as CounterMachine
from extractor.machines.finite import FiniteMachine as FiniteMachine
from extractor.machines.mealy import MealyMachine as MealyMachine
from extractor.machines.probabilistic import ProbabilisticMachine as ProbabilisticMachine
from extractor.machines.pushdown import PushdownMachine as PushdownMachine
from extractor.machines.unreduced import ExactCounterMachine as ExactCounterMachine
