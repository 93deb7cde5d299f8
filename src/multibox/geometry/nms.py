"""Non-maximum suppression, class by class."""

from typing import NamedTuple

import cv2
import numpy as np

from multibox.geometry.boxes import xyxy_to_xywh

_GROWTH = 4


class Survivors(NamedTuple):
    """Detections, best first. `rows` says which default box each came from."""

    rows: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    capped: bool  # more passed the threshold than the limits let through


def suppress(
    boxes_xyxy: np.ndarray, scores: np.ndarray, *, threshold: float | np.ndarray, iou: float, top_k: int, limit: int
) -> Survivors:
    """Thin P boxes with scores [P, classes]: at most `top_k` candidates a class, and `limit` detections in all."""
    rows, labels = np.divmod(np.flatnonzero(scores > threshold), scores.shape[1])
    values = scores[rows, labels]
    # No box suppresses a better one, so where the best few already fill the limit, the rest cannot matter.
    few = _GROWTH * limit
    while _GROWTH * few < min(len(values), top_k * scores.shape[1]):
        best = values >= np.partition(values, -few)[-few]
        kept = _by_class(boxes_xyxy, rows[best], labels[best], values[best], iou, top_k, limit)
        if kept.capped and len(kept.rows) == limit:
            return kept
        few *= _GROWTH
    return _by_class(boxes_xyxy, rows, labels, values, iou, top_k, limit)


def _by_class(
    boxes_xyxy: np.ndarray, rows: np.ndarray, labels: np.ndarray, values: np.ndarray, iou: float, top_k: int, limit: int
) -> Survivors:
    if not len(rows):
        return Survivors(rows, labels, np.empty(0, np.float32), False)
    kept, capped = [], False
    by_class = np.argsort(labels, kind="stable")
    for members in np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1):
        if len(members) > top_k:
            members, capped = members[_best(values[members], top_k)], True
        boxes = xyxy_to_xywh(boxes_xyxy[rows[members]])
        kept.append(members[np.asarray(cv2.dnn.NMSBoxes(boxes.tolist(), values[members].tolist(), 0.0, iou), int)])
    keep = np.concatenate(kept)
    best = keep[_best(values[keep], limit)]
    return Survivors(rows[best], labels[best], values[best], capped or len(keep) > limit)


def _best(values: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-values, kind="stable")[:count]
