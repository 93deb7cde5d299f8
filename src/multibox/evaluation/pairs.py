"""Which detections overlap which objects, without comparing all with all."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from multibox.evaluation.tables import Truth

_AT_ONCE = 2**17  # detections


class Pairs(NamedTuple):
    rows: np.ndarray  # of the detections
    objects: np.ndarray  # rows of the truth
    overlaps: np.ndarray


def close_pairs(
    truth: Truth,
    pictures: np.ndarray,
    labels: np.ndarray,
    overlap: Callable[[np.ndarray, np.ndarray], np.ndarray],
    least: float,
) -> Pairs:
    """Among detections with these `pictures` and `labels`. `overlap` is given rows and objects, and must reach `least`.

    Round k compares every detection with the k-th object of its picture and class, so memory stays linear.
    """
    classes = 1 + np.int64(max(truth.labels.max(initial=0), labels.max(initial=0)))
    groups = truth.pictures * classes + truth.labels
    order = np.argsort(groups, kind="stable")
    groups, found = groups[order], [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for start in range(0, len(labels), _AT_ONCE):
        wanted = pictures[start : start + _AT_ONCE] * classes + labels[start : start + _AT_ONCE]
        at, end = (np.searchsorted(groups, wanted, side) for side in ("left", "right"))
        active = np.flatnonzero(at < end)
        while len(active):
            rows, objects = start + active, order[at[active]]
            values = overlap(rows, objects)
            close = values >= least
            found.append((rows[close], objects[close], values[close]))
            at[active] += 1
            active = active[at[active] < end[active]]
    return Pairs(*map(np.concatenate, zip(*found, strict=True)))
