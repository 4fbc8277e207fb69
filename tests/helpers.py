"""Small tables, and slow, plain references."""

from contextlib import contextmanager
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import nichelink as nl

SHARED = Path(__file__).parents[2] / "shared" / "data"
REFERENCES = Path(__file__).parent / "references"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data sets are not beside the checkout")


def cell_table(xy, labels="a", image="i", patient="p", microns_per_unit=1, **obs):
    obs = pd.DataFrame({"label": labels, "image": image, "patient": patient, **obs}, index=range(len(xy)))
    adata = ad.AnnData(obs=obs.rename(index=str), obsm={"spatial": np.asarray(xy)})
    nl.pp.setup(adata, library_key="image", patient_key="patient", microns_per_unit=microns_per_unit)
    return adata


def row_table(X, patient, batch_key=None, **obs):
    obs = pd.DataFrame({"patient": patient, **obs}).rename(index=str)
    adata = ad.AnnData(X, obs=obs, var=pd.DataFrame(index=[f"f{i}" for i in range(X.shape[1])]))
    nl.pp.setup(adata, library_key=None, patient_key="patient", batch_key=batch_key)
    return adata


def patient_rows(sizes, n_features, rng, offset_sd=1.0):
    """Noise in which each patient has an offset."""
    patient = np.repeat(np.arange(len(sizes)), sizes)
    offsets = offset_sd * rng.normal(size=(len(sizes), n_features))
    return rng.normal(size=(len(patient), n_features)) + offsets[patient], patient


def adjacency(xy, image, radius):
    xy, image = np.asarray(xy, float), np.asarray(image)
    near = (((xy[:, None] - xy[None]) ** 2).sum(axis=2) <= radius * radius) & (image[:, None] == image[None])
    np.fill_diagonal(near, False)
    return near


def holed_tissue(n, side, rng):
    xy = rng.random((2 * n, 2)) * side
    return xy[np.sin(xy[:, 0] / 45) * np.sin(xy[:, 1] / 60) < 0.3][:n]


def real_cohort(name):
    folder = SHARED / "cohorts" / name
    cells = pd.read_parquet(folder / "cells.parquet")
    samples = pd.read_csv(folder / "samples.csv", dtype={"image_id": str, "patient_id": str}).set_index("image_id")
    wanted = samples.columns.intersection(["Group", "OS", "OS_Censor", "architecture"])
    obs = cells[["image_id", "patient_id", "phenotype"]].join(samples[wanted], on="image_id").rename(index=str)
    adata = ad.AnnData(obs=obs, obsm={"spatial": cells[["x", "y"]].to_numpy()})
    scale = {"crc_codex": 0.37744, "tnbc_mibi": 0.390625}[name]
    nl.pp.setup(adata, library_key="image_id", patient_key="patient_id", microns_per_unit=scale)
    return adata


def assert_same(a, b):
    if isinstance(a, ad.AnnData):
        for slot in ("X", "obs", "var", "obsm", "layers", "uns"):
            assert_same(getattr(a, slot), getattr(b, slot))
    elif isinstance(a, pd.DataFrame):
        assert list(a.columns) == list(b.columns)
        assert list(a.index.astype(str)) == list(b.index.astype(str))
        for name in a:
            if isinstance(a[name].dtype, pd.CategoricalDtype) and isinstance(b[name].dtype, pd.CategoricalDtype):
                # Their order picks the reference class.
                assert list(a[name].cat.categories) == list(b[name].cat.categories), name
                assert a[name].cat.ordered == b[name].cat.ordered, name
            pd.testing.assert_series_equal(
                a[name].astype(object), b[name].astype(object), check_index=False, check_exact=True
            )
    elif sparse.issparse(a):
        assert (a != b).nnz == 0
    elif hasattr(a, "keys"):
        assert set(a.keys()) == set(b.keys())
        for key in a:
            assert_same(a[key], b[key])
    else:
        np.testing.assert_array_equal(a, b)


@contextmanager
def refused(adata, match):
    """Expect an error that names its cause, and an unchanged table."""
    before = adata.copy()
    with pytest.raises(ValueError, match=match):
        yield
    assert_same(adata, before)


@contextmanager
def threads(n):
    nl.settings.n_threads = n
    try:
        yield
    finally:
        nl.settings.n_threads = None
