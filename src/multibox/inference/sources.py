"""From what a user names to single pictures and frames."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from multibox.data.folders import visible_files
from multibox.data.pictures import SUFFIXES, PictureSource
from multibox.errors import DataError, MissingExtraError, PictureError, naming_missing_extras

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".wmv"})

Source = PictureSource | int


class Frame(NamedTuple):
    source: str
    number: int
    time: float  # seconds from the start
    pixels: Callable[[], np.ndarray]  # upright RGB, converted when asked for
    live: bool = False


Item = PictureSource | Frame | PictureError


def is_live(source: object) -> bool:
    """A camera's number, or a stream's address."""
    if isinstance(source, str) and not Path(source[:200]).exists():
        return source.isdecimal() or bool(re.match(r"[a-z][a-z0-9+]+://", source, re.IGNORECASE))
    return isinstance(source, int)


def is_video(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in VIDEO_SUFFIXES


def public_name(source: object) -> str:
    """An address without the password or the token that it may hold."""
    return re.sub(r"://.*@", "://", str(source)).partition("?")[0]


def expand(sources: Source | Iterable[Source], stride: int = 1) -> Iterator[Item]:
    """The pictures and frames in one source or several. A video that fails gives its error in their place."""
    single = isinstance(sources, str | int | os.PathLike | bytes | Image.Image)
    single = single or (isinstance(sources, np.ndarray) and sources.ndim < 4)
    several: Any = [sources] if single else sources
    for source in several:
        if is_live(source) or is_video(source):
            yield from _frames(source, stride)
        elif isinstance(source, str | os.PathLike) and Path(source).is_dir():
            yield from expand(media_in(Path(source)), stride)
        else:
            yield _detached(source)


def _detached(source: PictureSource) -> PictureSource:
    """A stream reads ahead, on other threads, while the caller may refill an array or close a picture."""
    with suppress(OSError):  # reading it will name the damage
        return source.copy() if isinstance(source, np.ndarray | Image.Image) else source
    return source


def media_in(folder: Path) -> list[Path]:
    found = [path for path in visible_files(folder) if path.suffix.lower() in SUFFIXES or is_video(path)]
    if not found:
        raise DataError(f"{folder} holds no pictures or videos, at any depth.")
    return found


def _frames(source: Any, stride: int) -> Iterator[Frame | PictureError]:
    try:
        with naming_missing_extras(f"The video {public_name(source)}"):
            from multibox.inference import video
        yield from (
            video.live_frames(source, stride) if is_live(source) else video.file_frames(os.fspath(source), stride)
        )
    except (PictureError, MissingExtraError) as error:
        yield PictureError(str(error))
