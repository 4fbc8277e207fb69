"""What a feature is called, and what its name says it is.

``anndata.concat`` drops the columns of ``var`` and all of ``uns``, but keeps names. So a name holds all that a test
needs to know of its feature.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from nichelink._data.factors import Factor
from nichelink._spatial.families import EXPRESSION_TITLES, FAMILIES, Family, Scale
from nichelink._utils.groups import run_starts
from nichelink._utils.names import unique_names
from nichelink._utils.types import Array

DESCRIPTION = ["family", "center", "neighbor", "radius", "is_count", "is_log2", "is_mirror"]
"""The columns of a region table's ``var``."""
_TEXT_COLUMNS = ("family", "center", "neighbor", "marker", "distance_to")

Columns: TypeAlias = dict[str, Any]
"""The ``name`` of each of some features, and their columns of ``var``: one value for all, an array or a `Factor`."""

_RADIUS = r"(?P<radius>[\d.e+-]+) µm"
_TITLES = "|".join(sorted({re.escape(family.title) for family in FAMILIES.values() if family.compute}))
_REGION_FEATURE = re.compile(
    rf"(?P<subject>.*): (?P<title>{_TITLES})(?: \((?:{_RADIUS}|(?P<graph>graph))\))?", re.DOTALL
)
# A label may hold an "in" too, as "CD8 T in stroma" does, so the marker ends at the first.
_EXPRESSION = re.compile(rf"(?P<marker>.*?) in (?P<center>.*): (?:{'|'.join(EXPRESSION_TITLES.values())})", re.DOTALL)
_STRUCTURE_TITLES = ["structures per mm²", "mean area of structures, µm²"]
_STRUCTURES = re.compile(rf"(?P<center>.*): (?:{'|'.join(_STRUCTURE_TITLES)})", re.DOTALL)
_INFILTRATION = re.compile(
    r"(?P<center>.*): infiltration \((?P<landmark>.*), (?P<start>[\d.e+-]+) to (?P<stop>[\d.e+-]+) µm\)", re.DOTALL
)
_NEIGHBOR_COUNT = re.compile(rf"(?P<neighbor>.*) \((?:{_RADIUS}|graph)\)", re.DOTALL)


def reach_of(radius: float) -> str:
    """Return how a feature's name ends. A graph has NaN for a radius."""
    return " (graph)" if np.isnan(radius) else f" ({radius:g} µm)"


def _along(family: Family, *, is_graph: bool) -> Family:
    """Return a family as it is with such neighbours. A graph's edges may be one-way, so its pairs have a direction."""
    return family._replace(symmetric=False) if is_graph else family


def _joint(family: Family) -> str:
    """Return what stands between a pair's labels."""
    if family.labels == "marker":
        return " among "
    return " ↔ " if family.symmetric else " → "


def describe_family(name: str, labels: list[str], radii: Array) -> Columns:
    """List a family's features, in the order of its flattened array."""
    family = _along(FAMILIES[name], is_graph=bool(np.isnan(radii).any()))
    has_pairs = family.axes != "label"
    has_radii = family.axes == "pair and radius"
    center, neighbor = np.indices((len(labels), len(labels) if has_pairs else 1), np.int32).reshape(2, -1)
    if not family.has_self_pairs:
        center, neighbor = center[center != neighbor], neighbor[center != neighbor]

    text = np.array(labels, object)
    if family.labels == "marker":
        subject = text[neighbor] + "+" + _joint(family) + text[center] + "+"
    elif has_pairs:
        subject = (text + _joint(family))[center] + text[neighbor]
    else:
        subject = text[center]
    reaches = [reach_of(each) for each in radii] if has_radii else [""]
    endings = np.array([f": {family.title}{reach}" for reach in reaches], object)
    center, neighbor = center.repeat(len(endings)), neighbor.repeat(len(endings))
    return {
        "name": np.add.outer(subject, endings).ravel(),
        "family": name,
        "center": Factor(center, labels),
        "neighbor": Factor(neighbor, labels) if has_pairs else None,
        "radius": np.tile(radii, len(subject)) if has_radii else np.nan,
        "is_count": name == "count",
        "is_log2": name == "enrichment",
        "is_mirror": family.symmetric & (center > neighbor),
    }


def describe_expression(labels: list[str], markers: list[str], scale: Scale) -> Columns:
    """List the features of `expression`, by label and then by marker."""
    center, marker = np.indices((len(labels), len(markers))).reshape(2, -1)
    endings = np.array([f" in {label}: {EXPRESSION_TITLES[scale]}" for label in labels], object)
    names = np.array(markers, object)[marker] + endings[center]
    return {"name": names, **_expression_row(Factor(center, labels), Factor(marker, markers))}


def describe_structures(subjects: list[str]) -> Columns:
    """List the features of `structures`: the number and the size of each kind."""
    names = [f"{subject}: {title}" for subject in subjects for title in _STRUCTURE_TITLES]
    center = np.arange(len(subjects)).repeat(len(_STRUCTURE_TITLES))
    return {"name": names, **_label_row("structures", Factor(center, subjects))}


def describe_infiltration(labels: list[str], landmark: str, edges: Array) -> Columns:
    """List the features of `infiltration`, by label and then by band."""
    center, band = np.indices((len(labels), len(edges) - 1)).reshape(2, -1)
    names = [
        f"{label}: infiltration ({landmark}, {start:g} to {stop:g} µm)"
        for label in labels
        for start, stop in pairwise(edges)
    ]
    return {"name": names, **_infiltration_row(Factor(center, labels), landmark, edges[band], edges[band + 1])}


