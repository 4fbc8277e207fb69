"""Open a file's bytes, within the limits on what it may expand to."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from python_calamine import CalamineError, PasswordError

MAX_EXPANSION = 200
"""How many times its own size a file may expand to. Measurements shrink far less than that."""
ALWAYS_ALLOWED_BYTES = 2**28

_SUSPECT_EXPANSION = 20
_CHUNK_BYTES = 2**22


def _open_zip(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    members = [name for name in archive.namelist() if not name.startswith("__MACOSX") and not name.endswith("/")]
    if len(members) != 1:
        raise ValueError(
            f"{Path(file.name).name} holds {len(members)} files instead of one. Unzip it, and pass the folder."
        )
    try:
        return archive.open(members[0])
    except RuntimeError as error:  # A password, or a compression that Python lacks.
        raise ValueError(f"{Path(file.name).name} can't be unzipped here: {error}. Unzip it first.") from None


_OPENERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
    ".zst": lambda file: pa.input_stream(file, compression="zstd"),
}


def uncompressed(path: Path) -> Path:
    """Return a path without its compression suffix."""
    return path.with_suffix("") if path.suffix.lower() in _OPENERS else path


def require_modest_expansion(name: str, packed_bytes: int, expanded_bytes: int) -> None:
    """Refuse a file that expands past the limit."""
    if expanded_bytes > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * packed_bytes):
        raise ValueError(
            f"{name} expands to over {ALWAYS_ALLOWED_BYTES / 2**20:g} MiB and over {MAX_EXPANSION} times its size, "
            "which is the limit. If it is a real table, save it as uncompressed text."
        )


class _Expanding(io.BufferedIOBase):
    """A compressed file's content. What has come out is counted, since a size that the file declares may be wrong."""

    def __init__(self, path: Path, packed: IO[bytes]) -> None:
        self._name = path.name
        self._packed = packed
        self._content = _OPENERS[path.suffix.lower()](packed)
        self._n_bytes = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(_CHUNK_BYTES), b""))
        chunk = self._content.read(size)
        self._n_bytes += len(chunk)
        require_modest_expansion(self._name, self._packed.tell(), self._n_bytes)
        return chunk

    def skim(self) -> None:
        """Read on while the file expands unusually, which reaches the limit far sooner than parsing would."""
        while self._n_bytes >= _SUSPECT_EXPANSION * self._packed.tell() and self.read(_CHUNK_BYTES):
            pass


@contextmanager
def naming(name: object) -> Iterator[None]:
    """Report by name a file that can't be read."""
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except PasswordError:
        raise ValueError(f"{name} is protected by a password. Save a copy without one.") from None
    except (
        OSError,
        EOFError,
        UnicodeError,
        zlib.error,
        lzma.LZMAError,
        zipfile.BadZipFile,
        csv.Error,
        pa.ArrowException,
        CalamineError,
    ) as error:
        raise ValueError(
            f"{name} can't be read as a table: {str(error)[:300]}. If it is truncated, export it again. "
            "Otherwise save it as UTF-8 text."
        ) from None


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Open a file, and expand it if it is compressed."""
    with naming(path.name), path.open("rb") as file:
        yield file if path == uncompressed(path) else _Expanding(path, file)


def first_bytes(path: Path, size: int) -> bytes:
    """Return the start of a file, unless it would expand past the limit."""
    with open_bytes(path) as file:
        head = file.read(size)
        if isinstance(file, _Expanding):
            file.skim()
    return head
