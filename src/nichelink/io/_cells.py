"""From cell tables in any vendor's layout to one AnnData. A reader only says which column holds what."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add, and_
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import AnnData, settings

from nichelink._results.design import STUDY_KEY, reader_record
from nichelink._results.frames import as_categorical, frame, safe_name
from nichelink._tables.sources import files_in, open_source, uncompressed
from nichelink._tables.table import Table
from nichelink._tables.values import Kind, convert, join, warn_if_nearly_numbers
from nichelink._utils.checks import listing, require_choice, require_positive, warn
from nichelink._utils.names import is_id, loose, position, unique_names
from nichelink._utils.parallel import with_progress
from nichelink._utils.types import Array

Paths: TypeAlias = "str | os.PathLike[str] | Iterable[str | os.PathLike[str]]"
Intensity: TypeAlias = str | Mapping[str, str] | None

COMPARTMENTS = ("cell", "nucleus", "cytoplasm", "membrane")
"""Parts of a cell, in the order in which ``X`` prefers them."""


class NotCellsError(ValueError):
    """A table of something other than cells."""


@dataclass
class Layout:
    """Which columns of a table hold what."""

    axes: list[list[int]]
    """Per axis, the columns whose mean is the coordinate."""
    in_microns: bool
    text: dict[str, int | None] = field(default_factory=dict)
    """``obs`` columns of labels and ids. ``"image"`` names the image."""
    intensities: list[tuple[str, str, int]] = field(default_factory=list)
    """Marker, part of the cell, column."""
    calls: list[tuple[str, int]] = field(default_factory=list)
    phenotypes: list[tuple[str, int]] = field(default_factory=list)
    ignored: set[int] = field(default_factory=set)
    """Any other column goes to ``obs``."""
    keeps_case: bool = False
    """Whether those columns keep their letter case."""


@dataclass
class Cells:
    """The cells of one file, or of all."""

    file: str
    position: Array
    obs: dict[str, Any]
    measured: dict[str, dict[str, Array]]
    """Per part of the cell, ``"positive"`` or ``"phenotypes"``: each name's values."""


def read_files(
    source: "Paths | pd.DataFrame",
    expected: Sequence[str],
    describe: Callable[[Table], Layout],
    microns_per_pixel: float | None,
    finish: Callable[[Cells, Layout], None] | None = None,
) -> list[Cells]:
    """Read each table. All headers are checked before any long read starts."""
    if microns_per_pixel is not None:
        require_positive("microns_per_pixel", microns_per_pixel)
    opened, skipped = [], []
    for name, (path, from_folder) in name_files(source).items():
        table = Table(open_source(path, expected), name)
        if not table.header:
            raise ValueError(f"{name} is empty, and may be truncated. Export it again.")
        try:
            layout = describe(table)
        except NotCellsError as error:
            # Vendors save summaries beside the cells.
            if not from_folder:
                raise
            skipped.append(str(error))
            continue
        if not layout.in_microns and microns_per_pixel is None:
            raise ValueError(
                f"{name} gives positions in pixels, or names no unit. Pass the pixel size as `microns_per_pixel`, "
                "or 1 if they are in µm."
            )
        table.drop_sample()
        opened.append((table, layout))
    if not opened:
        raise ValueError(f"No cell table was found in {source}. {' '.join(skipped[:3])}")
    if skipped:
        warn(f"{len(skipped)} files in the folder are not cell tables, and were left out. {' '.join(skipped[:5])}")
    parts = []
    for table, layout in with_progress(opened, len(opened), "Reading files"):
        parts.append(_read(table, layout, 1.0 if layout.in_microns else float(microns_per_pixel or 1)))
        if finish is not None:
            finish(parts[-1], layout)
    return parts


def name_files(source: "Paths | pd.DataFrame") -> dict[str, tuple[Any, bool]]:
    """Give each file a distinct name, and tell whether it was found in a folder."""
    if isinstance(source, pd.DataFrame):
        return {"DataFrame": (source, False)}
    found: dict[Path, bool] = {}
    for path in map(Path, [source] if isinstance(source, str | os.PathLike) else source):
        path = path.expanduser().absolute()
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
        found |= dict.fromkeys(files_in(path) if path.is_dir() else [path], path.is_dir())
    names = shortest_names([path.parts for path in found])
    return {name: (path, in_folder) for name, (path, in_folder) in zip(names, found.items(), strict=True)}


def shortest_names(paths: Sequence[Sequence[str]]) -> list[str]:
    """Name each path by its last part, and by as many folders as it takes to tell it from the others."""
    depth = [1] * len(paths)
    while True:
        names = ["/".join(parts[-n:]) for parts, n in zip(paths, depth, strict=True)]
        uses = Counter(names)
        deeper = [n + (uses[name] > 1 and n < len(parts)) for name, n, parts in zip(names, depth, paths, strict=True)]
        if deeper == depth:
            return names
        depth = deeper


