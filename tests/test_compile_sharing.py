"""Processes that compile side by side, through one cache."""

import subprocess
import sys
import threading
from collections import deque
from pathlib import Path

import first_kernels as listing
import locket
import numba
import pytest

import nichelink as nl
from nichelink._utils import compile_sharing, first_kernels

TOYS = """
from nichelink._utils.kernels import kernel

@kernel()
def double(x):
    return 2 * x

@kernel()
def triple(x):
    return 3 * x
"""
LIST = """[
{"name": "toys.renamed", "is_urgent": true, "arguments": []},
{"name": "toys.triple", "is_urgent": true, "arguments": ["int64"]},
{"name": "toys.double", "is_urgent": false, "arguments": ["float64"]}
]"""


def test_the_list_has_the_signatures_of_real_calls():
    listed = first_kernels.first_kernels()
    called = listing.from_real_calls()
    assert sorted(map(repr, listed)) == sorted(map(repr, called)), "Run `python tests/first_kernels.py`."
    for each in listed:
        assert each.signature() in each.kernel().for_python.signatures


@pytest.fixture
def toys(tmp_path, monkeypatch):
    """Give a function that imports two listed kernels afresh, as a new process would."""
    (tmp_path / "toys.py").write_text(TOYS)
    (file := tmp_path / "list.json").write_text(LIST)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(nl.settings, "n_threads", 1)
    monkeypatch.setattr(first_kernels, "FILE", file)
    monkeypatch.setattr(compile_sharing, "first_kernels", first_kernels.first_kernels.__wrapped__)
    monkeypatch.setattr(compile_sharing, "_spare_work", deque())
    point_at_list = f"from nichelink._utils import first_kernels as f; f.FILE = f.Path({str(file)!r}); "
    monkeypatch.setattr(compile_sharing, "_HELPER_CODE", point_at_list + compile_sharing._HELPER_CODE)
    compile_sharing._start_helpers.cache_clear()

    def imported():
        sys.modules.pop("toys", None)
        return __import__("toys")

    yield imported
    sys.modules.pop("toys", None)
    compile_sharing._start_helpers.cache_clear()


def was_loaded(kernel):
    return kernel.for_python.stats.cache_hits.total() == 1


def lock_of(kernel):
    return locket.lock_file(str(Path(kernel.for_python.stats.cache_path, f"toys.{kernel.__name__}.lock")))


def test_a_helper_fills_the_cache_in_silence_and_takes_no_code_from_the_current_folder(
    toys, tmp_path, monkeypatch, capfd
):
    (downloads := tmp_path / "downloads").mkdir()
    for name in ("numba", "sitecustomize"):
        (downloads / f"{name}.py").write_text("open('was imported', 'w')")
    monkeypatch.chdir(downloads)
    monkeypatch.setattr(sys, "path", ["", str(downloads), *sys.path])
    monkeypatch.setenv("PYTHONPATH", ".")
    monkeypatch.setattr(nl.settings, "n_threads", 2)
    monkeypatch.setattr(nl.settings, "progress", False)

    assert toys().double(2) == 4
    (helper,) = compile_sharing._start_helpers()
    assert helper.wait() == 0
    later = toys()
    assert (later.triple(2), was_loaded(later.triple)) == (6, True)
    # Each process saved another signature of this kernel.
    assert (later.double(2), later.double(0.25)) == (4, 0.5)
    assert not (downloads / "was imported").exists()
    assert capfd.readouterr() == ("", "")


def test_a_helper_without_its_parent_stops(toys, tmp_path):
    code = f"import sys; sys.path.append({str(tmp_path)!r}); " + compile_sharing._HELPER_CODE.format(parent=-1)
    subprocess.run([sys.executable, "-c", code], check=True)
    assert bool(list(tmp_path.rglob("*.nbc"))) == (sys.platform == "win32")


@pytest.mark.parametrize(
    ("n_threads", "parent", "n_helpers"), [(1, None, 0), (2, None, 1), (64, None, 3), (64, "a worker's", 0)]
)
def test_helpers_keep_to_the_threads_allowed(toys, monkeypatch, n_threads, parent, n_helpers):
    started = []
    monkeypatch.setattr(nl.settings, "n_threads", n_threads)
    monkeypatch.setattr(compile_sharing, "parent_process", lambda: parent)
    monkeypatch.setattr(compile_sharing, "_start_helper", lambda: started.append(1))
    kernels = toys()
    compile_sharing.get_help(test_helpers_keep_to_the_threads_allowed)  # It is not on the list.
    assert not started
    assert (kernels.double(1), kernels.triple(1), len(started)) == (2, 3, n_helpers)


def test_a_kernel_compiles_when_no_process_can_be_started(toys, tmp_path, monkeypatch):
    monkeypatch.setattr(nl.settings, "n_threads", 2)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "removed"))
    assert toys().double(2) == 4


def test_a_process_that_waits_takes_other_work_and_then_loads(toys, monkeypatch):
    toys().double(2)
    kernels = toys()
    compile_sharing._spare_work.extend(compile_sharing.first_kernels()[:2])
    (lock := lock_of(kernels.double)).acquire()
    monkeypatch.setattr(compile_sharing.time, "sleep", lambda seconds: lock.release())
    assert (kernels.double(2), was_loaded(kernels.double)) == (4, True)
    assert kernels.triple.for_python.signatures == [(numba.int64,)]


def test_a_process_that_hangs_costs_only_time(toys, tmp_path, monkeypatch):
    monkeypatch.setattr(compile_sharing, "_SECONDS_BEFORE_GIVING_UP", 0.05)
    kernels = toys()
    with lock_of(kernels.double):
        assert kernels.double(2) == 4
    assert not list(tmp_path.rglob("*.nb?"))


def test_a_process_that_dies_frees_its_kernel(toys):
    kernels = toys()
    file = Path(kernels.double.for_python.stats.cache_path, "toys.double.lock")
    code = "import locket, sys; (lock := locket.lock_file(sys.argv[1])).acquire(); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code, file], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        threading.Timer(0.1, holder.kill).start()
        assert kernels.double(2) == 4
    assert list(file.parent.glob("*.nbc"))


def test_ctrl_c_ends_the_wait(toys, monkeypatch):
    def interrupted(seconds):
        raise KeyboardInterrupt

    kernels = toys()
    with lock_of(kernels.double), monkeypatch.context() as patch:
        patch.setattr(compile_sharing.time, "sleep", interrupted)
        with pytest.raises(KeyboardInterrupt):
            kernels.double(2)
    assert kernels.double(2) == 4


def test_a_kernel_is_cached_where_there_are_no_locks(toys, tmp_path):
    kernels = toys()
    Path(kernels.double.for_python.stats.cache_path, "toys.double.lock").mkdir()
    assert kernels.double(2) == 4
    assert list(tmp_path.rglob("*.nbc"))


def test_a_process_that_stops_as_it_saves_revives_no_old_code(toys, tmp_path, monkeypatch):
    def stopped(*arguments):
        raise KeyboardInterrupt

    assert toys().double(2) == 4
    (tmp_path / "toys.py").write_text(TOYS.replace("2 * x", "200 * x"))
    with monkeypatch.context() as patch:
        patch.setattr(numba.core.caching.IndexDataCacheFile, "_save_data", stopped)
        with pytest.raises(KeyboardInterrupt):
            toys().double(2)
    assert toys().double(2) == 400
