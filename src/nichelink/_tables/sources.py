"""Open a table as people save it, and find its header."""

import bz2
import csv
import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from bs4 import UnicodeDammit
from python_calamine import CalamineError, CalamineWorkbook

from nichelink._tables.values import decimal_mark
from nichelink._utils.checks import listing, require_key, warn
from nichelink._utils.missing import MISSING
from nichelink._utils.names import loose

Rows = Sequence[Sequence[str]]

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_SUFFIXES = (".csv", ".tsv", ".txt", *_PARQUET, *WORKBOOKS)
_SAMPLE_ROWS = 300
_TITLE_ROWS = 30
_HEAD_BYTES = 2**22


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.startswith("__MACOSX") and not name.endswith("/")]
        if len(members) != 1:
            raise OSError(f"it holds {len(members)} files instead of one, so unzip it and pass the folder")
        return archive.open(members[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
    ".zst": pa.input_stream,
}


class Source(NamedTuple):
    """A table that has not been read yet."""

    header: list[str]
    sample: Rows
    """Its first rows, as text."""
    batches: Callable[[list[int]], Iterable[list[pa.Array]]]
    """Yields the columns at the given positions, a run of rows at a time."""
    decimal: str | None = "."
    """The decimal mark, or None where each column must show its own."""


def uncompressed(path: Path) -> Path:
    """Return a path without its compression suffix."""
    return path.with_suffix("") if path.suffix.lower() in _OPENERS else path


def files_in(folder: Path) -> list[Path]:
    """List the tables in a folder and its subfolders, leaving out hidden and lock files."""
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and (uncompressed(path).suffix.lower() in _SUFFIXES or path.suffix.lower() == ".zip")
        and not any(part.startswith((".", "~$", "__MACOSX")) for part in path.relative_to(folder).parts)
    ]


@contextmanager
def naming(name: object) -> Iterator[None]:
    """Report a damaged file by name."""
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except (
        OSError,
        EOFError,
        zlib.error,
        lzma.LZMAError,
        zipfile.BadZipFile,
        csv.Error,
        pa.ArrowException,
        CalamineError,
    ) as error:
        raise ValueError(
            f"{name} can't be read, and may be truncated or damaged: {str(error)[:300]}. Export it again."
        ) from None


def open_source(
    source: "str | os.PathLike[str] | pd.DataFrame", expected: Iterable[str], sheet: str | int | None = None
) -> Source:
    """Open a table whose header has some of the `expected` names."""
    if isinstance(source, pd.DataFrame):
        return _from_frame(source)
    path, wanted = Path(source), set(map(loose, expected))
    suffix = uncompressed(path).suffix.lower()
    with naming(path.name), _open(path) as file:
        if suffix in _PARQUET:
            return _from_parquet(pa.BufferReader(file.read()) if path != uncompressed(path) else path)
        if suffix not in WORKBOOKS:
            return _from_text(path, file.read(_HEAD_BYTES), wanted)
    sheets = read_sheets(path)
    if sheet is not None:
        name = list(sheets)[sheet] if isinstance(sheet, int) else sheet
        require_key(name, sheets, f"the sheets of {path.name}")
        sheets = {name: sheets[name]}
    fitting = [name for name, rows in sheets.items() if _find_header(rows, wanted)[0]] or list(sheets)[:1]
    if len(fitting) > 1:
        warn(f"{path.name} has such tables in the sheets {listing(fitting)}, and only the first is read.")
    return from_rows(sheets[fitting[0]], wanted)


def _open(path: Path) -> IO[bytes]:
    return _OPENERS.get(path.suffix.lower(), lambda path: path.open("rb"))(path)


def read_sheets(path: Path) -> dict[str, Rows]:
    """Read each sheet of a workbook as rows of text."""

    def text(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.17g}" if value.is_integer() else repr(value)
        return value.isoformat() if isinstance(value, date) else str(value).strip()

    def rows_of(sheet: Any) -> Rows:
        rows = [list(map(text, row)) for row in sheet.to_python()]
        # A cell merged down several rows, such as a patient's outcome beside their images, belongs to each of them.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            first, column = top - sheet.start[0], left - sheet.start[1]
            for row in rows[first + 1 : first + 1 + bottom - top] if first >= 0 and 0 <= column < len(rows[0]) else ():
                row[column] = rows[first][column]
        return rows

    with naming(path.name), _open(path) as file:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        sheets = (
            book.get_sheet_by_name(name, load_merged_cells=".ods" not in path.name.lower()) for name in book.sheet_names
        )
        return {sheet.name: rows_of(sheet) if sheet.start else [] for sheet in sheets}


