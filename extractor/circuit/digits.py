"""Encloses the value of a sympy expression in an interval, to any number of bits."""

from functools import reduce
from typing import Any

import mpmath
import sympy
from mpmath.ctx_iv import MPIntervalContext

TanhTail = sympy.Function("tanh_tail")  # 1 - tanh(x), as erfc(x) is 1 - erf(x)
GUARD_BITS = 30  # mpmath has no erf on intervals, so it is worked out this much more finely and then widened


def sign_from_bits(number: Any, bits: int) -> int | None:
    """None if that many bits leave the sign open."""
    try:
        value = _Digits(bits).enclose(number)
    except (ArithmeticError, NotImplementedError, ValueError):  # such as the root of an interval around zero
        return None
    if value.a > 0:
        return 1
    if value.b < 0:
        return -1
    return 0 if value.a == value.b == 0 else None


class _Digits:
    """mpmath's own contexts are shared by all threads, so these are new ones."""

    def __init__(self, bits: int) -> None:
        self.intervals = MPIntervalContext()
        self.intervals.prec = self.bits = bits
        self.known: dict[Any, Any] = {}
        self.points: Any = None

    def enclose(self, number: Any) -> Any:
        if number not in self.known:
            value = self._apply(number, [self.enclose(arg) for arg in number.args])
            if not isinstance(value, self.intervals.mpf):
                raise ValueError("not a real number")
            self.known[number] = value
        return self.known[number]

    def _apply(self, number: Any, args: list[Any]) -> Any:
        iv = self.intervals
        if number.is_Rational or number.is_Float:
            ratio = sympy.Rational(number)
            return iv.mpf(ratio.p) / ratio.q
        if number in (sympy.E, sympy.pi):
            return iv.exp(1) if number is sympy.E else +iv.pi
        if number.is_Add:
            return sum(args)
        if number.is_Mul:
            return reduce(lambda a, b: a * b, args)
        if number.is_Pow:
            return args[0] ** (int(number.exp) if number.exp.is_Integer else args[1])
        if number.func in (sympy.tanh, TanhTail):
            tail = 2 / (iv.exp(2 * args[0]) + 1)
            return tail if number.func == TanhTail else 1 - tail
        if number.func in (sympy.erf, sympy.erfc):
            return self._monotone(number.func.__name__, args[0])
        # Only these are rigorous: the context's other functions are written for points.
        rule = getattr(mpmath.libmp, f"mpi_{number.func.__name__.lower()}", None)
        if rule is None or len(args) != 1:
            raise NotImplementedError
        return iv.make_mpf(rule(args[0]._mpi_, self.bits))

    def _monotone(self, name: str, x: Any) -> Any:
        iv = self.intervals
        if self.points is None:
            self.points = mpmath.MPContext()
            self.points.prec = self.bits + GUARD_BITS
        ends = sorted(getattr(self.points, name)(self.points.mpf(end)) for end in (x.a, x.b))
        return iv.mpf(ends) * (1 + iv.mpf([-1, 1]) * iv.mpf(2) ** -self.bits)
