"""Runs jobs in this process, in local worker processes or on a Dask cluster, and gives each result as it comes."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import resource_tracker
from typing import Any

from extractor.errors import InputError, TooLarge, first_line, require_whole

Tick = Callable[[], None]
CONNECT_SECONDS = 10  # so that a wrong address fails soon
SILENT_SECONDS = 60  # after which a scheduler that does not answer is taken to be gone
TICK_SECONDS = 0.2  # so that the progress line keeps moving


@dataclass(frozen=True)
class Lost:
    """In place of the result of a job whose worker died."""

    cause: str


def finishing(
    function: Callable[[Any], Any],
    jobs: Sequence[Any],
    workers: int | None,
    scheduler: str | None,
    tick: Tick,
    all_on_gpu: bool = False,
) -> Iterator[tuple[Any, Any]]:
    """(job, result) pairs. By default there is a worker for each core, and with `workers=0` there is none.

    Each process that uses a GPU takes hundreds of MB of it, so only one local worker sees it. With `all_on_gpu` they
    all do, and by default there is only one.
    """
    require_whole(workers=(workers, 0, 1024))
    if scheduler:
        return _on_dask(function, jobs, scheduler, tick)
    if workers == 0:
        return ((job, function(job)) for job in jobs)
    return _locally(function, jobs, workers or (1 if all_on_gpu else None), tick, all_on_gpu)


def _locally(
    function: Callable[[Any], Any], jobs: Sequence[Any], workers: int | None, tick: Tick, all_on_gpu: bool
) -> Iterator[Any]:
    """Each worker is a pool of its own, so that one that dies takes only its own job with it."""
    import loky

    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    waiting, pools = list(reversed(jobs)), []
    running: dict[Future[Any], tuple[Any, Any, bool]] = {}

    def start(sees_gpu: bool, pool: Any = None) -> None:
        if not waiting:
            return
        if pool is None:
            env = one_thread if sees_gpu else one_thread | {"CUDA_VISIBLE_DEVICES": ""}
            pool = loky.ProcessPoolExecutor(1, initializer=_begin, initargs=(os.getpid(),), env=env)
            pools.append(pool)
        job = waiting.pop()
        with _ctrl_c_held_back():  # the first job starts the worker
            running[pool.submit(function, job)] = job, pool, sees_gpu

    warnings.filterwarnings("ignore", "A worker was restarted")  # loky frees a worker's memory that way
    try:
        for number in range(workers or loky.cpu_count()):
            start(all_on_gpu or number == 0)
        while running:
            tick()
            for future in wait(running, TICK_SECONDS, FIRST_COMPLETED).done:
                job, pool, sees_gpu = running.pop(future)
                died = isinstance(future.exception(), BrokenExecutor)
                start(sees_gpu, None if died else pool)
                yield job, Lost("its worker died, perhaps for lack of memory") if died else future.result()
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=True)


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """A worker inherits this. Otherwise a Ctrl-C while it is starting, before `_begin`, would give a traceback."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # or else loky starts it, and that lets Ctrl-C through again
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _begin(parent: int) -> None:
    """The parent deals with Ctrl-C, and a worker does not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    # On Windows an orphan keeps its parent's id. There loky gives it a handle to wait on, and elsewhere none.
    process = multiprocessing.parent_process()
    if process is not None and process.sentinel is not None:
        process.join()
    else:
        while os.getppid() == parent:
            time.sleep(1)
    os._exit(1)


def _on_dask(function: Callable[[Any], Any], jobs: Sequence[Any], scheduler: str, tick: Tick) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask. Install the extra [dask].") from None
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = first_line(error, 80)
        raise InputError(f"No Dask scheduler answers at {scheduler} ({cause}). Check the address.") from None
    with _unlogged("distributed.client"), client, client.as_current():  # it logs each try to connect again
        try:
            yield from _submitted(client, function, jobs, tick)
        except Exception as error:
            if client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            raise TooLarge(
                f"The Dask scheduler at {scheduler} went away. Once it is back, run the same command again to go on."
            ) from None


@contextmanager
def _unlogged(name: str) -> Iterator[None]:
    log = logging.getLogger(name)
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled


def _submitted(client: Any, function: Callable[[Any], Any], jobs: Sequence[Any], tick: Tick) -> Iterator[Any]:
    import distributed

    waiting = list(reversed(jobs))
    running: dict[Any, Any] = {}
    while waiting or running:
        tick()
        # Asked each time, since a scheduler that is cut off leaves its jobs pending for ever.
        n_workers = len(client.nthreads(callback_timeout=SILENT_SECONDS))
        # Dask blames every job that a dying worker holds, so none is given more than it can begin.
        while waiting and len(running) < max(n_workers, 1):
            future = client.submit(function, waiting[-1], pure=False)
            running[future] = waiting.pop()
        try:
            done = distributed.wait(list(running), TICK_SECONDS, "FIRST_COMPLETED").done
        except TimeoutError:
            continue
        for future in done:
            failure = future.exception()
            yield running.pop(future), Lost(first_line(failure)) if failure else future.result(SILENT_SECONDS)
