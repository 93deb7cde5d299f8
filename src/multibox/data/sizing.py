"""How large a data set's objects are, and the input size that suits them."""

from collections.abc import Sequence
from math import ceil, sqrt

import numpy as np
from msgspec.structs import replace

from multibox.data.dataset import Mark, Sample
from multibox.geometry.boxes import sizes_wh
from multibox.geometry.placement import place
from multibox.spec import Input

_MOST_SAMPLES = 5000  # enough to know a data set's sizes
_SIDE_STEP = 32
_SMALL_QUANTILE = 0.1
_COMFORTABLE_PIXELS = 24  # the side at which the finest map finds an object easily
_SMALLEST_SIDE, _LARGEST_SIDE = 256, 768
_SIDE_IN_FIVE_MINUTES = 448


def choose_input(target: Input, samples: Sequence[Sample], minutes: float | None) -> Input:
    """The pictures' usual shape, large enough for the small objects, but no larger than the budget can train."""
    samples = representative(samples)
    pictures = np.array([sample.size_wh for sample in samples], float)
    aspect = float(np.exp(np.log(pictures[:, 0] / pictures[:, 1]).mean()).clip(1 / 4, 4))
    wanted = _COMFORTABLE_PIXELS / np.quantile(object_shares(samples), _SMALL_QUANTILE)
    affordable = _SIDE_IN_FIVE_MINUTES * ((minutes or 5) / 5) ** 0.2
    side = min(max(min(wanted, affordable), _SMALLEST_SIDE), _LARGEST_SIDE)
    side = min(side, max(_SMALLEST_SIDE / 2, np.median(np.sqrt(pictures.prod(1)))))  # enlarging adds no detail
    width, height = (_SIDE_STEP * round(side * each / _SIDE_STEP) for each in (sqrt(aspect), 1 / sqrt(aspect)))
    return replace(target, width=width, height=height)


def representative(samples: Sequence[Sample]) -> Sequence[Sample]:
    """An even sample of the pictures that have objects."""
    labelled = [sample for sample in samples if (sample.marks != Mark.CROWD).any()]
    return labelled[:: ceil(len(labelled) / _MOST_SAMPLES)]


def object_shares(samples: Sequence[Sample]) -> np.ndarray:
    """Each object's side as a share of its picture's."""
    return np.sqrt(object_sizes(samples, Input(1000, 1000)).prod(1)) / 1000


def object_sizes(samples: Sequence[Sample], target: Input) -> np.ndarray:
    """Widths and heights as the network will see them."""
    return np.concatenate(
        [
            sizes_wh(each.boxes_xyxy[each.marks != Mark.CROWD]) * place(each.size_wh, target)[2:] / each.size_wh
            for each in samples
        ]
    )