def _read(table: Table, layout: Layout, scale: float) -> Cells:
    named: dict[str, list[tuple[str, int]]] = {"positive": layout.calls, "phenotypes": layout.phenotypes}
    for marker, part, i in layout.intensities:
        named.setdefault(part, []).append((marker, i))
    text = {name: i for name, i in layout.text.items() if i is not None}
    kinds: dict[int, Kind] = {i: "float64" for axis in layout.axes for i in axis}
    kinds |= dict.fromkeys(text.values(), "text")
    for group, columns in named.items():
        if repeated := [name for name, n in Counter(name for name, _ in columns).items() if n > 1]:
            raise ValueError(
                f"{table.name} has several columns for {listing(repeated)}. Remove or rename the extra ones."
            )
        kinds |= {i: "float32" if group in COMPARTMENTS else "call" for _, i in columns}
    rest = [i for i, name in enumerate(table.header) if name and i not in kinds and i not in layout.ignored]
    values = table.read(kinds | {i: "text" if is_id(table.header[i]) else "auto" for i in rest})

    coordinates = np.column_stack([reduce(add, map(values.pop, axis)) / len(axis) * scale for axis in layout.axes])
    for what, gaps in (
        ("position", ~reduce(and_, np.isfinite(coordinates).T)),
        ("image name", pd.isna(values[text["image"]]) if "image" in text else np.zeros(1, bool)),
    ):
        if gaps.any() and (what == "position" or not gaps.all()):
            raise ValueError(
                f"{table.name}: {gaps.sum():,} of {len(gaps):,} rows have no {what}, first row {gaps.argmax() + 1:,} "
                "below the header. Remove or complete them, or export the file again if it is truncated."
            )
    obs = {name: values[i] for name, i in text.items()}
    last = (column[-1] for column in values.values() if isinstance(column, pd.Categorical))
    if any(loose(value) in ("total", "totals", "sum", "grandtotal") for value in last):
        raise ValueError(f"{table.name} ends in a row of totals, which is not a cell. Remove it.")
    for i in rest:
        if not is_id(table.header[i]):
            warn_if_nearly_numbers(values[i], table.header[i])
    names = tidy_names(
        (table.header[i] if layout.keeps_case else re.sub(r"[ .]+", "_", table.header[i].lower()) for i in rest), obs
    )
    obs |= {name: values[i] for name, i in zip(names, rest, strict=True)}
    obs = {name: column for name, column in obs.items() if not pd.isna(column).all()}
    measured = {group: {name: values[i] for name, i in columns} for group, columns in named.items() if columns}
    return Cells(table.name, coordinates, obs, measured)


