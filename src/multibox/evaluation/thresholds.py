"""Precision and recall at a threshold, and choosing one. A hit is as in VOC: an IoU of 0.5."""

from math import ceil
from typing import Literal, NamedTuple

import numpy as np

from multibox.data.dataset import Mark
from multibox.evaluation import voc
from multibox.evaluation.tables import Results, Truth

_FEWEST_TO_TELL, _ALWAYS_ENOUGH = 10, 100  # detections

Caveat = Literal["too_few", "not_reached"]


class Point(NamedTuple):
    """None where nothing passes, or where there is nothing to find."""

    threshold: float | None
    precision: float | None
    recall: float | None
    caveat: Caveat | None = None


def at_threshold(curve: voc.Curve, threshold: float) -> Point:
    passing = int(np.count_nonzero(curve.scores > threshold))
    right = int(curve.hits[passing - 1]) if passing else 0
    return Point(threshold, right / passing if passing else None, right / curve.objects if curve.objects else None)


def for_precision(curve: voc.Curve, precision: float, floor: float) -> Point:
    """The point with the most recall at that precision or more. No score lies under `floor`."""
    scores, hits, objects = curve
    following = np.append(scores[1:], floor)
    good = np.flatnonzero((hits / np.arange(1, len(hits) + 1) >= precision) & (scores > following))
    needed = fewest_to_tell(precision)
    if not len(good):
        return Point(None, None, 0.0 if objects else None, "too_few" if objects < needed else "not_reached")
    last = good[np.argmax(hits[good])]
    low, high = float(following[last]), float(scores[last])
    shortest = (each for digits in range(2, 7) if low <= (each := round((low + high) / 2, digits)) < high - 1e-7)
    return at_threshold(curve, next(shortest, low))._replace(caveat="too_few" if last + 1 < needed else None)


def fewest_to_tell(precision: float) -> int:
    """So many detections that one false alarm among them would be allowed."""
    return max(_FEWEST_TO_TELL, ceil(1 / max(1 - precision, 1 / _ALWAYS_ENOUGH) - 1e-9))


def best_threshold(truth: Truth, results: Results) -> float | None:
    """The score threshold with the highest F1 over all classes, or None if no detection is right."""
    objects = int(np.count_nonzero(truth.marks == Mark.PLAIN))
    scores, hits, _ = voc.curve(voc.claims(truth, results), results.scores, objects)
    if not hits.any():
        return None
    f1 = 2 * hits / (np.arange(1, len(hits) + 1) + objects)
    # The middle of the near-best range carries over to new pictures better than the single best point.
    good = np.flatnonzero(f1 >= 0.99 * f1.max())
    return float(scores[good[0]] + np.append(scores, 0)[good[-1] + 1]) / 2
