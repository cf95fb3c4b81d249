"""Commands with no report say on stderr what they took each file for."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from extractor.cli.console import note


class _Once(logging.Handler):
    """A file may be read again, once the other side's tokens are known."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self.said:
            self.said.add(record.getMessage())
            note(record.getMessage())


@contextmanager
def noting_dialects() -> Iterator[None]:
    log, handler = logging.getLogger("extractor"), _Once()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
