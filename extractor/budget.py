"""Limits on states and time, and the ways in which long loops keep to them."""

from __future__ import annotations

import copy
import heapq
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from extractor.errors import (
    ExtractorError,
    GpuFailed,
    InputError,
    TimedOut,
    TooLarge,
    debugging,
    first_line,
    is_gpu_failure,
)

DEFAULT_MAX_STATES = 2_000_000  # some seconds, and some hundreds of MB
ITEMS_PER_TICK = 256  # of a loop whose items take microseconds each

T = TypeVar("T")
_RUNNING: ContextVar[Budget | None] = ContextVar("budget", default=None)
_RESTARTABLE = ContextVar("restartable", default=False)
SORTED_AT_ONCE = 2**16  # between two looks at the clock


class Budget:
    """Long loops call `tick`, which tells any `watcher` how far they are, and stops them when time is up."""

    def __init__(self, max_states: int | None = None, timeout: float | None = None) -> None:
        if max_states is not None and max_states < 1:
            raise InputError(f"max_states must be at least 1, not {max_states}.")
        if timeout is not None and not timeout > 0:
            raise InputError(f"timeout must be a positive number of seconds, not {timeout}.")
        self.max_states = max_states or DEFAULT_MAX_STATES
        self.timeout = timeout
        self._spared = 0.0  # seconds of it that a part of the work must leave
        self.watcher: Callable[[float, str, float | None], None] | None = None
        self.position = "starting"
        self._is_users = True  # `max_states` is the user's to raise
        self._began = time.monotonic()
        self.cut_short: list[str] = []  # a sentence for each stage that was attempted and did not finish

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def remaining(self) -> float | None:
        """Seconds until the timeout, if there is one."""
        return None if self.timeout is None else max(self.timeout - self._spared - self.elapsed, 0.0)

    def resume(self, elapsed: float) -> None:
        """Go on after a pause, which began when so many seconds had elapsed."""
        self._began = time.monotonic() - elapsed

    def with_states(self, most: int) -> Budget:
        """A budget for optional work: on the same clock, with fewer states."""
        smaller = copy.copy(self)
        smaller.max_states, smaller.tick = min(most, self.max_states), self.tick  # type: ignore[method-assign]
        smaller._is_users = self._is_users and most >= self.max_states
        return smaller

    def part(self, share: float) -> Budget:
        """A budget for work that must leave time for more: it has this share of what remains."""
        sooner = copy.copy(self)
        sooner._spared += (1 - share) * (self.remaining or 0)
        return sooner

    def tick(self, position: str, done: float | None = None) -> None:
        """Record how far the work has got, as a phrase that can follow "while", and perhaps as a share."""
        self.position, elapsed = position, self.elapsed
        if self.timeout is not None and elapsed > self.timeout - self._spared:
            limit = "its share of the timeout" if self._spared else "the timeout"
            raise TimedOut(f"Stopped at {limit} of {self.timeout:g} s while {position}. Raise --timeout.")
        if self.watcher:
            self.watcher(elapsed, position, done)

    @contextmanager
    def attempt(self, stage: str) -> Iterator[None]:
        """Run a stage whose failure must not cost the result. EXTRACTOR_DEBUG=1 lets a bug of ours through."""
        late = self.remaining == 0
        try:
            yield
        except ExtractorError as error:
            cause = "There was no time left." if late and isinstance(error, TimedOut) else " ".join(str(error).split())
            self.cut_short.append(f"{stage}: {cause}")
        except Exception as error:
            if is_gpu_failure(error) and not _RESTARTABLE.get():
                self.cut_short.append(f"{stage}: {GpuFailed.of(error)}")
            elif is_gpu_failure(error) or debugging():
                raise
            else:
                self.cut_short.append(f"{stage}: It failed with {first_line(error)}. EXTRACTOR_DEBUG=1 shows where.")

    def too_many_states(self, advice: str = "Raise --max-states.") -> TooLarge:
        if not self._is_users:
            return TooLarge(f"Stopped at a fixed limit of {self.max_states:,} states while {self.position}.")
        return TooLarge(f"Stopped at max_states = {self.max_states:,} while {self.position}. {advice}")

    @contextmanager
    def running(self) -> Iterator[Budget]:
        """Let `keep_time` find this budget, and say how far a Ctrl-C came."""
        token = _RUNNING.set(self)
        try:
            yield self
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"Interrupted after {self.elapsed:.0f} s while {self.position}.") from None
        finally:
            _RUNNING.reset(token)


@contextmanager
def restartable() -> Iterator[None]:
    """For work that will begin again on the CPU if the GPU fails. Then `attempt` lets that failure through."""
    token = _RESTARTABLE.set(True)
    try:
        yield
    finally:
        _RESTARTABLE.reset(token)


def keep_time(position: str | None = None) -> None:
    """`tick` the budget that is running in this thread, if any. It is for loops too deep to be handed one."""
    budget = _RUNNING.get()
    if budget is not None:
        budget.tick(position or budget.position)


def has_timeout() -> bool:
    budget = _RUNNING.get()
    return budget is not None and budget.timeout is not None


def paced(items: Iterable[T], position: str | None = None) -> Iterator[T]:
    """The items, with a `keep_time` every so often."""
    for count, item in enumerate(items):
        if count % ITEMS_PER_TICK == 0:
            keep_time(position)
        yield item


def paced_if_long(items: Iterable[T]) -> Iterator[T]:
    """As `paced`, but a short loop never stops, so that a small machine can be built and run after time is up."""
    for count, item in enumerate(items, 1):
        if count % ITEMS_PER_TICK == 0:
            keep_time()
        yield item


def paced_closely(items: Iterable[T]) -> Iterator[T]:
    """With a `keep_time` before each item, for items that may each be large."""
    for item in items:
        keep_time()
        yield item


def paced_sorted(items: Sequence[T], key: Callable[[T], Any]) -> Iterator[T]:
    starts = paced_closely(range(0, len(items), SORTED_AT_ONCE))
    return paced(heapq.merge(*(sorted(items[i : i + SORTED_AT_ONCE], key=key) for i in starts), key=key))
