"""Open a table as people save it, and find its header."""

import csv
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from bs4 import UnicodeDammit

from nichelink._tables.blocks import TextFile
from nichelink._tables.decimals import decimal_mark, doubtful_points
from nichelink._tables.files import first_bytes, naming, open_bytes, require_modest_expansion, uncompressed
from nichelink._tables.headers import TITLE_ROWS, Header, Rows, count_rows_of_units, find_header
from nichelink._tables.workbooks import StoredFraction, read_workbook
from nichelink._utils.checks import listing, require_key, warn
from nichelink._utils.names import loose

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq", *WORKBOOKS)
# A file's first bytes tell its format, since instruments and people name text files .xls.
_STARTS_OF_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_START_OF_PARQUET = b"PAR1\x15"
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
_SAMPLE_ROWS = 300
_HEAD_BYTES = 2**22
_LEAST_BYTES_PER_ROW = 16
_BATCH_BYTES_PER_COLUMN = 2**16
_LEAST_BATCH_BYTES, _MOST_BATCH_BYTES = 2**22, 2**24

Batch = Callable[[], list[pa.Array]]
"""Returns the columns of a run of rows. Any thread may call it."""
Types = Mapping[int, pa.DataType]


class Source(NamedTuple):
    """A table that has not been read yet."""

    header: list[str]
    sample: Rows
    """Its first rows, as text."""
    batches: Callable[[Types], Iterable[Batch]]
    """Yields the columns at the given positions. Their types are wishes, which a source grants only to save time."""
    decimal: str | None = "."
    """The decimal mark, or None where the first rows leave it in doubt."""
    doubtful: Mapping[int, str] = {}
    """The columns whose points are taken for decimal points without proof, each with one of its values."""


def files_in(folder: Path) -> list[Path]:
    """List the tables in a folder and its subfolders, leaving out hidden and lock files."""
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and (uncompressed(path).suffix.lower() in _SUFFIXES or path.suffix.lower() == ".zip")
        and not any(part.startswith((".", "~$", "__MACOSX")) for part in path.relative_to(folder).parts)
    ]


def open_source(
    source: "str | os.PathLike[str] | pd.DataFrame", expected: Iterable[str], sheet: str | int | None = None
) -> Source:
    """Open a table whose header has some of the `expected` names."""
    if isinstance(source, pd.DataFrame):
        return _from_frame(source)
    path, wanted = Path(source), set(map(loose, expected))
    head = first_bytes(path, _HEAD_BYTES)
    with naming(path.name):
        if head.startswith(_START_OF_PARQUET):
            return _from_parquet(path)
        if not head.startswith(_STARTS_OF_WORKBOOKS):
            return _from_text(path, head, wanted)
    sheets = read_workbook(path)
    if sheet is not None:
        name = list(sheets)[sheet] if isinstance(sheet, int) else sheet
        require_key(name, sheets, f"the sheets of {path.name}")
        sheets = {name: sheets[name]}
    fitting = [name for name, rows in sheets.items() if find_header(rows, wanted).n_wanted] or list(sheets)[:1]
    if len(fitting) > 1:
        warn(f"{path.name} has such tables in the sheets {listing(fitting)}, and only the first is read.")
    return from_rows(sheets[fitting[0]], wanted)


def read_sheets(path: Path, expected: Iterable[str]) -> dict[str, Rows]:
    """Read a workbook's sheets as rows of text, for layouts that are no plain table. A text file is one sheet."""
    head = first_bytes(path, _HEAD_BYTES)
    if head.startswith(_STARTS_OF_WORKBOOKS):
        return read_workbook(path)
    if head.startswith(_START_OF_PARQUET):
        return {}
    with open_bytes(path) as file:
        text, _ = _decode(file.read())
        separator, _ = _find_separator(text[:_HEAD_BYTES], set(map(loose, expected)))
        rows = [[cell.strip() for cell in row] for row in _parse(text, separator)]
    width = max(map(len, rows), default=0)
    return {path.name: [row + [""] * (width - len(row)) for row in rows]}


def from_rows(rows: Rows, wanted: set[str]) -> Source:
    """Make a table of a sheet's rows."""
    first = find_header(rows, wanted).row
    body = rows[first + 1 :]
    body = body[count_rows_of_units(body[:_SAMPLE_ROWS]) :]
    sample = body[:_SAMPLE_ROWS]

    def batches(columns: Types) -> Iterable[Batch]:
        return [lambda: [pa.array([row[i] or None for row in body], pa.string()) for i in columns]]

    # Where fractions are stored as numbers, a comma is in a cell that the spreadsheet itself took for text.
    stores_fractions = any(StoredFraction in map(type, row) for row in body)
    header = list(rows[first]) if rows else []
    if stores_fractions:
        return Source(header, sample, batches)
    return Source(header, sample, batches, decimal_mark(sample), doubtful_points(sample))


def _decode(content: bytes) -> tuple[str, str | None]:
    if not content:  # It would be logged as undecodable.
        return "", None
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"])
    return decoded.unicode_markup or "", decoded.original_encoding


def _parse(text: str, separator: str) -> Any:
    # A StringIO would first copy all the text, though most callers read only its first lines.
    return csv.reader((line[0] for line in _LINE.finditer(text)), delimiter=separator)


