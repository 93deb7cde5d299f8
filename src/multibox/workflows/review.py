"""The labels of a data set that are most likely wrong."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Unpack

import numpy as np

from multibox.data.dataset import Sample, label_map
from multibox.data.opening import Data, data_title, open_dataset
from multibox.data.options import DataOptions
from multibox.errors import DataError
from multibox.evaluation.findings import Review
from multibox.evaluation.label_errors import find_doubts, in_both_views
from multibox.evaluation.tables import Found
from multibox.files import StrPath, page_to_write, refuse_existing
from multibox.inference.detector import Detector
from multibox.notices import log
from multibox.runs.scoring import detect_each, unknown_classes
from multibox.workflows.models import as_detector

_SECOND_LOOK = 0.82  # of the usual size


def review(
    model: Detector | StrPath,
    data: Data,
    *,
    out: StrPath | None = None,
    overwrite: bool = False,
    tile: bool | None = None,
    **data_options: Unpack[DataOptions],
) -> Review:
    """Rank what is likely missing, of the wrong class, loose or spurious, in every split.

    `out` is an HTML file to write, or a folder for `review.html`. The whole list goes beside it as CSV.
    """
    if out is not None and Path(out).suffix.lower() == ".csv":
        out = Path(out).with_suffix(".html")
    if page := page_to_write(out, "review.html", overwrite):
        refuse_existing([page.with_suffix(".csv")], overwrite)
    detector, dataset = as_detector(model), open_dataset(data, data_options)
    classes, samples = dataset.classes, dataset.samples
    if unknown := unknown_classes(detector, classes):
        log.warning("The model does not know %s, so those labels are not judged.", ", ".join(unknown))
    log.info("Reviewing %d pictures.", len(samples))
    read: list[Sample] = []

    def pictures() -> Iterator[tuple[Sample, Found]]:
        for sample, found in twice_seen(detector, samples, classes, tile):
            read.append(sample)
            yield sample, found
        if not read:
            raise DataError("None of the pictures could be read.")

    doubts = find_doubts(pictures(), len(classes))
    judged = [*(label_map(classes, detector.classes) >= 0), True]  # the last is for a missing label
    doubts = doubts.where(np.array(judged)[doubts.labels])
    unreadable = sum(problem.kind == "unreadable_picture" for problem in dataset.problems) + len(samples) - len(read)
    found = Review.of(doubts, read, classes, unreadable)
    if page:
        from multibox.report.review_page import write_review

        write_review(page, f"Labels to review: {data_title(data)}", found, read, detector.spec.input.levels)
        log.info("Wrote %s and %s", page, page.with_suffix(".csv"))
    return found


def twice_seen(
    detector: Detector, samples: Sequence[Sample], classes: Sequence[str], tile: bool | None
) -> Iterator[tuple[Sample, Found]]:
    """The readable samples, with their detections at the usual size and a smaller one."""
    first = detect_each(detector, samples, classes, tile=tile)
    second = detect_each(detector, samples, classes, quiet=True, tile=tile, shrink=_SECOND_LOOK)
    for sample, one, other in zip(samples, first, second, strict=True):
        if one and other:
            yield sample, in_both_views(one, other)
