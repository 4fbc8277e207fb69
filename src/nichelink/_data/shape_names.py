"""Match the names of files to images, however each was typed."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from urllib.parse import unquote

import pandas as pd

_IMAGE_ENDING = (
    r"\.(?:ome|tiff?|qptiff|btf|tf2|tf8|svs|ndpi|mrxs|czi|vsi|scn|bif|im3|lif|nd2|mcd|zarr|png|jpe?g|csv|tsv|txt)"
)
_FILLERS = {"annotation", "annotations", "annotated", "export", "exported", "objects", "geojson", "qupath", "shapes"}


def _words(name: str) -> tuple[str, ...]:
    """Split a name into words and numbers, so that ``P01-2`` is ``p1_2`` and yet ``P1_11`` is not ``P11_1``."""
    text = unicodedata.normalize("NFKC", name).casefold()
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", text))


def _bare(name: str) -> tuple[str, ...]:
    """Also drop an image file's ending, and words such as "annotations"."""
    without_ending = re.sub(rf"{_IMAGE_ENDING}(?![^\W_])", " ", name, flags=re.IGNORECASE)
    return tuple(word for word in _words(without_ending) if word not in _FILLERS)


def _of_whole_file(name: str) -> tuple[str, ...]:
    """Also drop what follows the ending in an image's name: QuPath's series, or the plane of a stack."""
    return _bare(re.split(rf"{_IMAGE_ENDING}(?: - |_[zt]\d)|(?:_[zt]\d+)+$", name, flags=re.IGNORECASE)[0])


_Spelling = Callable[[str], Hashable]
_SPELLINGS: list[tuple[_Spelling, _Spelling]] = [
    (str, str),
    (unquote, str),
    (_words, _words),
    (_bare, _bare),
    (_bare, _of_whole_file),
]
"""How to read a given name and an image's, from the strictest way to the loosest."""


def match_images(given: Sequence[Sequence[str]], names: pd.DataFrame) -> list[list[str]]:
    """Return the images that each thing is named after. It may have several names, of which the first is best.

    `names` has a row per image, and a column for each way to name it, such as by its slide. One column serves for all,
    so that a file of an image that was dropped is not taken for that of a patient with the same number.
    """
    best: list[list[str]] = [[] for _ in given]
    for column in names:
        best = max(best, _match_column(given, names[column].dropna()), key=lambda found: sum(map(bool, found)))
        if all(best):
            break
    return best


def _match_column(given: Sequence[Sequence[str]], names: pd.Series) -> list[list[str]]:
    found: list[list[str]] = [[] for _ in given]
    for read_given, read_image in _SPELLINGS:
        images = defaultdict(list)
        for image, name in names.items():
            images[read_image(name)].append(str(image))
        for i, options in enumerate(given):
            spelled = (spelling for spelling in map(read_given, options) if spelling and spelling in images)
            found[i] = found[i] or images.get(next(spelled, None), [])
        if all(found):
            break
    return found
