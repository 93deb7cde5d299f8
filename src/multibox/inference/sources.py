"""From what a user names to single pictures and frames."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from multibox.data.folders import visible_files
from multibox.data.pictures import SUFFIXES, PictureSource
from multibox.errors import DataError, MissingExtraError, PictureError, UsageError, naming_missing_extras
from multibox.inference.addresses import WebPicture, is_web_address, public_name, serves_picture
from multibox.notices import log

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".ogv", ".flv", ".wmv", ".asf", ".mxf"}
    | {".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".h264", ".264", ".h265", ".hevc", ".mjpeg", ".mjpg"}
)
# Labels and notes lie beside pictures, and nobody expects detections in them.
_TEXT_SUFFIXES = frozenset({".txt", ".xml", ".json", ".jsonl", ".csv", ".yaml", ".yml", ".names", ".md", ".html"})
RECONNECT_SECONDS = 60.0

Source = PictureSource | WebPicture | int


class Frame(NamedTuple):
    source: str
    number: int
    time: float  # seconds from the start
    pixels: Callable[[], np.ndarray]  # upright RGB, converted when asked for
    live: bool = False


Item = PictureSource | WebPicture | Frame | PictureError


def is_live(source: object) -> bool:
    """A camera's number, or an address that `identified` has not found to be a picture's."""
    if isinstance(source, str) and (source.isdecimal() or re.match(r"[a-z][a-z0-9+]+://", source, re.IGNORECASE)):
        return not Path(source[:200]).exists()
    return isinstance(source, int)


def is_video(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in VIDEO_SUFFIXES


def names_many_files(source: Any) -> bool:
    """A folder, or a pattern such as *.jpg that no shell has expanded."""
    if not isinstance(source, str | os.PathLike) or is_live(source):
        return False
    path = Path(source)
    with suppress(OSError):  # reading it will name the fault
        return path.is_dir() or (bool(re.search(r"[*?]", str(path))) and not path.exists())
    return False


def identified(source: Any) -> Any:
    """A picture's address as a `WebPicture`; anything else as it is."""
    return WebPicture(source) if is_web_address(source) and serves_picture(source) else source


def one_picture(source: Any) -> PictureSource | WebPicture:
    """`source`, unless it stands for more than one picture."""
    if is_web_address(source) and not is_video(public_name(source)):
        return WebPicture(source)
    if is_live(source) or is_video(source):
        what = f"{public_name(source)} is a video"
    elif names_many_files(source):
        what = f"{source} names many files"
    elif isinstance(source, list | tuple | set | Iterator) or getattr(source, "ndim", 0) > 3:
        what = f"This {type(source).__name__} is a batch"
    else:
        return source
    raise UsageError(f"{what}, and a call takes one picture. Loop over detector.stream(...) to get each one's results.")


def expand(sources: Source | Iterable[Source], stride: int = 1, reconnect: float = RECONNECT_SECONDS) -> Iterator[Item]:
    """The pictures and frames in one source or several. A video that fails gives its error in their place."""
    single = isinstance(sources, str | bytes | bytearray | memoryview) or not isinstance(sources, Iterable)
    several: Any = [sources] if single or getattr(sources, "ndim", 4) < 4 else sources
    for source in map(identified, several):
        if names_many_files(source):
            yield from expand(media_in(source), stride)
        elif is_live(source) or is_video(source):
            yield from _frames(source, stride, reconnect)
        else:
            yield _detached(source)


def _detached(source: PictureSource | WebPicture) -> PictureSource | WebPicture:
    """A stream reads ahead, on other threads, while the caller may refill an array or close a picture."""
    if isinstance(source, WebPicture):
        return copy(source)  # or a long list of addresses would keep every download
    with suppress(OSError):  # reading it will name the damage
        return source.copy() if isinstance(source, np.ndarray | Image.Image | bytearray) else source
    return source


def media_in(source: str | os.PathLike[str]) -> list[Path]:
    """The pictures and videos in a folder, or among a pattern's matches. Other files are named in a notice."""
    path = Path(source)
    files = list(visible_files(path)) if path.is_dir() else _matching(path)
    found = [each for each in files if each.suffix.lower() in SUFFIXES or is_video(each)]
    if others := sorted(each for each in set(files).difference(found) if each.suffix.lower() not in _TEXT_SUFFIXES):
        kinds = ", ".join(sorted({each.suffix.lower() or "no suffix" for each in others}))
        log.warning("Skipped %d file(s), such as %s, of kinds that are not read: %s.", len(others), others[0], kinds)
    if not found:
        cause = "holds no pictures or videos, at any depth" if path.is_dir() else "matches no pictures or videos"
        raise DataError(f"{path} {cause}.")
    return found


def _matching(pattern: Path) -> list[Path]:
    """Only * and ? are special, as brackets are common in folders' names. A folder that matches gives its files."""
    text = str(pattern.expanduser()).replace("[", "[[]")
    matches = map(Path, sorted(glob.glob(text, recursive=True)))  # noqa: PTH207 - Path's takes no absolute pattern
    return list(dict.fromkeys(file for each in matches for file in (visible_files(each) if each.is_dir() else [each])))


def _frames(source: Any, stride: int, reconnect: float) -> Iterator[Frame | PictureError]:
    try:
        with naming_missing_extras(f"The video {public_name(source)}"):
            from multibox.inference import live, video
        if is_live(source):
            yield from live.live_frames(source, stride, reconnect)
        else:
            yield from islice(video.file_frames(os.fspath(source)), 0, None, stride)
    except (PictureError, MissingExtraError) as error:
        yield PictureError(str(error))
