"""Cut a text file into blocks of whole rows, so that threads can parse them side by side.

Arrow's own readers either parse on one thread, or hold all of a file's text in memory.
"""

import codecs
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from nichelink._tables.files import open_bytes
from nichelink._utils.missing import MISSING

_PARTS_PER_BLOCK = 4
"""Arrow parses a block in parts that fit the processor's cache."""


@dataclass
class TextFile:
    """A text table whose header has been found."""

    path: Path
    encoding: str
    separator: str
    n_columns: int
    n_lines_above: int
    """The lines above the first row of values."""
    block_bytes: int
    is_plain: bool
    """Whether Arrow may try to parse the numbers and calls itself, which saves making text of them first."""

    def batches(self, types: Mapping[int, pa.DataType]) -> Iterator["partial[list[pa.Array]]"]:
        """Yield for each block a call that parses some columns, to these types if it can and otherwise to text."""
        for number, block in enumerate(self._blocks()):
            yield partial(self._parse, block, 0 if number else self.n_lines_above, types)

    def _blocks(self) -> Iterator[memoryview]:
        with open_bytes(self.path) as file:
            pieces = iter(partial(file.read, self.block_bytes), b"")
            if self.encoding != "utf-8":
                pieces = map(str.encode, codecs.iterdecode(pieces, self.encoding))
            text = next(pieces, b"")
            for piece in pieces:
                end = end_of_whole_rows(text, self.separator)
                if not end:
                    start = text[:80].decode(errors="replace")
                    raise ValueError(
                        f"{self.path.name} has a row that does not end, which starts {start!r}. "
                        "Close or remove any lone quotation mark in it."
                    )
                yield memoryview(text)[:end]
                text = text[end:] + piece
            yield memoryview(text)

    def _parse(self, block: memoryview, n_skipped: int, types: Mapping[int, pa.DataType]) -> list[pa.Array]:
        if self.is_plain:
            try:
                return self._parse_as(block, n_skipped, types, self.block_bytes // _PARTS_PER_BLOCK)
            except pa.ArrowInvalid:
                self.is_plain = False  # Later blocks would most likely fail too. The values are the same either way.
        # In one part, a row may be as long as the block.
        return self._parse_as(block, n_skipped, dict.fromkeys(types, pa.string()), len(block) + 1)

    def _parse_as(
        self, block: memoryview, n_skipped: int, types: Mapping[int, pa.DataType], part_bytes: int
    ) -> list[pa.Array]:
        uneven = []

        def skip_if_blank(row: Any) -> str:
            if not row.text.strip(f" \t\x1a{self.separator}"):
                return "skip"
            uneven.append(row)
            return "error"

        reading = pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(self.n_columns))),
            skip_rows=n_skipped,
            block_size=part_bytes,
            use_threads=False,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types={str(i): dtype for i, dtype in types.items()},
            include_columns=list(map(str, types)),
            null_values=MISSING,
            strings_can_be_null=True,
        )
        try:
            table = pyarrow.csv.read_csv(pa.BufferReader(block), reading, parsing, converting)
        except pa.ArrowInvalid:
            if not uneven:
                raise
            row = uneven[0]
            raise ValueError(
                f"{self.path.name} has {row.expected_columns} columns, but {row.actual_columns} in the row "
                f"{row.text[:80]!r}. Correct or remove that row or, if the file is truncated, export it again."
            ) from None
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]


def end_of_whole_rows(text: bytes, separator: str) -> int:
    """Return the place after the last line break that is outside quotes, or 0. The text must start with a row."""
    end = _after_last_break(text, len(text))
    while (last_quote := text.rfind(b'"', 0, end)) >= 0 and _ends_in_quotes(text[:end], separator):
        end = _after_last_break(text, last_quote)
    return end


def _after_last_break(text: bytes, before: int) -> int:
    end = text.rfind(b"\n", 0, before) + 1
    return text.rfind(b"\r", end, before) + 1 or end


def _ends_in_quotes(text: bytes, separator: str) -> bool:
    """Tell whether a quoted value is still open. Counting quotes won't do, since the one in ``5" core`` opens none."""
    # A doubled quote is an empty value or stands for itself, so it changes nothing.
    text = text.replace(b'""', b"")
    # After a separator or line break, a quote either opens or closes a value. After anything else it never opens one.
    before_values = f"{separator}\r\n".encode()
    is_open = False
    quote = text.rfind(b'"')
    while quote == 0 or (quote > 0 and text[quote - 1] in before_values):
        is_open = not is_open
        quote = text.rfind(b'"', 0, quote)
    return is_open
