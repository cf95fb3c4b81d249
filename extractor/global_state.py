"""Python's warning filters and torch's backend flags belong to the whole process. One thread changes them at a time.

Otherwise a thread could save another's temporary setting, and put that back for good.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

SETTINGS_LOCK = threading.RLock()


@contextmanager
def without_warnings() -> Iterator[None]:
    with SETTINGS_LOCK, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
