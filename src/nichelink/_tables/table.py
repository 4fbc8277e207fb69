"""A table's columns, found by name and read by kind."""

import re
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nichelink._tables.files import naming
from nichelink._tables.sources import Source
from nichelink._tables.values import BadValueError, Kind, convert, join
from nichelink._utils.checks import listing, warn
from nichelink._utils.missing import MISSING
from nichelink._utils.names import loose
from nichelink._utils.parallel import run, with_progress

_THREADED_FROM_ROWS = 5_000
_BRACKETS = str.maketrans("（）", "()")


class Table:
    """An open table. Columns are addressed by position, since vendors' names repeat and vary."""

    def __init__(self, source: Source, name: str) -> None:
        self.header, self.sample, self._batches, self.name = (
            [name.translate(_BRACKETS) for name in source.header],
            source.sample,
            source.batches,
            name,
        )
        self._decimal = source.decimal
        self.doubtful = source.doubtful
        self._loose = [loose(column) for column in self.header]

    def find(self, *names: str) -> int | None:
        """Return the column of the first of `names` that the table has."""
        return next((self._loose.index(loose(name)) for name in names if loose(name) in self._loose), None)

    def matching(self, pattern: str) -> Iterator[tuple[int, re.Match[str]]]:
        """Yield the columns whose whole names match, in any letter case."""
        for i, name in enumerate(self.header):
            if match := re.fullmatch(pattern, name, re.IGNORECASE):
                yield i, match

    def first_values(self, column: int) -> set[str]:
        """Return a column's values in the first rows, in lower case, other than missing ones."""
        return {value.casefold() for row in self.sample if (value := row[column].strip()) not in MISSING}

    def drop_sample(self) -> None:
        """Free the first rows, which add up when thousands of files wait their turn."""
        self.sample = []

    def read(self, kinds: Mapping[int, Kind]) -> dict[int, Any]:
        """Return some columns as arrays. Only rows that are empty in all of them are left out."""
        columns = list(kinds)
        converted: dict[int, list[pa.Array]] = {i: [] for i in columns}

        def convert_one(task: tuple[int, pa.Array]) -> pa.Array:
            try:
                return convert(task[1], kinds[task[0]], self._decimal)
            except BadValueError as error:
                raise ValueError(f"{self.name}, column {self.header[task[0]]!r}: {error}.") from None

        with naming(self.name):
            for batch in with_progress(self._batches(columns), None, f"Reading {self.name}"):
                tasks = list(zip(columns, batch, strict=True))
                large = len(batch[0]) >= _THREADED_FROM_ROWS
                batch = run(convert_one, tasks, self.name) if large else list(map(convert_one, tasks))
                if all(column.null_count for column in batch):
                    filled = reduce(pc.or_, (column.is_valid() for column in batch))
                    batch = [column.filter(filled) for column in batch]
                for i, column in zip(columns, batch, strict=True):
                    converted[i].append(column)
        if not sum(map(len, converted[columns[0]])):
            raise ValueError(f"{self.name} has a header but no rows. Leave it out, or export it again.")
        values = {i: join(converted.pop(i), kind) for i, kind in kinds.items()}
        if doubtful := [i for i in self.doubtful if i in values and values[i].dtype.kind in "if"]:
            warn(
                f"{self.name}: the point in numbers such as {self.doubtful[doubtful[0]]!r} is read as a decimal point, "
                f"in {listing(self.header[i] for i in doubtful)}. If it marks thousands, save the file without it."
            )
        return values
