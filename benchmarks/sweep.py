"""Time every public function against its peers, on simulated and real cohorts.

    python benchmarks/sweep.py                            the real cohorts, 0.1M and 5.3M
    python benchmarks/sweep.py --on 5.3M real pl. rcn     the calls whose names hold a word, on those inputs
    python benchmarks/sweep.py --on untuned               the spatial tools, on inputs of other kinds
    python benchmarks/sweep.py --interface AnnData --no-peers

A call whose result another reads is run for it. Each line of progress goes to stderr, and the table to stdout.
"""

import argparse
import gc
import sys
import tempfile
import time
import traceback

from calls import CALLS, cells, without_entry
from harness import describe, in_new_process, once, print_header, print_row, render
from inputs import INPUTS, REAL, SIZES, UNTUNED, Tables
from numba.core.event import install_recorder

import nichelink as nl

GROUPS = {"real": list(REAL), "untuned": list(UNTUNED)}
INTERFACES = ["AnnData", "SpatialData"]
SPATIAL_TOOLS = [
    *("pp.tile", "pp.annotate", "tl.compartments", "tl.structures", "tl.rcn", "tl.ripley", "tl.colocalization"),
    *("tl.sample_cells", "tl.neighborhoods", "tl.region_features", "tl.region_features, infiltration"),
]
# What a SpatialData adds is the look-up of its cells, so by default only the tools that take those are timed on one.
ON_CELLS = [name for name, call in CALLS.items() if call.arguments[0] is cells and name[:2] in ("pp", "tl")]
ON_CELLS.remove("tl.study")  # It only calls the others.
_REPEATED_BELOW_SECONDS = 0.5


def with_earlier(names):
    """Return the calls and all that they rest on, in their order."""
    wanted = set(names)
    for name in reversed(CALLS):
        if name in wanted:
            wanted.update(CALLS[name].after)
    return [name for name in CALLS if name in wanted]


def time_call(name, tables, is_first):
    """Return a call's seconds and peak GiB. The first in a process is not counted, nor is one that compiles."""
    call = CALLS[name]
    space, _, function = name.partition(",")[0].partition(".")
    arguments = [each(tables) if callable(each) else each for each in call.arguments]
    options = {key: each(tables) if callable(each) else each for key, each in call.options.items()}

    def run():
        returned = getattr(getattr(nl, space), function)(*arguments, **options)
        if space == "pl":
            render(returned)
        if call.makes:
            setattr(tables, call.makes, returned)

    with install_recorder("numba:compile") as compilations:
        measured = once(run)
    # A peer gets a second try too.
    if is_first or compilations.buffer or (call.peer and measured[0] < _REPEATED_BELOW_SECONDS):
        measured = min(measured, once(run))
    if call.makes:
        setattr(tables, call.makes, tables.wrap(getattr(tables, call.makes)))
    return measured


def measure(columns, with_peers):
    """Return our measurements and the peers' seconds, by column and call, and the calls that failed."""
    ours, theirs, failed, warm = {}, {}, [], set()
    for (source, interface), names in columns.items():
        with tempfile.TemporaryDirectory() as folder:
            tables = Tables(source, interface, folder)
            for name in with_earlier(names):
                call, start = CALLS[name], time.perf_counter()
                if not call.needs <= tables.traits or (interface != "AnnData" and name.startswith("io.read")):
                    continue
                try:
                    measured = time_call(name, tables, is_first=name not in warm)
                    if name in names and call.peer and with_peers and interface == "AnnData":
                        theirs[source, name] = call.peer(tables)
                except Exception:  # noqa: BLE001  The other calls are still worth their time.
                    traceback.print_exc()
                    failed.append(f"{name} on {source} as {interface}")
                    continue
                warm.add(name)
                # Otherwise some call pays a fifth of a second for a collection of everything that was ever loaded.
                gc.collect()
                gc.freeze()
                if name in names:
                    ours[source, interface, name] = measured
                spent, cell = time.perf_counter() - start, describe(*measured, theirs.get((source, name)))
                print(f"{source} | {interface} | {name} | {cell} | {spent:.1f} s in all", file=sys.stderr, flush=True)
        del tables
        gc.unfreeze()
        gc.collect()
    return ours, theirs, failed


def print_table(columns, ours, theirs):
    titles = (source if interface == "AnnData" else f"{source}, {interface}" for source, interface in columns)
    print_header("call", "peer", *titles)
    for name in CALLS:
        found = [(ours.get((*column, name)), theirs.get((column[0], name))) for column in columns]
        if any(measured for measured, _ in found):
            function, comma, variant = name.partition(",")
            peers = {peer for _, times in found for peer in times or ()}
            entries = (describe(*measured, times) if measured else "" for measured, times in found)
            print_row(f"`{function}`{comma}{variant}", "; ".join(sorted(peers)), *entries)


def choose(options):
    """Return the calls for each input and interface."""
    words = [each for each in options.on + options.words if each not in INPUTS and each not in GROUPS]
    sources = [name for each in options.on for name in GROUPS.get(each, [each]) if name in INPUTS]
    names = [name for name in CALLS if any(word in name for word in words)]
    if unknown := [word for word in words if not any(word in name for name in names)]:
        sys.exit(f"No call or input is named {', '.join(unknown)}. The inputs are {', '.join([*GROUPS, *INPUTS])}.")
    columns = {}
    for source in sources:
        for interface in options.interface or INTERFACES[: 2 if source in SIZES else 1]:
            usual = SPATIAL_TOOLS if source in UNTUNED else list(CALLS) if interface == "AnnData" else ON_CELLS
            columns[source, interface] = names or usual
    return columns


def main(arguments):
    if missing := without_entry():
        sys.exit(f"benchmarks/calls.py has no entry for {', '.join(missing)}.")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help="parts of the calls' names")
    parser.add_argument("--on", nargs="+", default=["0.1M", "real", "5.3M"], help=", ".join([*GROUPS, *INPUTS]))
    parser.add_argument("--interface", nargs=1, choices=INTERFACES, help="by default, both for the simulated sizes")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args(arguments)
    columns = choose(options)
    ours, theirs, failed = in_new_process(measure, columns, not options.no_peers)
    print_table(columns, ours, theirs)
    if failed:
        sys.exit(f"These failed: {'; '.join(failed)}.")


if __name__ == "__main__":
    main(sys.argv[1:])
