"""A detector's results on labelled pictures, as the table that scores are made from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from multibox.data.dataset import Sample, label_map
from multibox.errors import DataError, PictureError
from multibox.evaluation.tables import Results
from multibox.inference.detector import Detector
from multibox.notices import log

Found = tuple[np.ndarray, np.ndarray, np.ndarray]  # one picture's labels, boxes and scores


def detect_all(
    detector: Detector, samples: Sequence[Sample], classes: Sequence[str], **keywords: Any
) -> tuple[list[Sample], Results]:
    """The readable samples, and every detection worth scoring on them, labelled by `classes`."""
    read, results = tabulate(samples, detect_each(detector, samples, **keywords))
    results = results._replace(labels=label_map(detector.classes, classes)[results.labels])
    return read, results.where(results.labels >= 0)


def detect_each(detector: Detector, samples: Sequence[Sample], **keywords: Any) -> list[Found | None]:
    """Every detection worth scoring in each sample, or None where its picture cannot be read."""
    found: list[Found | None] = []

    def leave_out(error: PictureError) -> None:
        log.warning("%s It is left out of the scores.", error)
        found.append(None)

    paths, threshold = (str(sample.path) for sample in samples), detector.spec.selection.scoring_threshold
    for each in detector.stream(paths, threshold, on_error=leave_out, max_megapixels=np.inf, **keywords):
        found.append((each.labels, each.xyxy.astype(np.float64), each.scores))
    return found


def tabulate(samples: Sequence[Sample], found: Sequence[Found | None]) -> tuple[list[Sample], Results]:
    read = [sample for sample, each in zip(samples, found, strict=True) if each]
    if not read:
        raise DataError("None of the pictures to score could be read.")
    rows = [(np.full(len(each[0]), picture), *each) for picture, each in enumerate(filter(None, found))]
    return read, Results(*map(np.concatenate, zip(*rows, strict=True)))
