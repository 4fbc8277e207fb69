"""Read the drawings in what a user passes as shapes, and find the images that each may belong to."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import shapely

from nichelink._data.canvas import Canvas
from nichelink._data.drawings import Drawing, read_drawing
from nichelink._data.shape_names import match_images
from nichelink._tables.geojson import geojson_files, geojson_stem
from nichelink._utils.checks import listing, require_key, warn
from nichelink._utils.groups import group_rows
from nichelink._utils.parallel import with_progress

Shapes: TypeAlias = Any
"""GeoJSON files or their folder, a GeoDataFrame, shapely's shapes, an element's name, or a dict by image."""


def drawings_in(shapes: Shapes, canvas: Canvas) -> Iterator[tuple[Drawing, list[str]]]:
    """Yield each drawing, with the images that it may belong to."""
    everywhere = list(canvas.images.index)
    if isinstance(shapes, Mapping):
        yield from _read_by_image(shapes, canvas)
    elif isinstance(shapes, list | tuple) and shapes and all(isinstance(each, str | os.PathLike) for each in shapes):
        if all(each in canvas.elements for each in shapes):
            for name in shapes:
                yield from drawings_in(name, canvas)
        else:
            yield from _read_files([_path(each, canvas) for each in shapes], canvas)
    elif isinstance(shapes, str | os.PathLike) and shapes not in canvas.elements and _path(shapes, canvas).is_dir():
        yield from _read_files(geojson_files(_path(shapes, canvas)), canvas)
    elif (drawing := _read(shapes, canvas)).shapes.image is not None and len(drawing.shapes.image):
        codes, names = pd.factorize(drawing.shapes.image)
        parts = group_rows(codes, len(names))
        for code, images in _matched(list(range(len(names))), [[name] for name in names], canvas):
            yield replace(drawing, shapes=drawing.shapes.take(parts.of(code))), images
    elif isinstance(shapes, str | os.PathLike) and shapes not in canvas.elements:
        yield drawing, match_images([_file_names(Path(shapes))], canvas.names)[0] or everywhere
    else:
        yield drawing, everywhere


def _read_by_image(shapes: Mapping[Any, Any], canvas: Canvas) -> Iterator[tuple[Drawing, list[str]]]:
    matched = _matched(list(shapes.values()), [[str(key)] for key in shapes], canvas)
    matched = [(value, images) for value, images in matched if value is not None]
    if not all(isinstance(value, shapely.Geometry) for value, _ in matched):
        for value, images in with_progress(matched, len(matched), "Reading shapes"):
            yield _read(value, canvas), images
        return
    # Bare shapes have nothing of their own but their corners, so they are read in one go.
    whole = read_drawing([value for value, _ in matched], canvas.image_key)
    offsets = np.searchsorted(whole.shapes.place, np.arange(len(matched) + 1)).tolist()
    for (_, images), (start, stop) in zip(matched, pairwise(offsets), strict=True):
        yield Drawing(whole.source, whole.shapes.take(slice(start, stop)), n_others=int(start == stop)), images


def _path(given: "str | os.PathLike[str]", canvas: Canvas) -> Path:
    path = Path(given).expanduser()
    if not path.exists():
        if canvas.elements and isinstance(given, str) and not path.suffix:
            require_key(given, canvas.elements, "the SpatialData's shapes", "Nor is it a file or a folder.")
        raise FileNotFoundError(f"{path.absolute()} does not exist.")
    return path


def _read(given: Any, canvas: Canvas) -> Drawing:
    if isinstance(given, str) and given in canvas.elements:
        return read_drawing(canvas.elements[given], canvas.image_key, given)
    if isinstance(given, str | os.PathLike):
        return read_drawing(_path(given, canvas), canvas.image_key)
    name = next((name for name, element in canvas.elements.items() if element is given), None)
    return read_drawing(given, canvas.image_key, name)


def _file_names(path: Path) -> list[str]:
    """Return what a file may be named after. Its folder may name the patient, or the image."""
    stem = geojson_stem(path) or path.stem
    return [stem, f"{path.absolute().parent.name}_{stem}"]


def _read_files(paths: list[Path], canvas: Canvas) -> Iterator[tuple[Drawing, list[str]]]:
    matched = _matched(paths, [_file_names(path) for path in paths], canvas)
    owners: dict[str, Path] = {}
    for path, images in matched:
        for image in images:
            if owners.setdefault(image, path) != path:
                raise ValueError(f"Both {owners[image]} and {path} are named after image {image!r}. Keep one of them.")
    for path, images in with_progress(matched, len(matched), "Reading shapes"):
        yield read_drawing(path, canvas.image_key), images


def _matched(things: list[Any], names: list[list[str]], canvas: Canvas) -> list[tuple[Any, list[str]]]:
    """Pair things with the images that they are named after."""
    found = match_images(names, canvas.names)
    strays = [options[0] for options, images in zip(names, found, strict=True) if not images]
    bare = canvas.images.index.difference([image for images in found for image in images], sort=False)
    if len(strays) == len(things):
        raise ValueError(
            f"The shapes are named {listing(strays, 3) or 'nothing'}, but the images {listing(bare, 3)}. Name them "
            "alike, or pass a dict from each image to its shapes."
        )
    # With all images served, the rest are only those of images that the table has dropped.
    if strays and len(bare):
        warn(f"The shapes of {listing(strays, 3)} match no image, while {listing(bare, 3)} have none. Check the names.")
    return [(thing, images) for thing, images in zip(things, found, strict=True) if images]
