"""Settings that hold for every call."""

from dataclasses import dataclass


@dataclass(slots=True)
class Settings:
    """Change these on ``nl.settings``. None of them changes a result."""

    n_threads: int | None = None
    """Threads to use. ``None`` takes ``NUMBA_NUM_THREADS``, which defaults to every core."""

    progress: bool = True
    """Whether work that lasts over two seconds shows a progress bar."""

    max_result_gib: float = 8.0
    """A result that would need more memory than this is refused before any work is done."""

    cache_dir: str | None = None
    """The folder in which public data sets are kept. ``None`` takes ``NICHELINK_CACHE``, or else your user cache."""


settings = Settings()
