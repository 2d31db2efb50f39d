"""Reads a stream on a thread of its own. Both threads spend their time in kernels that release the GIL."""

import os
import queue
import threading
from collections.abc import Generator, Iterable
from typing import Any, TypeVar

from streamfm.sources.stream import IDLE, Idle

Item = TypeVar("Item")

_QUEUED_BATCHES = 2

SECOND_READER = "streamfm-second-reader"
"""A thread that reads a source again. What the source logs there is dropped, since the first reader logs it too."""


def has_spare_core() -> bool:
    """On one core, two threads only interrupt each other. torchrun's workers share a machine's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return cores > int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def in_background(
    items: Iterable[Item], timeout: float | None = None, name: str = "streamfm-reader"
) -> Generator[Item | Idle, None, None]:
    """Iterate on another thread, a few items ahead, with `IDLE` whenever there is no item within `timeout` seconds.

    Closing this stops that thread and waits for it.
    """
    ready: queue.Queue[tuple[bool, Any]] = queue.Queue(_QUEUED_BATCHES)
    abandoned = threading.Event()

    def produce() -> None:
        failure = None
        try:
            for item in items:
                ready.put((False, item))
                if abandoned.is_set():
                    break
        except BaseException as error:
            failure = error
        ready.put((True, failure))

    threading.Thread(target=produce, name=name, daemon=True).start()
    ended = False
    try:
        while not ended:
            try:
                ended, item = ready.get(timeout=timeout)
            except queue.Empty:
                item = IDLE
            if not ended:
                yield item
            elif item is not None:
                raise item
    finally:
        abandoned.set()
        while not ended:
            ended, _ = ready.get()
