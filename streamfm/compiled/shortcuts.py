"""Work that Numba does for every function and that kernels can do without. All use of its private names is here."""

# mypy: allow-untyped-calls

import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, codegen, compiler, config, types
from numba.core.typing import templates


def kernel_dispatcher(function: Callable[..., Any], flags: dict[str, Any], cache_folder: Path | None) -> Any:
    dispatcher: Any = numba.njit(pipeline_class=_KernelCompiler, **flags)(function)
    if cache_folder is None:
        return dispatcher
    configured = vars(config)["CACHE_DIR"]
    vars(config)["CACHE_DIR"] = str(cache_folder)  # read once, by the constructor
    try:
        dispatcher._cache = _KernelCache(function)
    finally:
        vars(config)["CACHE_DIR"] = configured
    return dispatcher


class _KernelCompiler(compiler.Compiler):
    """Compiles a kernel into a `_KernelLibrary`."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _KernelLibrary(codegen.JITCodeLibrary):
    """A kernel's LLVM code, optimised twice."""

    def _optimize_final_module(self) -> None:
        """The first round stands in for the one that its parts skipped. Without it, ranking is slower."""
        for _ in range(2):
            super()._optimize_final_module()


class _KernelCache(caching.FunctionCache):
    """A disk cache that loads quickly, and survives a damaged file or a full disk."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Without first importing the rest of the compiler and building its runtime, which kernels do not use."""
        try:
            loaded = self._load_overload(signature, context)
        except (OSError, EOFError, pickle.UnpicklingError):  # Numba does not sync, so a power cut can leave a stub
            with suppress(OSError):
                self.flush()
            return None
        # The index is written first, so for a while it can name a file that holds the code for other types.
        return loaded if loaded and loaded.signature.args == tuple(signature) else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk
            super().save_overload(signature, compiled)


def register_part(function: Callable[..., Any], flags: dict[str, Any]) -> None:
    """Let kernels call `function`, which is translated once for each set of argument types.

    `register_jitable` would translate it again for each caller with other flags, and would turn every such copy
    into machine code that never runs.
    """

    @cache
    def translator() -> Any:
        options = {"pipeline_class": _PartCompiler, "no_cpython_wrapper": True, **flags}
        return numba.njit(**options)(function)._compiler

    @cache
    def translated(arguments: tuple[Any, ...]) -> Any:
        result = translator().compile(arguments, None)
        result.target_context.insert_user_function(function, result.fndesc, [result.library])
        return result.signature

    class Part(templates.AbstractTemplate):
        """Types each call of the function."""

        key = function

        def generic(self, positional: Any, named: Any) -> Any:
            parameters, arguments = translator().fold_argument_types(positional, named)
            return translated(arguments).replace(pysig=parameters)

    templates.infer_global(function, types.Function(Part))


class _PartCompiler(compiler.Compiler):
    """Translates a part of a kernel to LLVM code, and not on to machine code."""

    def compile_extra(self, function: Any) -> Any:
        self.state.flags.no_compile = True
        self.state.library = _PartLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _PartLibrary(codegen.JITCodeLibrary):
    """LLVM code that is only ever linked into kernels, and is optimised there."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
