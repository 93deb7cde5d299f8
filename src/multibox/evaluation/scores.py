"""All the scores of one set of results."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from multibox.data.dataset import Mark, Sample
from multibox.evaluation import coco, voc
from multibox.evaluation.tables import Results, Truth


@dataclass(frozen=True)
class ClassScores:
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
class Scores(ClassScores):
    """Means over the classes that have objects, and each class's own scores."""

    pictures: int
    classes: dict[str, ClassScores]
    unreadable: int = 0  # pictures left out because they are damaged

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Scored(NamedTuple):
    """Scores, with the pictures and the detections that they came from."""

    samples: Sequence[Sample]
    results: Results
    scores: Scores


def score_results(
    samples: Sequence[Sample], results: Results, classes: Sequence[str], max_detections: int = coco.MAX_DETECTIONS
) -> Scores:
    truth = Truth.of(samples)
    objects = np.bincount(truth.labels[truth.marks == Mark.PLAIN], minlength=len(classes)).tolist()
    table = coco.average_precisions(truth, results, len(samples), len(classes), max_detections)
    table["voc07"], table["voc12"] = np.full((2, len(classes)), np.nan)
    outcomes = voc.claims(truth, results)
    for label in np.flatnonzero(objects):
        mine = results.labels == label
        _, hits = voc.hits_by_rank(outcomes[mine], results.scores[mine])
        table["voc07"][label], table["voc12"][label] = voc.average_precisions(hits, objects[label])
    by_class = {
        name: ClassScores(**{key: _mean(row[[label]]) for key, row in table.items()}, objects=objects[label])
        for label, name in enumerate(classes)
    }
    means: dict[str, Any] = {key: _mean(row) for key, row in table.items()}
    return Scores(**means, objects=sum(objects), pictures=len(samples), classes=by_class)


def _mean(values: np.ndarray) -> float | None:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None
