"""Picture files to upright RGB arrays. Pillow reads the header; OpenCV, which is faster, decodes the pixels."""

import io
import os
import struct
from pathlib import Path
from typing import IO, NamedTuple

import cv2
import numpy as np
from PIL import BmpImagePlugin, ExifTags, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, WebPImagePlugin

from multibox.data.options import MAX_MEGAPIXELS
from multibox.errors import PictureError, UsageError

SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp"})

PictureSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

# Opened by class, because Image.open applies a process-wide pixel limit in place of ours.
_HEADER_READERS = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    WebPImagePlugin.WebPImageFile,
    TiffImagePlugin.TiffImageFile,
    BmpImagePlugin.BmpImageFile,
)
_ENDINGS: dict[str | None, bytes] = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_REDUCTIONS = {8: cv2.IMREAD_REDUCED_GRAYSCALE_8, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4, 2: cv2.IMREAD_REDUCED_GRAYSCALE_2}
# Below this size a reduced decode saves little, and a file gives exactly the detections of its array.
_REDUCE_FROM_PIXELS = 1_500_000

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
    """Size and orientation. Pixels are decoded only where the file's ending suggests that it was cut off."""
    with _open(path) as file:
        header = _header(file, path, max_megapixels)
        if ending := _ENDINGS.get(header.format):
            file.seek(-len(ending), os.SEEK_END)
            if file.read() != ending:
                _decode(file, path, (1, 1), max_megapixels)
        return header


def read_picture(
    source: PictureSource,
    *,
    bgr: bool = False,
    at_least_wh: tuple[int, int] | None = None,
    max_megapixels: float = MAX_MEGAPIXELS,
    levels: tuple[float, float] | None = None,
) -> Picture:
    """Read any kind of source. With `at_least_wh`, a large JPEG is decoded no larger than that needs."""
    if isinstance(source, bytes | bytearray | memoryview):
        return _decode(io.BytesIO(source), "The encoded picture", at_least_wh, max_megapixels)
    if isinstance(source, str | os.PathLike):
        with _open(Path(source)) as file:
            return _decode(file, source, at_least_wh, max_megapixels)
    pixels = _from_pillow(source) if isinstance(source, Image.Image) else _from_array(source, bgr)
    return Picture(pixels, (pixels.shape[1], pixels.shape[0]))


def read_thumbnail(path: Path) -> np.ndarray:
    """Upright grey pixels, 32 to 64 on the shorter side where the picture has as many, decoded as cheaply as can be."""
    with _open(path) as file:
        header = _header(file, path, np.inf)
        shorter = min(header.size_wh)
        grey = None
        if header.format == "JPEG":
            flags = next((flag for factor, flag in _REDUCTIONS.items() if shorter >= 32 * factor), 0)
            file.seek(0)
            grey = cv2.imdecode(np.frombuffer(file.read(), np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
        if grey is None:
            grey = cv2.cvtColor(_decode(file, path, None, np.inf).pixels, cv2.COLOR_RGB2GRAY)
        else:
            grey = reorient(grey, *UPRIGHTING[header.orientation])
    shrink = 1 / max(1, min(grey.shape) // 32)
    return cv2.resize(grey, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)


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


def _open(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        raise PictureError(f"{path} cannot be opened: {error.strerror}.") from error


def _header(file: IO[bytes], name: object, max_megapixels: float) -> Header:
    for reader in _HEADER_READERS:
        file.seek(0)
        try:
            picture = reader(file)
            break
        except (SyntaxError, OSError, ValueError):
            continue
    else:
        raise PictureError(f"{name} is empty, damaged or not a picture. JPEG, PNG, WebP, TIFF and BMP are read.")
    width, height = picture.size
    if width * height > max_megapixels * 1e6:
        raise PictureError(
            f"{name} has {width * height / 1e6:.0f} megapixels, and the limit is {max_megapixels:g}. "
            "--max-megapixels raises it."
        )
    orientation = _orientation(picture)
    if UPRIGHTING[orientation][0] and picture.format != "TIFF":  # both libraries turn a TIFF themselves
        width, height = height, width
    return Header((width, height), orientation, picture.format)


def _orientation(picture: Image.Image) -> int:
    try:
        # The base method, because PNG's own decodes every pixel in search of a late EXIF block.
        value = Image.Image.getexif(picture).get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):
        return 1
    return int(value) if value in UPRIGHTING else 1


def _decode(file: IO[bytes], name: object, at_least_wh: tuple[int, int] | None, max_megapixels: float) -> Picture:
    header = _header(file, name, max_megapixels)
    width, height = header.size_wh
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    if header.format != "JPEG":
        flags |= cv2.IMREAD_ANYDEPTH
    elif at_least_wh and width * height > _REDUCE_FROM_PIXELS:
        room = min(width / at_least_wh[0], height / at_least_wh[1])
        flags |= next((flag for factor, flag in _REDUCTIONS.items() if factor <= room), 0)
    file.seek(0)
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), flags)
    if pixels is None:
        raise PictureError(f"{name} is cut off or damaged. Copy or export it again.")
    pixels = _to_eight_bits(pixels)
    if header.format != "TIFF":
        pixels = reorient(pixels, *UPRIGHTING[header.orientation])
    return Picture(pixels, header.size_wh)


def _to_eight_bits(pixels: np.ndarray) -> np.ndarray:
    """Scale by the bit depth in use: cameras often put 10, 12 or 14 bits into a 16-bit file."""
    if pixels.dtype == np.uint8:
        return pixels
    pixels = np.nan_to_num(pixels, posinf=0).clip(min=0)
    peak = float(pixels.max())
    white = next((level for level in (1, 255, 1023, 4095, 16383, 65535) if peak <= level), peak)
    return (pixels * np.float32(255 / white) + 0.5).astype(np.uint8)


def _from_pillow(picture: Image.Image) -> np.ndarray:
    try:
        picture.load()
    except OSError as error:
        raise PictureError(f"The picture cannot be read: {error}") from error
    deep = picture.mode.startswith(("I", "F"))
    pixels = _to_eight_bits(np.asarray(picture if deep else picture.convert("RGB")))
    return reorient(_from_array(pixels, bgr=False), *UPRIGHTING[_orientation(picture)])


def _from_array(pixels: object, bgr: bool) -> np.ndarray:
    if not isinstance(pixels, np.ndarray):
        raise UsageError(f"Expected a path, encoded bytes, a PIL image or an array, and got {type(pixels).__name__}.")
    if pixels.dtype != np.uint8:
        raise UsageError(f"Expected a uint8 array of 0..255 values, and got {pixels.dtype}. Scale and convert it.")
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if pixels.ndim not in (2, 3) or channels not in (1, 3, 4) or not pixels.size:
        raise UsageError(
            f"Expected an array of shape (height, width, 3), and got {pixels.shape}. "
            "If its channels come first, pass array.transpose(1, 2, 0)."
        )
    if channels == 1:
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if bgr else np.ascontiguousarray(pixels[..., :3])
