"""Small work runs on one thread.

Threads wait for each other at the end of every operation, by spinning. Where operations take microseconds that gains
nothing, and on a busy machine it costs a turn of the scheduler each time.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch


class _Callers:
    """What the process had set before the first of our calls that are now running."""

    lock, running, threads, blas = threading.Lock(), 0, 1, ExitStack()


@contextmanager
def one_thread() -> Iterator[None]:
    """torch's count belongs to the thread. That of numpy's BLAS belongs to the process, so the last to leave puts it
    back."""
    with _Callers.lock:
        if not _Callers.running:
            _Callers.threads = torch.get_num_threads()
            _Callers.blas.enter_context(_blas().limit(limits=1))
        _Callers.running += 1
    is_outermost = not getattr(_this_thread, "is_inside", False)
    try:
        _this_thread.is_inside = True
        with _torch_threads(1, _Callers.threads if is_outermost else torch.get_num_threads()):
            yield
    finally:
        _this_thread.is_inside = not is_outermost
        with _Callers.lock:
            _Callers.running -= 1
            if not _Callers.running:
                _Callers.blas.close()


@contextmanager
def all_threads(is_large: bool = True) -> Iterator[None]:
    """For large work in torch: as many as the caller had."""
    own = torch.get_num_threads()
    with _torch_threads(callers_threads() if is_large else own, own):
        yield


def callers_threads() -> int:
    return _Callers.threads if getattr(_this_thread, "is_inside", False) else torch.get_num_threads()


_this_thread = threading.local()


@contextmanager
def _torch_threads(count: int, afterwards: int) -> Iterator[None]:
    if count == afterwards == torch.get_num_threads():  # to set it would empty oneDNN's caches
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(afterwards)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
