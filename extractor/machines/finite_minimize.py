"""Minimizing a transition table: which states are equivalent, and their order from the start."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from extractor.budget import keep_time

HASHED_ROUNDS = 48  # half plain and half doubling, which cross a chain of 2^24 states
STATES_PER_TICK = 2**14
HASHED_FROM = 200  # states; below this, Hopcroft's algorithm is quicker than setting up arrays
MIXER = 0x9E3779B97F4A7C15 - 2**64  # the golden ratio's bits, as a signed integer
T = TypeVar("T")
Tick = Callable[[], None]
Guess = Callable[[np.ndarray, np.ndarray, Tick], np.ndarray]
WIDE_FRONTIER = 32  # states, from which numpy is quicker than a loop
QUICK_TABLE = 2**14  # transitions that take too little time to be worth a look at the clock


def equivalent_states(
    transitions: np.ndarray, codes: np.ndarray, tick: Tick = lambda: None, guess: Guess | None = None
) -> np.ndarray:
    """A block number for each state. Blocks are numbered in the order of their first states.

    Hashed rounds can only leave states together wrongly, never part them wrongly. So a hashed partition
    that is stable is the answer, and Hopcroft's algorithm finishes one that is not.
    """
    blocks = codes
    if len(codes) >= HASHED_FROM:
        blocks, first = _renumbered((guess or _signatures)(transitions, codes, tick))
        tick()
        like = first[blocks]
        if (codes[like] != codes).any():
            blocks = codes
        elif len(first) == len(codes) or (blocks[transitions[like]] == blocks[transitions]).all():
            return blocks
    return _renumbered(_hopcroft(transitions, _renumbered(blocks)[0], tick))[0]


def _renumbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's rank by first appearance, and the place of each first appearance."""
    order = np.argsort(keys)
    ordered = keys[order]
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
    leader = np.empty(len(keys), dtype=np.int64)
    leader[order] = np.repeat(np.minimum.reduceat(order, starts), np.diff(np.r_[starts, len(keys)]))
    leads = leader == np.arange(len(keys))
    return (np.cumsum(leads) - 1)[leader], np.flatnonzero(leads)


def hashed_rounds(columns: list[Any], codes: Any, distinct: Callable[[Any], int], tick: Tick) -> Any:
    """Moore's refinement on 64-bit signatures, in numpy or torch, with jumps along each symbol that double."""
    signature, count, jumps = codes + 1, 0, columns
    for done in range(HASHED_ROUNDS):
        tick()
        mixed = signature
        if done >= HASHED_ROUNDS // 2:  # a deep machine: plain rounds would cross a chain one state at a time
            jumps = [jump.take(jump) for jump in jumps]
        for column in columns if jumps is columns else columns + jumps:
            mixed = mixed * MIXER
            mixed ^= mixed >> 29 & 2**35 - 1
            mixed += signature.take(column)
        signature = mixed
        if done % 3 == 2:  # counting takes a sort, so it is not done every round
            before, count = count, distinct(signature)
            if count in (before, len(codes)):
                break
    return signature


def _signatures(transitions: np.ndarray, codes: np.ndarray, tick: Tick) -> np.ndarray:
    columns = [np.ascontiguousarray(column, dtype=np.intp) for column in transitions.T]
    return hashed_rounds(
        columns, codes.astype(np.int64), lambda keys: 1 + int(np.count_nonzero(np.diff(np.sort(keys)))), tick
    )


def _hopcroft(transitions: np.ndarray, first_blocks: np.ndarray, tick: Tick) -> np.ndarray:
    block_of = first_blocks.tolist()
    work = 0

    def counted(items: Iterable[T]) -> Iterator[T]:
        nonlocal work
        for item in items:
            work += 1
            if work % STATES_PER_TICK == 0:
                tick()
            yield item

    members: list[set[int]] = [set() for _ in counted(range(max(block_of) + 1))]
    for state, block in counted(enumerate(block_of)):
        members[block].add(state)
    sources = []
    for column in transitions.T:
        if transitions.size > STATES_PER_TICK:
            tick()
        order = np.argsort(column, kind="stable")
        sources.append((order.tolist(), np.searchsorted(column[order], np.arange(len(column) + 1)).tolist()))
    waiting = list(range(len(members)))
    while waiting:
        splitter = list(members[waiting.pop()])
        for order, bounds in sources:
            hit: dict[int, list[int]] = {}
            for target in counted(splitter):
                for state in order[bounds[target] : bounds[target + 1]]:
                    hit.setdefault(block_of[state], []).append(state)
            for block, states in counted(hit.items()):
                if len(states) == len(members[block]):
                    continue
                smaller = set(states) if 2 * len(states) <= len(members[block]) else members[block] - set(states)
                members[block] -= smaller
                for state in smaller:
                    block_of[state] = len(members)
                waiting.append(len(members))
                members.append(smaller)
    return np.array(block_of)


def breadth_first_order(table: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
    """The states in that order, and each one's place in it. In arrays, since a Crawl of millions would be slow."""
    order, number, k = np.empty(len(table), dtype=np.int64), np.full(len(table), -1), table.shape[1]
    order[0], number[start], done, size = start, 0, 0, 1
    queue, places, successors = order.data, number.data, table.ravel().data  # quick to index one at a time
    while done < size:
        if size - done < WIDE_FRONTIER:
            for state in successors[queue[done] * k : queue[done] * k + k]:
                if places[state] < 0:
                    places[state], queue[size], size = size, state, size + 1
            done += 1
            if done % QUICK_TABLE == 0:
                keep_time()
            continue
        if done * k > QUICK_TABLE:
            keep_time()
        met = table[order[done:size]].ravel()
        met = met[number[met] < 0]
        number[met[::-1]] = np.arange(len(met))[::-1]  # the last write, so the first meeting, wins
        new = met[number[met] == np.arange(len(met))]
        order[size : size + len(new)], number[new] = new, np.arange(size, size + len(new))
        done, size = size, size + len(new)
    return order[:size], number


def is_breadth_first(transitions: np.ndarray) -> bool:
    highest = np.maximum.accumulate(np.r_[0, transitions.ravel()])
    met_before_their_turn = highest[:: transitions.shape[1] or 1][: len(transitions)] >= np.arange(len(transitions))
    return bool(transitions.size and met_before_their_turn.all() and (np.diff(highest) <= 1).all())
