"""Connected patches of some labels, such as lymphoid aggregates or tumour nests."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._data.cohort import Cohort
from nichelink._data.regions import describe_regions
from nichelink._data.structures import Found, distance_to_structures, find_structures
from nichelink._results.design import STUDY_KEY
from nichelink._results.keys import check_key
from nichelink._results.shapes import StoredShapes
from nichelink._results.structures import StructuresParams, StructuresRecord
from nichelink._results.writing import write
from nichelink._slides.pieces import Slides
from nichelink._slides.sources import Source
from nichelink._utils.checks import listing, require_count, require_positive, require_share, warn
from nichelink._utils.groups import group_means
from nichelink._utils.parallel import Client
from nichelink._utils.types import Array, Data

_RADIUS = 40
_FEWEST_CELLS = 3


def structures(
    data: Source,
    cluster_key: str,
    labels: str | Sequence[str],
    *,
    radius: float | None = None,
    min_share: float = 0.5,
    min_cells: int = 30,
    states: "Data | None" = None,
    client: Client = None,
    table_key: str | None = None,
    key_added: str = "structure",
    copy: bool = False,
) -> "Data | None":
    """Outline the connected patches of some labels, such as lymphoid aggregates or tumour nests.

    A patch is where those labels make up the tissue, and more so than chance would give. Every cell within its outline
    belongs to it, whatever its label. See :doc:`/methods/structures`.

    Parameters
    ----------
    data
        A cell table, or a list of per-slide stores.
    cluster_key
        A column of labels in ``obs``, or a table in ``obsm``: boolean when cells carry several labels, or of
        :doc:`shares </methods/shares>`.
    labels
        The label or labels that form the structures.
    radius
        The radius in µm over which labels are smoothed, and the widest gap that a structure spans. By default 40.
        For the shares of spots, the default grows to take in the adjacent ones.
    min_share
        The share of the cells within the radius that must have one of the labels. Lower it for loose aggregates.
    min_cells
        The fewest cells of the labels in a structure.
    states
        A result of :func:`~nichelink.pp.cell_states`, to label cells that don't carry the states yet.
    client
        A ``dask.distributed.Client`` to run on. By default, threads.
    table_key
        The table to use, when `data` is a SpatialData.
    key_added
        The key to write.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    Writes each cell's structure to ``obs[key_added]``, which is missing outside one. ``obs[f"{key_added}_distance"]``
    has the µm to the nearest outline, negative inside, and NaN in an image with none. :func:`~nichelink.get.structures`
    reads their size, shape and make-up from ``uns[key_added]``, and :func:`~nichelink.get.shapes` their outlines.
    For a list of stores, returns an AnnData with that entry and a row for each image. Pass it to those getters, and
    to :func:`~nichelink.tl.region_features` as `structures`.

    Examples
    --------
    >>> nl.tl.structures(cells, "phenotype", "Tumor")
    >>> bool((cells.obs["structure"].notna() == (cells.obs["structure_distance"] <= 0)).all())
    True
    """
    check_key(data, table_key, key_added, StructuresRecord, [cluster_key])
    if radius is not None:
        require_positive("radius", radius)
    require_share("min_share", min_share)
    require_count("min_cells", min_cells, _FEWEST_CELLS)
    slides = Slides(data, table_key, client, cluster_key, states)
    labeling, is_in_memory = slides.labeling, slides.cohort is not None
    params = StructuresParams(
        **vars(slides.label_params()),
        labels=labeling.named(labels, "labels"),
        radius=radius or slides.default_radius(_RADIUS),
        min_share=min_share,
        min_cells=min_cells,
    )
    slides.spacing.require(params.radius, "radius")

    def search(piece: Cohort) -> tuple[Found, Array]:
        found = find_structures(piece, labeling.of(piece), params)
        if not is_in_memory:  # Nothing of each cell is kept, so the memory is that of one slide.
            return found._replace(of_cell=np.empty(0)), np.empty(0)
        return found, distance_to_structures(piece, found.shapes)

    pieces, distances = zip(*slides.map(search, "Finding structures"), strict=True)
    record = _joined(pieces, params, slides)
    if not record.images["has_labels"].all():
        bare = listing(record.images["image"][~record.images["has_labels"]])
        warn(f"No cell has a label of {cluster_key!r} in the images {bare}, so their structures are unknown.")
    if not is_in_memory:
        return write(_table_of_images(slides), None, key_added, record, copy=True)

    names = pd.Index(record.structures["structure"], dtype=object).rename(None)
    codes = [np.append(names.get_indexer(piece.structures["structure"]), -1)[piece.of_cell] for piece in pieces]
    obs = {
        key_added: pd.Categorical.from_codes(slides.in_table_order(codes), names),
        f"{key_added}_distance": slides.in_table_order(distances),
    }
    return write(data, table_key, key_added, record, copy=copy, obs=obs)


def _table_of_images(slides: Slides) -> AnnData:
    """Return a row for each image. It keeps the slides' unit, so that outlines are exported in their pixels."""

    def describe(piece: Cohort) -> tuple[pd.DataFrame, Array]:
        middles = group_means(piece.coordinates, piece.images.codes, len(piece.images.names))
        return describe_regions(piece, piece.images, []), middles

    described, middles = zip(*slides.map(describe, "Checking slides"), strict=True)
    images, order = slides.region_rows(described, None)
    table = images.table()
    unit = slides.design.microns_per_unit
    table.obsm["spatial"] = np.vstack(middles)[order] / unit
    # Coordinates in µm may have come from a reader, and then say nothing of the pixels.
    table.uns[STUDY_KEY] |= {"microns_per_unit": unit, "read_in_microns": unit == 1}
    return table


def _joined(pieces: Sequence[Found], params: StructuresParams, slides: Slides) -> StructuresRecord:
    """Order the pieces' structures by image, so that the record is the same however the cohort was cut."""
    table = pd.concat([piece.structures for piece in pieces], ignore_index=True)
    order = np.argsort(table["image"].to_numpy(), kind="stable")
    return StructuresRecord(
        params=params,
        images=pd.concat([piece.images for piece in pieces]).sort_values("image"),
        structures=table.iloc[order],
        labels=slides.labeling.names,
        make_up=np.vstack([piece.make_up for piece in pieces])[order],
        shapes=StoredShapes.of(pd.concat([piece.shapes for piece in pieces]).iloc[order]),
    )