def tidy_names(names: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Lengthen any name that would repeat another in some letter case, which SpatialData refuses."""
    used, distinct = set(map(str.casefold, taken)), []
    for name in names:
        while name.casefold() in used:
            name += "_"
        used.add(name.casefold())
        distinct.append(name)
    return distinct


def relabel(labels: pd.Categorical, names: Iterable[str]) -> pd.Categorical:
    """Rename each category, merging those that get one name."""
    renamed = as_categorical(list(names))
    return pd.Categorical.from_codes(np.append(renamed.codes, -1)[labels.codes], renamed.categories)


def _constant(name: str, n: int) -> pd.Categorical:
    return pd.Categorical.from_codes(np.zeros(n, np.int8), [name])


def concatenate(parts: list[Cells], *, images_span_files: bool) -> Cells:
    """Join the files' cells in order. Unless `images_span_files`, an image name used in two files is two images."""
    stems = [re.sub(r"\.\w+$", "", uncompressed(Path(part.file)).as_posix()) for part in parts]
    if repeated := [stem for stem, n in Counter(stems).items() if n > 1]:
        raise ValueError(f"{listing(repeated)} is there in several formats, so its cells would count twice. Keep one.")
    uses = Counter(name for part in parts if "image" in part.obs for name in part.obs["image"].categories)
    shared = [] if images_span_files else [name for name, n in uses.items() if n > 1]
    if shared:
        warn(f"Several files have an image named {listing(shared)}. They are kept apart, and named by file and image.")
    for part, stem in zip(parts, stems, strict=True):
        image = part.obs.pop("image", None)
        if image is None:
            image = _constant(stem, len(part.position))
        elif shared:
            image = relabel(image, (f"{stem}_{name}" for name in image.categories))
        part.obs = {"image": image, "file": _constant(part.file, len(image))} | part.obs
    first = parts[0]
    if len(parts) == 1:
        return first

    def panel(part: Cells) -> dict[str, str]:
        names = {
            f"{group} {loose(name) if group != 'phenotypes' else name.casefold()}": f"{name} ({group})"
            for group, columns in part.measured.items()
            for name in columns
        }
        return names | ({"z": "z"} if part.position.shape[1] == 3 else {})

    for part in parts[1:]:
        ours, theirs = panel(first), panel(part)
        for lacking, having, gap in ((part, first, ours.keys() - theirs), (first, part, theirs.keys() - ours)):
            if gap:
                missing = listing(sorted((ours | theirs)[key] for key in gap))
                raise ValueError(
                    f"The panels differ between files: {lacking.file} lacks {missing}, "
                    f"which {having.file} has. Read each panel on its own."
                )
    measured = {
        group: {
            name: np.concatenate(
                [(of := part.measured[group])[list(of)[position(name, list(of), part.file)]] for part in parts]
            )
            for name in columns
        }
        for group, columns in first.measured.items()
    }
    by_case = [{name.casefold(): column for name, column in part.obs.items()} for part in parts]
    names = {name.casefold(): name for part in reversed(parts) for name in part.obs}
    obs = {
        names[key]: _join_obs([(each.get(key), len(part.position)) for each, part in zip(by_case, parts, strict=True)])
        for key in dict.fromkeys(key for each in by_case for key in each)
    }
    return Cells("", np.concatenate([part.position for part in parts]), obs, measured)


def _join_obs(columns: list[tuple[Any, int]]) -> Any:
    def arrow(column: Any, n: int) -> pa.Array:
        values = pa.nulls(n) if column is None else pa.array(column, from_pandas=True)
        return convert(values, "text", ".") if isinstance(column, pd.Categorical) else values

    return join([arrow(*column) for column in columns], "auto")


def split_dye(name: str) -> tuple[str, str]:
    """Split ``CD3 (Opal 570)``, or R's ``CD3..Opal.570.``, into the marker and its dye."""
    match = re.fullmatch(r"(.+?)\s*\(([^()]+)\)", name) or re.fullmatch(r"(.+?)\.\.(.+)\.", name)
    return (match[1], match[2]) if match else (name, "")


def to_anndata(cells: Cells, intensity: Intensity = None) -> AnnData:
    """Build the cell table."""
    n = len(cells.position)
    phenotypes = cells.measured.pop("phenotypes", None)
    if calls := cells.measured.get("positive"):
        # A call belongs to its marker, whatever the letter case of their columns.
        measured = [name for part in COMPARTMENTS for name in cells.measured.get(part, ())]
        spelled = {name.casefold(): name for name in measured if name not in calls}
        cells.measured["positive"] = {
            name if name in measured else spelled.pop(name.casefold(), name): values for name, values in calls.items()
        }
    full_names = list(dict.fromkeys(name for columns in cells.measured.values() for name in columns))
    markers, dyes = zip(*map(split_dye, full_names), strict=True) if full_names else ((), ())
    uses = Counter(markers)
    names = unique_names(
        marker if uses[marker] == 1 else full for marker, full in zip(markers, full_names, strict=True)
    )

    def stack(columns: Sequence[Array | None]) -> Array:
        whole = all(column is not None and column.dtype == bool for column in columns)
        values = np.empty((n, len(columns)), bool if whole and columns else np.float32)
        # Runs of rows that fit the cache, since writing a whole column touches every page.
        for start in range(0, n, 2**14):
            rows = slice(start, start + 2**14)
            for j, column in enumerate(columns):
                values[rows, j] = np.nan if column is None else column[rows]
        return values

    parts = [part for part in COMPARTMENTS if part in cells.measured]
    in_x = [next((part for part in parts if name in cells.measured[part]), "") for name in full_names]
    for marker, part in (dict.fromkeys(names, intensity) if isinstance(intensity, str) else intensity or {}).items():
        require_choice("intensity", part, parts)
        in_x[position(marker, names, "the markers")] = part
    X = stack([cells.measured.get(part, {}).get(name) for part, name in zip(in_x, full_names, strict=True)])
    layers = {}
    for group in [group for group in cells.measured if group == "positive" or len(parts) > 1]:
        columns = cells.measured.pop(group)
        layers[group] = stack([columns.get(name) for name in full_names])

    index = pd.Index(pa.array(np.arange(n)).cast(pa.string()).to_pandas(deduplicate_objects=False))
    obsm = {"spatial": cells.position}
    if phenotypes:
        obsm["phenotypes"] = frame(stack(list(phenotypes.values())), list(phenotypes), index)
    var = pd.DataFrame(
        {"dye": pd.Categorical(dyes), "measured_in": pd.Categorical(in_x)}, index=pd.Index(names, dtype=object)
    )
    obs = pd.DataFrame(
        dict(zip(tidy_names(map(safe_name, cells.obs), []), cells.obs.values(), strict=True)), index, copy=False
    )
    # The names are row numbers, and checking that they differ would take longer than reading the file.
    with settings.override(check_uniqueness=False):
        return AnnData(X, obs=obs, var=var, obsm=obsm, layers=layers, uns={STUDY_KEY: reader_record()})
