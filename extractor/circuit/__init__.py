"""A network's step as plain data, and its interpretation in floats, exactly, on intervals and in sympy."""

from extractor.circuit.backends import NUMPY as NUMPY
from extractor.circuit.circuit import Builder as Builder, Circuit as Circuit, Node as Node, Role as Role, Slot as Slot
from extractor.circuit.evaluate import Evaluator as Evaluator
from extractor.circuit.exact import EverFiner as EverFiner, ExactEvaluator as ExactEvaluator
from extractor.circuit.heads import Head as Head
from extractor.circuit.runner import Framing as Framing, Runner as Runner
