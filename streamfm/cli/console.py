"""The log on standard error, and stopping on a signal."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def printable(text: str) -> str:
    """So that text from events cannot forge a line or steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class _OneLine(logging.Handler):
    """Logs each message as one line."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.threadName == "streamfm-second-reader" and record.name.startswith("streamfm.sources"):
            return
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        text = printable(record.getMessage())
        clear_progress_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
        print(f"{clear_progress_bar}{level}{text}", file=sys.stderr, flush=True)


def log_to_stderr() -> logging.Logger:
    log = logging.getLogger("streamfm")
    log.handlers, log.propagate = [_OneLine()], False
    log.setLevel(logging.INFO)
    return log


@contextmanager
def stop_on_signal() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM sets the event. A second Ctrl-C ends the process at once."""
    stop = threading.Event()

    def request_stop(*_: Any) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    previous = {number: signal.signal(number, request_stop) for number in _STOP_SIGNALS}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
