"""Regular expressions as terms. The functions that build them apply the identities that make them shorter."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

LONGEST_PERIOD = 8  # parts, of a sequence whose repetitions are noticed


class Term(NamedTuple):
    op: str  # "tokens", "sequence", "choice" or "repeat"
    length: int  # about that of its text, if each token were one character and each set of them two
    parts: tuple[Term, ...] = ()
    symbols: frozenset[int] = frozenset()
    least: int = 1
    most: int | None = 1
    nullable: bool = False  # whether it matches the empty word


EPSILON = Term("sequence", 0, nullable=True)


def tokens(symbols: Iterable[int]) -> Term:
    symbols = frozenset(symbols)
    return Term("tokens", 1 if len(symbols) == 1 else 2, symbols=symbols)


def repeat(term: Term, least: int, most: int | None) -> Term:
    if term == EPSILON or most == 0:
        return EPSILON
    if term.nullable and least != most:
        least = 0
    if most == 1 and (least == 1 or term.nullable):
        return term
    if term.op == "repeat" and (term.least <= 1 or least == most):  # then no count in between is skipped
        most = None if most is None or term.most is None else term.most * most
        return repeat(term.parts[0], term.least * least, most)
    length = term.length + 2 * (term.op != "tokens") + len(quantifier(least, most))
    if most is not None and (least == most or term.op == "tokens"):  # written out, as in 00?, it may be shorter
        length = min(length, most * _length_in_sequence(term) + most - least)
    return Term("repeat", length, (term,), least=least, most=most, nullable=least == 0 or term.nullable)


def quantifier(least: int, most: int | None) -> str:
    signs: dict[tuple[int, int | None], str] = {(0, None): "*", (1, None): "+", (0, 1): "?"}
    return signs.get((least, most), f"{{{least}}}" if least == most else f"{{{least},{most or ''}}}")


def sequence(terms: Iterable[Term]) -> Term:
    parts: list[Term] = []
    for term in terms:
        for part in factors(term):
            parts.append(part)
            while _fold_end(parts):
                pass
    return _sequence_of(parts)


def choice(terms: Iterable[Term]) -> Term:
    """There must be at least one."""
    options: list[Term] = []
    optional, waiting = False, list(terms)
    while waiting:
        term = waiting.pop(0)
        if term == EPSILON:
            optional = True
        elif term.op == "choice":
            waiting[:0] = term.parts
        elif (term.least, term.most) == (0, 1):
            waiting[:0] = EPSILON, term.parts[0]
        else:
            for i, option in enumerate(options):
                if (joined := _joined(option, term)) is not None:
                    del options[i]
                    options.append(joined)
                    break
            else:
                options.append(term)
    if not options:
        return EPSILON
    whole = options[0]
    if len(options) > 1:
        options.sort(key=lambda option: (option.length, _first_symbol(option)))
        length = sum(option.length + 1 for option in options) - 1
        whole = Term("choice", length, tuple(options), nullable=any(option.nullable for option in options))
    return repeat(whole, 0, 1) if optional else whole


def factors(term: Term) -> tuple[Term, ...]:
    return term.parts if term.op == "sequence" else (term,)


def rebuilt(term: Term, parts: Iterable[Term]) -> Term:
    """The same operation on other parts."""
    if term.op == "repeat":
        return repeat(next(iter(parts)), term.least, term.most)
    return sequence(parts) if term.op == "sequence" else choice(parts)


def backwards(term: Term) -> Term:
    """It matches the same words, read from the other end."""
    return rebuilt(term, map(backwards, term.parts[::-1])) if term.parts else term


def _sequence_of(parts: list[Term]) -> Term:
    if len(parts) == 1:
        return parts[0]
    length = sum(map(_length_in_sequence, parts))
    return Term("sequence", length, tuple(parts), nullable=all(part.nullable for part in parts))


def _length_in_sequence(term: Term) -> int:
    return term.length + 2 * (term.op == "choice")


def _first_symbol(term: Term) -> int:
    return _first_symbol(term.parts[0]) if term.parts else min(term.symbols)


def _base(term: Term) -> Term:
    """Any term is a repetition of its base, if only once."""
    return term.parts[0] if term.op == "repeat" else term


def _fold_end(parts: list[Term]) -> bool:
    """Where the list ends in two repetitions of the same thing, make them one: ab(ab)* is (ab)+."""
    for k in range(1, min(len(parts), LONGEST_PERIOD + 1)):
        if k > 1 and parts[-k - 1].op != "repeat" and parts[-k - 1] != parts[-1]:
            continue
        last = _sequence_of(parts[-k:])
        spelt = list(factors(_base(last)))
        if _base(parts[-k - 1]) == _base(last):
            least, most, start = parts[-k - 1].least, parts[-k - 1].most, -k - 1
        elif parts[-k - len(spelt) : -k] == spelt:
            least, most, start = 1, 1, -k - len(spelt)
        else:
            continue
        most = None if most is None or last.most is None else most + last.most
        parts[start:] = [repeat(_base(last), least + last.least, most)]
        return True
    return False


def _joined(a: Term, b: Term) -> Term | None:
    """One term for two options, if there is one that is no longer than both."""
    if a == b:
        return a
    if a.op == b.op == "tokens":
        return tokens(a.symbols | b.symbols)
    if _base(a) == _base(b):
        low, high = sorted((a, b), key=lambda term: term.least)
        if low.most is None or high.least <= low.most + 1:
            most = None if low.most is None or high.most is None else max(low.most, high.most)
            return repeat(_base(a), low.least, most)
    for x, y in ((factors(a), factors(b)), (_unrolled(a), _unrolled(b))):
        before = _shared(x, y)
        after = _shared(x[before:][::-1], y[before:][::-1])
        if before or after:
            middles = [sequence(parts[before : len(parts) - after]) for parts in (x, y)]
            joined = sequence([*x[:before], choice(middles), *x[len(x) - after :]])
            if joined.length <= a.length + b.length + 1:
                return joined
    return None


def _unrolled(term: Term) -> tuple[Term, ...]:
    """With 00 for 0{2}, so that 001 and 01 are seen to share more."""
    parts: list[Term] = []
    for part in factors(term):
        is_pair = part.least == part.most == 2 and part.parts[0].op == "tokens"
        parts += part.parts * 2 if is_pair else [part]
    return tuple(parts)


def _shared(x: tuple[Term, ...], y: tuple[Term, ...]) -> int:
    return next((i for i, (a, b) in enumerate(zip(x, y)) if a != b), min(len(x), len(y)))
