"""The choices that follow from the training labels and the budget: default boxes, augmentation, batch, epochs."""

import time
from collections.abc import Sequence
from math import ceil, sqrt

import numpy as np
import torch
from msgspec.structs import replace

from multibox.data.dataset import Sample
from multibox.data.sizing import object_shares, object_sizes, representative
from multibox.geometry.fitting import first_useful_map, fit_shapes
from multibox.geometry.placement import seen_size
from multibox.network.ssd import SSD
from multibox.spec import ModelSpec
from multibox.training.batches import Batches
from multibox.training.recipe import Recipe
from multibox.training.trainer import LEAST_SHARE, Trainer

_SMALL_BATCH_CLIP = 20
_MOSAIC_FADES = (0.2, 0.45)  # median object side, as a share of the picture's
_SCARCITY_FADES = (300, 2000)  # objects in the training pictures
_SCARCE_BACKBONE_RATE = 0.2
_MOST_MIXUP, _MIXUP_GROWS = 0.5, (40, 120)  # passes over the pictures


def fit_default_boxes(spec: ModelSpec, samples: Sequence[Sample]) -> ModelSpec:
    """Fill in a fitted rule's shapes, and leave out fine maps that no object needs."""
    every_map = SSD(replace(spec, network=replace(spec.network, maps=()))).spec.maps
    steps = [sqrt(each.step_xy[0] * each.step_xy[1]) for each in every_map]
    sizes = object_sizes(representative(samples), spec.input)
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
    return round(float(np.interp(np.median(object_shares(representative(samples))), _MOSAIC_FADES, (1, 0))), 2)


def mixup_probability(samples: Sequence[Sample], passes: float) -> float:
    """Mixup slows learning, and pays where pictures would be learned by heart.

    That takes many passes, but few if the objects are scarce and too large for a mosaic.
    """
    need = max(_scarcity(samples) * (1 - mosaic_probability(samples)), float(np.interp(passes, _MIXUP_GROWS, (0, 1))))
    return round(_MOST_MIXUP * need, 2)


def backbone_rate(samples: Sequence[Sample], usual: float) -> float:
    """Few objects teach a backbone less than they make it forget."""
    return round(usual * _SCARCE_BACKBONE_RATE ** _scarcity(samples), 4)


def _scarcity(samples: Sequence[Sample]) -> float:
    objects = sum(len(sample.labels) for sample in samples)
    return float(np.interp(np.log(objects), np.log(_SCARCITY_FADES), (1, 0)))


def crops_per_picture(spec: ModelSpec, recipe: Recipe, samples: Sequence[Sample]) -> float:
    """How many training samples cover what predicting does for one picture."""
    seen = np.median([np.prod(seen_size(each.size_wh, spec.input)) for each in representative(samples)])
    return float(max(seen, np.prod(spec.input.size_wh)) / np.prod(recipe.augmentation.crop or spec.input.size_wh))


def default_epochs(pictures: int) -> int:
    """Many passes over a small data set and few over a large one: 100 over 400 pictures, 10 over 40,000."""
    return min(300, ceil(2000 / sqrt(pictures)))


def expected_seconds(recipe: Recipe, pictures: int, speed: float) -> float:
    if recipe.minutes:
        return 60 * recipe.minutes
    return recipe.steps(pictures) * recipe.pictures_per_step / speed


def fit_batch(recipe: Recipe, pictures_in_budget: float, processes: int = 1) -> Recipe:
    """Halve the batch until the budget holds enough steps.

    Each process brings a batch of its own, except under SGD: its rate belongs to its batch, so they share that out.
    """
    least = max(recipe.min_batch, LEAST_SHARE * processes)
    batch = max(recipe.batch * (1 if recipe.solver.kind == "sgd" else processes), LEAST_SHARE * processes)
    accumulate = recipe.accumulate
    while pictures_in_budget / (batch * accumulate) < recipe.min_steps:
        if accumulate > 1:
            accumulate //= 2
        elif batch // 2 >= least:
            batch //= 2
        else:
            break
    solver, share = recipe.solver, batch * accumulate / recipe.pictures_per_step
    if solver.kind == "sgd" and share < 1:  # its steps follow the gradient's length, which grows as the batch shrinks
        solver = replace(solver, rate=solver.rate * share**0.25, clip_norm=solver.clip_norm or _SMALL_BATCH_CLIP)
    return replace(recipe, batch=batch, accumulate=accumulate, solver=solver)
