"""GeoMx DSP workbooks."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._data.feature_sources import SCALE_COLUMN, scale_column
from nichelink._results.design import STUDY_KEY, reader_record
from nichelink._results.frames import as_categorical, safe_name
from nichelink._tables.names import Paths, name_files, tidy_names
from nichelink._tables.sources import Rows, from_rows, read_sheets
from nichelink._tables.table import Table
from nichelink._tables.values import Kind
from nichelink._utils.checks import listing, require_positive
from nichelink._utils.groups import group_means
from nichelink._utils.names import loose, unique_names
from nichelink._utils.types import Array

_ROI_COLUMNS = {
    "name": ("SegmentDisplayName", "Custom Segment Name"),
    "image": ("ScanLabel", "Scan Name", "SlideName"),
    "roi": ("ROILabel", "ROI Name"),
    "segment": ("SegmentLabel", "Segment (Name/ Label)", "Segment Name"),
}
_ROI_NUMBERS = {
    "area": ("AOISurfaceArea", "Surface area", "Area"),
    "nuclei": ("AOINucleiCount", "Nuclei count", "Nuclei"),
    "x": ("ROICoordinateX", "ROI X Coordinate"),
    "y": ("ROICoordinateY", "ROI Y Coordinate"),
}
_TARGET = ("TargetName", "Target name (display name)", "ProbeName (display name)")


def read_geomx(path: Paths, *, microns_per_pixel: float | None = None) -> AnnData:
    """Read a GeoMx DSP export: one transposed sheet, or a ``SegmentProperties`` sheet beside a count matrix.

    Parameters
    ----------
    path
        A workbook, a list of workbooks or a folder.
    microns_per_pixel
        The scan's pixel size. Without it, the ROIs' coordinates stay in pixels, and their unit undeclared.

    Returns
    -------
    A region table with a row per segment. ``obs`` has ``image`` (the scan), ``roi``, ``segment``, ``area``, ``nuclei``
    and your annotations. ``var["class"]`` is ``target``, ``igg``, ``housekeeper``, ``negative`` or ``spike_in``,
    and ``var["is_control"]`` marks all but the first. Probes of one target are joined by their geometric mean.

    Examples
    --------
    >>> with pd.ExcelWriter("dsp.xlsx") as book:
    ...     pd.DataFrame({"SegmentDisplayName": ["a"]}).to_excel(book, sheet_name="SegmentProperties")
    ...     pd.DataFrame({"TargetName": ["CD8"], "a": 12}).to_excel(book, sheet_name="TargetCountMatrix")
    >>> nl.io.read_geomx("dsp.xlsx").X.tolist()
    [[12.0]]
    """
    if microns_per_pixel is not None:
        require_positive("microns_per_pixel", microns_per_pixel)
    books = {name: _read_workbook(name, file) for name, (file, _) in name_files(path).items()}
    if not books:
        raise ValueError(f"No workbook was found in {path}.")
    first_name, (_, var, _) = next(iter(books.items()))
    for name, (_, other, _) in books.items():
        if len(differing := var.index.symmetric_difference(other.index)):
            raise ValueError(
                f"The panels differ between {first_name} and {name}, in {listing(differing)}. Read each on its own."
            )
    obs = pd.concat([obs for obs, _, _ in books.values()])
    obs.index = pd.Index(unique_names(obs.index))
    text = [name for name, dtype in obs.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)]
    obs = obs.assign(**{name: as_categorical(obs[name]) for name in text})
    obs[SCALE_COLUMN] = scale_column("counts", len(obs))
    regions = AnnData(
        np.vstack([counts[:, other.index.get_indexer(var.index)] for _, other, counts in books.values()]),
        obs=obs,
        var=var,
    )
    if {"x", "y"} <= set(obs):
        regions.obsm["spatial"] = obs[["x", "y"]].to_numpy(np.float64) * (microns_per_pixel or 1)
        regions.obs = obs.drop(columns=["x", "y"])
    if microns_per_pixel is not None:
        regions.uns[STUDY_KEY] = reader_record()
    return regions


def _read_workbook(name: str, path: Path) -> tuple[pd.DataFrame, pd.DataFrame, Array]:
    sheets = {loose(title): rows for title, rows in read_sheets(path).items()}
    matrix = sheets.get("targetcountmatrix") or sheets.get("bioprobecountmatrix")
    if matrix and "segmentproperties" in sheets:
        obs = _rois(sheets["segmentproperties"], name)
        counts = _table(matrix, _TARGET, name)
        if missing := [roi for roi in obs.index if roi not in counts.header]:
            raise ValueError(
                f"{name} has no counts for the segments {listing(missing)}. Remove them from SegmentProperties."
            )
        columns = [counts.header.index(roi) for roi in obs.index]
        described = [sheets.get(title) for title in ("targetproperties", "bioprobeproperties", "bioprobecountmatrix")]
        return obs, *_targets(counts, columns, _table(next(filter(None, described), matrix), _TARGET, name))

    wanted = set(map(loose, _TARGET))
    for rows in sheets.values():
        for i, row in enumerate(rows):
            first = next((j + 1 for j, cell in enumerate(row[:10]) if loose(cell) in wanted), None)
            if first is not None and i:
                # Above the targets, each row is a property of the ROIs.
                properties = [[each[0], *each[first:]] for each in rows[:i] if any(each[first:])]
                columns = [j for j in range(first, len(row)) if any(each[j] for each in rows)]
                obs = _rois([[each[j] for each in properties] for j in [0, *(j - first + 1 for j in columns)]], name)
                header = [*row[:first], *map(str, range(first, len(row)))]
                counts = _table([header, *rows[i + 1 :]], _TARGET, name)
                return obs, *_targets(counts, columns, counts)
    raise ValueError(
        f"{name} has no target counts: neither a 'Target name' row, nor SegmentProperties beside a count matrix. "
        "If it holds annotations, join it to the counts with nl.pp.add_metadata."
    )


def _table(rows: Rows, expected: tuple[str, ...], name: str) -> Table:
    return Table(from_rows(rows, set(map(loose, expected))), name)


def _rois(rows: Rows, name: str) -> pd.DataFrame:
    table = _table(rows, sum(_ROI_COLUMNS.values(), ()), name)
    known = {key: i for key, names in (_ROI_COLUMNS | _ROI_NUMBERS).items() if (i := table.find(*names)) is not None}
    rest = [i for i, title in enumerate(table.header) if title and i not in known.values()]
    kinds: dict[int, Kind] = {i: "text" if key in _ROI_COLUMNS else "float64" for key, i in known.items()}
    values = table.read(kinds | dict.fromkeys(rest, "auto"))
    columns = known | dict(zip(tidy_names([safe_name(table.header[i]) for i in rest], known), rest, strict=True))
    obs = pd.DataFrame({key: values[i] for key, i in columns.items()}).dropna(axis=1, how="all")
    parts = obs[["name"]] if "name" in obs and obs["name"].notna().all() else obs.filter(["image", "roi", "segment"])
    obs.index = pd.Index(
        [" | ".join(map(str, row)) for row in parts.to_numpy()] if parts.size else obs.index.astype(str)
    )
    return obs.drop(columns="name", errors="ignore")


def _targets(counts: Table, columns: list[int], described: Table) -> tuple[pd.DataFrame, Array]:
    """Return the targets, and ROIs × targets of counts."""
    target, described_target = counts.find(*_TARGET), described.find(*_TARGET)
    if target is None or described_target is None:
        raise ValueError(f"{counts.name} has no TargetName column beside its counts. Export it again.")
    kinds: dict[int, Kind] = dict.fromkeys(columns, "float64")
    kinds[target] = "text"
    values = counts.read(kinds)
    codes, names = pd.factorize(np.asarray(values[target]))
    probes = np.column_stack([values[i] for i in columns])
    if (codes < 0).any() or np.isnan(probes).any():
        raise ValueError(f"{counts.name} lacks some counts or target names, and may be truncated. Export it again.")
    if len(names) < len(codes):
        single = np.bincount(codes)[:, None] == 1
        # As in the GeoMx software, a zero counts as one in a geometric mean.
        geometric = np.exp(group_means(np.log(np.maximum(probes, 1)), codes, len(names)))
        probes = np.where(single, group_means(probes, codes, len(names)), geometric)

    found = {
        key: described.find(title)
        for key, title in (("code_class", "CodeClass"), ("analyte", "AnalyteType"), ("group", "TargetGroup"))
    }
    known = {key: i for key, i in found.items() if i is not None}
    text = described.read(dict.fromkeys([described_target, *known.values()], "text"))
    var = pd.DataFrame({key: text[i] for key, i in known.items()}, index=np.asarray(text[described_target]))
    var = var[~var.index.duplicated()].reindex(list(names))
    code_classes = map(loose, var.get("code_class", [""] * len(var)))
    var["class"] = pd.Categorical(list(map(_target_class, names, code_classes)))
    return var.assign(is_control=var["class"] != "target", is_count=True), probes.T


def _target_class(name: str, code_class: str) -> str:
    if code_class == "positive" or loose(name) == "hybpos":
        return "spike_in"
    # The hybridisation control shares the IgGs' code class, but says nothing about antibody background.
    if re.match("(ms|rb|rt)igg", loose(name)) or (code_class == "negative" and "igg" in loose(name)):
        return "igg"
    if code_class == "negative" or re.match("hybneg|negprobe", loose(name)):
        return "negative"
    return "housekeeper" if code_class in ("control", "housekeeping") else "target"
