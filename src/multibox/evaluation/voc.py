"""PASCAL VOC's average precision."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from multibox.data.dataset import Mark
from multibox.evaluation.pairs import close_pairs
from multibox.evaluation.tables import Results, Truth
from multibox.geometry.boxes import iou

FALSE_ALARM, IGNORED = -1, -2
_LAST_PIXEL = np.array([0, 0, 1, 1])  # VOC counts both ends of a side


class Curve(NamedTuple):
    scores: np.ndarray  # of the detections that count, best first
    hits: np.ndarray  # up to each of them
    objects: int


def claims(truth: Truth, results: Results, threshold: float = 0.5) -> np.ndarray:
    """For each detection the row of the object that it hits, or else FALSE_ALARM or IGNORED.

    A detection looks only at the object of its class that it overlaps most. The best-scoring one claims it.
    """

    def overlap(rows: np.ndarray, objects: np.ndarray) -> np.ndarray:
        return iou(results.boxes_xyxy[rows] + _LAST_PIXEL, truth.boxes_xyxy[objects] + _LAST_PIXEL)

    rows, objects, overlaps = close_pairs(truth, results.pictures, results.labels, overlap, threshold)
    order = np.lexsort((objects, -overlaps, rows, -results.scores[rows]))
    nearest = order[np.diff(rows[order], prepend=-1) != 0]
    rows, objects = rows[nearest], objects[nearest]
    outcomes = np.full(len(results.scores), FALSE_ALARM, np.int32)
    claimed, first = np.unique(objects, return_index=True)
    outcomes[rows[first]] = claimed
    outcomes[rows[truth.marks[objects] != Mark.PLAIN]] = IGNORED
    return outcomes


def curve(outcomes: np.ndarray, scores: np.ndarray, objects: int) -> Curve:
    counts = outcomes != IGNORED
    scores, right = scores[counts], outcomes[counts] >= 0
    order = np.argsort(-scores, kind="stable")
    return Curve(scores[order], np.cumsum(right[order], dtype=np.int32), objects)


def class_curves(truth: Truth, results: Results, classes: int) -> Iterator[Curve]:
    outcomes = claims(truth, results)
    for label, objects in enumerate(np.bincount(truth.labels[truth.marks == Mark.PLAIN], minlength=classes).tolist()):
        mine = results.labels == label
        yield curve(outcomes[mine], results.scores[mine], objects)


def average_precisions(hits: np.ndarray, objects: int) -> tuple[float, float]:
    """VOC07's mean over eleven recalls, and VOC12's area under the curve."""
    return float(precision_by_recall(hits, objects, 10).mean()), float(_envelope(hits).sum() / objects)


def precision_by_recall(hits: np.ndarray, objects: int, steps: int) -> np.ndarray:
    """The best precision at or beyond each recall, from 0 to 1 in equal steps."""
    needed = -(-objects * np.arange(steps + 1) // steps)  # in integers, to reach 3/10 exactly
    envelope = np.append(_envelope(hits), 0)
    return envelope[(needed - 1).clip(0, len(envelope) - 1)]


def _envelope(hits: np.ndarray) -> np.ndarray:
    """The best precision at or beyond each hit."""
    ranks = 1 + np.searchsorted(hits, np.arange(1, hits.max(initial=0) + 1, dtype=hits.dtype))
    return np.maximum.accumulate((np.arange(1, len(ranks) + 1) / ranks)[::-1])[::-1]