def _find_header(rows: Rows, wanted: set[str]) -> tuple[int, int, int]:
    """Return how many wanted names the header has, its number of names, and its position below any title."""
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows[:_TITLE_ROWS]] or [0]
    wide = [i for i, width in enumerate(widths) if width and 2 * width >= max(widths)]
    scores = [(len(wanted.intersection(map(loose, rows[i]))), widths[i], -i) for i in wide]
    n_wanted, width, first = max(scores, default=(0, 0, 0))
    return n_wanted, width, -first


def from_rows(rows: Rows, wanted: set[str]) -> Source:
    """Make a table of a sheet's rows."""
    first = _find_header(rows, wanted)[2]
    body = rows[first + 1 :]

    def batches(columns: list[int]) -> Iterable[list[pa.Array]]:
        return [[pa.array([row[i] or None for row in body], pa.string()) for i in columns]]

    return Source(list(rows[first]) if rows else [], body[:_SAMPLE_ROWS], batches, None)


def _from_text(path: Path, head: bytes, wanted: set[str]) -> Source:
    # The cut must not fall inside a character.
    whole = head if len(head) < _HEAD_BYTES else head.rstrip(bytes(range(128, 256)))
    decoded = UnicodeDammit(whole, user_encodings=["utf-8", "cp1252"])
    text = decoded.unicode_markup or ""

    def parse(separator: str) -> Any:
        return csv.reader(io.StringIO(text, newline=""), delimiter=separator)

    found = {separator: _find_header(list(islice(parse(separator), _TITLE_ROWS)), wanted) for separator in ",\t;|"}
    separator = max(found, key=lambda each: found[each][:2])
    reader = parse(separator)
    header: list[str] = next(islice(reader, found[separator][2], None), [])
    n_lines, encoding = reader.line_num, decoded.original_encoding
    rows = list(islice(reader, _SAMPLE_ROWS))
    sample, has_rows = [row for row in rows if len(row) == len(header)], any(rows)

    def skip_if_blank(row: Any) -> str:
        return "error" if row.text.strip(f" \t\x1a{separator}") else "skip"

    def batches(columns: list[int]) -> Iterator[list[pa.Array]]:
        if not has_rows:
            return
        names = [str(i) for i in range(len(header))]
        read = pyarrow.csv.ReadOptions(column_names=names, skip_rows=n_lines, encoding=encoding, block_size=2**24)
        parsing = pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
        )
        as_text = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            include_columns=[names[i] for i in columns],
            null_values=MISSING,
            strings_can_be_null=True,
        )
        with naming(path.name), _open(path) as file, pyarrow.csv.open_csv(file, read, parsing, as_text) as stream:
            yield from (batch.columns for batch in stream)

    return Source([name.strip() for name in header], sample, batches, decimal_mark(chain.from_iterable(sample)))


def _plain(column: pa.Array) -> pa.Array:
    """Give all kinds of text one type."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    return column.cast(pa.string()) if pa.types.is_large_string(column.type) else column


def _sample(columns: Iterable[pa.Array]) -> Rows:
    return list(
        zip(*(["" if value is None else str(value) for value in column.to_pylist()] for column in columns), strict=True)
    )


def _from_parquet(file: Any) -> Source:
    parquet = pyarrow.parquet.ParquetFile(file)
    header = [name for name in parquet.schema_arrow.names if not name.startswith("__index_level")]

    def batches(columns: list[int], size: int = 2**18) -> Iterator[list[pa.Array]]:
        names = [header[i] for i in columns]
        for batch in parquet.iter_batches(size, columns=names):
            yield [_plain(batch[name]) for name in names]

    return Source(header, _sample(next(batches(list(range(len(header))), _SAMPLE_ROWS), [])), batches)


def _from_frame(frame: pd.DataFrame) -> Source:
    frame = frame.reset_index(drop=not set(frame.index.names) - {None, *frame.columns})

    def arrow(values: pd.Series) -> pa.Array:
        column = pa.array(values.astype("string") if values.dtype == object else values)
        return _plain(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)

    sample = _sample(arrow(values) for _, values in frame.head(_SAMPLE_ROWS).items())
    return Source(
        [str(name).strip() for name in frame], sample, lambda columns: [[arrow(frame.iloc[:, i]) for i in columns]]
    )
