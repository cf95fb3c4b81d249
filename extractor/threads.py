"""Small work runs on one thread.

Threads wait for each other at the end of every operation, by spinning. Where operations take microseconds that gains
nothing, and on a busy machine it costs a turn of the scheduler each time.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch

_CALLERS_THREADS: ContextVar[int | None] = ContextVar("threads", default=None)


class _Process:
    """A new thread takes over torch's latest setting, which may be ours. So the first of our calls notes the user's."""

    lock = threading.Lock()
    calls = 0
    torch_threads = 1


@contextmanager
def one_thread() -> Iterator[None]:
    with _Process.lock:
        is_first = not _Process.calls
        if is_first:
            _Process.torch_threads = torch.get_num_threads()
        _Process.calls += 1
    before = _Process.torch_threads if _CALLERS_THREADS.get() is None else torch.get_num_threads()
    token = _CALLERS_THREADS.set(_Process.torch_threads)
    try:
        _set_threads(1)
        # numpy's BLAS has one setting for the whole process, which only the thread that changed it may put back.
        with _blas().limit(limits=1) if is_first else nullcontext():
            yield
    finally:
        _set_threads(before)
        _CALLERS_THREADS.reset(token)
        with _Process.lock:
            _Process.calls -= 1


@contextmanager
def all_threads() -> Iterator[None]:
    """For large operations of torch's within `one_thread`."""
    before = torch.get_num_threads()
    try:
        _set_threads(callers_threads())
        yield
    finally:
        _set_threads(before)


def callers_threads() -> int:
    return _CALLERS_THREADS.get() or torch.get_num_threads()


def _set_threads(count: int) -> None:
    if count != torch.get_num_threads():  # to set it empties oneDNN's caches
        torch.set_num_threads(count)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
