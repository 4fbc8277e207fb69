"""Choose a cohort's parents."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from nichelink._data.cohort import Cohort
from nichelink._data.labeling import Labeling
from nichelink._data.parents import Parents, ParentsArgument
from nichelink._data.regions import find_regions
from nichelink._slides.pieces import Slides
from nichelink._slides.summaries import region_sums
from nichelink._spatial.parts import with_unlabelled
from nichelink._stats.parents import CONTACT_RADIUS, find_parents
from nichelink._utils.checks import require_room
from nichelink._utils.types import Array


def check_parents(parents: ParentsArgument) -> str | None:
    """Return how the parents are chosen, as a record holds it."""
    if isinstance(parents, Mapping):
        return "given"
    if parents is None or (isinstance(parents, str) and parents == "auto"):
        return parents
    raise ValueError(f"`parents` must be 'auto', None, or a dict such as {{'tumour': ['Tumor']}}, not {parents!r}.")


def choose_parents(slides: Slides, parents: ParentsArgument) -> Parents:
    """Return the user's sets, or find them from who lies near whom. That knows nothing of any outcome."""
    labels = slides.labeling.names
    if parents is None:
        return Parents.one(labels)
    if isinstance(parents, Mapping):
        return Parents.given(labels, parents)

    # A graph reaches less far than compartments do, so it is used only where distances are unknown.
    graph = slides.connectivity_key if slides.design.microns_per_unit is None else None
    radius = np.nan if graph else slides.default_radius(CONTACT_RADIUS)
    count = partial(_contacts, labeling=slides.labeling, radius=radius, connectivity_key=graph)
    contacts = np.concatenate(slides.map(count, "Finding parents"))
    found = find_parents(contacts)
    # The last label stands for the unlabelled cells, whose set is the rest.
    of_label, rest = found[:-1], found[-1]
    sizes = contacts.sum(axis=(0, 2))[:-1]
    sets = {}
    for code in np.setdiff1d(of_label, rest):
        members = np.flatnonzero(of_label == code)
        commonest = labels[members[sizes[members].argmax()]]
        sets[commonest if len(members) == 1 else f"{commonest} etc."] = [labels[label] for label in members]
    return Parents.from_sets(labels, sets)


def _contacts(cohort: Cohort, labeling: Labeling, radius: float, connectivity_key: str | None) -> Array:
    """Return images × labels × labels of neighbour pairs."""
    image, images = cohort.images
    n_bytes = 8 * len(images) * (len(labeling.names) + 1) ** 2
    require_room(n_bytes, "The contacts between labels", "Use fewer labels, or name the `parents`")
    members = with_unlabelled(labeling.of(cohort).members, np.zeros(len(image), np.int32), 1)
    regions = find_regions(cohort, None, placed=False)
    sums = region_sums(cohort, members, regions, np.array([radius]), connectivity_key)
    [pairs] = sums.map(lambda batch: [batch.contacts], "Finding parents")
    return (pairs + pairs.swapaxes(1, 2)) / 2
