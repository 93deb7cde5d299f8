"""All the scores of one set of results."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from multibox.data.dataset import Sample
from multibox.evaluation import coco, voc
from multibox.evaluation.comparison import Comparison
from multibox.evaluation.tables import Results, Truth
from multibox.evaluation.thresholds import Caveat, Point

_AVERAGES = (*coco.NAMES, "voc07", "voc12")
PointOn = Callable[[str, voc.Curve], Point]  # picks a class's point on its curve


@dataclass(frozen=True)
class _Averages:
    """Average precisions in 0..1, or None where there is nothing to find."""

    ap: float | None
    ap50: float | None
    ap75: float | None
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    voc07: float | None
    voc12: float | None
    objects: int


@dataclass(frozen=True)
class ClassScores(_Averages):
    """A model's scores also have a `thresholds.Point`."""

    threshold: float | None = None
    precision: float | None = None
    recall: float | None = None
    caveat: Caveat | None = None


@dataclass(frozen=True)
class Scores(_Averages):
    """Means over the classes that have objects, and each class's own scores."""

    pictures: int
    classes: dict[str, ClassScores]
    unreadable: int = 0  # pictures left out because they are damaged
    against: Comparison | None = None

    @property
    def thresholds(self) -> dict[str, float]:
        """As a prediction takes them."""
        return {name: each.threshold for name, each in self.classes.items() if each.threshold is not None}

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Scored(NamedTuple):
    """Scores, with the pictures and the detections that they came from."""

    samples: Sequence[Sample]
    results: Results
    scores: Scores


def score_results(
    samples: Sequence[Sample],
    results: Results,
    classes: Sequence[str],
    max_detections: int = coco.MAX_DETECTIONS,
    point_on: PointOn | None = None,
) -> Scores:
    truth, by_class = Truth.of(samples), {}
    rows = [each.scores(len(samples)) for each in coco.rankings(truth, results, len(classes), max_detections)]
    for name, row, curve in zip(classes, rows, voc.class_curves(truth, results, len(classes)), strict=True):
        row["voc07"], row["voc12"] = (
            voc.average_precisions(curve.hits, curve.objects) if curve.objects else [np.nan] * 2
        )
        point = point_on(name, curve)._asdict() if point_on else {}
        by_class[name] = ClassScores(**_means([row]), objects=curve.objects, **point)
    objects = sum(each.objects for each in by_class.values())
    return Scores(**_means(rows), objects=objects, pictures=len(samples), classes=by_class)


def _means(rows: Sequence[dict[str, float]]) -> dict[str, Any]:
    defined = {key: [row[key] for row in rows if not np.isnan(row[key])] for key in _AVERAGES}
    return {key: float(np.mean(values)) if values else None for key, values in defined.items()}
