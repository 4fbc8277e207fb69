"""steinbock's folders, which keep each image's positions and intensities in two files of one name."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from nichelink._tables.cells import Cells, Files
from nichelink._tables.names import repeated, shortest_names
from nichelink._tables.sources import open_source
from nichelink._tables.table import Table
from nichelink._tables.values import Kind
from nichelink._utils.checks import listing
from nichelink._utils.names import position

_POSITIONS, _INTENSITIES, _CELL_ID = "regionprops", "intensities", "Object"


def pair_files(files: Files) -> tuple[Files, dict[str, Path]]:
    """Set the files of intensities apart, under the names of the files that have their positions."""
    in_folder = {path: from_folder for path, from_folder in files.values() if isinstance(path, Path)}
    positions, intensities = (
        {(path.parents[1], path.name): path for path in in_folder if path.parent.name == folder}
        for folder in (_POSITIONS, _INTENSITIES)
    )
    if not positions or not intensities:
        return files, {}
    if unpaired := sorted(name for _, name in positions.keys() ^ intensities.keys()):
        raise ValueError(
            f"{listing(unpaired)} is in only one of the folders {_POSITIONS} and {_INTENSITIES}. "
            "Measure both with steinbock, or remove the file."
        )
    partner = {path: intensities[key] for key, path in positions.items()}
    # The edge lists in `neighbors` would share the images' names.
    left_out = {*partner.values(), *(folder / "neighbors" / name for folder, name in positions)}
    paths = [path for path in in_folder if path not in left_out]
    names = shortest_names([[part for part in path.parts if part != _POSITIONS] for path in paths])
    named = dict(zip(names, paths, strict=True))
    return (
        {name: (path, in_folder[path]) for name, path in named.items()},
        {name: partner[path] for name, path in named.items() if path in partner},
    )


def add_intensities(cells: Cells, path: Path, markers: Sequence[str] | None) -> None:
    """Give the cells the intensities that a file has for the same objects."""
    table = Table(open_source(path, [_CELL_ID]), f"{_INTENSITIES}/{path.name}")
    key = table.find(_CELL_ID)
    if key is None or _CELL_ID not in cells.obs:
        raise ValueError(f"{table.name} and its file in {_POSITIONS} both need the column {_CELL_ID!r}.")
    channels = [i for i, name in enumerate(table.header) if name and i != key]
    if markers is not None:
        channels = [position(name, table.header, f"the columns of {table.name}") for name in markers]
    if twice := repeated(table.header[i] for i in channels):
        raise ValueError(f"{table.name} has several columns for {listing(twice)}. Remove or rename the extra ones.")
    kinds: dict[int, Kind] = {key: "auto"}
    values = table.read(kinds | dict.fromkeys(channels, "float32"))

    ids = pd.Index(values[key])
    if not ids.is_unique or not ids.sort_values().equals(pd.Index(cells.obs[_CELL_ID]).sort_values()):
        raise ValueError(f"{table.name} and its file in {_POSITIONS} hold different objects. Measure both again.")
    rows = ids.get_indexer(cells.obs[_CELL_ID])
    columns = {table.header[i]: values[i][rows] for i in channels}
    if markers is None:
        # As for steinbock's single table, so that the two forms can be read together.
        cells.obs |= columns
        cells.undecided = {name: name for name in columns}
    else:
        cells.measured["cell"] = columns
