"""A few hundred objects of a data set, cut out as small squares, with every class among them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, zip_longest
from math import ceil
from typing import NamedTuple

import cv2
import numpy as np

from multibox.data.copy_names import Naming, naming
from multibox.data.dataset import Mark, Sample
from multibox.data.pictures import read_picture, resize
from multibox.errors import PictureError
from multibox.geometry import boxes

SIDE = 64
_CONTEXT = 1.3  # a square's side, against its object's longer one
_MOST_CLASSES, _OBJECTS_A_CLASS, _OBJECTS_IN_ALL = 100, 30, (400, 800)
_MOST_MEGAPIXELS = 250  # that are decoded, unless that is fewer pictures than...
_ENOUGH_PICTURES = 32
_MOST_IN_A_PICTURE = 100
_ENOUGH_SERIES = 5


class Specimens(NamedTuple):
    pixels: np.ndarray  # [M, SIDE, SIDE, 3]
    boxes_xyxy: np.ndarray  # [M, 4], as fractions of the picture
    labels: np.ndarray
    originals: np.ndarray  # [M]: a number that a picture and its copies have in common
    scenes: np.ndarray  # likewise, for pictures that may show the same things
    pictures: int


def cut_specimens(samples: Sequence[Sample], levels: tuple[float, float] | None, threads: int) -> Specimens | None:
    """Always the same ones for the same samples. None if no object can be read."""
    chosen = _choose(samples)
    with ThreadPoolExecutor(threads) as pool:
        squares = pool.map(lambda sample: _cut(sample, chosen[sample], levels), chosen)
        read = {sample: each for sample, each in zip(chosen, squares, strict=True) if each}
    if not read:
        return None
    labels = np.concatenate([sample.labels[chosen[sample]] for sample in read])
    names = [name for sample in read if sample.path for name in [naming(sample.path)] * len(chosen[sample])]
    return Specimens(
        np.concatenate(list(read.values())),
        np.concatenate([sample.boxes_xyxy[chosen[sample]] / (sample.size_wh * 2) for sample in read]),
        labels,
        _numbered(name.order for name in names),
        _scenes(names, labels),
        len(read),
    )


def _choose(samples: Sequence[Sample]) -> dict[Sample, list[int]]:
    """The rows of each chosen picture. Classes take turns, and each goes through all its pictures before it repeats."""
    rng, queues = np.random.default_rng(0), defaultdict(list)
    for sample in (samples[index] for index in rng.permutation(len(samples))):
        taken: Counter[int] = Counter()
        for row in rng.permutation(np.flatnonzero(sample.marks == Mark.PLAIN))[:_MOST_IN_A_PICTURE].tolist():
            label = int(sample.labels[row])
            queues[label].append((taken[label] // 2, sample, row))
            taken[label] += 1
    commonest = sorted(queues.values(), key=len, reverse=True)[:_MOST_CLASSES]
    turns = zip_longest(*(sorted(queue, key=lambda each: each[0]) for queue in commonest))

    chosen: dict[Sample, list[int]] = {}
    wanted, megapixels = int(np.clip(_OBJECTS_A_CLASS * len(commonest), *_OBJECTS_IN_ALL)), 0.0
    for _, sample, row in filter(None, chain.from_iterable(turns)):
        if sample not in chosen:
            if megapixels > _MOST_MEGAPIXELS and len(chosen) >= _ENOUGH_PICTURES:
                continue
            megapixels += sample.width * sample.height / 1e6
        chosen.setdefault(sample, []).append(row)
        if not (wanted := wanted - 1):
            break
    return chosen


def _cut(sample: Sample, rows: list[int], levels: tuple[float, float] | None) -> list[np.ndarray]:
    assert sample.path
    corners = sample.boxes_xyxy[rows]
    sides = _CONTEXT * boxes.sizes_wh(corners).max(1)
    scale = min(1, SIDE / sides.min())
    enough = ceil(sample.width * scale), ceil(sample.height * scale)
    with suppress(PictureError):  # training reports it
        pixels = read_picture(sample.path, at_least_wh=enough, max_megapixels=np.inf, levels=levels).pixels
        scale = pixels.shape[1] / sample.width
        places = zip(boxes.centres(corners) * scale, sides * scale, strict=True)
        return [_square(pixels, centre, side) for centre, side in places]
    return []


def _square(pixels: np.ndarray, centre_xy: np.ndarray, side: float) -> np.ndarray:
    step = max(1, int(side / (4 * SIDE)))  # a very large object needs only some of its pixels
    size = (max(2, round(side / step)),) * 2
    return resize(cv2.getRectSubPix(pixels[::step, ::step], size, tuple((centre_xy - 0.5) / step)), (SIDE, SIDE))


def _scenes(names: Sequence[Naming], labels: np.ndarray) -> np.ndarray:
    """By the series in their names, such as `street-0012`, unless those are few or go with the classes."""
    series = _numbered(name.series for name in names)
    spans = np.bincount(np.unique(np.c_[labels, series], axis=0)[:, 0])  # how many series each class occurs in
    several = np.median(spans[labels]) >= _ENOUGH_SERIES and np.bincount(series).max() <= len(series) / 2
    return series if several else _numbered(name.order for name in names)


def _numbered(keys: Iterable[Hashable]) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
