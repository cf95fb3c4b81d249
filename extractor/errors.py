"""What can go wrong. Each error carries the exit status that the command gives for it."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

MAX_SEED = 2**63 - 1  # the most that torch takes
DIFFERENT = 1  # the exit status for a difference, which is no error
GPU_ERRORS = ("AcceleratorError", "OutOfMemoryError", "DeferredCudaCallError")  # by name, so as not to import torch
# CUDA's libraries, and torch as it starts CUDA, raise a plain RuntimeError.
GPU_MESSAGE = re.compile(
    r"CUDA (\w+ )?error|CUDA driver|CU(BLAS|DNN|SOLVER)_STATUS|NVIDIA driver|No CUDA GPUs|re-initialize CUDA"
)


class ExtractorError(Exception):
    """The base of every error that extractor raises."""

    exit_status = 2


class InputError(ExtractorError):
    """A file, option or word cannot be used as given."""


class UnsupportedModel(ExtractorError):
    """The model cannot be traced, or has no limit of a kind that extractor knows."""

    def __init__(self, summary: str, problems: Iterable[str] = (), advice: str = "") -> None:
        self.summary, self.problems, self.advice = summary, tuple(dict.fromkeys(problems)), advice
        lines = [summary + (":" if self.problems else "."), *(f"  - {p}" for p in self.problems), advice]
        super().__init__("\n".join(filter(None, lines)))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.summary, self.problems, self.advice)

    @property
    def reason(self) -> str:
        """The cause in one line, with no advice."""
        return f"{self.summary}: {self.problems[0]}" if self.problems else self.summary


class CertificateError(ExtractorError):
    """A step of a certificate does not hold for the model. That shows no fault: another certificate may hold."""

    exit_status = DIFFERENT

    def __str__(self) -> str:
        return f"The certificate does not hold for this model: {self.args[0]}. It may be for other weights."


class TooLarge(ExtractorError):
    """`max_states`, `timeout` or a stated size limit was reached."""

    exit_status = 3
    machine: Any = None


class TimedOut(TooLarge):
    """`timeout` was reached. `machine` is the best one that had been found by then, if any."""

    def carrying(self, machine: Any) -> TimedOut:
        error = TimedOut(f"{self} The best machine so far, which is untested, is a {machine.summary()}.")
        error.machine = machine
        return error


class GpuFailed(TooLarge):
    """The GPU is full, busy or broken. That says nothing of the model."""

    @classmethod
    def of(cls, error: BaseException) -> GpuFailed:
        if isinstance(error, GpuFailed):
            return error
        if "out of memory" in str(error) or type(error).__name__ == "OutOfMemoryError":
            return cls("The GPU ran out of memory. Free it, lower --max-states, or use --device cpu.")
        return cls(f"The GPU failed ({first_line(error, 100)}). Use --device cpu, or another GPU.")


def is_gpu_failure(error: BaseException) -> bool:
    if isinstance(error, GpuFailed) or type(error).__name__ in GPU_ERRORS:
        return True
    return isinstance(error, RuntimeError) and bool(GPU_MESSAGE.search(str(error)))


@contextmanager
def tolerating(*kinds: type[Exception]) -> Iterator[None]:
    """As `contextlib.suppress`, but a timeout always gets through."""
    try:
        yield
    except TimedOut:
        raise
    except kinds:
        pass


def first_line(error: BaseException, most: int = 200) -> str:
    """Another library's error, cut to what fits into one of our messages."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:most]}" if lines else type(error).__name__


def debugging() -> bool:
    """Whether the user has asked for tracebacks."""
    return bool(os.environ.get("EXTRACTOR_DEBUG"))


def require_whole(**ranges: tuple[object, int, int]) -> None:
    """Each keyword is (value, least, most). None passes."""
    for name, (value, least, most) in ranges.items():
        if value is not None and not (isinstance(value, Integral) and least <= int(value) <= most):
            raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def require_seed(seed: object) -> None:
    require_whole(seed=(seed, 0, MAX_SEED))


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in list(choices):
        raise InputError(f"The {name} is one of {', '.join(choices)}, not {value!r}.")
