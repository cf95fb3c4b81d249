"""A short regular expression for a DFA.

States are eliminated in several orders, from the DFA and from that of the reversed words. The shortest results are
then shrunk: any small change is kept that leaves the language as it was.
"""

from __future__ import annotations

import heapq
import random
from collections.abc import Iterator

import numpy as np

from extractor.budget import keep_time
from extractor.machines.crawl import Crawl, ancestors
from extractor.machines.regex_terms import EPSILON, Term, backwards, choice, factors, rebuilt, repeat, sequence, tokens

# Work is counted and not timed, so that a machine gets the same regex on any computer.
MOST_EDGES, MOST_REVERSED_STATES = 50_000, 64
ORDERS, SHRUNK = 24, 4  # of elimination; and how many of their results are shrunk
ELIMINATION_WORK, SHRINKING_WORK = 600_000, 600_000  # about a second each
LONGEST_DRAFT, MOST_POSITIONS = 2000, 400  # of a term before it is shrunk; and of one with its counts written out
START, FINISH = -1, -2
Rows = list[list[int]]


class _Work:
    def __init__(self, left: int) -> None:
        self.left = left

    def spend(self, amount: int) -> bool:
        """Whether any is left."""
        keep_time("looking for a regex")
        self.left -= amount
        return self.left > 0


def short_term(transitions: np.ndarray, accepting: np.ndarray) -> Term | None:
    """For a minimal DFA that accepts some word. None if every attempt grew too long."""
    if transitions.size > MOST_EDGES:
        return None
    rows, accepts = transitions.tolist(), accepting.tolist()
    drafts = list(_drafts(rows, accepts))
    if reverse := _reversed_dfa(transitions, accepting):
        drafts += map(backwards, _drafts(*reverse))
    best = sorted(dict.fromkeys(drafts), key=lambda term: term.length)[:SHRUNK]
    work = _Work(SHRINKING_WORK)
    return min((_shrunk(term, rows, accepts, work) for term in best), key=lambda term: term.length, default=None)


def _reversed_dfa(transitions: np.ndarray, accepting: np.ndarray) -> tuple[Rows, list[bool]] | None:
    """Each of its states is the set of the states from which the suffix read so far is accepted."""

    def before(members: bytes) -> list[bytes]:
        return [column.tobytes() for column in np.frombuffer(members, dtype=bool)[transitions.T]]

    search = Crawl([accepting.tobytes()], lambda nodes: map(before, nodes), MOST_REVERSED_STATES)
    rows = search.finish()
    return (rows, [bool(members[0]) for members in search.nodes]) if search.complete else None


def _drafts(rows: Rows, accepts: list[bool]) -> Iterator[Term]:
    work, live = _Work(ELIMINATION_WORK), sorted(ancestors(rows, [q for q, yes in enumerate(accepts) if yes]))
    for seed in range(ORDERS):
        # The first order is greedy, and takes the furthest of equal states first. The others stray from it.
        rng = random.Random(seed)
        strays = {q: 20 * rng.random() if seed else -q / len(rows) for q in live}
        if work.left > 0 and (term := _eliminated(rows, accepts, strays, work)) is not None:
            yield term


def _eliminated(rows: Rows, accepts: list[bool], strays: dict[int, float], work: _Work) -> Term | None:
    """The state that adds the least text goes first (Delgado and Morais's weight). `strays` has the live states."""
    out: dict[int, dict[int, Term]] = {q: {} for q in (START, *strays)}
    into: dict[int, dict[int, Term]] = {q: {} for q in (FINISH, *strays)}

    def add(source: int, term: Term, target: int) -> int:
        if target in out[source]:
            term = choice([out[source][target], term])
        out[source][target] = into[target][source] = term
        return term.length

    def weight(q: int) -> float:
        ins, outs = ([term.length for other, term in side[q].items() if other != q] for side in (into, out))
        loop = out[q].get(q, EPSILON).length
        work.spend(len(ins) + len(outs))
        return sum(ins) * (len(outs) - 1) + sum(outs) * (len(ins) - 1) + loop * (len(ins) * len(outs) - 1) + strays[q]

    add(START, EPSILON, 0)
    for q in strays:
        for symbol, target in enumerate(rows[q]):
            if target in strays:
                add(q, tokens([symbol]), target)
        if accepts[q]:
            add(q, EPSILON, FINISH)
    weights = {q: weight(q) for q in strays}
    heap = sorted((own, q) for q, own in weights.items())
    while heap:
        own, q = heapq.heappop(heap)
        if weights.get(q) != own:
            continue
        del weights[q]
        into[q].pop(q, None)
        loop = repeat(out[q].pop(q, EPSILON), 0, None)
        for source, entering in into[q].items():
            del out[source][q]
            for target, leaving in out[q].items():
                length = add(source, sequence([entering, loop, leaving]), target)
                if length > LONGEST_DRAFT or not work.spend(10 + length):
                    return None
        for target in out[q]:
            del into[target][q]
        for neighbour in (*into[q], *out[q]):
            if neighbour in weights:
                weights[neighbour] = weight(neighbour)
                heapq.heappush(heap, (weights[neighbour], neighbour))
    return out[START][FINISH]


