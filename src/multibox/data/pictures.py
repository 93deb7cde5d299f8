"""Picture files, bytes, PIL images and arrays to upright RGB arrays: the one decoder of every command."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from multibox.data.decoders import PictureFile, open_picture, orientation_of, pillow_samples
from multibox.data.options import MAX_MEGAPIXELS
from multibox.data.tones import Levels, drop_unless_mask, to_rgb, value_range
from multibox.errors import MissingExtraError, PictureError, UsageError
from multibox.notices import log

_READ = "JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP, GIF, PNM and JPEG 2000 are read."
_READ_SUFFIXES = (
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .avif .heic .heif .hif .tif .tiff .bmp .gif .ppm .pgm .pbm .pnm .jp2"
)
_UNREAD_KINDS = {
    "a raw camera file": ".dng .cr2 .cr3 .crw .nef .nrw .arw .raf .orf .rw2 .pef .srw .3fr .iiq .x3f",
    "a JPEG XL picture": ".jxl",
    "a DICOM file": ".dcm .dicom",
    "an OpenEXR picture": ".exr",
    "a FITS picture": ".fits",
    "a Targa picture": ".tga",
    "an image editor's document": ".psd .xcf",
    "a vector drawing": ".svg",
}
# Pictures that are found, so that they can be named as unreadable.
UNREAD_SUFFIXES = {suffix: kind for kind, suffixes in _UNREAD_KINDS.items() for suffix in suffixes.split()}
SUFFIXES = frozenset([*_READ_SUFFIXES.split(), *UNREAD_SUFFIXES])

PictureSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

# Below this size a reduced decode saves little, and a file gives exactly the detections of its array.
_REDUCE_FROM_PIXELS = 1_500_000
_THUMBNAIL_SIDE = 32
_said: set[str] = set()

# For each EXIF orientation, what sets the stored pixels upright: transpose, then mirror x, then mirror y.
UPRIGHTING = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


class Header(NamedTuple):
    size_wh: tuple[int, int]  # upright
    orientation: int
    format: str | None


class Picture(NamedTuple):
    """Upright RGB pixels, which may be a reduced copy of a source of `size_wh`."""

    pixels: np.ndarray
    size_wh: tuple[int, int]


def read_header(path: Path, max_megapixels: float = MAX_MEGAPIXELS) -> Header:
    """Size and orientation. Pixels are decoded only where the file may have been cut off."""
    with _opened(path, max_megapixels) as file:
        if not file.looks_whole():
            file.samples(_reduction(min(file.size_wh)), grey=True)
        return Header(_upright_size(file), file.orientation, file.format)


def read_picture(
    source: PictureSource,
    *,
    bgr: bool = False,
    at_least_wh: tuple[int, int] | None = None,
    max_megapixels: float = MAX_MEGAPIXELS,
    levels: Levels | None = None,
) -> Picture:
    """Read any kind of source. With `at_least_wh`, a large JPEG is decoded no larger than that needs.

    `levels` are the values of a 16-bit or float picture that become 0 and 255; without them it goes by its bit depth.
    """
    size_wh, orientation = None, 1
    if isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        with _opened(source, max_megapixels) as file:
            width, height = size_wh = _upright_size(file)
            room = 1.0
            if at_least_wh and width * height > _REDUCE_FROM_PIXELS:
                room = min(width / at_least_wh[0], height / at_least_wh[1])
            samples, orientation = file.samples(_reduction(room)), file.orientation
    elif isinstance(source, Image.Image):
        with _naming_damage("The picture"):
            samples, orientation = pillow_samples(source), orientation_of(source)
    else:
        samples = _array_samples(source, bgr, levels)
    pixels = reorient(to_rgb(samples, levels), *UPRIGHTING[orientation])
    if levels and samples.dtype != np.uint8 and (pixels.min() == 255 or not pixels.any()):
        _say_once(
            "levels",
            f"{_name(source)} comes out blank: the model learned from values of {levels[0]:g} to {levels[1]:g}, "
            "and it has none. Give pictures in the units of the training pictures.",
        )
    return Picture(pixels, size_wh or (pixels.shape[1], pixels.shape[0]))


def read_thumbnail(path: Path) -> np.ndarray:
    """Upright grey pixels, 32 to 64 on the shorter side where the picture has as many, decoded as cheaply as can be."""
    with _opened(path) as file:
        samples = file.samples(_reduction(min(file.size_wh) / _THUMBNAIL_SIDE), grey=True)
    if samples.ndim == 3 or file.deep:
        # By its own range: frames that use little of their bit depth would all look alike.
        own = value_range(samples) if file.deep else None
        levels = (own[0], own[-1]) if own is not None and own[0] < own[-1] else None
        samples = cv2.cvtColor(to_rgb(samples, levels), cv2.COLOR_RGB2GRAY)
    grey = reorient(samples, *UPRIGHTING[file.orientation])
    shrink = 1 / max(1, min(grey.shape) // _THUMBNAIL_SIDE)
    return cv2.resize(grey, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)


def read_deep_samples(path: Path) -> np.ndarray | None:
    """The stored values of a 16-bit or float picture. An 8-bit one is not decoded."""
    with _opened(path) as file:
        return file.samples() if file.deep else None


def resize(pixels: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """Bilinear, after as many exact halvings as fit: bilinear alone would skip pixels and alias."""
    while pixels.shape[1] > 2 * size_wh[0] and pixels.shape[0] > 2 * size_wh[1]:
        pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
    return cv2.resize(pixels, size_wh)


def reorient(pixels: np.ndarray, transpose: bool, mirror_x: bool, mirror_y: bool) -> np.ndarray:
    if transpose:
        pixels = cv2.transpose(pixels)
    if mirror_x or mirror_y:
        pixels = cv2.flip(pixels, -1 if mirror_x and mirror_y else int(mirror_x))
    return pixels


@contextmanager
def _opened(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview, max_megapixels: float = np.inf
) -> Iterator[PictureFile]:
    name = _name(source)
    # By name, because most raw files pass for a TIFF of their small preview.
    if kind := UNREAD_SUFFIXES.get(name[name.rfind(".") :].lower()):
        raise PictureError(f"{name} is {kind}, which is not read. Export it as JPEG, PNG or TIFF.")
    try:
        stream = open(source, "rb") if isinstance(source, str | os.PathLike) else io.BytesIO(source)  # noqa: PTH123, SIM115
    except OSError as error:
        raise PictureError(f"{name} cannot be opened: {error.strerror}.") from error
    with stream, _naming_damage(name):
        file = open_picture(stream)
        if file is None or not all(file.size_wh):
            raise PictureError(f"{name} is empty, damaged or not a picture. {_READ}")
        if (megapixels := file.size_wh[0] * file.size_wh[1] / 1e6) > max_megapixels:
            raise PictureError(
                f"{name} has {megapixels:.0f} megapixels, and the limit is {max_megapixels:g}. "
                "--max-megapixels raises it."
            )
        if part := file.unread_part:
            _say_once(part, f"{name} has {part}. They are not read, in this picture or in others.")
        yield file


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except PictureError:
        raise
    except MissingExtraError as error:
        raise PictureError(f"{name} cannot be read. {error}") from error
    except Exception as error:  # the decoders raise a dozen unrelated types on a damaged file
        cause = " ".join(str(error).split())
        raise PictureError(f"{name} is cut off or damaged ({cause}). Copy or export it again.") from error


def _name(source: object) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "The picture"


def _say_once(topic: str, notice: str) -> None:
    if topic not in _said:
        _said.add(topic)
        log.warning("%s", notice)


def _upright_size(file: PictureFile) -> tuple[int, int]:
    return file.size_wh[::-1] if UPRIGHTING[file.orientation][0] else file.size_wh


def _reduction(room: float) -> int:
    return next((factor for factor in (8, 4, 2) if factor <= room), 1)


def _array_samples(array: object, bgr: bool, levels: Levels | None) -> np.ndarray:
    if not isinstance(array, np.ndarray):
        raise UsageError(f"Expected a path, encoded bytes, a PIL image or an array, and got {type(array).__name__}.")
    if array.dtype != np.uint8 and not (levels and array.dtype.kind in "uif"):
        raise UsageError(f"Expected a uint8 array of 0..255 values, and got {array.dtype}. Scale and convert it.")
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channels not in (1, 3, 4) or not array.size:
        raise UsageError(
            f"Expected an array of shape (height, width, 3), and got {array.shape}. "
            "If its channels come first, pass array.transpose(1, 2, 0)."
        )
    if bgr and channels > 1:
        fast = array.dtype == np.uint8 and channels == 3
        array = cv2.cvtColor(array, cv2.COLOR_BGR2RGB) if fast else array[..., [2, 1, 0, 3][:channels]]
    return drop_unless_mask(array) if channels == 4 else array
