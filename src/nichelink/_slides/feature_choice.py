"""Which families and radii a region table gets, from what the user asks for and what the cells allow."""

from collections.abc import Mapping, Sequence

import numpy as np

from nichelink._data.calls import CALLS
from nichelink._data.cohort import Cohort
from nichelink._data.factors import split_names
from nichelink._data.niches import FittedRcns
from nichelink._data.outlines import Window
from nichelink._data.parents import REST, ParentsArgument
from nichelink._data.spacing import Spacing
from nichelink._slides.expression import has_expression, plan_expression
from nichelink._slides.feature_plan import FeaturePlan
from nichelink._slides.infiltration import plan_infiltration
from nichelink._slides.landmarks import find_landmarks
from nichelink._slides.parents import choose_parents
from nichelink._slides.pieces import Slides
from nichelink._slides.structure_counts import plan_structure_counts
from nichelink._spatial.chance import Null
from nichelink._spatial.families import CLUSTER_SCORE_RADII, FAMILIES
from nichelink._utils.checks import as_list, require_key
from nichelink._utils.types import Array

_DEFAULT_FAMILIES = ("proportion", "rcn", "near", "mixing", "contact", "structures")
_IN_MICRONS = ("density", "nearest")
"""The families that have no radius, but rest on the unit."""


def plan_features(
    slides: Slides,
    *,
    families: Sequence[str] | None,
    radii: Array | None,
    parents: ParentsArgument,
    compartment_key: str | None,
    markers: list[str] | None,
    layer: str | None,
    rcn_key: str,
    fitted: FittedRcns | None,
    null: Null,
    distance_to: str | None,
    bands: Array | None,
    window: Window,
) -> FeaturePlan:
    """Look through the cohort for what its pieces must agree on."""
    are_named = families is not None and as_list(families) != ["all"]
    if families is not None and are_named:
        chosen = list(dict.fromkeys(as_list(families)))
        for name in chosen or [""]:
            require_key(name, FAMILIES, "the feature families")
    else:
        chosen = _possible(slides, _DEFAULT_FAMILIES if families is None else list(FAMILIES), rcn_key, fitted, layer)
    for name in chosen:
        if are_named and (fault := _why_not(slides, name)):
            raise ValueError(fault)
    if layer is not None and "expression" not in chosen:
        raise ValueError("Only the family 'expression' reads a `layer`. Add it to `families`.")
    expression = plan_expression(slides, layer, markers) if "expression" in chosen else None
    structures = plan_structure_counts(slides) if "structures" in chosen else None
    if are_named and "structures" in chosen and structures is None:
        raise ValueError(
            "The cells have no structures. Run nl.tl.structures first, or again if anndata.concat has dropped `uns`. "
            "For a list of stores, pass its result as `structures`."
        )
    infiltration = None
    is_described = distance_to is not None or bands is not None
    if "infiltration" in chosen and (are_named or is_described or len(find_landmarks(slides)) == 1):
        infiltration = plan_infiltration(slides, distance_to, bands, window)
    elif is_described:
        raise ValueError("Only the family 'infiltration' takes `distance_to` and `bands`. Add it to `families`.")
    chosen = [name for name in chosen if FAMILIES[name].compute is not None and not _why_not(slides, name)]
    radii_of = _usable_radii(slides, chosen, radii, are_named=are_named)
    chosen = list(radii_of)
    if fitted is not None and "rcn" in chosen and fitted.record.params.connectivity_key is None:
        slides.spacing.require(fitted.record.params.radius, "radius")

    compartments = [] if compartment_key is None else slides.levels(compartment_key)
    labels = slides.labeling.names
    names = {"cluster": labels if compartment_key is None else split_names(labels, compartments)}
    if "rcn" in chosen:
        names["rcn"] = slides.levels(rcn_key) if fitted is None else list(dict.fromkeys(fitted.names))
    if "subpopulation" in chosen:
        names["marker"] = markers or slides.called_markers()
    sets = choose_parents(slides, parents) if any(FAMILIES[name].uses_parents for name in chosen) else None
    if sets is not None:
        # Where the user has placed every label, the rest is nothing to mix with.
        is_all_placed = isinstance(parents, Mapping) and not sets.sets()[REST]
        names["parent"] = sets.names[:-1] if is_all_placed else sets.names
        if chosen == ["mixing"] and len(names["parent"]) < 2:
            raise ValueError("'mixing' needs two parents, and these labels form one set. Name the sets in `parents`.")
        chosen = [name for name in chosen if name != "mixing" or len(names["parent"]) > 1]

    return FeaturePlan(
        radii={name: radii_of[name] for name in chosen},
        names=names,
        labeling=slides.labeling,
        parents=sets,
        compartment_key=compartment_key,
        compartments=compartments,
        rcn_key=rcn_key,
        fitted=fitted,
        null=null,
        expression=expression,
        structures=structures,
        infiltration=infiltration,
    )