def _find_separator(text: str, wanted: set[str]) -> tuple[str, Header]:
    def header_with(separator: str) -> Header:
        try:
            return find_header(list(islice(_parse(text, separator), TITLE_ROWS)), wanted)
        except csv.Error:  # With the wrong separator, a wide row is one overlong value.
            return Header(0, 0, 0)

    # A mark that the text lacks would leave each line whole. Commas stand for all of those, in a table of one column.
    found = {separator: header_with(separator) for separator in ",\t;|" if separator in text or separator == ","}
    # R's write.table separates by spaces. They are the last resort, since names have them too.
    if not any(header.n_wanted for header in found.values()):
        spaced = header_with(" ")
        if spaced.n_wanted and (text.startswith('"') or all(header.width <= 1 for header in found.values())):
            return " ", spaced
    return max(found.items(), key=lambda each: (each[1].n_wanted, each[1].width))


def _fit_header(header: list[str], rows: Rows, *, may_have_row_names: bool) -> list[str]:
    """Give the header as many names as every row has values, where the difference is only an unnamed column."""
    # A stray note has no say, or a sound row would be blamed for it later.
    rows = [row for row in rows if len(row) > 1] or rows
    widths = {len(row) for row in rows}
    if len(widths) != 1:
        return header
    (width,) = widths
    if width <= len(header):
        return header if any(map(str.strip, header[width:])) else header[:width]
    if not any(cell.strip() for row in rows for cell in row[len(header) :]):
        return header + [""] * (width - len(header))
    has_row_names = may_have_row_names and width == len(header) + 1 and len({row[0] for row in rows}) == len(rows)
    return ["", *header] if has_row_names else header


def _from_text(path: Path, head: bytes, wanted: set[str]) -> Source:
    is_cut = len(head) == _HEAD_BYTES
    # The cut must not fall inside a character.
    text, encoding = _decode(head.rstrip(bytes(range(128, 256))) if is_cut else head)
    separator, found = _find_separator(text, wanted)
    reader = _parse(text, separator)
    header: list[str] = next(islice(reader, found.row, None), [])

    rows, lines_read = [], [reader.line_num]
    for row in islice(reader, _SAMPLE_ROWS):
        if any(map(str.strip, row)):
            rows.append(row)
            lines_read.append(reader.line_num)
    n_rows_of_units = count_rows_of_units(rows)
    n_lines = lines_read[n_rows_of_units]
    rows = rows[n_rows_of_units:]

    # Without R's quotes, one comma too many in each row is more likely a decimal comma than a row name.
    may_have_row_names = separator != "," or text.startswith('"')
    header = _fit_header(header, rows[:-1] if is_cut else rows, may_have_row_names=may_have_row_names)
    sample, has_rows = [row for row in rows if len(row) == len(header)], bool(rows)
    decimal = decimal_mark(sample)
    # Small batches share the work evenly. Where a column's values must show what its commas mean, it takes many.
    size = max(_LEAST_BATCH_BYTES, _BATCH_BYTES_PER_COLUMN * len(header))
    size = min(size, _MOST_BATCH_BYTES) if decimal == "." else _MOST_BATCH_BYTES

    file = TextFile(path, encoding or "utf-8", separator, len(header), n_lines, size, is_plain=decimal == ".")
    batches = file.batches if has_rows else lambda _: iter([])
    return Source([name.strip() for name in header], sample, batches, decimal, doubtful_points(sample))


def _plain(column: pa.Array) -> pa.Array:
    """Give all kinds of text one type."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    return column.cast(pa.string()) if pa.types.is_large_string(column.type) else column


def _sample(columns: Iterable[pa.Array]) -> Rows:
    return list(
        zip(*(["" if value is None else str(value) for value in column.to_pylist()] for column in columns), strict=True)
    )


def _from_parquet(path: Path) -> Source:
    with open_bytes(path) as file:
        parquet = pyarrow.parquet.ParquetFile(path if path == uncompressed(path) else pa.BufferReader(file.read()))
    require_modest_expansion(path.name, path.stat().st_size, parquet.metadata.num_rows * _LEAST_BYTES_PER_ROW)
    header = [name for name in parquet.schema_arrow.names if not name.startswith("__index_level")]

    def batches(columns: Iterable[int], size: int = 2**18) -> Iterator[Batch]:
        names = [header[i] for i in columns]
        for batch in parquet.iter_batches(size, columns=names):
            yield partial(_plain_columns, batch, names)

    first = next(batches(range(len(header)), _SAMPLE_ROWS), None)
    return Source(header, _sample(first()) if first else [], batches)


def _plain_columns(batch: pa.RecordBatch, names: list[str]) -> list[pa.Array]:
    return [_plain(batch[name]) for name in names]


def _from_frame(frame: pd.DataFrame) -> Source:
    frame = frame.reset_index(drop=not set(frame.index.names) - {None, *frame.columns})

    def arrow(values: pd.Series) -> pa.Array:
        column = pa.array(values.astype("string") if values.dtype == object else values)
        return _plain(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)

    def batches(columns: Types) -> Iterable[Batch]:
        return [lambda: [arrow(frame.iloc[:, i]) for i in columns]]

    sample = _sample(arrow(values) for _, values in frame.head(_SAMPLE_ROWS).items())
    return Source([str(name).strip() for name in frame], sample, batches)
