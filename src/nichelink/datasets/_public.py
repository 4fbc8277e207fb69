"""Public cohorts, downloaded once from the repositories of their authors."""

import os
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._results.design import STUDY_KEY, Design
from nichelink._utils.settings import settings

_SERVER = "https://raw.githubusercontent.com"
_TIMEOUT = 5
_N_RETRIES = 2
_NOT_ANTIBODIES = ["C", "Na", "Si", "P", "Ca", "Fe", "Ta", "Au", "Background"]
_TNBC_MICRONS_PER_PIXEL = 800 / 2048


class _File(NamedTuple):
    address: str
    sha256: str


_FILES = {
    "cells": _File(
        "jrvanderdoes/funkycells/53a257086f4d39c36069fbeb390d868e9e9bd475/data/TNBC_pheno.rda",
        "df0cc28c8b9a36322734ebaa3eec7c5066a70de4678a773370fe46f2baa3768b",
    ),
    "calls": _File(
        "jrvanderdoes/funkycells/705e7742fbd1c5b9ef300025a3ac27e71947b665/data/TNBC.rda",
        "27cd84e14f0c076a4546ae351be1368c6c6597bb955d5b1b87b90ad1181c276b",
    ),
    "clinical": _File(
        "aalokpatwa/rasp-mibi/31f8ba22cd4d881b03603ab65d7bab6fca0a80b4/rawdata/clinical_data.csv",
        "1d69d8e78e0ee9f4241662cc63993557620c655538f3f4fe64a16d5032e9c85d",
    ),
    "geomx": _File(
        "cancersysbio/BreastCancerSpatialProteomics/5372c7c4c93b5296baa6619a0a1ffde7fad79ea2/"
        "DSP_protein_discovery_cohort.txt",
        "b7fef05e176f12cd54ec5444aa8894e7ae5ab844326b554f6ad924d6a9c8e1b2",
    ),
}


def _fetch(key: str, cache_dir: "str | os.PathLike[str] | None", instead: str) -> Path:
    """Return a file from the cache, downloading it first if it is absent or differs from its checksum."""
    import pooch
    from requests import RequestException

    address, sha256 = _FILES[key]
    name, url = address.rpartition("/")[2], f"{_SERVER}/{address}"
    chosen = cache_dir or settings.cache_dir or os.environ.get("NICHELINK_CACHE")
    folder = Path(chosen or pooch.os_cache("nichelink")).expanduser()
    if os.path.isfile(folder / name) and pooch.file_hash(str(folder / name)) == sha256:
        return folder / name

    def download(into: str | Path) -> Path:
        files = pooch.create(into, "", registry={name: sha256}, urls={name: url}, retry_if_failed=_N_RETRIES)
        try:
            return Path(files.fetch(name, downloader=pooch.HTTPDownloader(timeout=_TIMEOUT)))
        except RequestException as error:
            raise ConnectionError(
                f"{name} is not in the cache {folder}, and can't be downloaded ({type(error).__name__}): there may be "
                f"no network. Save {url} there, or use the simulated nl.datasets.{instead}() instead."
            ) from None

    try:
        return download(folder)
    except ConnectionError:
        raise
    except OSError as error:
        if chosen:
            raise OSError(f"{name} can't be saved in {folder}. Give another folder as `cache_dir`.") from error
        return download(_private_folder().name)


@cache
def _private_folder() -> TemporaryDirectory[str]:
    """Return a new folder that only this user can open, and that is removed when Python ends."""
    return TemporaryDirectory(prefix="nichelink-")


def _read_r(path: Path) -> Any:
    import rdata

    (table,) = rdata.read_rda(path).values()
    return table.rename(columns=str).reset_index(drop=True)


