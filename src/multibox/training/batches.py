"""Batches of augmented pictures.

Training reads one endless sequence of samples, shuffled anew each epoch. What stands at each position depends only
on the seed, so a run can resume anywhere and gives the same batches with any number of workers.
"""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from multibox.data.dataset import Sample
from multibox.data.pictures import read_picture, resize
from multibox.errors import PictureError
from multibox.geometry.placement import seen_size
from multibox.notices import log
from multibox.spec import Input
from multibox.training.augmentation import Augmenter, Example
from multibox.training.recipe import Recipe
from multibox.training.targets import Targets, target_labels
from multibox.training.team import ALONE, Team


class Batch(NamedTuple):
    pixels: Tensor  # uint8 [N, H, W, 3]
    targets: Targets
    names: list[str]  # of the whole team's batch


class PictureCache:
    """Decodes each picture once, at the largest size augmentation can use, for as many as fit in `megabytes`."""

    def __init__(self, samples: Sequence[Sample], target: Input, zoom: float, megabytes: int) -> None:
        self.samples, self.target, self.zoom = samples, target, zoom
        self.room = megabytes * 2**20
        self._kept: dict[int, Example] = {}
        self._lock = threading.Lock()

    def __getitem__(self, index: int) -> Example:
        example = self._kept.get(index)
        if example is None:
            example = self._load(self.samples[index])
            # Epochs visit every picture once, so evicting an old picture for a new one would gain nothing.
            with self._lock:
                if example.pixels.nbytes <= self.room and index not in self._kept:
                    self._kept[index] = example
                    self.room -= example.pixels.nbytes
        return example

    def _load(self, sample: Sample) -> Example:
        assert sample.path
        seen = seen_size(sample.size_wh, self.target)
        scale = min(1, self.zoom * max(seen[0] / sample.width, seen[1] / sample.height))
        size = max(1, round(sample.width * scale)), max(1, round(sample.height * scale))
        # The size limit was applied when the data set was read.
        try:
            pixels = resize(read_picture(sample.path, at_least_wh=size, max_megapixels=np.inf).pixels, size)
        except PictureError as error:  # damage that its header does not show must not end a long run
            log.warning("%s Training goes on without it.", error)
            return Example(np.full((*size[::-1], 3), self.target.fill, np.uint8), np.empty((0, 4)), np.empty(0, int))
        boxes = sample.boxes_xyxy * np.tile(np.divide(size, sample.size_wh), 2)
        return Example(pixels, boxes, target_labels(sample), seen)


@lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, length: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(length)


class Batches:
    def __init__(self, samples: Sequence[Sample], target: Input, recipe: Recipe, team: Team = ALONE) -> None:
        self.samples, self.recipe, self._team = samples, recipe, team
        settings = recipe.augmentation
        zoom = settings.zoom[1] if settings.framing == "jitter" else 1 / settings.crop_scale[0]
        self.cache = PictureCache(samples, target, max(1, zoom), recipe.cache_megabytes)
        self._augment = Augmenter(settings, target)

    def batch(self, number: int, calm: bool = False) -> Batch:
        """This process's share of the batch at place `number` in the sequence."""
        size, seed, length = self.recipe.batch, self.recipe.seed, len(self.samples)
        places = [divmod(position, length) for position in range(number * size, (number + 1) * size)]
        indices = [int(_epoch_order(seed, epoch, length)[place]) for epoch, place in places]
        mine = self._team.share(list(zip(indices, places, strict=True)))
        sources, examples = [self.cache[index] for index, _ in mine], []
        for source, (index, (epoch, _)) in zip(sources, mine, strict=True):
            # Mosaic and mixup take their other pictures from the same batch, as those are decoded already.
            examples.append(self._augment(source, np.random.default_rng([seed, epoch, index, 1]), sources, calm))
        pixels, boxes, labels, _ = zip(*examples, strict=True)
        names = [self.samples[index].name for index in indices]
        return Batch(torch.from_numpy(np.stack(pixels)), Targets.pad(boxes, labels), names)
