"""The elementwise functions that a circuit may hold, written once for numpy, torch and sympy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Function:
    """The provers rely on what an entry says. The tracer finds one that has no parameters by its aten name."""

    rule: Callable[..., Any]  # (backend, x, *parameters); a backend has the functions of its library
    slope: float  # a bound on the derivative. If it is finite, |f(x)| <= |x| + 1 too, or f is a squash
    squash: bool = False  # bounded, and at its bounds exponentially soon
    size: float = 1  # a squash stays within this, or within its largest parameter
    rising: bool = False  # it never falls, so it maps an interval's ends to its ends
    exact: bool = False  # it gives x, -x or 0, so floats do not round it


def _gelu_tanh(xp: Any, x: Any) -> Any:
    return x * (1 + xp.tanh((x + 0.044715 * x**3) * math.sqrt(2 / math.pi))) / 2


FUNCTIONS = {
    "sigmoid": Function(lambda xp, x: xp.sigmoid(x), 0.25, squash=True, rising=True),
    "tanh": Function(lambda xp, x: xp.tanh(x), 1, squash=True, rising=True),
    "erf": Function(lambda xp, x: xp.erf(x), 1.13, squash=True, rising=True),
    # Hard tanh and hard sigmoid: a line of slope 1 through (0, centre), cut off at both ends.
    "ramp": Function(lambda xp, x, low, high, centre: xp.clip(x + centre, low, high), 1, squash=True, rising=True),
    "relu": Function(lambda xp, x: xp.relu(x), 1, rising=True, exact=True),
    "abs": Function(lambda xp, x: abs(x), 1, exact=True),
    "gelu": Function(lambda xp, x: x * (1 + xp.erf(x / math.sqrt(2))) / 2, 1.13),
    "gelu_tanh": Function(_gelu_tanh, 1.13),
    "silu": Function(lambda xp, x: x * xp.sigmoid(x), 1.1),
    "elu": Function(lambda xp, x: xp.relu(x) + xp.exp(-xp.relu(-x)) - 1, 1),
    "softplus": Function(lambda xp, x: xp.relu(x) + xp.log(1 + xp.exp(-abs(x))), 1),
    "exp": Function(lambda xp, x: xp.exp(x), math.inf),
    "log": Function(lambda xp, x: xp.log(x), math.inf),
    "sqrt": Function(lambda xp, x: xp.sqrt(x), math.inf),
}
