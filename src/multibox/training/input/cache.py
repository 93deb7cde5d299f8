"""Decoded pictures, kept for the next epoch."""

import mmap
from collections.abc import Sequence

import numpy as np

from multibox.data.dataset import Sample
from multibox.data.pictures import read_picture, resize
from multibox.errors import PictureError
from multibox.geometry.placement import seen_size
from multibox.notices import log
from multibox.spec import Input
from multibox.training.augmentation import Example
from multibox.training.targets import target_labels

_UNREAD, _KEPT, _DAMAGED = range(3)


class PictureCache:
    """Decodes each picture once, at the largest size augmentation can use, for as many as fit in `megabytes`.

    Every picture has its place from the start, in memory that forked workers share. Epochs visit every picture once,
    so evicting one for another would gain nothing.
    """

    def __init__(self, samples: Sequence[Sample], target: Input, zoom: float, megabytes: int) -> None:
        self._samples, self._target = samples, target
        self._sizes_wh = [_useful_size(sample.size_wh, target, zoom) for sample in samples]
        self._starts = np.cumsum([len(samples), *(3 * width * height for width, height in self._sizes_wh)])
        self._kept = int(np.count_nonzero(self._starts[1:] <= len(samples) + megabytes * 2**20))
        self._memory = np.frombuffer(mmap.mmap(-1, int(self._starts[self._kept])), np.uint8)  # zeros, until written
        self._states = self._memory[: len(samples)]

    @property
    def share_kept(self) -> float:
        return self._kept / len(self._samples)

    def __getitem__(self, index: int) -> Example:
        sample, size = self._samples[index], self._sizes_wh[index]
        pixels = self._pixels(index)
        if pixels is None:
            return Example(np.full((*size[::-1], 3), self._target.fill, np.uint8), np.empty((0, 4)), np.empty(0, int))
        boxes = sample.boxes_xyxy * np.tile(np.divide(size, sample.size_wh), 2)
        return Example(pixels, boxes, target_labels(sample), seen_size(sample.size_wh, self._target))

    def _pixels(self, index: int) -> np.ndarray | None:
        path, size, state = self._samples[index].path, self._sizes_wh[index], self._states[index]
        place = self._memory[self._starts[index] : self._starts[index + 1]]
        if state != _UNREAD:
            return place.reshape(*size[::-1], 3) if state == _KEPT else None
        assert path
        try:  # the size limit was applied when the data set was read
            picture = read_picture(path, at_least_wh=size, max_megapixels=np.inf, levels=self._target.levels)
        except PictureError as error:  # damage that its header does not show must not end a long run
            log.warning("%s Training goes on without it.", error)
            self._states[index] = _DAMAGED
            return None
        pixels = resize(picture.pixels, size)
        if index < self._kept:  # two workers may both get here, and write the same bytes
            place[:] = pixels.ravel()
            self._states[index] = _KEPT
        return pixels


def _useful_size(size_wh: tuple[int, int], target: Input, zoom: float) -> tuple[int, int]:
    (width, height), seen = size_wh, seen_size(size_wh, target)
    scale = min(1, zoom * max(seen[0] / width, seen[1] / height))
    return max(1, round(width * scale)), max(1, round(height * scale))
