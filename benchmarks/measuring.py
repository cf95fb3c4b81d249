"""What every benchmark shares."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Ratio:
    work: str
    against: str
    ours: float  # seconds
    theirs: float
    remark: str = ""

    def __str__(self):
        figures = f"{self.ours:.3g} s", f"{self.theirs:.3g} s", f"{self.theirs / self.ours:.3g}"
        return "| " + " | ".join([self.work, self.against, *figures, self.remark]) + " |"


def timed(work, repeats=1):
    """The least of the times, and the last result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    return min(times), result
