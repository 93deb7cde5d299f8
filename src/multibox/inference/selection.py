"""From every default box's corners and scores to the few that are detections."""

from typing import NamedTuple

import numpy as np

from multibox.errors import refuse_unknown_classes
from multibox.geometry.boxes import clip, sizes_wh
from multibox.geometry.nms import suppress
from multibox.geometry.placement import Placement
from multibox.geometry.voting import vote
from multibox.inference.options import Options
from multibox.spec import ModelSpec


class Selected(NamedTuple):
    boxes_xyxy: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    best_score: float
    capped: bool


def select(
    boxes: np.ndarray,
    scores: np.ndarray,
    placement: Placement,
    size_wh: tuple[int, int],
    spec: ModelSpec,
    options: Options,
) -> Selected:
    """Threshold first, as it leaves little for the rest to do; then source pixels, NMS and voting."""
    rules = spec.selection
    limit = options.max_detections or rules.max_detections
    if options.classes:
        scores = scores * _wanted(spec, options)
    best = float(scores.max())
    passing = np.flatnonzero(scores > options.least_useful_score(spec)) // scores.shape[1]
    passing = passing[np.diff(passing, prepend=-1) > 0]
    boxes, scores = placement.to_source(boxes[passing], size_wh), scores[passing]
    clipped = clip(boxes, size_wh)
    scores[(sizes_wh(clipped) <= 0).any(1)] = 0  # wholly in the padding or beyond the edge
    boxes = clipped if rules.clip_before_nms else boxes
    rivals, thresholds = scores, options.least_scores(spec)
    if options.agnostic_nms:
        rivals, thresholds = scores.max(1, keepdims=True), thresholds[scores.argmax(1), None]
    kept = suppress(
        boxes,
        rivals,
        threshold=thresholds,
        iou=rules.nms_iou,
        top_k=max(rules.top_k, rules.top_k * limit // rules.max_detections),
        limit=limit,
    )
    labels = scores[kept.rows].argmax(1) if options.agnostic_nms else kept.labels
    voted = vote(boxes, rivals, kept, above=rules.vote_above, iou=rules.nms_iou)
    return Selected(clip(voted, size_wh), kept.scores, labels, best, kept.capped)


def _wanted(spec: ModelSpec, options: Options) -> np.ndarray:
    refuse_unknown_classes(options.classes, spec.classes)
    return np.array([name in options.classes for name in spec.classes])
