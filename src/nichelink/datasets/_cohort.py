"""A simulated cohort of tumour images, with known effects."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.spatial import KDTree
from scipy.special import expit

from nichelink._results.design import STUDY_KEY, Design
from nichelink._utils.checks import require_count, require_room
from nichelink._utils.types import Array, Seed

_PHENOTYPES = {
    "Tumor": ["PanCK"],
    "CD8 T": ["CD3", "CD8"],
    "CD4 T": ["CD3"],
    "B": ["CD20"],
    "Macrophage": ["CD68"],
    "Endothelial": ["CD31"],
    "Fibroblast": ["SMA"],
}
_MARKERS = ["PanCK", "CD3", "CD8", "CD20", "CD68", "CD31", "SMA", "PD-L1", "IFNg"]
_NICHES = {
    # The share of each phenotype, in the order above.
    "tumor": [0.86, 0.02, 0.02, 0.00, 0.06, 0.01, 0.03],
    "stroma": [0.01, 0.08, 0.09, 0.02, 0.15, 0.08, 0.57],
    "follicle": [0.00, 0.08, 0.20, 0.66, 0.03, 0.01, 0.02],
}
_CD8, _CD4, _B = 1, 2, 3
_SPACING = 14.0
"""µm between cells, for about 5,000 cells per mm² of tissue."""


class _Image(NamedTuple):
    position: Array
    niche: Array
    phenotype: Array
    activation: Array


def simulate_cohort(
    *,
    n_patients: int = 20,
    n_images: int = 2,
    n_cells: int = 2500,
    n_batches: int = 3,
    outcome_effect: float = 1.0,
    state_effect: float = 1.0,
    patient_sd: float = 0.3,
    rng: Seed = 0,
) -> AnnData:
    """Simulate segmented images of tumour nests, stroma, B-cell follicles and holes.

    Two effects are planted. Responders have more CD8 T cells inside their tumour nests, and live longer.
    A T cell has more IFNg the more B cells lie within 30 µm of it.

    Parameters
    ----------
    n_patients
        The number of patients, of whom half respond.
    n_images
        Images per patient.
    n_cells
        The average number of cells per image.
    n_batches
        The number of staining batches. They shift the intensities.
    outcome_effect
        The size of the difference between responders and non-responders, or 0 for none.
    state_effect
        The size of the effect of B cells on IFNg, or 0 for none.
    patient_sd
        The SD between patients of each phenotype's log abundance.
    rng
        The seed.

    Returns
    -------
    A cell table whose design is declared. ``X`` holds intensities, ``layers["positive"]`` calls, and
    ``obsm["spatial"]`` positions in µm. ``obs`` has ``image``, ``patient``, ``batch``, ``phenotype``,
    ``compartment``, the true ``niche``, and each patient's ``response``, ``age``, ``sex``, ``months`` and ``death``.

    Examples
    --------
    >>> cells = nl.datasets.simulate_cohort(n_patients=6, outcome_effect=0)
    >>> cells.obs["image"].nunique()
    12
    """
    for name, value in (
        ("n_patients", n_patients),
        ("n_images", n_images),
        ("n_cells", n_cells),
        ("n_batches", n_batches),
    ):
        require_count(name, value, 1)
    require_room(100 * n_patients * n_images * n_cells, "The cohort", "Simulate fewer cells")
    rng = np.random.default_rng(rng)
    responds = rng.permutation(n_patients) % 2
    infiltration = 1.9 * outcome_effect * responds + patient_sd * rng.normal(size=n_patients)
    images = []
    for patient in range(n_patients):
        shares = np.array(list(_NICHES.values())) * np.exp(patient_sd * rng.normal(size=len(_PHENOTYPES)))
        shares[0, _CD8] *= np.exp(infiltration[patient])
        baseline = patient_sd * rng.normal()
        for size in n_cells * rng.uniform(0.75, 1.25, n_images):
            images.append(_simulate_image(size, shares, baseline, state_effect, rng))
    cells = _Image(*map(np.concatenate, zip(*images, strict=True)))
    image = np.repeat(np.arange(len(images)), [len(each.niche) for each in images])
    patient_of = image // n_images

    lifetime = rng.exponential(30 * np.exp(1.2 * outcome_effect * responds))
    follow_up = rng.uniform(40, 100, n_patients)
    names = [f"P{i + 1:0{max(2, len(str(n_patients)))}d}" for i in range(n_patients)]
    clinical = pd.DataFrame(
        {
            "patient": pd.Categorical(names),
            "batch": pd.Categorical([f"batch{i % n_batches + 1}" for i in range(n_patients)]),
            "response": pd.Categorical.from_codes(responds, ["non-responder", "responder"]),
            "age": rng.normal(65, 9, n_patients).round(),
            "sex": pd.Categorical.from_codes(rng.integers(2, size=n_patients), ["female", "male"]),
            "months": np.minimum(lifetime, follow_up).round(1) + 0.1,
            "death": lifetime < follow_up,
        }
    )
    obs = clinical.iloc[patient_of].set_axis(np.arange(len(image)).astype(str))
    obs.insert(
        0, "image", pd.Categorical.from_codes(image, [f"{name}_{i + 1}" for name in names for i in range(n_images)])
    )
    obs["phenotype"] = pd.Categorical.from_codes(cells.phenotype, list(_PHENOTYPES))
    obs["compartment"] = pd.Categorical.from_codes(np.minimum(cells.niche, 1), ["tumor", "stroma"])
    obs["niche"] = pd.Categorical.from_codes(cells.niche, list(_NICHES))

    positive = np.array([[marker in markers for marker in _MARKERS] for markers in _PHENOTYPES.values()])[
        cells.phenotype
    ]
    positive[:, -2] = (cells.niche == 0) & (rng.random(len(obs)) < 0.2)
    log_intensity = 2.5 * positive + 0.35 * rng.standard_normal(positive.shape, np.float32)
    log_intensity[:, -1] += cells.activation
    positive[:, -1] = log_intensity[:, -1] > 1.25
    log_intensity += 0.1 * rng.normal(size=(n_batches, len(_MARKERS)))[patient_of % n_batches]
    return AnnData(
        np.exp(log_intensity).astype(np.float32),
        obs=obs,
        var=pd.DataFrame(index=_MARKERS),
        obsm={"spatial": cells.position},
        layers={"positive": positive},
        uns={STUDY_KEY: Design("image", "patient", "batch", 1.0).record()},
    )


def _smooth_field(wavelength: float, rng: np.random.Generator) -> Callable[[Array], Array]:
    """Return a random function of position, with a variance of one and features about half a wavelength wide."""
    n_waves = 16
    angle = rng.uniform(0, 2 * np.pi, n_waves)
    waves = 2 * np.pi / wavelength * rng.uniform(0.4, 1.5, n_waves) * np.array([np.cos(angle), np.sin(angle)])
    phase = rng.uniform(0, 2 * np.pi, n_waves)
    return lambda position: np.cos((position @ waves + phase).astype(np.float32)).sum(axis=1) * np.sqrt(2 / n_waves)


def _simulate_image(
    n_cells: float, shares: Array, baseline: float, state_effect: float, rng: np.random.Generator
) -> _Image:
    # Cells can't overlap, so they start on a lattice and are shaken.
    side = max(2, round(np.sqrt(n_cells / 0.83)))
    across, down = np.indices((side, side)).reshape(2, -1)
    position = _SPACING * (np.column_stack([across + down % 2 / 2, down]) + rng.uniform(0, 0.75, (side**2, 2)))
    holes, nests, follicles = (_smooth_field(wavelength, rng)(position) for wavelength in (420, 480, 400))
    in_nest = nests > np.quantile(nests, rng.uniform(0.45, 0.65))
    in_follicle = ~in_nest & (follicles - 0.5 * nests > np.quantile(follicles - 0.5 * nests, 0.89))
    niche = np.where(in_nest, 0, np.where(in_follicle, 2, 1)).astype(np.int8)
    kept = (holes <= np.quantile(holes, 0.91)) & ((niche != 1) | (rng.random(side**2) < 0.8))
    position, niche = position[kept], niche[kept]

    cumulative = np.cumsum(shares, axis=1) / shares.sum(axis=1, keepdims=True)
    phenotype = (rng.random(len(niche))[:, None] > cumulative[niche, :-1]).sum(axis=1).astype(np.int8)
    t_cell = np.isin(phenotype, (_CD8, _CD4))
    b_cells = KDTree(position[phenotype == _B]).query_ball_point(position[t_cell], 30, return_length=True)
    drive = state_effect * np.log1p(b_cells) + 0.4 * _smooth_field(300, rng)(position[t_cell]) + baseline
    activation = np.zeros(len(niche))
    activation[t_cell] = 2.5 * expit(drive - 1.2)
    return _Image(position, niche, phenotype, activation)
