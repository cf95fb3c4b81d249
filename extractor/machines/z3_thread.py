"""Runs work that uses z3 so that a timeout or Ctrl-C stops it at once, and other threads can do the same.

The work gets a thread of its own, and the caller's thread only waits and keeps time. In the caller's thread,
Python could not act on Ctrl-C until z3 returned, and would lose one that came during a z3 term's destructor.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

from extractor.budget import Budget

SECONDS_PER_TICK = 0.05
T = TypeVar("T")


class _Stopped(Exception):
    """Ends work whose caller has given up."""


class _Relay(Budget):
    """The budget in the working thread. It keeps the position for the caller, and stops the work when told to."""

    stopped = False

    def tick(self, position: str, done: float | None = None) -> None:
        self.position = position
        if self.stopped:
            raise _Stopped


def with_z3(work: Callable[[Any], T], budget: Budget, position: str) -> T:
    """What `work` gives for a new z3 context, since threads cannot share one. It must call `keep_time` often."""
    import z3

    budget.tick(position)
    context, relay = z3.Context(), _Relay()
    relay.position = position

    def run() -> T:
        with relay.running():
            return work(context)

    with ThreadPoolExecutor(1) as pool:
        futures = []
        try:
            futures.append(pool.submit(run))
            while not wait(futures, SECONDS_PER_TICK).done:
                budget.tick(relay.position)
        finally:
            relay.stopped = True
            # z3 forgets an interruption that comes just before a check begins, so it is repeated.
            while not all(future.done() for future in futures):
                with suppress(z3.Z3Exception):
                    context.interrupt()
                wait(futures, SECONDS_PER_TICK)
    return futures[0].result()


def new_solver(context: Any, most_steps: int) -> Any:
    import z3

    solver = z3.SimpleSolver(ctx=context)
    solver.set("rlimit", most_steps)
    solver.set("ctrl_c", False)  # or z3 takes Ctrl-C for itself, and merely answers "unknown"
    return solver