def tnbc_mibi(*, cache_dir: "str | os.PathLike[str] | None" = None) -> AnnData:
    """Load 33 triple-negative breast cancers imaged by MIBI: 170,171 cells of 16 types.

    The data are from Keren et al. (2018), Cell 174:1373, doi:10.1016/j.cell.2018.08.039, as the R package funkycells
    (GPL-3) distributes them. Survival is from the repository aalokpatwa/rasp-mibi. Please cite them.

    Parameters
    ----------
    cache_dir
        The folder for the 4 MB of downloads. By default ``nl.settings.cache_dir``, else the environment variable
        ``NICHELINK_CACHE``, else your user cache.

    Returns
    -------
    A cell table whose design is declared, with one image per patient. ``X`` and ``layers["positive"]`` hold marker
    calls. ``obs`` has ``phenotype``, the tumour's ``architecture``, ``survival_days`` and ``death``.
    Positions take the images to be 800 µm wide.

    Examples
    --------
    >>> tnbc = nl.datasets.tnbc_mibi()  # doctest: +SKIP
    """
    paths = [_fetch(key, cache_dir, "simulate_cohort") for key in ("cells", "calls", "clinical")]
    cells, calls = map(_read_r, paths[:2])
    clinical = pd.read_csv(paths[2], index_col="ID").reindex(cells["Person"].astype(int))
    patient = pd.Categorical(cells["Person"].astype(int)).rename_categories(str)
    obs = pd.DataFrame(
        {
            "image": patient,
            "patient": patient,
            "phenotype": pd.Categorical(cells["Phenotype"].astype(str)),
            "architecture": pd.Categorical.from_codes(cells["Class"].astype(int), ["mixed", "compartmentalised"]),
            "survival_days": clinical["Survival_time"].to_numpy(),
            "death": clinical["Survival"].to_numpy(),
        },
        index=cells.index.astype(str),
    )
    markers = calls.loc[:, "C":"Au"].drop(columns=_NOT_ANTIBODIES)
    positive = markers.to_numpy(np.float32) > 0
    return AnnData(
        positive.astype(np.float32),
        obs=obs,
        var=pd.DataFrame(index=markers.columns),
        obsm={"spatial": cells[["cellx", "celly"]].to_numpy(np.float64) * _TNBC_MICRONS_PER_PIXEL},
        layers={"positive": positive},
        uns={STUDY_KEY: Design("image", "patient", None, 1.0).record()},
    )


def her2_geomx(*, cache_dir: "str | os.PathLike[str] | None" = None) -> AnnData:
    """Load GeoMx protein profiles of HER2-positive breast cancers: 601 ROIs of 28 patients, with 40 proteins.

    The data are the discovery cohort of McNamara et al. (2021), from the repository
    cancersysbio/BreastCancerSpatialProteomics, which states no licence. Please cite them.

    Parameters
    ----------
    cache_dir
        The folder for the download. By default ``nl.settings.cache_dir``, else the environment variable
        ``NICHELINK_CACHE``, else your user cache.

    Returns
    -------
    A region table whose design is declared, with the authors' normalised values and no coordinates. In ``obs``,
    ``timepoint`` is ``B`` at baseline and ``R`` on treatment, ``panck`` marks the tumour segment, and ``response`` is
    whether it was a pathologic complete response.

    Examples
    --------
    >>> her2 = nl.datasets.her2_geomx()  # doctest: +SKIP
    """
    table = pd.read_csv(_fetch("geomx", cache_dir, "simulate_geomx"), sep="\t", dtype={"patient": str})
    proteins = table.loc[:, "Beta.Catenin":]
    obs = table[["patient", "tissue_id", "timepoint", "arm"]].astype("category")
    obs = obs.assign(
        panck=table["panck"] == 1,
        ER=table["ER"] == 1,
        area=table["area"],
        response=pd.Categorical.from_codes(1 - table["no.pCR"], ["no pCR", "pCR"]),
    )
    return AnnData(
        proteins.to_numpy(np.float64),
        obs=obs.set_axis(table["dsp_roi_uid"].tolist()),
        var=pd.DataFrame({"is_log2": True}, index=proteins.columns),
        uns={STUDY_KEY: Design("tissue_id", "patient").record()},
    )
