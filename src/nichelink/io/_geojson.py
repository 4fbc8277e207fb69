"""Polygons for QuPath."""

import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from nichelink._data.canvas import describe_images
from nichelink._data.cohort import Cohort
from nichelink._data.shapes import pixel_sizes
from nichelink._data.stored_shapes import class_colors, shapes_under
from nichelink._spatial.geometry import moved, scaling
from nichelink._utils.checks import listing
from nichelink._utils.parallel import with_progress
from nichelink._utils.types import Data

_UNSAFE = re.compile(r'(?i)[/\\:*?"<>|%\x00-\x1f]|^[. ]|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).|^_(?=_MACOSX)')
"""What some file system refuses, hides, or takes for a folder or a device."""
_LONGEST_FILE_NAME = 255


def write_geojson(
    data: Data,
    path: "str | os.PathLike[str]",
    key: str = "annotation",
    *,
    microns_per_pixel: float | Mapping[str, float] | None = None,
    overwrite: bool = False,
    table_key: str | None = None,
) -> list[Path]:
    """Write polygons as QuPath's annotations: a GeoJSON file for each image, to drag onto the open image.

    Parameters
    ----------
    data
        A cell table.
    path
        A folder. If only one image has polygons, it may be a file that ends in ``.geojson``.
    key
        The key of a result with polygons, or ``"tissue"`` for each image's outline.
    microns_per_pixel
        The images' pixel size, or a dict of that by image. By default, the one that annotations were read with, or
        else the unit of the cells' coordinates.
    overwrite
        Replace files that exist.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    The files, which are named after their images.

    Examples
    --------
    >>> nl.io.write_geojson(cells, "for_qupath")[0].name
    'P01_1.geojson'
    """
    cohort = Cohort(data, table_key)
    shapes = shapes_under(cohort, key)
    if shapes.empty:
        raise ValueError(f"{key!r} has no polygons in these images, so there is nothing to write.")
    by_image = dict(list(shapes.groupby("image", sort=False)))
    files = _files(Path(path).expanduser(), list(by_image))
    if existing := [file for file in files if file.is_dir() or (os.path.lexists(file) and not overwrite)]:
        raise FileExistsError(f"{listing(existing, 3)} already exist. Choose another folder, or pass `overwrite=True`.")
    images, names = describe_images(cohort)
    given = pixel_sizes(microns_per_pixel, names)
    sizes = {image: given.get(image) or _known_size(own, images.loc[image]) for image, own in by_image.items()}
    colors = _rgb(class_colors(cohort, key, shapes), sorted(set(shapes["class"])))

    folder = files[0].parent
    folder.mkdir(parents=True, exist_ok=True)
    # All files are written in full before any takes its name.
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as staging:
        for file, (image, own) in with_progress(zip(files, by_image.items(), strict=True), len(files), "Writing"):
            features = _features(own, sizes[image], images.loc[image], colors)
            text = json.dumps({"type": "FeatureCollection", "features": features}, allow_nan=False)
            Path(staging, file.name).write_text(text, encoding="utf-8")
        for file in files:
            Path(staging, file.name).replace(file)
    return files


def _files(path: Path, images: list[str]) -> list[Path]:
    """Name each image's file, with percent signs for what a name can't hold. `pp.annotate` reads those back."""
    if path.suffix.lower() in (".geojson", ".json") and not path.is_dir():
        if len(images) > 1:
            raise ValueError(f"{len(images):,} images have polygons, and each needs a file. Pass a folder as `path`.")
        return [path]

    def escape(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in match[0].encode())

    names = [_UNSAFE.sub(escape, image) for image in images]
    # Names that differ only in case are one file on Windows and macOS.
    uses = Counter(name.casefold() for name in names)
    names = [
        re.sub(".", lambda letter: escape(letter) if not letter[0].islower() else letter[0], image, flags=re.DOTALL)
        if uses[name.casefold()] > 1
        else name
        for image, name in zip(images, names, strict=True)
    ]
    files = [path / f"{name}.geojson" for name in names]
    if long := [
        image for image, file in zip(images, files, strict=True) if len(file.name.encode()) > _LONGEST_FILE_NAME
    ]:
        raise ValueError(f"The names of the images {listing(long, 1)} are too long for files. Shorten them.")
    return files


def _known_size(shapes: pd.DataFrame, image: pd.Series) -> float:
    if "microns_per_pixel" in shapes and shapes["microns_per_pixel"].notna().all():
        return shapes["microns_per_pixel"].iloc[0]
    if image["read_in_microns"]:
        raise ValueError(
            f"QuPath needs pixels, while the cells of {image.name!r} are in µm. Pass the image's pixel size as "
            "`microns_per_pixel`. QuPath shows it in the Image tab."
        )
    return image["microns_per_unit"]


def _rgb(known: dict[str, str], classes: list[str]) -> dict[str, list[int]]:
    """Give every class a colour, since QuPath refuses one without."""
    from matplotlib import colormaps
    from matplotlib.colors import to_rgb

    spare = colormaps["tab10"].colors
    chosen = {name: known.get(name, spare[i % len(spare)]) for i, name in enumerate(classes)}
    return {name: [round(255 * level) for level in to_rgb(color)] for name, color in chosen.items()}


def _features(
    shapes: pd.DataFrame, microns_per_pixel: float, image: pd.Series, colors: dict[str, list[int]]
) -> list[dict[str, Any]]:
    from shapely.geometry import mapping

    plane = {axis: int(image[axis]) for axis in "zt" if pd.notna(image[axis])}
    in_plane = {"plane": {"c": -1, "z": 0, "t": 0} | plane} if plane else {}
    in_pixels = moved(shapes["geometry"].to_numpy(), scaling(1 / microns_per_pixel))
    features = []
    for row, (name, geometry) in enumerate(zip(shapes["class"], in_pixels, strict=True)):
        properties = {"objectType": "annotation", "classification": {"name": name, "color": colors[name]}}
        if "name" in shapes:
            properties["name"] = str(shapes["name"].iloc[row])
        features.append({"type": "Feature", "geometry": mapping(geometry) | in_plane, "properties": properties})
    return features
