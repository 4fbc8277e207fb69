"""QuPath detection measurements."""

from anndata import AnnData

from nichelink._tables.cells import Layout, NotCellsError, read_files
from nichelink._tables.joining import concatenate
from nichelink._tables.names import Paths
from nichelink._tables.table import Table
from nichelink._utils.names import loose
from nichelink.io._cells import Intensity, to_anndata

_PART = "(?P<part>cell|nucleus|cytoplasm|membrane)"
_STATISTIC = r"(?P<statistic>mean|median|min|max|sum|range|variance|std\.? ?dev\.?)"
_MEASUREMENTS = (
    rf"(?P<marker>.+?): {_PART}: {_STATISTIC}",
    rf"{_PART}: (?P<marker>.+?):? {_STATISTIC}",
    # Detections without a cell boundary, and intensities added afterwards.
    rf"(?:ROI: [^:]+: )?(?P<marker>[^:]+): (?P<part>){_STATISTIC}",
)


def read_qupath(path: Paths, *, microns_per_pixel: float | None = None, intensity: Intensity = None) -> AnnData:
    r"""Read QuPath's detection or cell measurements.

    Parameters
    ----------
    path
        A file, a list of files or a folder. Files may be compressed.
    microns_per_pixel
        The pixel size, for files whose centroids are in pixels.
    intensity
        The part of the cell whose mean intensity goes to ``X``, for all markers or as ``{"FOXP3": "nucleus"}``.
        By default, the first that a marker has of ``"cell"``, ``"nucleus"``, ``"cytoplasm"`` and ``"membrane"``.

    Returns
    -------
    A cell table with ``obs["classification"]``, also as ``obs["phenotype"]``, and ``obs["parent"]``.

    Examples
    --------
    >>> with open("measurements.csv", "w", encoding="utf-8") as file:
    ...     print("Image,Centroid X µm,Centroid Y µm,Cell: CD8 mean", "a.tif,1,2,7.5", sep="\n", file=file)
    >>> list(nl.io.read_qupath("measurements.csv").var_names)
    ['CD8']
    """
    expected = [f"Centroid {axis} {unit}" for axis in "XY" for unit in ("µm", "px")]
    return to_anndata(
        concatenate(read_files(path, expected, _describe, microns_per_pixel), images_span_files=False), intensity
    )


def _describe(table: Table) -> Layout:
    kind = table.find("Object type")
    kinds = set() if kind is None else set(map(loose, table.first_values(kind))) - {"cell", "detection"}
    if kinds or (kind is None and table.find("Num Detections") is not None):
        raise NotCellsError(
            f"{table.name} holds {' and '.join(sorted(kinds)) or 'annotation'} objects instead of cells. "
            "In QuPath's Export measurements, set the type to Cells or Detections."
        )
    # A µ that was saved in the wrong encoding has become some other sign, or none.
    centroids = {
        (m[1].lower(), loose(m[2]) != "px"): i for i, m in table.matching(r"centroid[ ._]([xy])[ ._](.{0,3}m|px)")
    }
    in_microns = ("x", True) in centroids
    if ("x", in_microns) not in centroids or ("y", in_microns) not in centroids:
        raise (NotCellsError if kind is None else ValueError)(
            f"{table.name} has no Centroid X and Centroid Y columns. Export it again with them or, if other columns "
            "hold the coordinates, name those in nl.io.read_cells."
        )
    label = table.find("Classification", "Class")
    text = {"image": table.find("Image"), "phenotype": label, "classification": label, "parent": table.find("Parent")}
    layout = Layout([[centroids[axis, in_microns]] for axis in "xy"], in_microns, text)
    layout.ignored = {i for i, _ in table.matching(r"object id|object type|roi|smoothed.*")}
    for pattern in _MEASUREMENTS:
        for i, match in table.matching(pattern):
            if i not in layout.ignored and match["statistic"].lower() == "mean":
                layout.intensities.append((match["marker"], match["part"].lower() or "cell", i))
            layout.ignored.add(i)
    return layout
