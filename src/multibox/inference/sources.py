"""From what a user names to single pictures."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from multibox.data.pairing import pictures_below
from multibox.data.pictures import SUFFIXES, PictureSource
from multibox.errors import DataError


def expand(sources: PictureSource | Iterable[PictureSource]) -> Iterator[PictureSource]:
    """The pictures in one source or several, with each folder replaced by the pictures below it."""
    single = isinstance(sources, str | os.PathLike | bytes | Image.Image)
    single = single or (isinstance(sources, np.ndarray) and sources.ndim < 4)
    for source in [sources] if single else sources:  # type: ignore[union-attr]
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            yield from pictures_in(Path(source))
        else:
            # Cameras refill one buffer, and a stream reads ahead.
            yield source.copy() if isinstance(source, np.ndarray) else source  # type: ignore[misc]


def pictures_in(folder: Path) -> list[Path]:
    found = pictures_below(folder)
    if not found:
        raise DataError(f"{folder} holds no pictures. Looked for {', '.join(sorted(SUFFIXES))} at every depth.")
    return found
