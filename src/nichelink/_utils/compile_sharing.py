"""Processes share the work of compiling, through numba's cache on disk.

numba compiles on one core. So a process that finds a kernel of the standard tools missing starts helpers, which go down
the list in `first_kernels.json`. Whoever loads or compiles a kernel holds its lock. Others who need it take the next
one on the list in the meantime. A lock ends with its process, so a helper that dies costs only time.
"""

import atexit
import faulthandler
import gc
import os
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import ExitStack, suppress
from functools import cache
from multiprocessing import parent_process
from pathlib import Path
from typing import Any

import locket
import numba

from nichelink._utils.first_kernels import FirstKernel, first_kernels, name_of
from nichelink._utils.settings import settings

_MOST_HELPERS = 3
"""By then the longest kernel sets the time, and more would only take memory."""
_HELPER_CODE = "from nichelink._utils.compile_sharing import be_helper; be_helper({parent})"
_SECONDS_A_HELPER_MAY_LIVE = 300

_SECONDS_BETWEEN_LOOKS = 0.02
_SECONDS_BEFORE_NOTE = 1
_SECONDS_BEFORE_GIVING_UP = 60

_one_thread = threading.RLock()
"""numba serves one thread at a time. Those in its queue must not keep kernels from other processes."""

_spare_work: deque[FirstKernel] = deque()
"""What this process may compile while it waits. It has none unless it has started helpers."""

_is_helper = False


def compile_in_turn(compiled: Any, signature: Any) -> Any:
    """Load or compile one signature of a cached kernel, once no other process is doing so."""
    idle = 0.0
    while idle < _SECONDS_BEFORE_GIVING_UP:
        with suppress(locket.LockError):
            return _compile_if_free(compiled, signature)
        if idle > _SECONDS_BEFORE_NOTE:
            announce()
        if not _do_spare_work():
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            idle += _SECONDS_BETWEEN_LOOKS
    # The other process seems to hang. Should it wake, two writers could each give their own signature the same file.
    compiled._cache.disable()
    return type(compiled).compile(compiled, signature)


def _compile_if_free(compiled: Any, signature: Any) -> Any:
    """Raise `LockError` if another process has the kernel."""
    file = Path(compiled.stats.cache_path, f"{name_of(compiled.py_func)}.lock")
    with _one_thread, ExitStack() as held:
        try:
            held.enter_context(locket.lock_file(str(file), timeout=0, retry_period=0))
        except OSError:  # Some file systems have no locks. Helpers would only get in the way there.
            if _is_helper:
                raise
        return type(compiled).compile(compiled, signature)


def _do_spare_work() -> bool:
    """Take the next kernel on the list, and tell whether there was one."""
    try:
        listed = _spare_work.popleft()
    except IndexError:
        return False
    # Another process may have it. Any other fault shows when a tool calls this kernel.
    with suppress(Exception):
        _compile_if_free(listed.kernel().for_python, listed.signature())
    return True


def get_help(function: Any) -> None:
    """Start the helpers, if the kernel that is about to be compiled is on the list."""
    if not _is_helper and any(listed.name == name_of(function) for listed in first_kernels()):
        _start_helpers()


@cache
def announce() -> None:
    """Tell the user, once."""
    if settings.progress and parent_process() is None:
        print("nichelink is compiling for this computer, so a tool's first use takes some seconds.", file=sys.stderr)


@cache
def _start_helpers() -> list[subprocess.Popen[bytes]]:
    helpers = []
    with suppress(OSError):  # The system may allow no more processes.
        for _ in range(_n_helpers()):
            helpers.append(_start_helper())
    if helpers:
        _spare_work.extend(listed for listed in first_kernels() if listed.is_urgent)
    return helpers


def _n_helpers() -> int:
    from nichelink._utils.parallel import in_dask_task  # A helper starts sooner without it.

    is_python = sys.executable and not hasattr(sys, "frozen")  # A bundled app would start itself again.
    if parent_process() is not None or in_dask_task() or not is_python:
        return 0
    return min((settings.n_threads or numba.config.NUMBA_NUM_THREADS) - 1, _MOST_HELPERS)


def _start_helper() -> subprocess.Popen[bytes]:
    # It finds the packages that this process found, but takes nothing from the current folder.
    folders = [folder for folder in map(os.path.abspath, sys.path) if folder != os.getcwd()]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(folders),
        "NUMBA_CACHE_DIR": str(numba.config.CACHE_DIR),
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [sys.executable, "-P", "-c", _HELPER_CODE.format(parent=os.getpid())]
    nowhere = subprocess.DEVNULL
    helper = subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, env=environment)
    threading.Thread(target=helper.wait, daemon=True).start()  # It leaves no zombie.
    atexit.register(helper.wait)
    atexit.register(helper.kill)  # The last to be registered runs first.
    return helper


def be_helper(parent: int) -> None:
    """Compile each listed kernel that no other process has, for as long as the `parent` lives."""
    global _is_helper
    _is_helper = True
    faulthandler.dump_traceback_later(_SECONDS_A_HELPER_MAY_LIVE, exit=True)
    gc.disable()
    _spare_work.extend(first_kernels())
    # Windows gives an orphan no new parent, so there it finishes the list.
    while (os.getppid() == parent or sys.platform == "win32") and _do_spare_work():
        pass
    os._exit(0)  # Tidying up would take a core for half a second.
