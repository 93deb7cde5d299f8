"""Batches of augmented pictures.

Training reads one endless sequence of samples, shuffled anew each epoch. What stands at each position depends only
on the seed, so a run can resume anywhere and gives the same batches with any number of workers.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from multibox.data.dataset import Sample
from multibox.spec import Input
from multibox.training.augmentation import Augmenter
from multibox.training.distributed import SINGLE_PROCESS, ProcessGroup
from multibox.training.input.cache import PictureCache
from multibox.training.recipe import Recipe
from multibox.training.targets import Targets


class Batch(NamedTuple):
    pixels: Tensor  # uint8 [N, H, W, 3]
    targets: Targets
    names: list[str]  # of all the processes' shards


@lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, length: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(length)


class Batches:
    def __init__(
        self, samples: Sequence[Sample], target: Input, recipe: Recipe, group: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        self.samples, self.recipe, self._group = samples, recipe, group
        settings = recipe.augmentation
        zoom = settings.zoom[1] if settings.framing == "jitter" else 1 / settings.crop_scale[0]
        self.cache = PictureCache(samples, target, max(1, zoom), recipe.cache_megabytes)
        self._augment = Augmenter(settings, target)

    def batch(self, number: int, calm: bool = False) -> Batch:
        """This process's shard of the batch at place `number` in the sequence."""
        size, seed, length = self.recipe.batch, self.recipe.seed, len(self.samples)
        places = [divmod(position, length) for position in range(number * size, (number + 1) * size)]
        indices = [int(_epoch_order(seed, epoch, length)[place]) for epoch, place in places]
        mine = self._group.shard(list(zip(indices, places, strict=True)))
        sources, examples = [self.cache[index] for index, _ in mine], []
        for source, (index, (epoch, _)) in zip(sources, mine, strict=True):
            # Mosaic and mixup take their other pictures from the same batch, as those are decoded already.
            examples.append(self._augment(source, np.random.default_rng([seed, epoch, index, 1]), sources, calm))
        pixels, boxes, labels, _ = zip(*examples, strict=True)
        names = [self.samples[index].name for index in indices]
        return Batch(torch.from_numpy(np.stack(pixels)), Targets.pad(boxes, labels), names)
