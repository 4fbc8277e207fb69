"""A simulated GeoMx study, with known effects."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import expit

from nichelink._data.feature_sources import SCALE_COLUMN, scale_column
from nichelink._results.design import STUDY_KEY, Design
from nichelink._utils.checks import require_count
from nichelink._utils.types import Seed

_MARKERS = [
    "CD8",
    "FOXP3",
    "CD68",
    "PanCK",
    "CD3",
    "CD4",
    "CD20",
    "CD45",
    "CD56",
    "CD11c",
    "CD14",
    "CD163",
    "CD34",
    "CD44",
    "CD127",
    "CD27",
    "CD25",
    "CD40",
    "CD80",
    "CD66b",
    "PD-1",
    "PD-L1",
    "PD-L2",
    "CTLA4",
    "LAG3",
    "TIM-3",
    "VISTA",
    "ICOS",
    "GZMB",
    "Ki-67",
    "HLA-DR",
    "B2M",
    "SMA",
    "FAP",
    "Fibronectin",
    "STING",
]
_CONTROLS = {
    "Rb IgG": "igg",
    "Ms IgG1": "igg",
    "GAPDH": "housekeeper",
    "Histone H3": "housekeeper",
    "HYB-POS": "spike_in",
}


def simulate_geomx(
    *,
    n_patients: int = 35,
    n_rois: int = 24,
    n_batches: int = 9,
    effect: float = 1.0,
    interaction: float = 1.5,
    batch_sd: float = 1.5,
    patient_sd: float = 0.3,
    rng: Seed = 0,
) -> AnnData:
    """Simulate a protein GeoMx study in the shape of the colon paper's: 36 markers and 5 controls.

    The log-odds that an ROI lies at the tumour's ``interface`` are ``effect * (CD8 - FOXP3) + interaction * CD68 *
    PanCK``, on standardised markers, plus an intercept for the batch and one for the patient.
    Patients with ``metastasis`` have `effect` SD more FAP.

    Parameters
    ----------
    n_patients
        The number of patients.
    n_rois
        ROIs per patient.
    n_batches
        The number of batches.
    effect
        The size of the main effects, or 0 for none.
    interaction
        The size of the interaction, or 0 for none.
    batch_sd
        The SD of the batches' intercepts, in log-odds.
    patient_sd
        The SD of the patients' intercepts, in log-odds.
    rng
        The seed.

    Returns
    -------
    A region table whose design is declared, with log2 values in ``X``, raw ones in ``layers["counts"]``, and the
    planted coefficients in ``var["coefficient"]``.

    Examples
    --------
    >>> nl.datasets.simulate_geomx().shape
    (840, 41)
    """
    for name, value in (("n_patients", n_patients), ("n_rois", n_rois), ("n_batches", n_batches)):
        require_count(name, value, 1)
    rng = np.random.default_rng(rng)
    patient = np.repeat(np.arange(n_patients), n_rois)
    batch, n = patient % n_batches, len(patient)
    metastasis = rng.permutation(n_patients) % 2
    z = pd.DataFrame(
        0.3 * rng.normal(size=(n_patients, 36))[patient] + 0.954 * rng.normal(size=(n, 36)), columns=_MARKERS
    )
    z["FAP"] += effect * (metastasis[patient] - 0.5)
    # Nine draws could happen to be alike, so they are scaled to the SD that was asked for.
    intercepts = rng.normal(size=n_batches)
    intercepts = batch_sd * (intercepts - intercepts.mean()) / (intercepts.std() or 1)
    log_odds = effect * (z["CD8"] - z["FOXP3"]) + interaction * z["CD68"] * z["PanCK"]
    log_odds += intercepts[batch] + patient_sd * rng.normal(size=n_patients)[patient]

    X = np.hstack([z + rng.uniform(7, 11, 36), 0.15 * rng.normal(size=(n, 5)) + [5, 5.5, 11, 9, 10]])
    size = 0.5 * rng.normal(size=n) + 0.3 * rng.normal(size=n_batches)[batch]
    names = pd.Categorical([f"P{i + 1:02d}" for i in patient])
    obs = pd.DataFrame(
        {
            "patient": names,
            "image": names,
            "batch": pd.Categorical([f"batch{i + 1}" for i in batch]),
            "interface": pd.Categorical.from_codes((rng.random(n) < expit(log_odds)).astype(int), ["no", "yes"]),
            "metastasis": pd.Categorical.from_codes(metastasis[patient], ["no", "yes"]),
            "age": rng.normal(68, 12, n_patients).round()[patient],
            "sex": pd.Categorical.from_codes(rng.integers(2, size=n_patients)[patient], ["female", "male"]),
            "area": (25_000 * 2**size).round(),
            "nuclei": rng.poisson(220 * 2**size),
        },
        index=[f"{name} | {i % n_rois + 1:03d}" for i, name in enumerate(names)],
    )
    var = pd.DataFrame(
        {"class": pd.Categorical(["target"] * 36 + [*_CONTROLS.values()])}, index=[*_MARKERS, *_CONTROLS]
    )
    var = var.assign(is_control=var["class"] != "target", is_log2=True, coefficient=0.0)
    var.loc[["CD8", "FOXP3"], "coefficient"] = [effect, -effect]
    obs[SCALE_COLUMN] = scale_column("log2 normalised", n)
    size = np.outer(size, var["class"] != "spike_in")
    return AnnData(
        X,
        obs=obs,
        var=var,
        obsm={"spatial": rng.uniform(0, 12_000, (n, 2))},
        layers={"counts": (2 ** (X + size)).round()},
        uns={STUDY_KEY: Design("image", "patient", "batch", 1.0).record()},
    )
