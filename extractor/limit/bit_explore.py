"""Exploration on a CPU, for a limit whose units are all −1, 0 or 1: two bits a unit.

It gives the same machine as the search on tensors in `explore.py`, many times as fast. It starts in numpy, and goes
on in compiled code once it is large enough to pay for loading that.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from extractor.budget import Budget
from extractor.circuit import NUMPY, EverFiner, ExactEvaluator, Runner
from extractor.circuit.rounding import error_bounds
from extractor.circuit.ternary import NotTernary, Step, ternary_plan
from extractor.circuit.ternary_numpy import NumpyPass, packed, unpacked
from extractor.limit.key_set import TABLE_BATCH, KeySet

if TYPE_CHECKING:
    from extractor.limit.compiled_key_set import CompiledKeySet

Pass = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # keys give keys, and which rows are in doubt
WORK_PER_BATCH = 2**30  # multiplications; some hundredths of a second, so that the search can be stopped
SMALLEST_SHARE = 2**10  # states; fewer are not worth handing to a thread
BATCHES_PER_THREAD = 4  # at once, so that the threads step some while this one looks up others
WORTH_LAYING_OUT = 2**10  # states, where the compiled code is loaded already
WORTH_LOADING = 2**25  # states times units. By then numpy has taken about half as long as loading takes
FEWEST_TO_LOAD = 2**16  # states, however many units they have
SECONDS_TO_COMPILE = 20  # with less time left it is not risked, since a timeout cannot stop the compiler


class BitSearch:
    """Raises NotTernary, at once or on the way, where it does not apply."""

    is_loaded = False  # whether this process has the compiled code already

    def __init__(self, runner: Runner, budget: Budget, threads: int = 1) -> None:
        circuit, self.framing, self.xp = runner.circuit, runner.framing, NUMPY
        if self.framing.head.predicts:
            raise NotTernary
        self.budget, self.threads, self.is_compiled = budget, threads, False
        self.exact, self.units = Runner(ExactEvaluator(circuit), self.framing), len(circuit.units)
        errors = error_bounds(circuit, 1, np.zeros(self.units))
        self.next_plan = ternary_plan(self.exact.evaluator, errors, circuit.nexts)
        self.read_plan = ternary_plan(self.exact.evaluator, errors, (circuit.output,))
        self.next: Pass = NumpyPass(self.next_plan)
        self.read: Pass = NumpyPass(self.read_plan)
        work = _work(self.next_plan) + _work(self.read_plan)
        self.batch = max(1, min(TABLE_BATCH // len(self.framing.alphabet), WORK_PER_BATCH // work))
        first = packed(_as_bytes(self.exact.start()))
        self.states: KeySet | CompiledKeySet = KeySet(first.shape[1], budget.max_states)
        self.states.add(first)

    @property
    def at_once(self) -> int:
        """Several batches, unless they could pass the budget's states."""
        if not self.is_compiled:
            return self.batch
        room = (self.budget.max_states - self.states.size) // len(self.framing.alphabet) + 1
        return min(BATCHES_PER_THREAD * self.threads * self.batch, max(room, self.batch // BATCHES_PER_THREAD))

    def vectors(self) -> np.ndarray:
        return unpacked(self.states.keys[: self.states.size], self.units)

    def expand(self, first: int, end: int, tick: Callable[[], None]) -> tuple[np.ndarray, np.ndarray]:
        """The output codes of these states, and the numbers of their successors."""
        tick()
        if not self.is_compiled and self._compiling_pays():
            self.compile()
        threads = self.threads if self.is_compiled else 1
        size = self.batch
        if threads > 1:
            size = min(size, max(SMALLEST_SHARE, -(-(end - first) // (BATCHES_PER_THREAD * threads))))
        batches = [self.states.keys[at : min(at + size, end)] for at in range(first, end, size)]
        all_codes, numbers = [], []
        with _map_on(min(threads, len(batches))) as mapped:
            for keys, (codes, successors, doubts) in zip(batches, mapped(self._quickly, batches)):
                if len(doubts):
                    codes[doubts], successors[doubts] = self._exactly(keys[doubts])
                all_codes.append(codes)
                numbers.append(self.states.add(successors.reshape(-1, keys.shape[1])))
                tick()
        return np.concatenate(all_codes), np.concatenate(numbers)

    def compile(self) -> None:
        """Go on in compiled code."""
        from extractor.circuit.ternary_compiled import CompiledPass
        from extractor.limit.compiled_key_set import CompiledKeySet

        self.next, self.read = CompiledPass(self.next_plan), CompiledPass(self.read_plan)
        self.states = CompiledKeySet(self.states.keys[: self.states.size], self.budget.max_states)
        self.next(self.states.keys[:1])  # the first call loads the code, and on this thread Ctrl-C can stop that
        self.is_compiled = BitSearch.is_loaded = True

    def _compiling_pays(self) -> bool:
        size, seconds = self.states.size, self.budget.remaining
        if sys.byteorder != "little":  # the kernel's masks would have their bits in another order than the keys
            return False
        if BitSearch.is_loaded:
            return size >= WORTH_LAYING_OUT
        if seconds is not None and seconds < SECONDS_TO_COMPILE:
            return False
        return size >= max(FEWEST_TO_LOAD, WORTH_LOADING // self.units) and self.budget.max_states >= 2 * size

    def _quickly(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The codes and the successors of these states, and the rows in which those may be wrong."""
        eos, tokens = self.framing.eos, len(self.framing.alphabet)
        following, in_step = self.next(keys)
        if following.shape[1] == 1:  # the step does not read the symbol
            following = following.repeat(self.exact.circuit.n_symbols, 1)
        decisions, in_output = self.read(keys if eos is None else np.ascontiguousarray(following[:, eos]))
        codes = self.framing.head.codes(NUMPY, unpacked(decisions[:, 0], self.read_plan[-1].width), decided=True)
        return codes, np.ascontiguousarray(following[:, :tokens]), np.flatnonzero(in_step | in_output)

    def _exactly(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        states = unpacked(keys, self.units).astype(np.float64)
        try:
            successors = packed(_as_bytes(self.exact.step_all(states)))
            return self.exact.codes(states), successors
        except EverFiner:
            raise NotTernary from None


@contextmanager
def _map_on(threads: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that works ahead on that many threads. They sleep when idle, and drop what is left after an error."""
    if threads <= 1:
        yield map
        return
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)


def _work(steps: list[Step]) -> int:
    """For one state, in the multiplications of a matrix product. Any other step takes as long as about 16 of them."""
    return sum(s.symbols * s.width * (steps[s.args[0]].width if "product" in s.op else 16) for s in steps)


def _as_bytes(states: np.ndarray) -> np.ndarray:
    if (np.sign(states) != states).any():
        raise NotTernary
    return states.astype(np.int8)
