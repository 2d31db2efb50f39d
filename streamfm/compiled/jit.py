"""Decorators for compiled code, with one set of flags and a cache that cannot go stale."""

import hashlib
import logging
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import config, event
from platformdirs import user_cache_path

from streamfm.compiled.shortcuts import kernel_dispatcher, register_part

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (streamfm[\w.]*) import", re.MULTILINE)
_WITHOUT_CONSTANTS = {"streamfm.settings"}  # so no kernel can depend on it

# Without the runtime (`_nrt`) kernels cannot allocate, and arrays pass between them with no reference counting.
_FLAGS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """A compiled function that Python calls. It is compiled on first use and cached on disk."""
    return cast(Function, kernel_dispatcher(function, _FLAGS, _cache_folder(function.__module__)))


def entry_point(function: Function, *example: Any) -> Function:
    """A kernel as compiled for arguments like these. Nothing checks that later ones have the same types.

    Working out the types of named tuples takes Numba longer than it takes a kernel to score an event.
    """
    return cast(Function, cast(Any, function).compile(tuple(map(numba.typeof, example))))


def inline(function: Function) -> Function:
    """A part of a kernel, compiled into its callers. Python cannot call it."""
    return _part(function, forceinline=True)


def outline(function: Function) -> Function:
    """A part of a kernel that is large or seldom run, and so is not forced into its callers."""
    return _part(function, forceinline=False)


def _part(function: Function, forceinline: bool) -> Function:
    register_part(function, _FLAGS | {"forceinline": forceinline})
    return function


@cache
def _cache_folder(module: str) -> Path | None:
    """A writable folder named after all the source that the module's kernels can reach.

    Numba itself watches only the kernel's own file, so it would miss a change in a helper.
    """
    digest = hashlib.sha256()
    pending, seen = [module], {module, *_WITHOUT_CONSTANTS}
    while pending:
        source = _source(pending.pop())
        digest.update(source.encode())
        imported = sorted(set(_IMPORT.findall(source)) - seen)
        seen.update(imported)
        pending += imported
    folder = Path(vars(config)["CACHE_DIR"] or user_cache_path("streamfm"), "kernels", digest.hexdigest()[:16])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


@cache
def _source(module: str) -> str:
    """Of a package, that of all its modules, since it may import them by name."""
    path = _ROOT.joinpath(*module.split("."))
    files = sorted(path.glob("*.py")) if path.is_dir() else [path.with_suffix(".py")]
    return "".join(file.read_text("utf-8") for file in files)


class _CompileNotice(event.Listener):
    """Explains the pause of a first run."""

    given = False

    def on_start(self, event: Any) -> None:
        if not self.given and event.data["dispatcher"].py_func.__module__.startswith("streamfm."):
            self.given = True
            log.info("compiling kernels for this machine; later runs start at once")

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
