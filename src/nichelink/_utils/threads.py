"""Threads that stop on Ctrl-C.

Python raises KeyboardInterrupt in the main thread only. Other threads would finish their tasks, of which one can be a
whole cross-validation, or a fit of the user's own estimator. So the interrupt is passed on to them.
"""

import _thread
import ctypes
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_BETWEEN_INTERRUPTS = 0.5
_SECONDS_BEFORE_REPEAT = 0.01


class _BusyThreads:
    """The threads that are inside a task, which is the only place where they can be interrupted safely."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads: set[threading.Thread] = set()
        self._is_interrupted = False

    def call(self, function: Callable[[Task], Result], task: Task) -> Result:
        """Run a task in this thread."""
        with self._lock:
            if self._is_interrupted:
                raise CancelledError
            self._threads.add(threading.current_thread())
        try:
            return function(task)
        finally:
            with self._lock:
                self._threads.discard(threading.current_thread())

    def interrupt(self) -> list[threading.Thread]:
        """Make each raise KeyboardInterrupt at its next line of Python, start no more, and return those threads."""
        with self._lock:
            self._is_interrupted = True
            threads = [thread for thread in self._threads if thread.is_alive()]
            for thread in threads:
                ident = ctypes.c_ulong(thread.ident or 0)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(KeyboardInterrupt))
        return threads


@contextmanager
def mapped_on_threads(
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    n_threads: int,
    initializer: Callable[[], object],
    *,
    n_ahead: int,
) -> Iterator[Iterator[Result]]:
    """Give the tasks' results in order. However the block ends, no thread outlives it.

    Tasks are taken only `n_ahead` beyond the one whose result is due.
    """
    busy = _BusyThreads()
    pool = ThreadPoolExecutor(n_threads, "nichelink", initializer)
    try:
        yield _in_order((pool.submit(busy.call, function, task) for task in tasks), n_ahead)
    except Exception:
        # After an error the other tasks may finish, since an import that is cut short can break its module.
        pool.shutdown(cancel_futures=True)
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        # Python drops an interrupt that arrives while an object is finalised, so it is repeated.
        while threads := busy.interrupt():
            until = time.monotonic() + _SECONDS_BETWEEN_INTERRUPTS
            for thread in threads:
                thread.join(max(until - time.monotonic(), 0))
        pool.shutdown()


def _in_order(futures: Iterator[Future[Result]], n_ahead: int) -> Iterator[Result]:
    waiting: deque[Future[Result]] = deque()
    for future in _with_failure(futures):
        waiting.append(future)
        if len(waiting) > n_ahead:
            yield awaited(waiting.popleft())
    while waiting:
        yield awaited(waiting.popleft())


def _with_failure(futures: Iterator[Future[Result]]) -> Iterator[Future[Result]]:
    """Let an error in making a task wait behind the tasks before it."""
    try:
        yield from futures
    except Exception as error:  # noqa: BLE001  It is raised in its turn.
        failed: Future[Result] = Future()
        failed.set_exception(error)
        yield failed


def started_aside(function: Callable[[], Result]) -> Future[Result]:
    """Start a call on a thread of its own, which ends with it."""
    pool = ThreadPoolExecutor(1, "nichelink")
    future = pool.submit(function)
    pool.shutdown(wait=False)
    return future


def awaited(future: Future[Result]) -> Result:
    """Wait in short spells. An unbroken wait is deaf to an interrupt in all but the main thread, and on Windows."""
    while not future.done():
        wait([future], _SECONDS_BETWEEN_LOOKS)
    return future.result()


@contextmanager
def repeating_dropped_interrupts() -> Iterator[None]:
    """Press Ctrl-C again if Python drops it, as it does within a finaliser or a callback of its collector."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = sys.unraisablehook

    def repeat(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type is not KeyboardInterrupt:
            usual(dropped)
        elif threading.current_thread() is threading.main_thread():  # `mapped_on_threads` sees to the others.
            threading.Timer(_SECONDS_BEFORE_REPEAT, _thread.interrupt_main).start()  # At once, it would land here.

    sys.unraisablehook = repeat
    try:
        yield
    finally:
        sys.unraisablehook = usual


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C until a short block has ended."""
    handler = signal.getsignal(signal.SIGINT)
    # Only the main thread gets signals, and only a handler of Python's can be put back.
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])
