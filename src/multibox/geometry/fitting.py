"""Default boxes fitted to the objects of a data set."""

from collections.abc import Sequence

import numpy as np

from multibox.geometry.default_boxes import CELLS_PER_BOX
from multibox.spec import Shapes

SHAPES_PER_CELL = 3
_ROUNDS = 20
_START = np.log([[1.0, 1.0], [2**0.5, 0.5**0.5], [0.5**0.5, 2**0.5]])
_START_WEIGHT = 5  # in objects: a map with few of them keeps boxes near its natural size
_NEGLIGIBLE = 0.01


def natural_maps(sizes_wh: np.ndarray, steps: Sequence[float]) -> np.ndarray:
    """For each object, the map whose cells suit its size best."""
    sides = np.log(sizes_wh).mean(1, keepdims=True)
    return np.abs(sides - np.log(CELLS_PER_BOX * np.array(steps))).argmin(1)


def strict_sides(sizes_wh: np.ndarray) -> np.ndarray:
    """The side of the square whose IoU a pixel's error would spoil as much. A line of text counts as small."""
    return 2 * sizes_wh.prod(1) / sizes_wh.sum(1)


def first_useful_map(sizes_wh: np.ndarray, steps: Sequence[float]) -> int:
    """The finest map that more than a stray few objects need. Finer ones would only cost time."""
    needed = natural_maps(strict_sides(sizes_wh)[:, None], steps)
    return min(int(np.quantile(needed, _NEGLIGIBLE)), max(0, len(steps) - 3))


def fit_shapes(sizes_wh: np.ndarray, steps: Sequence[float]) -> tuple[Shapes, ...]:
    """For each map, the k-means of its objects' log widths and heights."""
    homes, fitted = natural_maps(sizes_wh, steps), []
    for index, step in enumerate(steps):
        points = np.log(sizes_wh[homes == index])
        means = start = _START + np.log(CELLS_PER_BOX * step)
        for _ in range(_ROUNDS):
            members = np.square(points[:, None] - means).sum(2).argmin(1) == np.arange(SHAPES_PER_CELL)[:, None]
            means = (members @ points + _START_WEIGHT * start) / (members.sum(1, keepdims=True) + _START_WEIGHT)
        fitted.append(tuple((width, height) for width, height in np.exp(means).round(1).tolist()))
    return tuple(fitted)
