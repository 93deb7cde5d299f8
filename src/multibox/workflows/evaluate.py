"""Scoring a model, or another tool's results, against labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np

from multibox.data.dataset import Dataset, Sample
from multibox.data.loading import renamed
from multibox.data.opening import Data, data_title, open_dataset
from multibox.data.options import DataOptions
from multibox.data.splits import scoring_split
from multibox.errors import DataError
from multibox.evaluation.coco import MAX_DETECTIONS
from multibox.evaluation.result_files import read_results
from multibox.evaluation.scores import Scored, Scores, score_results
from multibox.evaluation.tables import Results
from multibox.files import REPORT_FILE, StrPath, page_to_write
from multibox.inference.detector import Detector
from multibox.notices import log
from multibox.runs.scoring import detect_all
from multibox.workflows.models import load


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
        write_score_page(
            page,
            title,
            notes,
            Scored(read, results, scores),
            detector.spec.selection.threshold,
            levels=detector.spec.input.levels,
        )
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
    found = read_results(Path(results), samples, dataset.classes, rename, data_options.get("encoding") or "utf-8")
    return _score(samples, found, dataset.classes, max_detections)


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
