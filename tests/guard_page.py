"""Buffers that crash a reader which goes past their end, instead of letting it get away with it."""

import ctypes
import mmap

import numpy as np

NO_ACCESS = 0

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def before_guard_page(data: bytes) -> np.ndarray:
    """A read-only uint8 copy of `data` whose last byte is followed by a page that cannot be read."""
    guard = len(data) + -len(data) % mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, guard + mmap.PAGESIZE), np.uint8)
    copy = pages[guard - len(data) : guard]
    copy[:] = np.frombuffer(data, np.uint8)
    if _mprotect(pages.ctypes.data + guard, mmap.PAGESIZE, NO_ACCESS):
        raise OSError(ctypes.get_errno(), "mprotect failed")
    copy.flags.writeable = False
    return copy
