"""A study as one HTML file."""

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from nichelink._results.tables import table_of
from nichelink._utils.checks import require_count
from nichelink._utils.threads import repeating_dropped_interrupts
from nichelink._utils.types import Data

_MOST_ILLUSTRATED = 20


def write_report(
    regions: Data,
    path: str | os.PathLike[str],
    *,
    cells: "Data | Sequence[str | os.PathLike[str]] | None" = None,
    title: str | None = None,
    patient_data: bool = False,
    n_illustrated: int = 6,
    structures: "Data | None" = None,
    table_key: str | None = None,
) -> Path:
    """Write the results of a region table as one HTML file, which opens offline.

    It starts with the findings in plain sentences, or says that nothing was found. See :doc:`/report`.

    Parameters
    ----------
    regions
        What :func:`~nichelink.tl.study` returned, or a region table on which you ran tests or models yourself.
    path
        The file to write, ending in ``.html``. An earlier one is replaced once the new one is complete.
    cells
        The cells from which `regions` was made, to show the tissue behind each finding: a cell table, or a list of
        per-slide stores.
    title
        The heading. By default, it names the outcome.
    patient_data
        Include what tells of single patients: the names of the images, each patient's number in a scatter plot, their
        follow-up in Kaplan–Meier curves, summaries of under five patients, and the tools' warnings.
    n_illustrated
        The most findings that get plots, up to 20.
    structures
        For a list of stores, what :func:`~nichelink.tl.structures` returned for it.
    table_key
        The table to use, when `cells` is a SpatialData.

    Returns
    -------
    The file.

    Examples
    --------
    >>> nl.io.write_report(studied, "report.html", cells=cells, n_illustrated=1).name
    'report.html'
    """
    # The report draws on `get` and `pl`, which lie above the readers and are slow to import.
    from nichelink._report.page import Options, render

    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"`path` must name the file to write, but it is a {type(path).__name__}. Pass cells as `cells=`."
        )
    file = Path(path).expanduser().resolve()
    if Path(path).suffix.lower() not in (".html", ".htm") or file.is_dir():
        raise ValueError(f"`path` must be a file that ends in .html, such as 'report.html', not {str(path)!r}.")
    if not file.parent.is_dir():
        raise FileNotFoundError(f"The folder {file.parent} does not exist. Make it first.")
    if not isinstance(patient_data, bool):
        raise TypeError(f"`patient_data` must be True or False, not {patient_data!r}.")
    require_count("n_illustrated", n_illustrated)
    if n_illustrated > _MOST_ILLUSTRATED:
        raise ValueError(f"`n_illustrated` can be at most {_MOST_ILLUSTRATED}. Draw others with nl.pl.examples.")

    options = Options(
        cells=cells, structures=structures, table_key=table_key, patient_data=patient_data, n_illustrated=n_illustrated
    )
    with TemporaryDirectory(dir=file.parent) as staging, repeating_dropped_interrupts():
        draft = Path(staging, file.name)
        draft.write_text(render(table_of(regions, None), title, options), encoding="utf-8")
        if file.exists():
            draft.chmod(file.stat().st_mode)
        draft.replace(file)
    return file
