"""One score for candidates of every kind: the bits to describe the machine, plus the bits to list its errors."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import singledispatch
from itertools import groupby

import numpy as np

from extractor.machines import CounterMachine, FiniteMachine, Machine, PushdownMachine
from extractor.machines.counter_guards import RELATIONS, Guard
from extractor.querying.evidence import Confusion, Evidence

# Test words share prefixes and are edits of each other, so one slip of the network is seen about this many times.
SIGHTINGS = 4


@dataclass(frozen=True)
class Candidate:
    """A machine that a learner went through. `score` is its description length, in bits."""

    machine: Machine
    wrong: int  # distinct test words on which its output is not the network's
    tested: int
    score: float

    def to_dict(self) -> dict[str, object]:
        size = {"kind": self.machine.kind, "n_states": self.machine.n_states, "n_counters": self.machine.n_counters}
        return {**size, "wrong": self.wrong, "tested": self.tested, "score": self.score}

    def __repr__(self) -> str:
        return f"<{self.machine.summary()}: wrong on {self.wrong:,} of {self.tested:,} words, {self.score:,.0f} bits>"


class Scorer:
    """Scores machines on one body of evidence. As that grows, only the new batches are counted."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self._counted: dict[Machine, tuple[int, Confusion, Candidate]] = {}

    def __call__(self, machine: Machine) -> Candidate:
        done, confusion, candidate = self._counted.get(machine, (0, Counter(), None))
        if candidate is None or done < len(self.evidence.batches):
            confusion = confusion + self.evidence.confusion(machine, done)
            bits = machine_bits(machine) + error_bits(confusion) / SIGHTINGS
            wrong = sum(count for (ours, theirs), count in confusion.items() if ours != theirs)
            candidate = Candidate(machine, wrong, confusion.total(), round(bits, 2))
            self._counted[machine] = len(self.evidence.batches), confusion, candidate
        return candidate

    def confusion(self, machine: Machine) -> Confusion:
        self(machine)
        return self._counted[machine][1]

    def counted(self) -> list[tuple[Confusion, Candidate]]:
        """What was last worked out for each machine. It takes no time, so it serves when there is none left."""
        return [(confusion, candidate) for _, confusion, candidate in self._counted.values()]


def error_bits(confusion: Confusion) -> float:
    """Among the words to which the machine gives one output: how many are wrong, which, and what is right there."""
    words, errors = Counter[int](), Counter[int]()
    for (ours, theirs), count in confusion.items():
        words[ours] += count
        if ours != theirs:
            errors[ours] += count
    other_outputs = max(len({theirs for _, theirs in confusion}) - 1, 1)
    bits = 0.0
    for output, wrong in errors.items():
        which = _log_choose(words[output], min(wrong, words[output] // 2))  # to be always wrong is no saving
        bits += _number_bits(wrong) + which + wrong * math.log2(other_outputs)
    return bits


@singledispatch
def machine_bits(machine: Machine) -> float:
    """The bits to describe a machine. Each kind that is learned registers its own."""
    raise NotImplementedError(f"No description length is registered for {type(machine).__name__}.")


@machine_bits.register
def _finite_bits(machine: FiniteMachine) -> float:
    outputs = machine.n_states * math.log2(len(machine.labels))
    return _number_bits(machine.n_states) + outputs + _target_bits(machine.transitions, machine.n_states)


@machine_bits.register
def _counter_bits(machine: CounterMachine) -> float:
    n_states, n_counters = machine.n_states, machine.n_counters
    last_targets = np.array([[edges[-1].target for edges in row] for row in machine.edges])
    bits = _number_bits(n_states) + _number_bits(n_counters) + _target_bits(last_targets, n_states)
    for cases in machine.readout:
        bits += sum(math.log2(len(machine.labels)) + _guard_bits(guard, n_counters) for guard, _ in cases)
    for symbol in range(len(machine.alphabet)):
        groups = [row[symbol] for row in machine.edges]
        bits += sum(math.log2(n_states) + _guard_bits(e.guard, n_counters) for edges in groups for e in edges[:-1])
        moves = [edge.updates for edges in groups for edge in edges if edge.target not in machine.sinks]
        bits += sum(1 + _number_bits(update.amount) for updates in set(moves) for update in updates)
        bits += len(moves) * math.log2(max(len(set(moves)), 1))
    return bits


@machine_bits.register
def _pushdown_bits(machine: PushdownMachine) -> float:
    """As for a counter. What is usual under any top is given once, and each exception names its top."""
    n_states, n_symbols = machine.n_states, machine.n_stack_symbols
    top_bits, symbol_bits = 1 + math.log2(n_symbols + 1), math.log2(max(n_symbols, 1))
    bits = _number_bits(n_states) + _number_bits(n_symbols)
    usual_targets = np.zeros((n_states, len(machine.alphabet)), dtype=np.int64)
    actions: list[list[tuple[bool, int]]] = [[] for _ in machine.alphabet]
    for state, own in enumerate(list(group) for _, group in groupby(machine.moves, key=lambda situation: situation[0])):
        labels = Counter(machine.readout[situation] for situation in own)
        bits += len(labels) * math.log2(len(machine.labels)) + (len(own) - max(labels.values())) * top_bits
        for symbol in range(len(machine.alphabet)):
            moves = Counter(machine.moves[situation][symbol] for situation in own)
            usual, count = moves.most_common(1)[0]
            usual_targets[state, symbol] = usual.target
            bits += (len(moves) - 1) * math.log2(n_states) + (len(own) - count) * top_bits
            actions[symbol] += [(move.pop, move.push) for move in moves if move.target not in machine.sinks]
    for taken in actions:
        bits += sum(1 + _number_bits(pop or bool(push)) + bool(push) * symbol_bits for pop, push in set(taken))
        bits += len(taken) * math.log2(max(len(set(taken)), 1))
    return bits + _target_bits(usual_targets, n_states)


def _target_bits(targets: np.ndarray, n_states: int) -> float:
    """For each state: the states that it leads to, and which token leads to which. Most tokens may share one."""
    n_tokens = targets.shape[1]
    counts = np.unique(np.arange(n_states)[:, None] * n_states + targets, return_counts=True)[1]
    return float(len(counts) * (1 + math.log2(n_states)) + (counts * np.log2(n_tokens / counts)).sum())


def _guard_bits(guard: Guard, n_counters: int) -> float:
    return sum(1 + math.log2(n_counters * len(RELATIONS)) + _number_bits(test.bound) for test in guard)


def _number_bits(number: int) -> float:
    """About the length of Elias's gamma code."""
    return 2 * math.log2(abs(number) + 1) + 1


def _log_choose(n: int, k: int) -> float:
    return (math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)) / math.log(2)
