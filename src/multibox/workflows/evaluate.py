"""Scoring a model, or another tool's results, against labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from multibox.data.dataset import Dataset, Sample, label_map
from multibox.data.loading import renamed
from multibox.data.options import DataOptions
from multibox.data.splits import scoring_split
from multibox.errors import DataError, PictureError
from multibox.evaluation.coco import MAX_DETECTIONS
from multibox.evaluation.result_files import read_results
from multibox.evaluation.scores import Scored, Scores, score_results
from multibox.evaluation.tables import Results
from multibox.files import REPORT_FILE, StrPath, page_to_write
from multibox.inference.detector import Detector
from multibox.notices import log
from multibox.workflows.datasets import Data, data_title, open_dataset
from multibox.workflows.models import load

Found = tuple[np.ndarray, np.ndarray, np.ndarray]  # one picture's labels, boxes and scores


def evaluate(
    model: Detector | StrPath,
    data: Data,
    *,
    split: str | None = None,
    max_detections: int | None = None,
    tile: bool | None = None,
    out: StrPath | None = None,
    overwrite: bool = False,
    **data_options: Unpack[DataOptions],
) -> Scores:
    """Run a model over a split (by default `test`, else `val`, else everything) and score it.

    Classes are matched by name. `out` is an HTML file to write, or a folder for `report.html`. `DataOptions` lists
    the further keywords.
    """
    page = page_to_write(out, REPORT_FILE, overwrite)
    detector = model if isinstance(model, Detector) else load(model)
    dataset = open_dataset(data, data_options)
    if unknown := [name for name in dataset.classes if name not in detector.classes]:
        if len(unknown) == len(dataset.classes):
            raise DataError(
                f"The model knows {', '.join(detector.classes)}, and the data has {', '.join(unknown)}. "
                "--rename OLD=NEW gives the data's classes the model's names."
            )
        log.warning("The model does not know %s; they score 0. --classes leaves them out.", ", ".join(unknown))
    split, samples = _choose(dataset, split)
    limit, most = max_detections or detector.spec.selection.max_detections, max(len(each.labels) for each in samples)
    if most > limit and not (detector.spec.input.tiled if tile is None else tile):
        log.warning(
            "A picture has %d objects, and the model reports at most %d. --max-detections raises that.", most, limit
        )
    unreadable = sum(problem.kind == "unreadable_picture" for problem in dataset.problems)
    read, results = detect_all(detector, samples, dataset.classes, max_detections=max_detections, tile=tile)
    scores = _score(read, results, dataset.classes, max_detections)
    if page:
        from multibox.report.score_page import write_score_page

        title, notes = f"Scores: {data_title(data)}", [f"Split: {split}.", f"{detector.spec.describe()}."]
        write_score_page(page, title, notes, Scored(read, results, scores), detector.spec.selection.threshold)
        log.info("Wrote %s", page)
    return replace(scores, unreadable=unreadable + len(samples) - len(read))


def score(
    results: StrPath,
    data: Data,
    *,
    split: str | None = None,
    max_detections: int | None = None,
    **data_options: Unpack[DataOptions],
) -> Scores:
    """Score detections in COCO JSON or VOC comp4 files. The pictures themselves are not needed."""
    dataset = open_dataset(data, data_options, labels_only=True)
    _, samples = _choose(dataset, split)
    rename = partial(renamed, rename=data_options.get("rename") or {})
    found = read_results(Path(results), samples, dataset.classes, rename)
    return _score(samples, found, dataset.classes, max_detections)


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


def _choose(dataset: Dataset, split: str | None) -> tuple[str, list[Sample]]:
    name, samples = scoring_split(dataset, split)
    log.info("Scoring the split %s: %d pictures.", name, len(samples))
    # Equal scores rank by picture, and COCO's reference takes pictures in the order of their ids.
    return name, sorted(samples, key=lambda sample: sample.image_id if isinstance(sample.image_id, int) else 0)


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
