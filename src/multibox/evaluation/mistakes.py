"""What a detector gets wrong at its thresholds: confusions, misses and false alarms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from multibox.data.dataset import Mark
from multibox.evaluation import voc
from multibox.evaluation.tables import Results, Truth, ranks_in_groups
from multibox.geometry.boxes import iou

_ON_AN_OBJECT, _IN_A_TURN = 0.2, 3


class Mistake(NamedTuple):
    picture: int
    box_xyxy: np.ndarray
    label: int
    score: float  # of a miss, the best that the object got as its own class; 0 for none
    other: int  # the class that a miss was detected as, or of the label that a false alarm lies on; or -1


class Mistakes(NamedTuple):
    confusion: np.ndarray  # [labelled class, detected class], with a last row and column for "nothing"
    misses: list[Mistake]
    false_alarms: list[Mistake]


def find_mistakes(
    truth: Truth, results: Results, thresholds: np.ndarray, worst_classes: Sequence[int], most: int
) -> Mistakes:
    """Detections are paired with objects of their own class first, and those left over with another class's.

    There is a threshold for each class. The classes take turns among the examples, in the order of `worst_classes`.
    """
    claims, classes = voc.claims(truth, results), len(thresholds)
    own_score = np.zeros(len(truth.labels), results.scores.dtype)
    own_score[claims[claims >= 0]] = results.scores[claims >= 0]
    thresholds = thresholds.astype(own_score.dtype)
    passing = results.scores > thresholds[results.labels]
    missed = np.flatnonzero((truth.marks == Mark.PLAIN) & (own_score <= thresholds[truth.labels]))
    alarms = results.where(passing & (claims == voc.FALSE_ALARM))

    misses = Truth(*(column[missed] for column in truth))
    pairs = voc.claims(misses._replace(labels=0 * misses.labels), alarms._replace(labels=0 * alarms.labels))
    paired = np.flatnonzero(pairs >= 0)
    paired = paired[alarms.labels[paired] != misses.labels[pairs[paired]]]
    detected_as, labelled_as = np.full(len(missed), -1), np.full(len(pairs), -1)
    detected_as[pairs[paired]], labelled_as[paired] = alarms.labels[paired], misses.labels[pairs[paired]]

    confusion = np.diag(np.bincount(results.labels[passing & (claims >= 0)], minlength=classes + 1))
    np.add.at(confusion, (misses.labels, detected_as), 1)
    np.add.at(confusion[-1], alarms.labels[labelled_as < 0], 1)

    # A large object that went unnoticed says more about the model than a speck does.
    badness = misses.areas * (thresholds[misses.labels] - own_score[missed])
    worst_misses = _in_turns(misses.labels, badness, worst_classes, most)
    worst_alarms = _in_turns(alarms.labels, alarms.scores, worst_classes, most)
    for row in worst_alarms[labelled_as[worst_alarms] < 0]:
        beside = truth.boxes_xyxy[(truth.pictures == alarms.pictures[row]) & (truth.labels == alarms.labels[row])]
        if (iou(beside, alarms.boxes_xyxy[row]) >= _ON_AN_OBJECT).any():
            labelled_as[row] = alarms.labels[row]
    return Mistakes(
        confusion,
        _rows(worst_misses, misses.pictures, misses.boxes_xyxy, misses.labels, own_score[missed], detected_as),
        _rows(worst_alarms, alarms.pictures, alarms.boxes_xyxy, alarms.labels, alarms.scores, labelled_as),
    )


def _in_turns(labels: np.ndarray, badness: np.ndarray, worst_classes: Sequence[int], most: int) -> np.ndarray:
    """The worst rows, class by class. The worst classes get a few each, and more where the classes are few."""
    places = np.argsort(worst_classes)[labels]
    order = np.lexsort((-badness, places))
    turns = ranks_in_groups(places[order]) // _IN_A_TURN
    return order[np.sort(np.argsort(turns, kind="stable")[:most])]


def _rows(chosen: np.ndarray, *columns: np.ndarray) -> list[Mistake]:
    return [Mistake(*(column[row] for column in columns)) for row in chosen]
