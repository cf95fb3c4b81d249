"""The limit of a network that reads in both directions, as one machine that reads forwards."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch

from extractor.budget import Budget
from extractor.circuit import Runner
from extractor.errors import TooLarge, UnsupportedModel
from extractor.limit.discrete_state import ADVICE
from extractor.limit.explore import Unbounded, part_of, reachable
from extractor.machines import FiniteMachine
from extractor.machines.finite import crawl

MOST_STATE_PAIRS = 20_000_000  # of a forward and a backward state; bounds the time
MOST_ENDING_BYTES = 2**30  # bounds memory
PAIRS_AT_ONCE = 2**16


def two_way_machine(limit: Runner, budget: Budget) -> FiniteMachine:
    """After a prefix it keeps the forward state, and for each state that the rest of the word may leave the
    backward layer in, how that layer would end."""
    circuit, framing = limit.circuit, limit.framing
    forward_slots = circuit.slots_beneath([circuit.output], stop="reverse")
    backward_slots = circuit.slots_beneath(circuit.having("reverse"))
    tables, ends = [], []
    for slots, frame in (forward_slots, framing), (backward_slots, replace(framing, bos=framing.eos, eos=framing.bos)):
        part = part_of(circuit, slots or [circuit.slots[0]], frame, limit.xp)
        try:
            machine, vectors = reachable(part, budget)
        except Unbounded:
            raise UnsupportedModel("The limit reads both ways, and has cells that count", advice=ADVICE) from None
        tables.append(machine.transitions)
        ends.append(limit.start(machine.n_states) + 0)
        if slots:
            ends[-1][:, circuit.units_of(slots)] = part.feed(vectors(), frame.eos)
    ahead, behind = ends
    if len(ahead) * len(behind) > MOST_STATE_PAIRS:
        raise TooLarge(f"The two directions have {len(ahead):,} and {len(behind):,} states: too many pairs. {ADVICE}")

    backward, rows = torch.from_numpy(circuit.units_of(backward_slots)).to(ahead.device), []
    for chunk in ahead.split(max(1, PAIRS_AT_ONCE // len(behind))):
        budget.tick(f"reading out {len(ahead) * len(behind):,} pairs of states")
        joint = torch.where(backward, behind, chunk[:, None]).flatten(0, 1)
        rows.append(limit.xp.to_numpy(framing.head.codes(limit.xp, limit.evaluator.read(joint), decided=True)))
    codes = np.concatenate(rows).reshape(len(ahead), len(behind))
    forwards, backwards = (_by_outputs(framing.alphabet, t, c) for t, c in zip(tables, (codes, codes.T)))

    def step(state: tuple[int, bytes], token: str) -> tuple[int, bytes]:
        column = backwards.transitions[:, framing.alphabet.index(token)]
        return forwards.step(state[0], token), np.frombuffer(state[1], endings.dtype)[column].tobytes()

    def output(state: tuple[int, bytes]) -> object:
        ending = np.frombuffer(state[1], endings.dtype)[0]
        return framing.head.label(int(codes[cast(int, forwards.output(state[0])), ending]))

    endings = np.array(backwards.outputs(range(backwards.n_states)), dtype=np.min_scalar_type(len(behind)))
    start, room = (0, endings.tobytes()), budget.with_states(MOST_ENDING_BYTES // endings.nbytes)
    return crawl(framing.alphabet, start, step, output, room, "reversing the backward layer").minimized(budget)


def _by_outputs(alphabet: tuple[str, ...], table: np.ndarray, codes: np.ndarray) -> FiniteMachine:
    """Minimized, where a state's output is the first state with the same row of codes."""
    first: dict[bytes, int] = {}
    outputs = [first.setdefault(row.tobytes(), q) for q, row in enumerate(codes)]
    return FiniteMachine(alphabet, table, outputs).minimized()
