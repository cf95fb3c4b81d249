"""Where the command starts. It takes charge of Ctrl-C before anything slow is imported."""

import os
import signal
from types import FrameType

INTERRUPTED = 128 + signal.SIGINT  # the exit status
SHOW_CURSOR = b"\x1b[?25h"  # which the progress bar may have hidden


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores it
        signal.signal(signal.SIGINT, _on_ctrl_c)
    try:
        from extractor.cli import main as command

        command.main()
    except KeyboardInterrupt:
        _leave()


def _on_ctrl_c(_signal: int, frame: FrameType | None) -> None:
    """An import cannot be unwound: torch and numpy may turn the interrupt into another error, lose it, or abort."""
    while frame is not None:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            _leave()
        frame = frame.f_back
    raise KeyboardInterrupt


def _leave() -> None:
    try:
        os.write(2, (SHOW_CURSOR if os.isatty(2) else b"") + b"Interrupted.\n")
    finally:
        os._exit(INTERRUPTED)


if __name__ == "__main__":
    main()
