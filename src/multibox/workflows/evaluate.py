"""Scoring a model, or another tool's results, against labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from multibox.data.dataset import Dataset, Sample
from multibox.data.identity import is_unseen
from multibox.data.loading import renamed
from multibox.data.opening import Data, data_title, open_dataset
from multibox.data.options import DataOptions
from multibox.data.splits import scoring_split
from multibox.errors import DataError, UsageError
from multibox.evaluation import thresholds, voc
from multibox.evaluation.coco import MAX_DETECTIONS
from multibox.evaluation.comparison import FEWEST_PICTURES, Comparison, compare
from multibox.evaluation.result_files import read_results
from multibox.evaluation.scores import PointOn, Scored, Scores, score_results
from multibox.evaluation.tables import Results, Truth
from multibox.files import REPORT_FILE, StrPath, page_to_write
from multibox.inference.detector import Detector
from multibox.inference.options import Threshold, with_threshold
from multibox.notices import log
from multibox.runs.scoring import detect_all, unknown_classes
from multibox.spec import ModelSpec
from multibox.workflows.models import as_detector, experience_of
from multibox.workflows.thresholds import threshold_saver


def evaluate(
    model: Detector | StrPath,
    data: Data,
    *,
    split: str | None = None,
    threshold: Threshold | None = None,
    precision: float | None = None,
    save: StrPath | None = None,
    against: Detector | StrPath | None = None,
    max_detections: int | None = None,
    tile: bool | None = None,
    out: StrPath | None = None,
    overwrite: bool = False,
    **data_options: Unpack[DataOptions],
) -> Scores:
    """Run a model over a split (by default `test`, else `val`, else everything) and score it.

    Classes are matched by name. Each gets its precision and recall at `threshold`, or the threshold that reaches
    `precision`; `save` is a folder for the model with those thresholds. `against` is a model to compare with. `out` is
    an HTML file to write, or a folder for `report.html`. `DataOptions` lists the further keywords.
    """
    _refuse_contradictions(threshold, precision, save)
    page = page_to_write(out, REPORT_FILE, overwrite)
    detector, rival = as_detector(model), None if against is None else as_detector(against)
    spec = with_threshold(detector.spec, threshold)
    save_thresholds = None if save is None else threshold_saver(detector, Path(save).expanduser(), overwrite)
    dataset = open_dataset(data, data_options)
    for each, title in ((detector, "The model"), (rival, "The other model")):
        if each and (unknown := unknown_classes(each, dataset.classes)):
            log.warning("%s does not know %s; they score 0. --classes leaves them out.", title, ", ".join(unknown))
    split, samples = _choose(dataset, split)
    if rival and not any(each.has_objects for each in samples):
        raise DataError(f"The split {split} has no objects, so there is nothing to compare the models on.")
    limit, most = max_detections or spec.selection.max_detections, max(len(each.labels) for each in samples)
    if most > limit and not (spec.input.tiled if tile is None else tile):
        log.warning(
            "A picture has %d objects, and the model reports at most %d. --max-detections raises that.", most, limit
        )
    keywords = {"max_detections": max_detections, "tile": tile}
    read, results = detect_all(detector, samples, dataset.classes, **keywords)
    scores = _score(read, results, dataset.classes, max_detections, partial(_point, spec, precision))
    unreadable = sum(problem.kind == "unreadable_picture" for problem in dataset.problems)
    scores = replace(scores, unreadable=unreadable + len(samples) - len(read))
    if rival:
        scores = replace(scores, against=_compare(Scored(read, results, scores), detector, rival, keywords))
    if precision is not None:
        _explain_caveats(scores, precision)
        threshold = {name: value for name, value in scores.thresholds.items() if name in spec.classes}
    if page:
        from multibox.report.score_page import write_score_page

        title, notes = f"Scores: {data_title(data)}", [f"Split: {split}.", f"{spec.describe()}."]
        write_score_page(page, title, notes, Scored(read, results, scores), levels=spec.input.levels)
        log.info("Wrote %s", page)
    if save_thresholds:
        save_thresholds(threshold)
    return scores


def _refuse_contradictions(threshold: Threshold | None, precision: float | None, save: StrPath | None) -> None:
    if precision is not None and threshold is not None:
        raise UsageError("--precision chooses the thresholds, and --threshold gives them. Pass one of the two.")
    if precision is not None and not 0 < precision <= 1:
        raise UsageError(f"The precision is a fraction above 0, such as 0.95, and {precision} is not.")
    if save is not None and precision is None and threshold is None:
        raise UsageError("--save stores the thresholds of --precision or --threshold. Pass one of those.")


def _point(spec: ModelSpec, precision: float | None, name: str, curve: voc.Curve) -> thresholds.Point:
    floor = spec.selection.scoring_threshold  # no detection was made below it
    if precision is None:
        return thresholds.at_threshold(curve, max(floor, spec.selection.threshold_of(name)))
    return thresholds.for_precision(curve, precision, floor)


def _explain_caveats(scores: Scores, precision: float) -> None:
    needed = thresholds.fewest_to_tell(precision)
    messages = {
        "too_few": f"Too few objects to tell, as a precision of {precision:g} takes {needed} detections",
        "not_reached": f"No threshold reaches a precision of {precision:g}",
    }
    for caveat, message in messages.items():
        if names := [name for name, each in scores.classes.items() if each.caveat == caveat]:
            log.warning("%s: %s.", message, ", ".join(names))


def _compare(ours: Scored, detector: Detector, rival: Detector, keywords: dict[str, Any]) -> Comparison:
    classes = list(ours.scores.classes)
    read, theirs = detect_all(rival, ours.samples, classes, **keywords)
    if len(read) < len(ours.samples):
        raise DataError("A picture could be read for one model and not for the other. Were files changed meanwhile?")
    fair = is_unseen(read, experience_of(detector), experience_of(rival))
    if not fair.all() and fair.sum() < FEWEST_PICTURES:
        log.warning("One of the models trained on these pictures, which flatters it. Compare on new ones.")
        fair[:] = True
    elif not fair.all():
        log.info("The comparison leaves out %d pictures that one of the models trained on.", np.count_nonzero(~fair))
    return compare(Truth.of(read), (ours.results, theirs), fair, classes, keywords["max_detections"] or MAX_DETECTIONS)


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


def _score(
    samples: Sequence[Sample],
    results: Results,
    classes: Sequence[str],
    max_detections: int | None,
    point_on: PointOn | None = None,
) -> Scores:
    limit = max_detections or MAX_DETECTIONS
    most = max(np.bincount(sample.labels).max(initial=0) for sample in samples)
    if most > limit:
        log.warning(
            "A picture has %d objects of one class, and COCO scores count only the best %d detections of each. "
            "--max-detections raises that.",
            most,
            limit,
        )
    return score_results(samples, results, classes, limit, point_on)
