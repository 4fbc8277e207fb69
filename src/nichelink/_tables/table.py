"""A table's columns, found by name and read by kind."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nichelink._tables.files import naming
from nichelink._tables.sources import Batch, Source
from nichelink._tables.values import PLAIN_TYPES, BadValueError, Kind, convert, is_partly_text, join
from nichelink._utils.checks import listing, warn
from nichelink._utils.missing import MISSING
from nichelink._utils.names import loose
from nichelink._utils.parallel import run, streamed, with_progress

_THREADED_FROM_ROWS = 50_000
_MISSING = frozenset(MISSING)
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
        values = map(str.strip, {row[column] for row in self.sample})
        return {value.casefold() for value in values if value not in _MISSING}

    def drop_sample(self) -> None:
        """Free the first rows, which add up when thousands of files wait their turn."""
        self.sample = []

    def read(self, kinds: Mapping[int, Kind], *, may_be_ids: Collection[int] = ()) -> dict[int, Any]:
        """Return some columns as arrays. Only rows that are empty in all of them are left out.

        Text is categorical, except in a column of `may_be_ids` that gives each of many rows a name of its own.
        """
        batches = self._convert(kinds)
        filled = [_filled_rows(list(batch.values())) for batch in batches]
        # Numbers have lost their spelling, which a column needs once a later batch shows it to be text.
        if mixed := [i for i in kinds if is_partly_text([batch[i] for batch in batches])]:
            for batch, as_text in zip(batches, self._convert(dict.fromkeys(mixed, "text")), strict=True):
                batch.update(as_text)
        for batch, rows in zip(batches, filled, strict=True):
            if rows is not None:
                batch.update({i: column.filter(rows) for i, column in batch.items()})
        n_rows = sum(len(batch[next(iter(kinds))]) for batch in batches)
        if not n_rows:
            raise ValueError(f"{self.name} has a header but no rows. Leave it out, or export it again.")

        def join_one(i: int) -> Any:
            return join([batch.pop(i) for batch in batches], kinds[i], may_be_ids=i in may_be_ids)

        joined = run(join_one, list(kinds), self.name) if n_rows >= _THREADED_FROM_ROWS else map(join_one, kinds)
        values = dict(zip(kinds, joined, strict=True))
        if doubtful := [i for i in self.doubtful if i in values and values[i].dtype.kind in "if"]:
            warn(
                f"{self.name}: the point in numbers such as {self.doubtful[doubtful[0]]!r} is read as a decimal point, "
                f"in {listing(self.header[i] for i in doubtful)}. If it marks thousands, save the file without it."
            )
        return values

    def _convert(self, kinds: Mapping[int, Kind]) -> list[dict[int, pa.Array]]:
        """Return the columns of each batch of rows, which threads parse and convert side by side."""

        def convert_batch(batch: Batch) -> dict[int, pa.Array]:
            converted = {}
            for (i, kind), column in zip(kinds.items(), batch(), strict=True):
                try:
                    converted[i] = convert(column, kind, self._decimal)
                except BadValueError as error:
                    raise ValueError(f"{self.name}, column {self.header[i]!r}: {error}.") from None
            return converted

        types = {i: PLAIN_TYPES[kind] for i, kind in kinds.items()}
        with naming(self.name):
            converted = streamed(convert_batch, self._batches(types))
            return list(with_progress(converted, None, f"Reading {self.name}"))


def _filled_rows(columns: list[pa.Array]) -> "pa.Array | None":
    """Mark the rows that have any value, or return None if a column has no gap."""
    if not all(column.null_count for column in columns):
        return None
    return reduce(pc.or_, (column.is_valid() for column in columns))
