"""Write the list of kernels that helpers compile ahead. Run this when the standard tools' kernels change."""

import inspect
import json
from unittest.mock import patch

import numba
import numpy as np

import nichelink as nl
from nichelink._utils.first_kernels import FILE, FirstKernel, describe, name_of
from nichelink._utils.kernels import Kernel


def kernels_called(work):
    """Return each kernel that Python calls during the work, with the types of its arguments."""
    calls, call = set(), Kernel.__call__

    def noted(kernel, *arguments):
        calls.add((kernel, tuple(map(numba.typeof, arguments))))
        return call(kernel, *arguments)

    with patch.object(Kernel, "__call__", noted):
        work()
    return calls


def reach(kernel):
    return {kernel}.union(*map(reach, kernel.callees()))


def n_lines(kernel):
    """Stand in for the time that it takes to compile."""
    return sum(len(inspect.getsourcelines(each.py_func)[0]) for each in reach(kernel))


def from_real_calls():
    # Like a real cohort, it is searched in several batches, and its tissue has holes.
    cells = nl.datasets.simulate_cohort(n_patients=6, n_cells=2000)
    xy = cells.obsm["spatial"]
    cells = cells[np.hypot(*(xy - xy.mean(axis=0)).T) > xy.std() / 2].copy()

    def first_tools():
        nl.tl.neighborhoods(cells, "phenotype", radii=[30])
        nl.tl.region_features(cells, "phenotype")

    def study():
        nl.tl.study(nl.datasets.simulate_cohort(n_patients=12, n_cells=300), "phenotype", "response", verbose=False)

    urgent = kernels_called(first_tools)
    listed = [
        FirstKernel(name_of(kernel), (kernel, types) in urgent, list(map(describe, types)))
        for kernel, types in urgent | kernels_called(study)
    ]
    return sorted(listed, key=lambda each: (not each.is_urgent, -n_lines(each.kernel()), repr(each)))


if __name__ == "__main__":
    lines = ",\n".join(json.dumps(each._asdict()) for each in from_real_calls())
    FILE.write_text(f"[\n{lines}\n]\n", encoding="utf-8")
