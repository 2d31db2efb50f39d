"""Large arrays that cost nothing until they are touched, and how much of them this process may have."""

import contextlib
import math
import mmap
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import DTypeLike, NDArray

from streamfm.errors import StreamfmError

_CONTAINER_LIMITS = [Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]


def reserve(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros, aligned to a page, on huge pages where the system has them."""
    count = math.prod(shape)
    size = count * np.dtype(dtype).itemsize
    try:
        pages = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise StreamfmError(f"cannot reserve {readable_size(size)} of memory: {error.strerror}") from error
    with contextlib.suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype, count).reshape(shape)


def available_memory() -> int:
    """The machine's memory, or the container's limit if that is lower."""
    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    return min(limits)


def readable_size(size: float) -> str:
    unit = min(max(int(size).bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**unit:.4g}{['B', 'KiB', 'MiB', 'GiB', 'TiB'][unit]}"
