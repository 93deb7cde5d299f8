"""COCO's average precision, computed by hotcoco."""

import hotcoco
import numpy as np

from multibox.data.dataset import Mark
from multibox.evaluation.tables import Results, Truth
from multibox.geometry.boxes import xyxy_to_xywh

MAX_DETECTIONS = 100  # of each class in each picture
_BEYOND_EVERY_SIZE = 1e12

# Where each score lies among the ten IoU thresholds and the four size ranges.
_SLICES = {
    "ap": (slice(None), 0),
    "ap50": (slice(0, 1), 0),
    "ap75": (slice(5, 6), 0),
    "ap_small": (slice(None), 1),
    "ap_medium": (slice(None), 2),
    "ap_large": (slice(None), 3),
}


def _as_written(boxes_xyxy: np.ndarray) -> np.ndarray:
    """COCO's own form. Rounding undoes the error of (x + w) - x, which decides overlaps exactly on a threshold."""
    return xyxy_to_xywh(boxes_xyxy).round(9)


def _within_limit(results: Results, classes: int, limit: int) -> Results:
    """Without the detections that the protocol ignores, as hotcoco would hold each in some 300 bytes."""
    groups = results.pictures * classes + results.labels
    order = np.lexsort((-results.scores, groups))
    groups = groups[order]
    return results.where(order[np.arange(len(order)) - np.searchsorted(groups, groups) < limit])


def average_precisions(
    truth: Truth, results: Results, pictures: int, classes: int, max_detections: int = MAX_DETECTIONS
) -> dict[str, np.ndarray]:
    """Each COCO score for each class; NaN where a class has no objects to find."""
    labelled = hotcoco.COCO.from_arrays(
        [{"id": index, "width": 0, "height": 0, "file_name": ""} for index in range(pictures)],
        [{"id": index, "name": str(index)} for index in range(classes)],
        truth.pictures,
        truth.labels,
        _as_written(truth.boxes_xyxy),
        # The protocol ignores an object outside the size range: neither a miss, nor a false alarm when found.
        area=np.where(truth.marks == Mark.DIFFICULT, _BEYOND_EVERY_SIZE, truth.areas.astype(np.float64)),
        iscrowd=truth.marks == Mark.CROWD,
    )
    results = _within_limit(results, classes, max_detections)
    rows = np.column_stack([results.pictures, _as_written(results.boxes_xyxy), results.scores, results.labels])
    evaluation = hotcoco.COCOeval(labelled, labelled.load_res(rows.astype(np.float64, copy=False)), "bbox")
    evaluation.params.max_dets = [max_detections]
    evaluation.evaluate()
    evaluation.accumulate()
    assert evaluation.eval is not None
    precision = np.asarray(evaluation.eval["precision"])[..., -1]  # [IoU, recall, class, size]
    precision = np.where(precision < 0, np.nan, precision)
    return {name: precision[ious, :, :, size].mean((0, 1)) for name, (ious, size) in _SLICES.items()}