def as_var(families: Sequence[Columns]) -> pd.DataFrame:
    """Join some families' features into ``var``. A column that a family lacks is missing there."""
    sizes = [len(family["name"]) for family in families]
    names = pd.Index(np.concatenate([np.asarray(family["name"], object) for family in families]), object, copy=False)
    columns: dict[str, Any] = {}
    for key in dict.fromkeys(key for family in families for key in family if key != "name"):
        if key in _TEXT_COLUMNS:
            columns[key] = _joined_text([family.get(key) for family in families], sizes)
        else:
            pieces = [family.get(key, np.nan) for family in families]
            columns[key] = np.concatenate(list(map(np.broadcast_to, pieces, sizes)))
    return pd.DataFrame(columns, names if names.is_unique else pd.Index(unique_names(names), object), copy=False)


def _joined_text(pieces: Sequence[Factor | str | None], sizes: Sequence[int]) -> pd.Categorical:
    """Join a column's pieces by their codes, which is quicker than by their text. Categories come in order of use."""
    code_of: dict[str, int] = {}
    codes = []
    for piece, size in zip(pieces, sizes, strict=True):
        if isinstance(piece, Factor):
            joined_codes = np.array([code_of.setdefault(name, len(code_of)) for name in piece.names], np.int32)
            codes.append(joined_codes.take(piece.codes))
        else:
            codes.append(np.full(size, -1 if piece is None else code_of.setdefault(piece, len(code_of)), np.int32))
    joined = np.concatenate(codes)
    used = pd.unique(joined[run_starts(joined) & (joined >= 0)])
    position = np.full(len(code_of) + 1, -1, np.int32)
    position[used] = np.arange(len(used))
    return pd.Categorical.from_codes(position.take(joined), pd.Index(np.array(list(code_of), object)[used], object))


def _label_row(family: str, center: Any) -> dict[str, Any]:
    flags = dict.fromkeys(["is_count", "is_log2", "is_mirror"], False)
    return {"family": family, "center": center, "neighbor": None, "radius": np.nan, **flags}


def _expression_row(center: Any, marker: Any) -> dict[str, Any]:
    return _label_row("expression", center) | {"marker": marker}


def _infiltration_row(center: Any, landmark: str, start: Any, stop: Any) -> dict[str, Any]:
    """Describe a band. Its middle stands where a pair has its radius."""
    band = {"radius": (start + stop) / 2, "distance_to": landmark, "band_from": start, "band_to": stop}
    return _label_row("infiltration", center) | band


def describe_by_name(names: Sequence[object]) -> pd.DataFrame:
    """Return the description of each name that one of our tools made, indexed by its position."""
    described: dict[int, dict[str, Any]] = {}
    earlier = set()
    for position, name in enumerate(map(str, names)):
        if match := _REGION_FEATURE.fullmatch(name):
            if row := _describe_region_feature(match):
                mirrored = (row["family"], row["neighbor"], row["center"], match["radius"])
                family = _along(FAMILIES[row["family"]], is_graph=bool(match["graph"]))
                row["is_mirror"] = family.symmetric and mirrored in earlier
                earlier.add((row["family"], row["center"], row["neighbor"], match["radius"]))
                described[position] = row
        elif match := _EXPRESSION.fullmatch(name):
            described[position] = _expression_row(match["center"], match["marker"])
        elif match := _STRUCTURES.fullmatch(name):
            described[position] = _label_row("structures", match["center"])
        elif match := _INFILTRATION.fullmatch(name):
            start, stop = float(match["start"]), float(match["stop"])
            described[position] = _infiltration_row(match["center"], match["landmark"], start, stop)
        elif match := _NEIGHBOR_COUNT.fullmatch(name):
            radius = float(match["radius"] or np.nan)
            described[position] = {"neighbor": match["neighbor"], "radius": radius, "is_count": True}
    return pd.DataFrame.from_dict(described, orient="index")


def _describe_region_feature(match: re.Match[str]) -> dict[str, Any] | None:
    subject = match["subject"]
    # Two families share a title. That of pairs comes first, and is known by its joint.
    for name, listed in FAMILIES.items():
        family = _along(listed, is_graph=bool(match["graph"]))
        if family.title != match["title"]:
            continue
        if family.axes == "label":
            center, neighbor = subject, None
        elif subject.count(_joint(family)) > 1:
            raise ValueError(
                f"The columns of `var` are gone, and the name {match[0]!r} does not tell its two labels apart. "
                "Join region tables with anndata.concat(..., merge='same')."
            )
        elif _joint(family) not in subject:
            continue
        elif family.labels == "marker":
            neighbor, center = (marker.removesuffix("+") for marker in subject.split(_joint(family)))
        else:
            center, neighbor = subject.split(_joint(family))
        return {
            "family": name,
            "center": center,
            "neighbor": neighbor,
            "radius": float(match["radius"] or np.nan),
            "is_count": name == "count",
            "is_log2": name == "enrichment",
        }
    return None


def is_symmetric(family: str) -> bool:
    """Tell whether a family's pairs are the same in both directions."""
    return family in FAMILIES and FAMILIES[family].symmetric


def uses_parents(described: pd.DataFrame) -> bool:
    """Tell whether any of some features depends on the parents."""
    dealt = [name for name, family in FAMILIES.items() if family.uses_parents]
    return "family" in described and bool(described["family"].isin(dealt).any())
