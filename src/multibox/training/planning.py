"""The choices that follow from the training labels and the budget: input size, default boxes, batch, epochs."""

import time
from collections.abc import Sequence
from math import ceil, sqrt

import numpy as np
import torch
from msgspec.structs import replace

from multibox.data.dataset import Mark, Sample
from multibox.geometry.boxes import sizes_wh
from multibox.geometry.fitting import first_useful_map, fit_shapes
from multibox.geometry.placement import place
from multibox.network.ssd import SSD
from multibox.spec import Input, ModelSpec
from multibox.training.batches import Batches
from multibox.training.recipe import Recipe
from multibox.training.trainer import Trainer

_MOST_SAMPLES = 5000  # enough to know a data set's sizes
_SIDE_STEP = 32
_SMALL_QUANTILE = 0.1
_COMFORTABLE_PIXELS = 24  # the side at which the finest map finds an object easily
_SMALLEST_SIDE, _LARGEST_SIDE = 256, 768
_SIDE_IN_FIVE_MINUTES = 448
_MOSAIC_FADES = (0.2, 0.45)  # median object side, as a share of the picture's


def choose_input(target: Input, samples: Sequence[Sample], minutes: float | None) -> Input:
    """The pictures' usual shape, large enough for the small objects, but no larger than the budget can train."""
    samples = _some(samples)
    pictures = np.array([sample.size_wh for sample in samples], float)
    aspect = float(np.exp(np.log(pictures[:, 0] / pictures[:, 1]).mean()).clip(1 / 4, 4))
    wanted = _COMFORTABLE_PIXELS / np.quantile(_object_shares(samples), _SMALL_QUANTILE)
    affordable = _SIDE_IN_FIVE_MINUTES * ((minutes or 5) / 5) ** 0.2
    side = min(max(min(wanted, affordable), _SMALLEST_SIDE), _LARGEST_SIDE)
    side = min(side, max(_SMALLEST_SIDE / 2, np.median(np.sqrt(pictures.prod(1)))))  # enlarging adds no detail
    width, height = (_SIDE_STEP * round(side * each / _SIDE_STEP) for each in (sqrt(aspect), 1 / sqrt(aspect)))
    return replace(target, width=width, height=height)


def fit_default_boxes(spec: ModelSpec, samples: Sequence[Sample]) -> ModelSpec:
    """Fill in a fitted rule's shapes, and leave out fine maps that no object needs."""
    every_map = SSD(replace(spec, network=replace(spec.network, maps=()))).spec.maps
    steps = [sqrt(each.step_xy[0] * each.step_xy[1]) for each in every_map]
    sizes = _object_sizes(_some(samples), spec.input)
    maps = spec.network.maps or tuple(range(first_useful_map(sizes, steps), len(steps)))
    rule = replace(spec.default_boxes, shapes=fit_shapes(sizes, steps))
    return replace(spec, network=replace(spec.network, maps=maps), default_boxes=rule)


def with_room_for_crowds(spec: ModelSpec, samples: Sequence[Sample]) -> ModelSpec:
    """Raise the limit on detections where the labels show that it would cut off real objects."""
    rules = spec.selection
    factor = ceil(2 * max(len(sample.labels) for sample in samples) / rules.max_detections)
    return replace(
        spec, selection=replace(rules, max_detections=factor * rules.max_detections, top_k=factor * rules.top_k)
    )


def measure_speed(model: SSD, recipe: Recipe, samples: Sequence[Sample], device: torch.device) -> float:
    """Pictures a second, from a few steps on a copy that is thrown away."""
    recipe = replace(recipe, batch=min(recipe.batch, recipe.min_batch) if device.type == "cpu" else recipe.batch)
    trainer, batch = Trainer(model, recipe, device), Batches(samples, model.spec.input, recipe).batch(0)
    times = []
    for _ in range(3):
        start = time.monotonic()
        trainer.step([batch], 0)
        times.append(time.monotonic() - start)
    return recipe.batch / min(times)


def mosaic_probability(samples: Sequence[Sample]) -> float:
    """A mosaic shows small objects among new neighbours, but it cuts large ones to pieces."""
    return round(float(np.interp(np.median(_object_shares(_some(samples))), _MOSAIC_FADES, (1, 0))), 2)


def default_epochs(pictures: int) -> int:
    """Many passes over a small data set and few over a large one: 100 over 400 pictures, 10 over 40,000."""
    return min(300, ceil(2000 / sqrt(pictures)))


def fit_batch(recipe: Recipe, pictures_in_budget: float) -> Recipe:
    """Halve the batch until the budget holds enough steps."""
    batch, accumulate = recipe.batch, recipe.accumulate
    while pictures_in_budget / (batch * accumulate) < recipe.min_steps:
        if accumulate > 1:
            accumulate //= 2
        elif batch // 2 >= recipe.min_batch:
            batch //= 2
        else:
            break
    return replace(recipe, batch=batch, accumulate=accumulate)


def _some(samples: Sequence[Sample]) -> Sequence[Sample]:
    labelled = [sample for sample in samples if (sample.marks != Mark.CROWD).any()]
    return labelled[:: ceil(len(labelled) / _MOST_SAMPLES)]


def _object_shares(samples: Sequence[Sample]) -> np.ndarray:
    """Each object's side as a share of its picture's."""
    return np.sqrt(_object_sizes(samples, Input(1000, 1000)).prod(1)) / 1000


def _object_sizes(samples: Sequence[Sample], target: Input) -> np.ndarray:
    """Widths and heights as the network will see them."""
    return np.concatenate(
        [
            sizes_wh(each.boxes_xyxy[each.marks != Mark.CROWD]) * place(each.size_wh, target)[2:] / each.size_wh
            for each in samples
        ]
    )
