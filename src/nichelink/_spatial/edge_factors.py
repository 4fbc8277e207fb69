"""What a region's features of neighbours would be if no disc reached outside the tissue, as factors on their values."""

import numpy as np
import shapely

from nichelink._spatial.chance import Chance
from nichelink._spatial.discs import write_shares
from nichelink._spatial.rasters import rectangle
from nichelink._spatial.sums import RegionSums
from nichelink._utils.groups import ratio
from nichelink._utils.types import Array

FAMILIES_WITH_EDGES = ("mean_neighbors", "contact")

_LEAST_SHARE = 0.01


def edge_factors(family: str, region: Chance, radii: Array) -> Array:
    """Return regions × centres × neighbours × the family's own `radii`."""
    share = _mean_shares(region.sums, radii)
    if family == "mean_neighbors":
        return 1 / share
    # Of scattered cells, a share s of a disc is empty with the whole disc's chance to the power s.
    with_neighbor = region.centers_with_neighbor[..., np.searchsorted(region.sums.radii, radii)]
    seen = np.minimum(ratio(with_neighbor, region.sums.n_center, 0), 1)
    return ratio(1 - (1 - seen) ** (1 / share), seen, 1)


def _mean_shares(sums: RegionSums, radii: Array) -> Array:
    """Return the mean share in the window of each label's discs."""
    shares, shapes = np.ones((len(sums.part), len(radii)), np.float32), rectangle(sums.windows)
    if sums.shapes is not None:
        shapes = np.where(shapely.is_missing(sums.shapes), shapes, sums.shapes)
    write_shares(shapes, sums.index, radii, shares)
    means = ratio(sums.total_by_label(shares.astype(float))[:, :, None], sums.n_center, 1)
    return np.maximum(means, _LEAST_SHARE)
