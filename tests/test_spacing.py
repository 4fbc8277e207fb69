"""Units that are far off, and radii that find no neighbours."""

import anndata as ad
import numpy as np
import pytest
from helpers import SHARED, cell_table, needs_shared, refused
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import nichelink as nl
from nichelink._spatial.spacing import nearest_gaps, probe_rows
from nichelink._utils.groups import group_rows

TOOLS = {
    "neighborhoods": lambda data: nl.tl.neighborhoods(data, "label", radii=30),
    "compartments": lambda data: nl.tl.compartments(data, "label", "a"),
    "ripley": lambda data: nl.tl.ripley(data, "label", radii=range(1, 51)),
    "colocalization": lambda data: nl.tl.colocalization(data, "label"),
    "rcn": lambda data: nl.tl.rcn(data, "label"),
    "sample_cells": lambda data: nl.tl.sample_cells(data, "label", radii=30),
    "near": lambda data: nl.tl.region_features(data, "label", families="near"),
    "radii": lambda data: nl.tl.region_features(data, "label", radii=30),
    "cluster_score": lambda data: nl.tl.region_features(data, "label", families="cluster_score"),
    "tile": lambda data: nl.pp.tile(data, size=100),
    "tile_size": lambda data: nl.tl.region_features(data, "label", families="count", tile_size=100),
}
UNIT_ONLY = {
    "defaults": lambda data: nl.tl.region_features(data, "label"),
    "density": lambda data: nl.tl.region_features(data, "label", families="density"),
    "nearest": lambda data: nl.tl.region_features(data, "label", families="nearest"),
}


def labelled(xy, **options):
    return cell_table(xy, np.random.default_rng(0).choice(["a", "b"], len(xy)), **options)


def grid(gap, side=30):
    return gap * np.indices((side, side), float).reshape(2, -1).T


def tissue(kind="plain", n=1000):
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 400, (n, 2))
    if kind == "clumps":
        return xy / 4 + 20_000 * rng.integers(0, 3, (n, 2))
    if kind == "strays":
        xy[::50] = rng.uniform(-1e9, 1e9, xy[::50].shape)
    if kind == "doubles":
        return np.repeat(xy[: n // 2], 4, axis=0)
    return rng.uniform(0, 120, (n, 3)) if kind == "3D" else xy


@given(st.integers(2, 3000), st.sampled_from([2, 3]), st.integers(0, 99))
def test_gaps_equal_brute_force(n, n_axes, seed):
    rng = np.random.default_rng(seed)
    xy, image = rng.integers(0, 30, (2 * n, n_axes)) * 0.7 + 1e7, rng.permutation(2 * n) % 2
    images, chosen = group_rows(image, 2), np.arange(2)
    rows = probe_rows(images, chosen, 5)
    gaps = nearest_gaps(xy, images, chosen, xy[rows])
    for code in chosen:
        distances = np.ma.masked_equal(cdist(xy[rows[code]], xy[image == code]), 0)
        np.testing.assert_allclose(gaps[code], distances.min(axis=1).filled(np.nan), rtol=1e-6)


@pytest.mark.parametrize("tool", TOOLS | UNIT_ONLY)
@pytest.mark.parametrize(("unit", "cause"), [(1000, "in nm"), (0.001, "in mm")])
def test_every_tool_refuses_a_unit_that_is_far_off(tool, unit, cause):
    cells = labelled(tissue(), microns_per_unit=unit)
    with refused(cells, cause):
        (TOOLS | UNIT_ONLY)[tool](cells)


@pytest.mark.parametrize("kind", ["clumps", "strays", "doubles", "3D"])
def test_the_verdict_holds_for_awkward_tissue(kind):
    TOOLS["neighborhoods"](labelled(tissue(kind)))
    # Clumps that lie far apart can't be told from doubled cells, once they are shrunk.
    for unit in [1000] if kind == "clumps" else [1000, 0.001]:
        with pytest.raises(ValueError, match="unit is probably wrong"):
            TOOLS["neighborhoods"](labelled(tissue(kind), microns_per_unit=unit))


@pytest.mark.parametrize("tool", TOOLS)
def test_every_tool_refuses_a_radius_below_the_spacing_of_spots(tool):
    spots = labelled(grid(200))
    with refused(spots, "about 200 µm apart|further apart"):
        TOOLS[tool](spots)


def test_radii_that_reach_the_next_spot():
    spots = labelled(grid(200))
    nl.tl.neighborhoods(spots, "label", radii=200)
    assert spots.obsm["neighborhoods"].sum(axis=1).median() == 4
    nl.tl.ripley(spots, "label", radii=range(1, 402, 50))
    with refused(spots, "within 30 µm"):
        nl.tl.neighborhoods(spots, "label", radii=[30, 250])
    nl.tl.neighborhoods(labelled(grid(12)), "label", radii=[10, 30])


@pytest.mark.parametrize(("gap", "radii"), [(8, {10, 15, 20, 30, 50}), (12, {15, 20, 30, 50}), (200, set())])
def test_default_radii_that_are_too_small_are_left_out(gap, radii):
    var = nl.tl.region_features(labelled(grid(gap)), "label").var
    assert set(var["radius"].dropna()) == radii
    assert "proportion" in set(var["family"])


def test_small_and_sparse_tables_pass():
    rng = np.random.default_rng(0)
    rare = [rng.uniform(0, 20_000, (600, 2)) for _ in range(50)]
    doubled = np.repeat(tissue(), 2, axis=0) + rng.normal(0, 0.01, (2000, 2))
    for xy in (grid(1e4, 12), grid(1e-3, 12), np.zeros((600, 2)), doubled, *rare):
        nl.tl.neighborhoods(labelled(xy), "label", radii=10)
    rois = labelled(rng.uniform(0, 20_000, (1200, 2)), image=np.arange(1200) // 60)
    nl.tl.neighborhoods(rois, "label", radii=30)
    nl.tl.neighborhoods(labelled(rng.random((2000, 2))), "label", radii=0.05)


@pytest.mark.parametrize("fault", ["spots", "one image in nm"])
def test_the_verdict_is_the_same_however_the_cohort_is_cut(fault, tmp_path):
    parts = [grid(200, 14)] * 3 if fault == "spots" else [tissue(), tissue(), 1000 * tissue()]
    image = np.repeat(["a", "b", "c"], len(parts[0]))
    cells = labelled(np.vstack(parts), image=image)
    messages = set()
    for cut in (None, ["abc"], ["c", "ab"], ["a", "b", "c"]):
        for names in cut or []:
            cells[np.isin(image, list(names))].copy().write_h5ad(tmp_path / f"{names}.h5ad")
        with pytest.raises(ValueError, match="µm apart") as caught:
            TOOLS["colocalization"](cells if cut is None else [tmp_path / f"{names}.h5ad" for names in cut])
        messages.add(str(caught.value))
    assert len(messages) == 1


@needs_shared
def test_real_spots():
    spots = ad.read_h5ad(SHARED / "cohorts" / "her2_spots" / "spots.h5ad")
    nl.pp.setup(spots, library_key="section", patient_key="patient", microns_per_unit=1)
    assert set(nl.tl.region_features(spots, "pathologist").var["family"]) == {"proportion"}
    assert "near" in set(nl.tl.region_features(spots, "pathologist", radii=250).var["family"])
    with pytest.raises(ValueError, match="lie evenly"):
        nl.tl.neighborhoods(spots, "pathologist", radii=100)
