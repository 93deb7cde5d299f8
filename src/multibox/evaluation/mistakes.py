"""What a detector gets wrong at one threshold: confusions, misses and false alarms."""

from typing import NamedTuple

import numpy as np

from multibox.data.dataset import Mark
from multibox.evaluation import voc
from multibox.evaluation.tables import Results, Truth


class Mistake(NamedTuple):
    picture: int
    box_xyxy: np.ndarray
    label: int
    score: float  # of a miss, the best that the object got as its own class; 0 for none
    other: int  # the class that a miss was detected as, or that a false alarm is labelled as; -1 for none


class Mistakes(NamedTuple):
    confusion: np.ndarray  # [labelled class, detected class], with a last row and column for "nothing"
    misses: list[Mistake]  # the worst first
    false_alarms: list[Mistake]


def find_mistakes(truth: Truth, results: Results, classes: int, threshold: float, most: int) -> Mistakes:
    """Detections are paired with objects of their own class first, and those left over with any object left over."""
    claims = voc.claims(truth, results)
    own_score = np.zeros(len(truth.labels))
    own_score[claims[claims >= 0]] = results.scores[claims >= 0]
    passing = results.scores > threshold
    missed = np.flatnonzero((truth.marks == Mark.PLAIN) & (own_score <= threshold))
    alarms = results.where(passing & (claims == voc.FALSE_ALARM))

    misses = Truth(*(column[missed] for column in truth))
    pairs = voc.claims(misses._replace(labels=0 * misses.labels), alarms._replace(labels=0 * alarms.labels))
    paired = np.flatnonzero(pairs >= 0)
    detected_as, labelled_as = np.full(len(missed), -1), np.full(len(pairs), -1)
    detected_as[pairs[paired]], labelled_as[paired] = alarms.labels[paired], misses.labels[pairs[paired]]

    confusion = np.diag(np.bincount(results.labels[passing & (claims >= 0)], minlength=classes + 1))
    np.add.at(confusion, (misses.labels, detected_as), 1)
    np.add.at(confusion[-1], alarms.labels[pairs < 0], 1)

    # A large object that went unnoticed says more about the model than a speck does.
    worst_misses = np.argsort(-misses.areas * (threshold - own_score[missed]), kind="stable")[:most]
    worst_alarms = np.argsort(-alarms.scores, kind="stable")[:most]
    return Mistakes(
        confusion,
        _rows(worst_misses, misses.pictures, misses.boxes_xyxy, misses.labels, own_score[missed], detected_as),
        _rows(worst_alarms, alarms.pictures, alarms.boxes_xyxy, alarms.labels, alarms.scores, labelled_as),
    )


def _rows(chosen: np.ndarray, *columns: np.ndarray) -> list[Mistake]:
    return [Mistake(*(column[row] for column in columns)) for row in chosen]
