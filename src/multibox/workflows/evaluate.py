"""Scoring a model, or another tool's results, against labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from multibox.data.dataset import Dataset, Sample, label_map
from multibox.data.loading import DataOptions
from multibox.data.splits import scoring_split
from multibox.errors import DataError, PictureError
from multibox.evaluation.coco import MAX_DETECTIONS
from multibox.evaluation.result_files import read_results
from multibox.evaluation.scores import Scores, score_results
from multibox.evaluation.tables import Results
from multibox.files import StrPath
from multibox.inference.detector import Detector
from multibox.notices import log
from multibox.workflows.datasets import Data, open_dataset
from multibox.workflows.models import load


def evaluate(
    model: Detector | StrPath,
    data: Data,
    *,
    split: str | None = None,
    max_detections: int | None = None,
    tile: bool | None = None,
    **data_options: Any,
) -> Scores:
    """Run a model over a split (by default `test`, else `val`, else everything) and score it.

    Classes are matched by name. `DataOptions` lists the further keywords.
    """
    detector = model if isinstance(model, Detector) else load(model)
    dataset = open_dataset(data, data_options)
    if unknown := [name for name in dataset.classes if name not in detector.classes]:
        if len(unknown) == len(dataset.classes):
            raise DataError(
                f"The model knows {', '.join(detector.classes)}, and the data has {', '.join(unknown)}. "
                "--rename OLD=NEW gives the data's classes the model's names."
            )
        log.warning("The model does not know %s; they score 0. --classes leaves them out.", ", ".join(unknown))
    samples = _choose(dataset, split)
    limit, most = max_detections or detector.spec.selection.max_detections, max(len(each.labels) for each in samples)
    if most > limit and not (detector.spec.input.tiled if tile is None else tile):
        log.warning(
            "A picture has %d objects, and the model reports at most %d. --max-detections raises that.", most, limit
        )
    unreadable = sum(problem.kind == "unreadable_picture" for problem in dataset.problems)
    samples, results, failed = detect_all(detector, samples, dataset.classes, max_detections=max_detections, tile=tile)
    scores = _score(samples, results, dataset.classes, max_detections)
    return replace(scores, unreadable=unreadable + len(failed))


def score(
    results: StrPath, data: Data, *, split: str | None = None, max_detections: int | None = None, **data_options: Any
) -> Scores:
    """Score detections in COCO JSON or VOC comp4 files. The pictures themselves are not needed."""
    dataset = open_dataset(data, data_options, labels_only=True)
    samples = _choose(dataset, split)
    found = read_results(Path(results), samples, dataset.classes, DataOptions(**data_options).renamed)
    return _score(samples, found, dataset.classes, max_detections)


def detect_all(
    detector: Detector, samples: Sequence[Sample], classes: Sequence[str], **keywords: Any
) -> tuple[list[Sample], Results, list[PictureError]]:
    """The readable samples, every detection worth scoring on them labelled by `classes`, and the failures."""
    failed: list[PictureError] = []
    by_path = {str(sample.path): sample for sample in samples}
    threshold = detector.spec.selection.scoring_threshold
    found = detector.stream(by_path, threshold, on_error=failed.append, max_megapixels=np.inf, **keywords)
    read: list[Sample] = []
    columns = []
    for each in found:
        columns.append((np.full(len(each), len(read)), each.labels, each.xyxy.astype(np.float64), each.scores))
        read.append(by_path[str(each.source)])
    for error in failed:
        log.warning("%s It is left out of the scores.", error)
    if not read:
        raise DataError("None of the pictures to score could be read.")
    results = Results(*map(np.concatenate, zip(*columns, strict=True)))
    results = results._replace(labels=label_map(detector.classes, classes)[results.labels])
    return read, results.where(results.labels >= 0), failed


def _choose(dataset: Dataset, split: str | None) -> list[Sample]:
    name, samples = scoring_split(dataset, split)
    log.info("Scoring the split %s: %d pictures.", name, len(samples))
    # Equal scores rank by picture, and COCO's reference takes pictures in the order of their ids.
    return sorted(samples, key=lambda sample: sample.image_id if isinstance(sample.image_id, int) else 0)


def _score(samples: Sequence[Sample], results: Results, classes: Sequence[str], max_detections: int | None) -> Scores:
    limit = max_detections or MAX_DETECTIONS
    most = max(np.bincount(sample.labels).max(initial=0) for sample in samples)
    if most > limit:
        log.warning(
            "A picture has %d objects of one class, and COCO scores count only the best %d detections of each. "
            "--max-detections raises that.",
            most,
            limit,
        )
    return score_results(samples, results, classes, limit)
