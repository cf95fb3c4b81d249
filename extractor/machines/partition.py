"""Which states of a transition table are equivalent."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

HASHED_ROUNDS = 48
HASHED_FROM = 200  # states; below this, Hopcroft's algorithm is quicker than setting up arrays


def equivalent_states(
    transitions: np.ndarray, codes: np.ndarray, tick: Callable[[], None] = lambda: None
) -> np.ndarray:
    """A block number for each state. Blocks are numbered in the order of their first states.

    Hashed rounds can only leave states together wrongly, never part them wrongly. So a hashed partition
    that is stable is the answer, and Hopcroft's algorithm finishes one that is not.
    """
    blocks = codes
    if len(codes) >= HASHED_FROM:
        blocks, first = _renumbered(_hashed_rounds(transitions, codes, tick))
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


def _hashed_rounds(transitions: np.ndarray, codes: np.ndarray, tick: Callable[[], None]) -> np.ndarray:
    """Moore's refinement on 64-bit signatures, with jumps along each symbol that double every round."""
    columns = [np.ascontiguousarray(column, dtype=np.intp) for column in transitions.T]
    signature, count, jumps = codes.astype(np.uint64) + np.uint64(1), 0, columns
    for done in range(HASHED_ROUNDS):
        tick()
        mixed = signature
        if done >= HASHED_ROUNDS // 2:  # a deep machine: plain rounds would cross a chain one state at a time
            jumps = [jump[jump] for jump in jumps]
        for column in columns if jumps is columns else columns + jumps:
            mixed = mixed * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(29)
            mixed += signature.take(column)
        signature = mixed
        if done % 3 == 2:
            ordered = np.sort(signature)
            before, count = count, 1 + int((ordered[1:] != ordered[:-1]).sum())
            if count in (before, len(codes)):
                break
    return signature


def _hopcroft(transitions: np.ndarray, first_blocks: np.ndarray, tick: Callable[[], None]) -> np.ndarray:
    block_of = first_blocks.tolist()
    members: list[set[int]] = [set() for _ in range(max(block_of) + 1)]
    for state, block in enumerate(block_of):
        members[block].add(state)
    sources = []
    for column in transitions.T:
        order = np.argsort(column, kind="stable")
        sources.append((order.tolist(), np.searchsorted(column[order], np.arange(len(column) + 1)).tolist()))
    waiting = list(range(len(members)))
    while waiting:
        if len(members) % 1024 == 0:
            tick()
        splitter = list(members[waiting.pop()])
        for order, bounds in sources:
            hit: dict[int, list[int]] = {}
            for target in splitter:
                for state in order[bounds[target] : bounds[target + 1]]:
                    hit.setdefault(block_of[state], []).append(state)
            for block, states in hit.items():
                if len(states) == len(members[block]):
                    continue
                smaller = set(states) if 2 * len(states) <= len(members[block]) else members[block] - set(states)
                members[block] -= smaller
                for state in smaller:
                    block_of[state] = len(members)
                waiting.append(len(members))
                members.append(smaller)
    return np.array(block_of)
