"""Places where nichelink must run: read-only containers, full disks, Dask workers, logs, and other builds of numba."""

import ast
import gc
import io
import os
import pickle
import re
import runpy
import subprocess
import sys
import tomllib
from functools import partial
from importlib.metadata import packages_distributions
from pathlib import Path

import numba
import numpy as np
import pytest
import tqdm.std

import nichelink as nl
from nichelink._utils import compile_sharing, parallel

SOURCE = Path(nl.__file__).parent
TESTS = Path(__file__).parent


def python(code, **environment):
    """Run code in a new process, and return what it wrote to stdout and stderr."""
    names = {name: str(value) for name, value in environment.items()}
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | names, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout, done.stderr.decode()


# Kernels without the compiler, or without numba's private API

RESULTS = f"""
import pickle, runpy, sys
pickle.dump(runpy.run_path({str(TESTS / "every_kernel.py")!r})["results"](), sys.stdout.buffer)
"""
WITHOUT_PRIVATE_API = """
import sys, numpy as np, numba.core.cpu, numba.cpython.unsafe.numbers, numba.core.registry
numba.core.registry.cpu_target.target_context.refresh()  # numba itself still needs them.
del numba.cpython.unsafe.numbers.trailing_zeros
del numba.core.cpu.CPUTargetOptions
from nichelink._spatial import counts, pair_lists, pairs

assert "nichelink._spatial.intrinsics" not in sys.modules
assert "_nrt" not in counts._count_strip.targetoptions
assert [pair_lists.trailing_zeros(np.uint64(mask)) for mask in (1, 12, 2**63)] == [0, 2, 63]
hits = np.zeros(32, np.int32)
pairs.prefetch(hits, 0)
assert not counts.add_sure_hits((np.zeros(32, np.float32),) * 2, 0, 0, (1.0, 0.0), hits, 0)
assert not hits.any()
"""


@pytest.fixture(scope="module")
def expected():
    return runpy.run_path(str(TESTS / "every_kernel.py"))["results"]()


def test_a_new_process_gets_the_same_results_from_the_cache(expected):
    """It loads kernels without numba's compiler, so none may need what only that sets up."""
    found = pickle.loads(python(RESULTS)[0])
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, err_msg=name)


def test_without_the_compiler_results_are_the_same(expected):
    """With NICHELINK_PLAIN_KERNELS=1, this checks the compiled plain forms too. They take half a minute to compile."""
    output, _ = python(RESULTS, NUMBA_DISABLE_JIT=1, PYTHONWARNINGS="error::RuntimeWarning")
    found = pickle.loads(output)
    for name, values in expected.items():
        assert np.nansum(np.abs(values)) > 0, name
        tolerance = 1e-4 if name == "mixed" else 1e-9  # Their degrees of freedom come from finite differences.
        np.testing.assert_allclose(found[name], values, rtol=tolerance, atol=1e-9, err_msg=name)


def test_without_the_private_api_the_plain_forms_are_compiled(tmp_path):
    python(WITHOUT_PRIVATE_API, NUMBA_CACHE_DIR=tmp_path)


def test_the_fast_forms_are_the_default():
    from nichelink._spatial import counts, intrinsics

    assert counts.add_sure_hits is intrinsics.add_sure_hits
    assert counts._count_strip.targetoptions["_nrt"] is False


# numba's cache


def load_kernel(folder, result):
    """Define a kernel afresh, as a new process would. Its file changes only if its result does."""
    file = folder / "example.py"
    text = f"from nichelink._utils.kernels import kernel\n@kernel()\ndef answer():\n    return {result}\n"
    if not file.exists() or file.read_text() != text:
        file.write_text(text)
    namespace = {"__name__": "builtins", "np": np}  # numba imports a cached kernel's module.
    exec(compile(text, file, "exec"), namespace)
    return namespace["answer"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return tmp_path


def test_kernels_are_cached_and_a_cut_cache_is_replaced(install):
    assert load_kernel(install, 1)() == 1
    (index,) = install.rglob("*.nbi")
    index.write_bytes(index.read_bytes()[:40])
    for n_hits in (0, 0, 1):  # The index is emptied, then written, then read.
        answer = load_kernel(install, 1)
        assert (answer(), answer.for_python.stats.cache_hits.total()) == (1, n_hits)


@pytest.mark.skipif(sys.platform == "win32", reason="It finds the user's cache without HOME.")
def test_kernels_run_when_no_folder_can_be_written(install, monkeypatch):
    # Not even root can make a folder where a file is.
    (blocked := install / "__pycache__").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(blocked))
    answer = load_kernel(install, 1)
    assert (answer(), answer.for_python.stats.cache_path) == (1, None)


@pytest.mark.parametrize("room", [0, 2000], ids=["for nothing", "for the index alone"])
def test_a_full_disk_neither_fails_a_kernel_nor_revives_its_old_code(install, room):
    resource = pytest.importorskip("resource")
    assert load_kernel(install, 1)() == 1
    upgraded = load_kernel(install, 22)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        result = upgraded()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    later = load_kernel(install, 22)
    assert (result, later(), later.for_python.stats.cache_hits.total()) == (22, 22, 0)


CALLER = "from nichelink._utils.kernels import kernel\n@kernel()\ndef caller():\n    return answer() + 1\n"


