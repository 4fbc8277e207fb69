"""The spatial tools on inputs that differ from those of the goals."""

from functools import partial

import estimates
from harness import describe, in_new_process, once, print_header, print_row, seconds
from workloads import cells_in_3d, clumped_cells, real_cohort, uniform_cells

import nichelink as nl

INPUTS = {
    "colorectal CODEX (Schürch et al. 2020)": partial(real_cohort, "crc_codex", 0.37744),
    "breast MIBI (Keren et al. 2018)": partial(real_cohort, "tnbc_mibi", 0.390625),
    "2,000 images of 60 cells": partial(uniform_cells, 2_000, 60, 4),
    "one slide of 5 million cells": partial(uniform_cells, 1, 5_000_000, 16),
    "200 labels": partial(uniform_cells, 3, 12_800, 200),
    "heavy clumps": clumped_cells,
    "3D, 200,000 cells": cells_in_3d,
}
RIPLEY_RADII = range(1, 51)
TOOLS = {
    "neighborhoods": {"radii": [30, 200]},
    "ripley": {"radii": RIPLEY_RADII},
    "colocalization": {},
    "rcn": {},
    "compartments": {},
    "region_features": {},
    "sample_cells": {"radii": [30], "n_per_image": 100},
}


def measure(name):
    if (cells := INPUTS[name]()) is None:
        return
    tumor, measured = cells.obs["label"].mode()[0], {}
    for tool, options in TOOLS.items():
        if tool != "ripley" or cells.obsm["spatial"].shape[1] == 2:
            call = partial(getattr(nl.tl, tool), cells, "label", *[tumor] * (tool == "compartments"), **options)
            call()
            measured[tool] = seconds(call), once(call)[1]
    others = estimates.of_cells(cells, "label", tumor, RIPLEY_RADII)
    print_row(
        name, *(describe(*measured[tool], others.get(f"tl.{tool}")) if tool in measured else "" for tool in TOOLS)
    )


def main():
    print_header("input", *(f"`{tool}`" for tool in TOOLS))
    for name in INPUTS:
        in_new_process(measure, name)
