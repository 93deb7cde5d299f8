"""Box voting: each box that NMS kept moves to the weighted mean of the boxes around it.

Many default boxes find the same object, each with an error of its own, so their mean fits better than the best-scoring
one. Weights fall to zero at both limits, so that no rounding can make a box jump.
"""

import numpy as np

from multibox.geometry import boxes
from multibox.geometry.nms import Survivors

OWN_WEIGHT = 1e-4  # holds a box in place when nothing votes; an exported graph in float16 would lose a smaller one
_PAIRS_AT_ONCE = 2**16


def vote(boxes_xyxy: np.ndarray, scores: np.ndarray, kept: Survivors, *, above: float, iou: float) -> np.ndarray:
    """The corners of the `kept` of P boxes with scores [P, classes].

    A voter counts by how far its overlap exceeds `iou`, times the square of how far its score for that class exceeds
    `above`. None counts as scoring higher than the box that it votes on.
    """
    moved, count = boxes_xyxy[kept.rows], np.count_nonzero(kept.scores > above)
    if not count:
        return moved
    voting = scores.max(1) > above
    voters, by_class = np.asfortranarray(boxes_xyxy[voting]), scores[voting].T
    at_once = max(1, _PAIRS_AT_ONCE // len(voters))
    for first in range(0, count, at_once):
        part = slice(first, min(first + at_once, count))
        confidence = np.maximum(np.minimum(by_class[kept.labels[part]], kept.scores[part, None]) - above, 0)
        weights = np.maximum(boxes.iou(moved[part, None], voters) - iou, 0) * confidence**2
        total = weights.sum(1, keepdims=True) + OWN_WEIGHT
        moved[part] = (np.einsum("kv,vc->kc", weights, voters) + OWN_WEIGHT * moved[part]) / total
    return moved
