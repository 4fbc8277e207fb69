"""Distinct names for the files that a user passes, and for their columns."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from nichelink._tables.sources import files_in

Paths: TypeAlias = "str | os.PathLike[str] | Iterable[str | os.PathLike[str]]"


def name_files(source: "Paths | pd.DataFrame") -> dict[str, tuple[Any, bool]]:
    """Give each file a distinct name, and tell whether it was found in a folder."""
    if isinstance(source, pd.DataFrame):
        return {"DataFrame": (source, False)}
    given = [source] if isinstance(source, str | os.PathLike) else source

    in_folder: dict[Path, bool] = {}
    for each in given:
        path = Path(each).expanduser().absolute()
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
        if path.is_dir():
            in_folder |= dict.fromkeys(files_in(path), True)
        else:
            in_folder[path] = False

    names = shortest_names([path.parts for path in in_folder])
    return dict(zip(names, in_folder.items(), strict=True))


def shortest_names(paths: Sequence[Sequence[str]]) -> list[str]:
    """Name each path by its last part, and by as many folders as it takes to tell it from the others."""
    depth = [1] * len(paths)
    while True:
        names = ["/".join(parts[-n:]) for parts, n in zip(paths, depth, strict=True)]
        uses = Counter(names)
        too_short = [i for i, name in enumerate(names) if uses[name] > 1 and depth[i] < len(paths[i])]
        if not too_short:
            return names
        for i in too_short:
            depth[i] += 1


def tidy_names(names: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Lengthen any name that would repeat another in some letter case, which SpatialData refuses."""
    used = {name.casefold() for name in taken}
    distinct = []
    for name in names:
        while name.casefold() in used:
            name += "_"
        used.add(name.casefold())
        distinct.append(name)
    return distinct


def repeated(names: Iterable[str]) -> list[str]:
    """Return the names that occur more than once."""
    return [name for name, uses in Counter(names).items() if uses > 1]
