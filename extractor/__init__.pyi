# The public names. `__init__.py` reads this list, and so do editors and type checkers.

from . import plots as plots
from .api import attend as attend, check as check, extract as extract, trace as trace
from .certifying.checking.certificate import Certificate as Certificate
from .display.pictures import Picture as Picture
from .display.transitions import TransitionTable as TransitionTable
from .errors import (
    CertificateError as CertificateError,
    ExtractorError as ExtractorError,
    InputError as InputError,
    TooLarge as TooLarge,
    UnsupportedModel as UnsupportedModel,
)
from .experiments.comparing.compare import compare as compare
from .experiments.constructions import compile as compile
from .experiments.examples import cnn_counterexample as cnn_counterexample, example as example
from .experiments.reproduce import reproduce as reproduce
from .experiments.scaling import find_scale as find_scale
from .experiments.state_complexity import complexity as complexity
from .experiments.sweeps.sweep import sweep as sweep
from .experiments.training import train as train
from .graph.graph import Graph as Graph
from .graph.neural_stack import NeuralStack as NeuralStack
from .machines.base import Machine as Machine
from .machines.counter import CounterMachine as CounterMachine
from .machines.finite import FiniteMachine as FiniteMachine
from .machines.grammar import Grammar as Grammar
from .machines.mealy import MealyMachine as MealyMachine
from .machines.probabilistic import ProbabilisticMachine as ProbabilisticMachine
from .machines.pushdown import PushdownMachine as PushdownMachine
from .networks.architectures import (
    AttentionAcceptor as AttentionAcceptor,
    BidirectionalAcceptor as BidirectionalAcceptor,
    ConvAcceptor as ConvAcceptor,
    RecurrentAcceptor as RecurrentAcceptor,
    StackAcceptor as StackAcceptor,
    TransformerAcceptor as TransformerAcceptor,
)
from .result import Result as Result
from .targets.files import load as load
from .targets.resolve import target as target
from .verifying.subregular import classify as classify
from .verifying.verdict import Verdict as Verdict
from .version import __version__ as __version__
from .words import END as END