def _shrunk(term: Term, rows: Rows, accepts: list[bool], work: _Work) -> Term:
    if _n_positions(term) > MOST_POSITIONS:
        return term
    anything = tokens(range(len(rows[0])))
    while True:
        for changed in _changes(term, anything):
            if not work.spend(3 * term.length):
                return term
            if changed.length < term.length and _is_language(changed, rows, accepts, work):
                term = changed
                break
        else:
            return term


def _changes(term: Term, anything: Term) -> Iterator[Term]:
    """The term with one part changed. Most of these match other words than it does."""
    parts = term.parts
    if term.op == "repeat":
        body, inner = parts[0], factors(parts[0])
        yield repeat(anything, 0, None)
        yield body
        yield repeat(body, 0, None)
        yield repeat(body, 1, None)
        yield sequence(map(_optional, inner))  # (0+1*)? may be 0*1*
        yield sequence([_optional(inner[0]), *inner[1:]])
        yield sequence([repeat(anything, 0, None), *inner[1:]])  # (b*a)+ may be [ab]*a
        yield repeat(choice(inner), 0, None)
        yield repeat(sequence(part.parts[0] if part.op == "repeat" else part for part in inner), term.least, term.most)
    elif parts:
        yield from (rebuilt(term, parts[:i] + parts[i + 1 :]) for i in range(len(parts)))
    if term.op == "choice":
        yield sequence(dict.fromkeys(_optional(own) for part in parts for own in factors(part)))  # a|a?b may be a?b?
    if term.op == "sequence":
        for i in range(len(parts) - 1):
            yield sequence([*parts[:i], repeat(anything, 0, None), *parts[i + 2 :]])
            yield sequence([*parts[:i], _optional(parts[i]), *parts[i + 2 :]])
            yield sequence([*parts[:i], _optional(parts[i + 1]), *parts[i + 2 :]])
    for i, part in enumerate(parts):
        for changed in _changes(part, anything):
            yield rebuilt(term, (*parts[:i], changed, *parts[i + 1 :]))


def _optional(term: Term) -> Term:
    return repeat(term, 0, 1)


def _n_positions(term: Term) -> int:
    return sum(map(_n_positions, term.parts)) * (term.most or term.least or 1) if term.parts else 1


def _is_language(term: Term, rows: Rows, accepts: list[bool], work: _Work) -> bool:
    """Runs Glushkov's automaton of the term beside the DFA. A set of its positions is the bits of an integer."""
    follows, reading = [0], [0] * len(rows[0])

    def link(lasts: int, firsts: int) -> None:
        for position in _members(lasts):
            follows[position] |= firsts

    def build(term: Term, lasts: int) -> int:
        """Adds positions that come after `lasts`, and gives those at which a match then ends."""
        if term.op == "tokens":
            own = 1 << len(follows)
            follows.append(0)
            link(lasts, own)
            for symbol in term.symbols:
                reading[symbol] |= own
            return own
        if term.op == "sequence":
            for part in term.parts:
                lasts = build(part, lasts)
            return lasts
        if term.op == "choice":
            ends = 0
            for part in term.parts:
                ends |= build(part, lasts)
            return ends
        for _ in range(term.least):
            lasts = build(term.parts[0], lasts)
        if term.most is not None:
            for _ in range(term.most - term.least):
                lasts |= build(term.parts[0], lasts)
            return lasts
        follows.append(0)  # a position that reads nothing, to collect those with which the loop begins
        entry = len(follows) - 1
        lasts |= build(term.parts[0], 1 << entry) & ~(1 << entry)
        link(lasts, follows[entry])
        return lasts

    if _n_positions(term) > MOST_POSITIONS:
        return False
    finals, pairs = build(term, 1), [(1, 0)]
    seen = set(pairs)
    for positions, state in pairs:
        if bool(positions & finals) != accepts[state] or not work.spend(len(reading) + positions.bit_count()):
            return False
        following = 0
        for position in _members(positions):
            following |= follows[position]
        for pair in zip((following & own for own in reading), rows[state]):
            if pair not in seen:
                seen.add(pair)
                pairs.append(pair)
    return True


def _members(bits: int) -> Iterator[int]:
    while bits:
        yield (bits & -bits).bit_length() - 1
        bits &= bits - 1
