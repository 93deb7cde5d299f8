"""PASCAL VOC's average precision."""

import numpy as np

from multibox.data.dataset import Mark
from multibox.evaluation.tables import Results, Truth
from multibox.geometry.boxes import iou

FALSE_ALARM, IGNORED = -1, -2
_LAST_PIXEL = np.array([0, 0, 1, 1])  # VOC counts both ends of a side
_AT_ONCE = 2**18  # detections


def claims(truth: Truth, results: Results, threshold: float = 0.5) -> np.ndarray:
    """For each detection the row of the object that it hits, or else FALSE_ALARM or IGNORED.

    A detection looks only at the object of its class that it overlaps most. The best-scoring one claims it.
    """
    starts = range(0, max(1, len(results.scores)), _AT_ONCE)
    parts = [_nearest_objects(truth, results.where(slice(start, start + _AT_ONCE))) for start in starts]
    nearest, overlap = map(np.concatenate, zip(*parts, strict=True))
    close = np.flatnonzero(overlap >= threshold)
    close = close[np.argsort(-results.scores[close], kind="stable")]
    outcomes = np.full(len(results.scores), FALSE_ALARM)
    objects, first = np.unique(nearest[close], return_index=True)
    outcomes[close[first]] = objects
    outcomes[close[truth.marks[nearest[close]] != Mark.PLAIN]] = IGNORED
    return outcomes


def _nearest_objects(truth: Truth, results: Results) -> tuple[np.ndarray, np.ndarray]:
    """Round k compares every detection with the k-th object of its picture and class, so memory stays linear."""
    classes = 1 + max(truth.labels.max(initial=0), results.labels.max(initial=0))
    groups = truth.pictures * classes + truth.labels
    order = np.argsort(groups, kind="stable")
    wanted = results.pictures * classes + results.labels
    at, end = (np.searchsorted(groups[order], wanted, side) for side in ("left", "right"))
    nearest, overlap = np.zeros(len(wanted), int), np.zeros(len(wanted))
    detected, true = results.boxes_xyxy + _LAST_PIXEL, truth.boxes_xyxy + _LAST_PIXEL
    active = np.flatnonzero(at < end)
    while len(active):
        objects = order[at[active]]
        value = iou(detected[active], true[objects])
        better = value > overlap[active]
        nearest[active[better]], overlap[active[better]] = objects[better], value[better]
        at[active] += 1
        active = active[at[active] < end[active]]
    return nearest, overlap


def hits_by_rank(outcomes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores that count, best first, and the number of hits up to each."""
    order = np.argsort(-scores, kind="stable")
    order = order[outcomes[order] != IGNORED]
    return scores[order], np.cumsum(outcomes[order] >= 0)


def average_precisions(hits: np.ndarray, objects: int) -> tuple[float, float]:
    """VOC07's mean over eleven recalls, and VOC12's area under the curve."""
    area = _envelope(hits) @ np.diff(hits, prepend=0) / objects
    return float(precision_by_recall(hits, objects, 10).mean()), float(area)


def precision_by_recall(hits: np.ndarray, objects: int, steps: int) -> np.ndarray:
    """The best precision at or beyond each recall, from 0 to 1 in equal steps."""
    ranks = np.searchsorted(steps * hits, objects * np.arange(steps + 1))  # in integers, to reach 3/10 exactly
    return np.append(_envelope(hits), 0)[ranks]


def _envelope(hits: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]


def best_threshold(truth: Truth, results: Results) -> float | None:
    """The score threshold with the highest F1, or None if no detection is right."""
    scores, hits = hits_by_rank(claims(truth, results), results.scores)
    if not hits.any():
        return None
    f1 = 2 * hits / (np.arange(1, len(hits) + 1) + np.count_nonzero(truth.marks == Mark.PLAIN))
    # The middle of the near-best range carries over to new pictures better than the single best point.
    good = np.flatnonzero(f1 >= 0.99 * f1.max())
    return float(scores[good[0]] + np.append(scores, 0)[good[-1] + 1]) / 2
