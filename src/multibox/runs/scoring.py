"""A detector's results on labelled pictures, as the table that scores are made from."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from multibox.data.dataset import Sample, label_map
from multibox.errors import DataError, PictureError
from multibox.evaluation.tables import Found, Results
from multibox.inference.detector import Detector
from multibox.notices import log

_KINDS = "i4", "i4", "f4", "f4"  # of the columns of `Results`


def unknown_classes(detector: Detector, classes: Sequence[str]) -> list[str]:
    """Those of the data's `classes` that the model lacks, which must not be all."""
    unknown = [name for name in classes if name not in detector.classes]
    if unknown and len(unknown) == len(classes):
        raise DataError(
            f"The model knows {', '.join(detector.classes)}, and the data has {', '.join(unknown)}. "
            "--rename OLD=NEW gives the data's classes the model's names."
        )
    return unknown


def detect_all(
    detector: Detector, samples: Sequence[Sample], classes: Sequence[str], **keywords: Any
) -> tuple[list[Sample], Results]:
    return tabulate(samples, detect_each(detector, samples, classes, **keywords))


def detect_each(
    detector: Detector, samples: Sequence[Sample], classes: Sequence[str], quiet: bool = False, **keywords: Any
) -> Iterator[Found | None]:
    """Every detection worth scoring in each sample, labelled by `classes`, or None where its picture cannot be read."""
    places = label_map(detector.classes, classes)
    unread: list[None] = []

    def leave_out(error: PictureError) -> None:
        if not quiet:
            log.warning("%s It is left out.", error)
        unread.append(None)

    paths, threshold = (str(sample.path) for sample in samples), detector.spec.selection.scoring_threshold
    for each in detector.stream(paths, threshold, on_error=leave_out, max_megapixels=np.inf, **keywords):
        yield from unread
        unread.clear()
        known = places[each.labels] >= 0
        yield places[each.labels[known]], each.xyxy[known], each.scores[known]
    yield from unread


def tabulate(samples: Sequence[Sample], found: Iterable[Found | None]) -> tuple[list[Sample], Results]:
    """The readable samples and their detections. The columns grow in place, as joining pieces would hold them twice."""
    read: list[Sample] = []
    columns = [bytearray() for _ in _KINDS]
    for sample, each in zip(samples, found, strict=True):
        if each:
            for column, values, kind in zip(columns, (np.full(len(each[0]), len(read)), *each), _KINDS, strict=True):
                column += values.astype(kind).tobytes()
            read.append(sample)
    if not read:
        raise DataError("None of the pictures to score could be read.")
    pictures, labels, boxes, scores = (
        np.frombuffer(column, kind) for column, kind in zip(columns, _KINDS, strict=True)
    )
    return read, Results(pictures, labels, boxes.reshape(-1, 4), scores)
