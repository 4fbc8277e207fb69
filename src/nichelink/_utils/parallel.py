"""Run independent tasks side by side, with a progress bar.

Callers cut their work by its size, never by the number of threads, so results don't depend on the machine.
"""

import io
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from contextvars import ContextVar
from functools import cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numba
import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from nichelink._utils.settings import settings
from nichelink._utils.threads import mapped_on_threads, repeating_dropped_interrupts
from nichelink._utils.types import Array

if TYPE_CHECKING:
    import distributed

Client: TypeAlias = "distributed.Client | None"
Task = TypeVar("Task")
Result = TypeVar("Result")

_SECONDS_BEFORE_BAR = 2
_SECONDS_BETWEEN_LOGGED_BARS = 60

_is_worker = ContextVar("is_worker", default=False)
"""Whether this thread runs a task of `run`, whose caller has the threads and the bar."""


def n_threads() -> int:
    """Return how many threads the current work may use."""
    if _is_worker.get() or in_dask_task():
        return 1
    return settings.n_threads or numba.config.NUMBA_NUM_THREADS


def in_dask_task() -> bool:
    """Tell whether a Dask worker runs this code, as when users submit a tool themselves."""
    if "distributed" not in sys.modules:
        return False
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  Its BLAS must be loaded to be found.

    return ThreadpoolController()


def serial_blas() -> AbstractContextManager[object]:
    """Keep BLAS on one thread: its own threads would fight ours, and change the order of sums."""
    return _thread_pools().limit(limits=1, user_api="blas")


def with_progress(steps: Iterable[Result], total: int | None, description: str) -> Iterator[Result]:
    """Show a progress bar once the steps have taken two seconds."""
    in_background = _is_worker.get() or threading.current_thread() is not threading.main_thread()
    if total == 1 or in_background or not settings.progress:
        yield from steps
        return

    # A log keeps every bar that is drawn. A notebook's stream is no terminal either, but nor is it a file.
    is_logged = isinstance(sys.stderr, io.TextIOWrapper) and not sys.stderr.isatty()
    # Passing `disable` would override TQDM_DISABLE.
    with tqdm(desc=description, total=total, delay=_SECONDS_BEFORE_BAR, miniters=1, leave=False) as bar:
        for step in steps:
            yield step
            was_drawn = bar.update()
            if was_drawn and is_logged:
                bar.mininterval = _SECONDS_BETWEEN_LOGGED_BARS


def run(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    description: str,
    client: Client = None,
    *,
    holds_gil: bool = False,
    is_light: bool = False,
) -> list[Result]:
    """Apply `function` to each task, and return the results in order.

    Tasks run on a Dask cluster if there is one, else in processes if they hold the GIL, and else on threads.
    A task `is_light` if it is many short calls of NumPy. Threads would spend longer on passing the GIL than they save.
    """
    if client is not None:
        return _run_on_cluster(function, tasks, description, client)
    if _is_worker.get():
        return [function(task) for task in tasks]
    with serial_blas(), repeating_dropped_interrupts():
        if is_light or len(tasks) <= 1 or n_threads() == 1:
            return list(with_progress(map(function, tasks), len(tasks), description))
        with _started(function, tasks, holds_gil) as results:
            return list(with_progress(results, len(tasks), description))


def _started(
    function: Callable[[Task], Result], tasks: Sequence[Task], holds_gil: bool
) -> AbstractContextManager[Iterator[Result]]:
    """Start the tasks. Leaving the block stops any that are left."""
    if not holds_gil:
        return _on_threads(function, tasks, n_ahead=len(tasks))
    # loky starts fresh processes. A fork would hang in libraries that have used OpenMP.
    jobs = (delayed(_as_worker)(function, task) for task in tasks)
    return closing(Parallel(n_threads(), "loky", return_as="generator")(jobs))


def streamed(function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """Apply `function` on threads while this one makes the next tasks, of which only a few are held at once.

    Results come in order, and so do errors, whether they arise in making a task or in running it.
    """
    if n_threads() == 1:
        yield from map(function, tasks)
        return
    with _on_threads(function, tasks, n_ahead=n_threads()) as results:
        yield from results


def _on_threads(
    function: Callable[[Task], Result], tasks: Iterable[Task], *, n_ahead: int
) -> AbstractContextManager[Iterator[Result]]:
    return mapped_on_threads(function, tasks, n_threads(), partial(_is_worker.set, True), n_ahead=n_ahead)


def _run_on_cluster(
    function: Callable[[Task], Result], tasks: Sequence[Task], description: str, client: "distributed.Client"
) -> list[Result]:
    if not hasattr(client, "scheduler_info"):
        raise TypeError(f"`client` must be a dask.distributed.Client, not a {type(client).__name__}.")
    from distributed import as_completed

    # A task carries its own input, so Dask can run it again elsewhere when its worker is lost.
    futures = [client.submit(partial(_as_worker, function, task), pure=False, retries=1) for task in tasks]
    try:
        finished = with_progress(as_completed(futures, loop=client.loop), len(futures), description)
        results = {future.key: future.result() for future in finished}
        return [results[future.key] for future in futures]
    finally:
        client.cancel(futures)


def _as_worker(function: Callable[[Task], Result], task: Task) -> Result:
    before = _is_worker.set(True)
    try:
        with serial_blas():
            return function(task)
    finally:
        _is_worker.reset(before)


def chunks(n: int, size: float) -> list[slice]:
    """Cut `n` items into runs of `size`."""
    step = max(1, int(size))
    return [slice(start, min(start + step, n)) for start in range(0, n, step)]


def in_parts(function: Callable[[Array], Any], X: Array, n_rows: int) -> Array:
    """Apply a library's function to a few rows at a time, since Ctrl-C waits until its compiled code returns."""
    return np.concatenate([function(X[rows]) for rows in chunks(len(X), n_rows)])


def weighted_chunks(offsets: Array, size: int) -> list[slice]:
    """Cut items, of which item i spans ``offsets[i]:offsets[i + 1]``, into runs that span about `size`."""
    return _cut_at(offsets, np.arange(size, offsets[-1], size))


def tapered_chunks(offsets: Array, size: int) -> list[slice]:
    """Cut as `weighted_chunks` does, but end on shorter runs, so that the threads finish together."""
    last_lengths = size * np.array([0.25, 0.25, 0.5, 0.5])
    ends = offsets[-1] - np.append(last_lengths.cumsum(), np.arange(last_lengths.sum() + size, offsets[-1], size))
    return _cut_at(offsets, ends)


def _cut_at(offsets: Array, places: Array) -> list[slice]:
    cuts = np.searchsorted(offsets, places)
    return [slice(*ends) for ends in pairwise(sorted({0, *cuts.tolist(), len(offsets) - 1}))]