def _why_not(slides: Slides, name: str) -> str | None:
    """Say why a family has no meaning for these labels or neighbours, if that is so."""
    if name == "nearest" and slides.labeling.are_shares:
        return (
            f"'nearest' needs whole labels: in {slides.labeling.cluster_key!r}, nearly every row has some share of "
            "each. Use 'near', or give each row its largest label."
        )
    if slides.connectivity_key is None:
        return None
    if FAMILIES[name].needs == "window":
        return f"{name!r} measures distances, which a graph lacks. Leave it out, or pass `radii` instead of the graph."
    if name in _IN_MICRONS and slides.design.microns_per_unit is None:
        return f"{name!r} needs the coordinates' unit. Declare `microns_per_unit` in nl.pp.setup, or leave it out."
    return None


def _usable_radii(slides: Slides, chosen: list[str], given: Array | None, *, are_named: bool) -> dict[str, Array]:
    """Return each family's radii. What the user asked for must suit the cells' spacing, and defaults give way to it."""
    usable = {}
    for name in chosen:
        family = FAMILIES[name]
        radii = np.array(family.default_radii) if given is None else given
        if name == "cluster_score":
            if not len(_fitting_defaults(slides.spacing, CLUSTER_SCORE_RADII[-1:])):
                if are_named:
                    raise ValueError(
                        "'cluster_score' looks within 100 µm, and these rows lie further apart. Leave it out."
                    )
                continue
        elif family.axes != "pair and radius":
            if name in _IN_MICRONS:
                slides.spacing.require_unit(family.default_radii[-1])
        elif slides.connectivity_key is not None:
            radii = np.array([np.nan])
        elif given is not None:
            slides.spacing.require(given, "radii", is_curve=family.needs == "window")
        elif len(fitting := _fitting_defaults(slides.spacing, radii)):
            radii = fitting
        elif slides.labeling.are_shares:
            radii = np.array([slides.default_radius(radii[-1])])
        elif are_named:
            slides.spacing.require(radii, "radii")
        else:
            continue
        usable[name] = radii
    return usable


def _fitting_defaults(spacing: Spacing, radii: Array) -> Array:
    """Leave out the radii that are too small, unless a wrong unit is the cause."""
    spacing.require_unit(radii[-1])
    return radii[[not spacing.is_too_small(radius) for radius in radii]]


def _possible(
    slides: Slides, wanted: Sequence[str], rcn_key: str, fitted: FittedRcns | None, layer: str | None
) -> list[str]:
    """Leave out the families for which the cells have no input."""

    def inputs(cohort: Cohort) -> tuple[bool, bool, bool]:
        has_matrix = "expression" in wanted and has_expression(cohort, layer) and cohort.adata.var_names.is_unique
        return rcn_key in cohort.adata.obs, CALLS in cohort.adata.layers, has_matrix

    has_rcn, has_calls, has_matrix = np.all(slides.map(inputs, "Checking slides"), axis=0)
    possible = {"rcn": fitted is not None or has_rcn, "subpopulation": has_calls, "expression": has_matrix}
    return [name for name in wanted if possible.get(name, True)]
