"""Time a call and its peers, and measure its peak memory. Linux only."""

import io
import multiprocessing
import re
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nichelink as nl

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def in_new_process(function, *arguments):
    """Return a call's result from a process of its own, so that no other call's memory counts."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_quietly, function, *arguments).result()


def _quietly(function, *arguments):
    from joblib.externals.loky import get_reusable_executor

    warnings.simplefilter("ignore")
    nl.settings.progress = False
    try:
        return function(*arguments)
    finally:
        get_reusable_executor().shutdown()  # Idle workers would keep this process from ending.


def seconds(call, budget=3.0, at_least=1):
    """The fastest of up to seven calls, which stop once they have used the budget."""
    times = []
    while len(times) < at_least or (len(times) < 7 and sum(times) < budget):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def once(call):
    """The seconds of one call, and the process's largest resident size in GiB during it, its input included."""
    Path("/proc/self/clear_refs").write_text("5")
    start = time.perf_counter()
    call()
    return time.perf_counter() - start, int(
        re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]
    ) / 2**20


def render(drawn):
    """Save a plot's figure, which is when matplotlib does most of its work."""
    import matplotlib.pyplot as plt

    drawn.figure.savefig(io.BytesIO(), format="png")
    plt.close("all")


def fold(ratio):
    return f"{ratio:,.{int(ratio < 10)}f}×"


def describe(time, memory, peers=None):
    """A table's cell: seconds, peak GiB, and the fastest peer's time over ours."""
    return f"{time:.{3 if time < 0.1 else 2 if time < 1 else 1}f} ({memory:.1f})" + (
        f" **{fold(min(peers.values()) / time)}**" if peers else ""
    )


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def report(job, call, goal="", **peers):
    """Print a table row. Each peer is a function that returns its own time for the same job."""
    first, memory = once(call)  # This also warms the kernels. It stands as the time only if it is long.
    ours = seconds(call) if first < 15 else first
    times = {name: peer() for name, peer in peers.items()}
    times = {name: value for name, value in times.items() if value is not None}
    versus = "; ".join(
        f"{name} {times[name]:.3g} s (**{fold(times[name] / ours)}**)" for name in sorted(times, key=times.get)
    )
    print_row(job, f"{ours:.3g}", f"{memory:.2f}", versus, goal)
