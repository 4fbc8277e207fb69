"""The default `region_features` and `rcn` beside SciPy and scikit-learn.

python benchmarks/run.py default_features_of_cohorts
"""

from functools import partial

import feature_peers
import numpy as np
import pandas as pd
from harness import case, report, seconds
from niches import MICRONS_PER_PIXEL
from workloads import real_cohort, tissue, uniform_cells

import nichelink as nl

FEATURE_PEERS = {
    "SciPy trees that count": feature_peers.counting_trees,
    "SciPy trees asked for the nearest": feature_peers.nearest_trees,
    "SciPy's pair lists": feature_peers.pair_lists,
    "only listing the pairs": feature_peers.bare_pairs,
}


def _cohorts():
    for name, scale in MICRONS_PER_PIXEL.items():
        if (cells := real_cohort(name, scale)) is not None:
            yield name, cells


def _tissue(n_patients, n_subtypes=1):
    """Simulated tissue, with each of its seven cell types split at random."""
    cells = tissue(n_patients, 2, 12_800)
    subtype = np.random.default_rng(0).integers(n_subtypes, size=cells.n_obs)
    cells.obs["label"] = pd.Categorical(cells.obs["phenotype"].cat.codes.to_numpy(int) * n_subtypes + subtype)
    return cells


def _many_labels():
    yield "200 random labels", uniform_cells(3, 12_800, 200)
    yield "203 labels in niches", _tissue(4, 29)


def _features(name, cells, goal):
    image, xy = cells.obs["image"].cat.codes.to_numpy(), np.asarray(cells.obsm["spatial"])
    part = cells[image % 5 == 0].copy() if image.any() else cells[(xy < xy.max() / 4).all(axis=1)].copy()

    def timed(peer):
        # Trees take long, so they get a part of the cells, and their time is scaled up.
        given = part if "trees" in peer.__name__ else cells
        return cells.n_obs / given.n_obs * seconds(partial(peer, given), budget=0.5)

    others = {title: partial(timed, peer) for title, peer in FEATURE_PEERS.items()}
    report(f"Default region features: {name}", lambda: nl.tl.region_features(cells, "label"), goal, **others)


def _rcn(name, cells, goal):
    peer = {"SciPy and scikit-learn": lambda: seconds(lambda: feature_peers.rcn(cells), budget=3)}
    report(f"Default RCNs: {name}", lambda: nl.tl.rcn(cells, "label"), goal, **peer)


@case
def default_features_of_cohorts():
    for name, cells in _cohorts():
        _features(name, cells, "40× trees")


@case
def default_features_of_simulations():
    _features("simulated tissue", _tissue(12), "40× trees")
    _features("one slide of a million cells", uniform_cells(1, 1_000_000, 16), "40× trees")
    _features("2,000 images of 60 cells", uniform_cells(2_000, 60, 4), "40× trees")
    for name, cells in _many_labels():
        _features(name, cells, "3× trees")


@case
def default_rcn_of_cohorts():
    for name, cells in _cohorts():
        _rcn(name, cells, "15×")


@case
def default_rcn_of_many_labels():
    for name, cells in _many_labels():
        _rcn(name, cells, "5×")
