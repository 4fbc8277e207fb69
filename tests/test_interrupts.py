"""Ctrl-C reaches the threads. `benchmarks/interrupts.py` measures how soon."""

import signal
import sys
import threading
import time
from contextlib import suppress
from functools import partial

import numba
import numpy as np
import pytest
from helpers import assert_same
from sklearn.dummy import DummyClassifier

import nichelink as nl
from nichelink._results import writing
from nichelink._spatial.outlines import find_outline
from nichelink._utils.parallel import run, streamed
from nichelink._utils.threads import awaited, started_aside

pytestmark = pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="Signals can't be sent to a thread.")


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr(nl.settings, "n_threads", 2)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


class LongWork:
    """Presses Ctrl-C once both threads are in it."""

    def __init__(self):
        self.both = threading.Barrier(2, self.press)
        self.started, self.finished = [], []

    def press(self):
        time.sleep(0.01)  # Lets the main thread hand out the other tasks.
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def __call__(self, task):
        self.started.append(task)
        self.both.wait(30)
        for _ in range(10_000):
            time.sleep(0.001)
        self.finished.append(task)


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("nichelink")]


def test_running_tasks_are_cut_short_and_no_others_start():
    work = LongWork()
    with pytest.raises(KeyboardInterrupt):
        run(work, range(6), "")
    assert (sorted(work.started), work.finished, our_threads()) == ([0, 1], [], [])
    assert run(abs, range(-3, 0), "") == [3, 2, 1]


def test_a_stream_is_cut_short_and_makes_no_more_tasks():
    work, tasks = LongWork(), iter(range(100))
    with pytest.raises(KeyboardInterrupt):
        list(streamed(work, tasks))
    assert (sorted(work.started), work.finished, our_threads()) == ([0, 1], [], [])
    assert next(tasks) == 3


@pytest.mark.parametrize(("texts", "error"), [(["1", "2", "x"], ValueError), (["1", "2"], OSError)])
def test_a_stream_gives_results_and_errors_in_order(texts, error):
    def read():
        yield from texts
        raise OSError

    results = streamed(int, read())
    assert [next(results), next(results)] == [1, 2]
    with pytest.raises(error):
        next(results)
    assert not our_threads()


def test_an_interrupt_that_a_finaliser_drops_in_the_main_thread_is_repeated():
    class Garbage:
        def __del__(self):
            raise KeyboardInterrupt

    def work(task):
        Garbage()
        for _ in range(10_000):
            time.sleep(0.001)

    hook = sys.unraisablehook
    with pytest.raises(KeyboardInterrupt):
        run(work, [0], "")
    assert sys.unraisablehook is hook


def test_an_interrupt_that_a_task_drops_is_repeated():
    work = LongWork()

    def task(number):
        with suppress(KeyboardInterrupt):
            work(number)
        for _ in range(10_000):
            time.sleep(0.001)
        work.finished.append(number)

    with pytest.raises(KeyboardInterrupt):
        run(task, range(2), "")
    assert (work.finished, our_threads()) == ([], [])


def test_tasks_that_wait_for_a_call_which_nothing_can_stop_are_let_go():
    may_end, work = threading.Event(), LongWork()
    compiling = started_aside(partial(may_end.wait, 30))

    def task(_):
        work.both.wait(30)
        awaited(compiling)

    with pytest.raises(KeyboardInterrupt):
        run(task, range(2), "")
    assert not compiling.done()
    may_end.set()
    assert awaited(compiling)
    for thread in our_threads():
        thread.join()


def test_an_error_lets_the_running_tasks_finish():
    both, finished = threading.Barrier(2), []

    def task(number):
        both.wait(30)
        time.sleep(0.05 * number)
        finished.append(1 / number)

    with pytest.raises(ZeroDivisionError):
        run(task, range(2), "")
    assert (finished, our_threads()) == ([1], [])


def test_a_fit_of_the_users_own_model_is_cut_short_and_the_table_stays_as_it_was():
    rois, work = nl.datasets.simulate_geomx(n_patients=12, n_rois=4), LongWork()

    class Slow(DummyClassifier):
        def fit(self, X, y):
            work(len(X))

    before = rois.copy()
    with pytest.raises(KeyboardInterrupt):
        nl.tl.predict(rois, "metastasis", model=Slow())
    assert (len(work.started), work.finished, our_threads()) == (2, [], [])
    assert_same(rois, before)
    nl.tl.predict(rois, "metastasis", n_repeats=1, n_bootstraps=0)
    assert "predict" in rois.uns


def test_a_result_that_is_being_written_is_written_whole(monkeypatch):
    rois, move = nl.datasets.simulate_geomx(n_patients=12, n_rois=4), writing._move
    nl.tl.compare(rois, "metastasis")
    before = rois.copy()

    def move_and_press(*arguments):
        move(*arguments)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(writing, "_move", move_and_press)
    with pytest.raises(KeyboardInterrupt):
        nl.tl.compare(rois, "metastasis")
    assert_same(rois, before)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="It is about compiled code.")
def test_an_interrupt_while_a_kernel_hands_back_arrays_is_an_interrupt():
    xy = np.random.default_rng(0).uniform(0, 3000, (40_000, 2))
    find_outline(xy)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)

    def outline_until_interrupted():
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
        while True:
            find_outline(xy)

    try:
        for _ in range(10):
            with pytest.raises(KeyboardInterrupt):
                outline_until_interrupted()
    finally:
        signal.signal(signal.SIGVTALRM, before)
