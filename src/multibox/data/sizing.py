"""How large a data set's objects are, and the input size that suits them."""

from collections.abc import Sequence
from math import ceil, sqrt

import numpy as np
from msgspec.structs import replace

from multibox.data.dataset import Mark, Sample
from multibox.geometry.boxes import sizes_wh
from multibox.geometry.placement import seen_size
from multibox.spec import Input

_MOST_SAMPLES = 5000  # enough to know a data set's sizes
_SIDE_STEP = 32
_SMALL_QUANTILE = 0.1
_COMFORTABLE_PIXELS, _LEAST_PIXELS = 24, 16  # the side of a small object that the finest map finds easily, and at all
# Sides are those of a square of the same area.
_USUAL_SIDES, _LARGEST_SIDE = (256, 352), 1024
_SIDE_IN_FIVE_MINUTES, _CROP_IN_FIVE_MINUTES = 580, 352
# Two cores train on this many pixels a minute. What is left after enough epochs is better spent on resolution.
_PIXELS_A_MINUTE, _ENOUGH_EPOCHS = 7.5e8, 100


def choose_input(target: Input, samples: Sequence[Sample], minutes: float | None) -> Input:
    """The pictures' usual shape, at a size that suits their objects and the budget.

    It grows until small objects are comfortable or the budget is reached, but always until they can be found at all.
    Past the largest input, pictures are tiled.
    """
    usual = np.clip(sqrt((minutes or 5) * _PIXELS_A_MINUTE / (_ENOUGH_EPOCHS * len(samples))), *_USUAL_SIDES)
    samples = representative(samples)
    pictures = np.array([sample.size_wh for sample in samples], float)
    aspect = float(np.exp(np.log(pictures[:, 0] / pictures[:, 1]).mean()).clip(1 / 4, 4))
    own_side = float(np.median(np.sqrt(pictures.prod(1))))
    small = float(np.quantile(object_shares(samples), _SMALL_QUANTILE))
    side = max(min(_COMFORTABLE_PIXELS / small, _for_budget(_SIDE_IN_FIVE_MINUTES, minutes)), float(usual))
    side = min(side, max(own_side, _USUAL_SIDES[0] / 2))  # enlarging adds no detail...
    side = max(side, min(_LEAST_PIXELS / small, 2 * own_side))  # ...but it does give tiny objects cells of their own
    tiled = side > 1.25 * _LARGEST_SIDE
    width, height = _rounded(min(side, _LARGEST_SIDE), 1 if tiled else aspect)
    return replace(target, width=width, height=height, tiled=tiled, trained_scale=tiled * side / own_side)


def choose_crop(target: Input, samples: Sequence[Sample], minutes: float | None) -> tuple[int, int] | None:
    """The windows to train on, where the input is large and the objects do not need all of it."""
    large = np.quantile(object_sizes(representative(samples), target).max(1), 1 - _SMALL_QUANTILE)
    side = max(_for_budget(_CROP_IN_FIVE_MINUTES, minutes), 1.8 * float(large))
    if sqrt(target.width * target.height) < max(1.2 * side, _USUAL_SIDES[1]):
        return None
    width, height = _rounded(side, 1)
    return min(width, target.width), min(height, target.height)


def _for_budget(side_in_five_minutes: float, minutes: float | None) -> float:
    return min(side_in_five_minutes * ((minutes or 5) / 5) ** 0.2, _LARGEST_SIDE)


def with_trained_scale(target: Input, samples: Sequence[Sample]) -> Input:
    """Note the scale at which the network sees these pictures, for tiling larger ones later."""
    sizes = [each.size_wh for each in representative(samples)]
    scale = np.median([sqrt(np.prod(seen_size(size, target)) / np.prod(size)) for size in sizes])
    return replace(target, trained_scale=round(float(scale), 4))


def _rounded(side: float, aspect: float) -> tuple[int, int]:
    width, height = (_SIDE_STEP * round(side * each / _SIDE_STEP) for each in (sqrt(aspect), 1 / sqrt(aspect)))
    return width, height


def representative(samples: Sequence[Sample]) -> Sequence[Sample]:
    """An even sample of the pictures that have objects."""
    labelled = [sample for sample in samples if sample.has_objects]
    return labelled[:: ceil(len(labelled) / _MOST_SAMPLES)]


def object_shares(samples: Sequence[Sample]) -> np.ndarray:
    """Each object's side as a share of its picture's."""
    return np.sqrt(object_sizes(samples, Input(1000, 1000)).prod(1)) / 1000


def object_sizes(samples: Sequence[Sample], target: Input) -> np.ndarray:
    """Widths and heights as the network will see them."""
    return np.concatenate(
        [
            sizes_wh(each.boxes_xyxy[each.marks != Mark.CROWD]) * seen_size(each.size_wh, target) / each.size_wh
            for each in samples
        ]
    )
