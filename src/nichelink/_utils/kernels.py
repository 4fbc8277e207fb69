"""The decorator of every numba kernel.

Compiled code is cached where numba can write: beside the source, or in the user's own cache folder. Elsewhere, each
process compiles it again. A temporary folder is no substitute, since another user could plant code in it.
"""

import gc
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial, update_wrapper
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zlib import crc32

import numba
import numpy as np

from nichelink import __version__
from nichelink._utils.compile_sharing import announce, compile_in_turn, get_help

_PLAIN_BY_CHOICE = os.environ.get("NICHELINK_PLAIN_KERNELS", "0") not in ("", "0")

PLAIN = _PLAIN_BY_CHOICE or bool(numba.config.DISABLE_JIT)
"""Whether kernels must do without numba's private API, even if it is there."""

TAKES_SHORTCUTS = not PLAIN and numba.version_info.short <= (0, 68)
"""Whether `compiling` is used. It reaches so deep into numba that it waits for a check with each new release."""

if TAKES_SHORTCUTS:
    from nichelink._utils.compiling import OnePassCompiler, load_without_compiler

_COMPILER = {"pipeline_class": OnePassCompiler} if TAKES_SHORTCUTS else {}

_CACHE_FAULTS = (OSError, EOFError, UnpicklingError)
"""What a full disk, a file of another user or a file that was cut short raises."""


def kernel(*, allocates: bool = True, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function on its first call, to run without the GIL.

    A kernel that never `allocates` runs without reference counting. Other options go to `numba.njit`.
    One that Python calls must return no NamedTuple, since numba crashes if Ctrl-C comes as it builds one.
    """
    if not allocates and _can_skip_reference_counts():
        options["_nrt"] = False

    def decorate(function: Callable[..., Any]) -> Any:
        if numba.config.DISABLE_JIT:
            return np.errstate(all="ignore")(function)  # Compiled code gives inf and NaN without a warning.
        return Kernel(function, {"nogil": True, "no_cfunc_wrapper": True, **options})

    return decorate


def _can_skip_reference_counts() -> bool:
    """Tell whether numba has the private option for it."""
    try:
        from numba.core.cpu import CPUTargetOptions
    except ImportError:
        return False
    return not PLAIN and hasattr(CPUTargetOptions, "_nrt")


class Kernel:
    """A function that is compiled in one form for Python to call, and in a lighter one for other kernels."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self.py_func, self.targetoptions = function, options  # numba reads these to inline it.
        source = Path(function.__code__.co_filename)
        self._checksum = crc32(source.read_bytes()) if source.is_file() else 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.for_python(*args, **kwargs)
        except SystemError as error:
            # numba runs Python to hand back an array. Ctrl-C strikes there, and comes out wrapped.
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            if isinstance(cause, KeyboardInterrupt):
                raise cause from None
            raise

    def __reduce__(self) -> str:
        return self.py_func.__qualname__

    @cached_property
    def for_python(self) -> Any:
        """The form that is cached. It holds the code of all that it calls."""
        options = self.targetoptions | _COMPILER
        compiled = numba.njit(self.py_func, **options)
        if not _PLAIN_BY_CHOICE:  # The cache can't tell the two forms apart.
            with suppress(RuntimeError, OSError):  # numba has found no folder that it can write.
                compiled = numba.njit(self.py_func, cache=True, **options)
        if hasattr(compiled, "_cache"):
            compiled._cache = _OptionalCache(compiled._cache, sources=(__version__, sorted(self._checksums())))
            if compiled.stats.cache_path:
                compiled.compile = partial(compile_in_turn, compiled)
        return vars(self).setdefault("for_python", compiled)  # Threads that race here must share one.

    @cached_property
    def _for_kernels(self) -> Any:
        return numba.njit(self.py_func, no_cpython_wrapper=True, **self.targetoptions, **_COMPILER)

    @property
    def _numba_type_(self) -> Any:
        """What numba takes this for, when it meets it in another kernel."""
        return numba.typeof(self._for_kernels)

    def callees(self) -> "list[Kernel]":
        """Return the other kernels that it names."""
        named = map(self.py_func.__globals__.get, self.py_func.__code__.co_names)
        return [each for each in named if isinstance(each, Kernel) and each is not self]

    def _checksums(self) -> set[int]:
        """Return those of its own file, and of the file of each kernel that it reaches."""
        return {self._checksum}.union(*(callee._checksums() for callee in self.callees()))


class _OptionalCache:
    """numba's cache of one kernel, whose faults cost a compilation and no more."""

    def __init__(self, cache: Any, sources: object) -> None:
        self._cache = cache
        # numba watches only the kernel's own file, so an upgrade could leave the old code of its callees in use.
        with suppress(AttributeError):
            cache._cache_file._source_stamp = sources

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def load_overload(self, *args: Any) -> Any:
        try:
            if TAKES_SHORTCUTS and self._cache.cache_path:
                return load_without_compiler(self._cache, *args)
            return self._cache.load_overload(*args)
        except _CACHE_FAULTS:
            return None

    def save_overload(self, *args: Any, **kwargs: Any) -> None:
        try:
            self._remove_old_code()
            self._cache.save_overload(*args, **kwargs)
        except _CACHE_FAULTS:
            with suppress(OSError):  # The index may be what is broken.
                self._cache.flush()

    def _remove_old_code(self) -> None:
        """Clear an earlier version's files. numba saves its index first, which points at them if it stops there."""
        with suppress(AttributeError):
            files = self._cache._cache_file
            if self._cache._enabled and not files._load_index():
                for old in Path(self._cache.cache_path).glob(f"{self._cache._impl.filename_base}.*.nbc"):
                    old.unlink()


class _WhileCompiling(numba.core.event.Listener):
    """Says why the user waits, gets help, and holds off Python's collector, which would take a seventh of that time."""

    _was_collecting = False

    def on_start(self, event: Any) -> None:
        if _is_kernel(event):
            announce()
            if event.data["dispatcher"].stats.cache_path:
                get_help(event.data["dispatcher"].py_func)
            self._was_collecting = gc.isenabled()
            gc.disable()

    def on_end(self, event: Any) -> None:
        if _is_kernel(event) and self._was_collecting:
            # This makes all objects old. Else the collector would at once go through all that numba has made.
            gc.freeze()
            gc.unfreeze()
            gc.enable()


def _is_kernel(event: Any) -> bool:
    return isinstance(getattr(event.data["dispatcher"], "_cache", None), _OptionalCache)


numba.core.event.register("numba:compile", _WhileCompiling())
