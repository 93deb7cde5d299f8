"""TIFF, with any number of bands of any type."""

from typing import IO

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from multibox.data.tones import drop_unless_mask

_MOST_BANDS = 16
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)


class TiffFile:
    format = "TIFF"

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(0)
        self._file, self._tiff = file, tifffile.TiffFile(file, is_ome=False)  # OME would open other files
        self._page = page = self._tiff.pages.first
        height, width, bands = page.imagelength, page.imagewidth, page.samplesperpixel
        # Given an array of (height, width, 5), tifffile writes each row as a page, and notes the shape.
        shape = self._tiff.series[0].shape if self._tiff.is_shaped and bands == 1 else ()
        self._rows_are_pages = len(shape) == 3 and shape[2] <= _MOST_BANDS < min(shape[:2])
        if self._rows_are_pages:
            height, width, bands = shape
        self.size_wh, self.deep = (width, height), page.bitspersample > 8
        orientation = page.tags.valueof("Orientation")
        self.orientation = int(orientation) if orientation in range(1, 9) else 1
        self.unread_part = "bands after the third" if bands > 4 else ""
        # Previews, overviews and masks have another size or depth.
        if not self._rows_are_pages and any(later.hash == page.hash for later in self._tiff.pages[1:2]):
            self.unread_part = "pages after the first"

    def looks_whole(self) -> bool:
        page = self._page
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
        known = page.compression in tifffile.TIFF.DECOMPRESSORS and page.dtype is not None
        return known and end <= self._tiff.filehandle.size and not self._rows_are_pages

    def samples(self, reduction: int = 1, grey: bool = False) -> np.ndarray:
        page = self._page
        if self._rows_are_pages:
            samples = self._tiff.series[0].asarray(maxworkers=1)
        elif self._holds_plain_values():
            planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # band planes, height, width, bands of a pixel
            samples = np.moveaxis(planes, 0, -1).reshape(*planes.shape[1:3], -1)
        else:
            return self._rendered()
        if np.iscomplexobj(samples):  # radar, which is shown by its amplitude
            samples = np.abs(samples)
        if not 0 <= page.nodata <= 65535:  # GDAL's mark for a hole, such as -9999
            samples = np.where(samples == page.nodata, np.float32("nan"), samples)
        if page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)) and samples.shape[2] in (2, 4):
            return drop_unless_mask(samples)
        return samples[..., : 3 if samples.shape[2] >= 3 else 1]

    def _holds_plain_values(self) -> bool:
        page = self._page
        if page.photometric == PHOTOMETRIC.YCBCR:
            return page.compression in _JPEG  # whose decoder gives RGB
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            return self.deep
        return page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and page.bitspersample >= 8

    def _rendered(self) -> np.ndarray:
        """Palettes, CMYK, fax and the like, as libtiff shows them."""
        self._file.seek(0)
        shown = imagecodecs.tiff_decode(self._file.read(), asrgb=True)[..., :3]
        # It mirrors for the orientation but does not turn, so the pixels go back to how they are stored.
        mirrored = (self.orientation in (3, 4, 7, 8), self.orientation in (2, 3, 6, 7))
        return np.flip(shown, tuple(np.flatnonzero(mirrored)))
