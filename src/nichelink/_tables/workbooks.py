"""Read a workbook's sheets as rows of text."""

import io
import re
import zipfile
from datetime import date
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook

from nichelink._tables.files import open_bytes, require_modest_expansion
from nichelink._tables.headers import Rows

MAX_WORKBOOK_BYTES = 2**32
MAX_SHEET_CELLS = 100_000_000

_DECLARED_CORNER = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>/]*>')
_PREAMBLE_BYTES = 4096


class StoredFraction(str):
    """A fraction that the workbook holds as a number. It has a decimal point, whatever the sheet displays."""

    __slots__ = ()


def read_workbook(path: Path) -> dict[str, Rows]:
    """Return each sheet's rows."""
    with open_bytes(path) as file:
        content = io.BytesIO(file.read())
        has_merged_cells = True
        if zipfile.is_zipfile(content):
            archive = zipfile.ZipFile(content)
            _require_within_limits(archive, path)
            has_merged_cells = "content.xml" not in archive.namelist()  # Those of .ods files can't be read.
        content.seek(0)
        book = CalamineWorkbook.from_filelike(content)
        sheets = (book.get_sheet_by_name(name, load_merged_cells=has_merged_cells) for name in book.sheet_names)
        return {sheet.name: _rows(sheet, path) if sheet.start else [] for sheet in sheets}


def _require_within_limits(archive: zipfile.ZipFile, path: Path) -> None:
    n_bytes = sum(member.file_size for member in archive.infolist())
    require_modest_expansion(path.name, path.stat().st_size, n_bytes)
    if n_bytes > MAX_WORKBOOK_BYTES:
        raise ValueError(
            f"{path.name} expands to over {MAX_WORKBOOK_BYTES / 2**30:g} GiB, which is the limit for a workbook. "
            "Save the sheet as text."
        )
    # A sheet is loaded as a full rectangle, so one stray value in a far corner would exhaust the memory.
    for name in archive.namelist():
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
            with archive.open(name) as sheet:
                declared = _DECLARED_CORNER.search(sheet.read(_PREAMBLE_BYTES))
            if declared is None or _column_number(declared[1]) * int(declared[2]) > MAX_SHEET_CELLS:
                # The declared corner also counts cells that are only formatted.
                _require_few_cells(path, *_filled_extent(archive.read(name)))


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def _filled_extent(xml: bytes) -> tuple[int, int]:
    last_row_of = {cell[1]: cell[2] for cell in _FILLED_CELL.finditer(xml)}
    return max(map(int, last_row_of.values()), default=0), max(map(_column_number, last_row_of), default=0)


def _require_few_cells(path: Path, n_rows: int, n_columns: int) -> None:
    if n_rows * n_columns > MAX_SHEET_CELLS:
        raise ValueError(
            f"{path.name} has a sheet of {n_rows:,} rows by {n_columns:,} columns, above the limit of "
            f"{MAX_SHEET_CELLS:,} cells. Delete any stray values far from the table, or save it as text."
        )


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.17g}" if value.is_integer() else StoredFraction(value)
    return value.isoformat() if isinstance(value, date) else str(value).strip()


def _rows(sheet: Any, path: Path) -> Rows:
    _require_few_cells(path, sheet.height, sheet.width)
    rows = [list(map(_text, row)) for row in sheet.to_python()]
    # A cell merged down several rows, such as a patient's outcome beside their images, belongs to each of them.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        first, column = top - sheet.start[0], left - sheet.start[1]
        if first >= 0 and 0 <= column < len(rows[0]):
            for row in rows[first + 1 : first + 1 + bottom - top]:
                row[column] = rows[first][column]
    return rows