def test_a_change_in_another_file_renews_the_kernels_that_call_it(install):
    (file := install / "caller.py").write_text(CALLER)
    for result, n_hits in ((1, 0), (1, 1), (2, 0)):
        namespace = {"__name__": "builtins", "answer": load_kernel(install, result)}
        exec(compile(CALLER, file, "exec"), namespace)
        caller = namespace["caller"]
        assert (caller(), caller.for_python.stats.cache_hits.total()) == (result + 1, n_hits)
        assert namespace["answer"]() == result  # Python can call it too.


@pytest.mark.parametrize("progress", [True, False])
def test_compiling_is_announced_once_and_loading_never(install, monkeypatch, capsys, progress):
    monkeypatch.setattr(nl.settings, "progress", progress)
    monkeypatch.setattr(compile_sharing, "parent_process", lambda: None)
    for results, n_notes in (((1, 2), progress), ((2,), 0)):
        compile_sharing.announce.cache_clear()
        for result in results:
            load_kernel(install, result)()
        output, notes = capsys.readouterr()
        assert (output, notes.count("compiling")) == ("", n_notes)


def test_numba_is_left_as_it_was_even_by_a_kernel_that_fails(install):
    assert load_kernel(install, "np.ones(3, np.int8).max() * min(np.int8(1), np.int8(2), np.int8(3))")() == 1
    with pytest.raises(numba.TypingError):
        load_kernel(install, "unknown")()
    assert gc.isenabled()
    # It shares numba's own functions with the kernel above.
    assert numba.njit(lambda: np.ones(3, np.int8).max() * min(np.int8(3), np.int8(2), np.int8(4)))() == 2


STOOD_IN_FOR = """[
        float(min(np.int8(-1), np.uint8(200))), float(max(np.float32(0.1), 0)), min(np.nan, 1), min(1, np.nan),
        max(np.nan, 1), max(1, np.nan), float(min(3, 2, 1)), np.zeros((2, 3)).sum(), float(np.empty((2, 3)).strides[0]),
        float(np.zeros(3, np.int16).nbytes), float(np.empty(3, dtype=np.bool_).nbytes),
    ]"""


def test_stand_ins_give_what_python_gives(install):
    np.testing.assert_array_equal(load_kernel(install, STOOD_IN_FOR)(), eval(STOOD_IN_FOR))
    with pytest.raises(ValueError, match="negative dimensions"):
        load_kernel(install, "np.zeros(-1)")()


def test_a_later_numba_compiles_and_caches_without_the_shortcuts(tmp_path):
    code = """
import sys, numba, numpy as np
numba.version_info = numba.version_info._replace(short=(99, 0))
from nichelink._utils import groups
assert "nichelink._utils.compiling" not in sys.modules
print(*groups.group_rows(np.array([1, 0, 1]), 2)[0], end="")
"""
    assert python(code, NUMBA_CACHE_DIR=tmp_path)[0] == b"1 0 2"
    assert list(tmp_path.rglob("*.nbc"))


def test_every_kernel_takes_the_one_decorator():
    direct = [
        path.name for path in SOURCE.rglob("*.py") if re.search(r"njit|numba.jit", path.read_text(encoding="utf-8"))
    ]
    assert direct == ["kernels.py"]


# Threads


def test_a_task_starts_no_threads_of_its_own(monkeypatch):
    from distributed import Client

    monkeypatch.setattr(nl.settings, "n_threads", 3)

    def ask(_):
        return parallel.n_threads()

    assert parallel.run(ask, [0, 1], "Asking") == [1, 1]
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(processes=False, protocol="tcp://", **options) as client:
        assert parallel.run(ask, [0, 1], "Asking", client) == [1, 1]
        assert client.submit(ask, 0).result() == 1
        assert parallel.n_threads() == 3


# Progress bars


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "n_bars"),
    [(partial(Terminal, io.BytesIO()), 99), (io.StringIO, 99), (partial(io.TextIOWrapper, io.BytesIO()), 2)],
    ids=["terminal", "notebook", "log"],
)
def test_a_log_gets_one_bar_a_minute(stream, n_bars, monkeypatch):
    seconds = 0
    monkeypatch.setattr(tqdm.std, "time", lambda: seconds)
    monkeypatch.setattr(sys, "stderr", stderr := stream())
    for _ in parallel.with_progress(range(100), 100, "Working"):
        seconds += 1
    stderr.seek(0)
    assert stderr.read().count("Working") == n_bars


def test_tqdm_can_be_turned_off_from_the_environment():
    code = """
from nichelink._utils import parallel
parallel._SECONDS_BEFORE_BAR = 0
print(*parallel.with_progress(range(3), 3, "Working"), end="")
"""
    assert python(code, TQDM_DISABLE=1) == (b"0 1 2", "")


# Dependencies


def test_every_imported_package_is_declared():
    def normal(requirement):
        return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((TESTS.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [each for name in ("bayes", "xgboost", "distributed") for each in project["optional-dependencies"][name]]
    declared = set(map(normal, project["dependencies"] + extras))

    imported = set()
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {each.name.partition(".")[0] for each in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    providers = packages_distributions()
    outside = imported - sys.stdlib_module_names - {"nichelink"}
    assert [name for name in outside if declared.isdisjoint(map(normal, providers.get(name, [name])))] == []
