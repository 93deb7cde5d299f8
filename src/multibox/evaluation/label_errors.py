"""Which labels a model's detections speak against.

A model learns some of its training labels' errors by heart, and is confused by some classes whatever their labels. So
a doubt counts by how unusual it is: against the scores that labels usually get, and among the doubts of its sort.
The log-odds of missing and wrong labels are logistic fits to planted errors; docs/benchmarks.md has the method.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from multibox.data.dataset import Mark, Sample
from multibox.evaluation.tables import Found, ranks_in_groups
from multibox.geometry.boxes import area, centres, intersection, iou

KINDS = ("missing", "wrong_class", "loose", "spurious")
MISSING, WRONG_CLASS, LOOSE, SPURIOUS = range(len(KINDS))
NO_LABEL = -1

_SAME, _NEAR, _TIGHT, _DOUBLE = 0.5, 0.2, 0.7, 0.4  # IoUs: one object; related; a good fit; one finding
_SAME_IN_BOTH_VIEWS = 0.6
_LEAST_SCORE, _LEAST_CHANCE = 0.1, 0.02
_USUAL_ERRORS = 0.02  # the share of the labels that is taken to have each kind of error
_PRIOR_LABELS = 10  # a class with few labels is taken to be like the others
_EDGE_PIXELS, _IN_A_STRIP = 2, 1000


class Doubts(NamedTuple):
    """A row for each. A missing label has only a detection, and a spurious one only itself."""

    pictures: np.ndarray
    kinds: np.ndarray
    labels: np.ndarray
    label_boxes: np.ndarray
    suggested: np.ndarray
    detected_boxes: np.ndarray
    scores: np.ndarray  # of the evidence; from `find_doubts`, the chance that the label is wrong
    own_scores: np.ndarray  # that the label's own class gets
    overlaps: np.ndarray  # of the detection with the label, or with the nearest one
    at_edge: np.ndarray

    def where(self, index: np.ndarray) -> "Doubts":
        return Doubts(*(column[index] for column in self))


class _Labels(NamedTuple):
    labels: np.ndarray
    own_scores: np.ndarray
    log_areas: np.ndarray
    at_edge: np.ndarray


def in_both_views(first: Found, second: Found) -> Found:
    """The first's detections, each with the mean of its two scores. Chance detections seldom come twice."""
    labels, boxes, scores = (column[first[2] > _LEAST_SCORE / 2] for column in first)
    again = np.zeros(len(scores))
    for own, near in _strips(boxes, second[1]):
        same = (iou(boxes[own, None], second[1][near]) >= _SAME_IN_BOTH_VIEWS) & (labels[own, None] == second[0][near])
        again[own] = (same * second[2][near]).max(1, initial=0)
    return labels, boxes, (scores + again) / 2


def _strips(boxes: np.ndarray, others: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Masks of the boxes in each upright strip, and of the others that reach them: all with all would be too many."""
    ranks = np.argsort(np.argsort(centres(boxes)[:, 0]))
    for strip in range(max(1, ceil(len(boxes) / _IN_A_STRIP))):
        own = ranks // _IN_A_STRIP == strip
        yield own, (others[:, 2] >= boxes[own, 0].min(initial=np.inf)) & (others[:, 0] <= boxes[own, 2].max(initial=0))


def find_doubts(pictures: Iterable[tuple[Sample, Found]], classes: int) -> Doubts:
    """The likeliest first. Each picture is reduced to its doubts as it comes."""
    by_picture = [part for place, each in enumerate(pictures) for part in _in_picture(place, *each)]
    doubts = Doubts(*map(np.concatenate, zip(*(each for each, _ in by_picture), strict=True)))
    every = _Labels(*map(np.concatenate, zip(*(each for _, each in by_picture), strict=True)))
    usual, odds = _Usual(every, classes), np.zeros(len(doubts.kinds))
    for kind, odds_of in enumerate((usual.missing, usual.wrong_class, usual.bad_box, usual.bad_box)):
        odds[doubts.kinds == kind] = odds_of(doubts.where(doubts.kinds == kind))
    chances, order = odds / (1 + odds), np.argsort(-odds, kind="stable")
    return doubts._replace(scores=chances).where(order[chances[order] >= _LEAST_CHANCE])


def _in_picture(place: int, sample: Sample, found: Found) -> Iterator[tuple[Doubts, _Labels]]:
    both, count = np.concatenate([sample.boxes_xyxy, found[1]]), len(sample.labels)
    for own, near in _strips(both, both):
        rows, (labels, boxes, scores) = near[:count], (column[near[count:]] for column in found)
        part = replace(sample, boxes_xyxy=sample.boxes_xyxy[rows], labels=sample.labels[rows], marks=sample.marks[rows])
        yield _in_strip(place, part, (labels, boxes, scores), own[near])


def _in_strip(place: int, sample: Sample, found: Found, judged: np.ndarray) -> tuple[Doubts, _Labels]:
    """`judged` marks the labels and then the detections that belong to this strip."""
    # A last detection of nothing, so that every label has a best one.
    labels, boxes, scores = np.append(found[0], NO_LABEL), np.vstack([found[1], np.zeros(4)]), np.append(found[2], 0)
    true, plain = sample.boxes_xyxy, (sample.marks == Mark.PLAIN) & judged[: len(sample.labels)]
    overlaps, same_class = iou(true[:, None], boxes), sample.labels[:, None] == labels
    nearest, nearest_of_class = overlaps.max(0, initial=0), (overlaps * same_class).max(0, initial=0)
    own = (scores * same_class * (overlaps >= _SAME)).max(1)

    rivals = scores * (overlaps >= np.maximum(nearest, _SAME)) * (nearest_of_class < _SAME)
    beside = scores * same_class * (overlaps >= np.maximum(nearest_of_class, _NEAR))
    tight = (scores * same_class * (overlaps >= _TIGHT)).max(1)
    every = np.arange(len(true))
    misfit = np.interp(overlaps[every, beside.argmax(1)], (_SAME, _TIGHT), (1, 0))
    nothing = np.interp((scores * (overlaps >= _NEAR)).max(1), (0, 3 * _LEAST_SCORE), (1, 0))
    evidence = np.stack([rivals.max(1), (beside.max(1) - tight) * misfit, nothing])
    best = evidence.argmax(0)
    shown = np.stack([rivals.argmax(1), beside.argmax(1), np.full(len(true), -1)])[best, every]
    rows = np.flatnonzero(plain & (evidence.max(0) > _LEAST_SCORE))

    unlabelled = scores * (nearest < _SAME) * (1 - nearest_of_class / _SAME) * ~_in_crowds(sample, boxes)
    unlabelled[shown[rows]] = 0
    missing = _one_for_each_object(boxes, unlabelled)
    missing = missing[judged[len(true) + missing]]
    detections, none = np.concatenate([shown[rows], missing]), np.zeros(len(missing), int)
    doubts = Doubts(
        np.full(len(detections), place, np.int32),
        np.concatenate([WRONG_CLASS + best[rows], none + MISSING]),
        np.concatenate([sample.labels[rows], none + NO_LABEL]),
        np.concatenate([true[rows], np.zeros((len(missing), 4))]),
        labels[detections],
        boxes[detections],
        np.concatenate([evidence.max(0)[rows], unlabelled[missing]]),
        np.concatenate([own[rows], none]),
        nearest[detections],
        _at_edge(boxes[detections], sample),
    )
    return doubts, _Labels(sample.labels[plain], own[plain], _log_areas(true[plain]), _at_edge(true[plain], sample))


def _in_crowds(sample: Sample, boxes: np.ndarray) -> np.ndarray:
    return (intersection(sample.boxes_xyxy[sample.marks == Mark.CROWD, None], boxes) > area(boxes) / 2).any(0)


def _one_for_each_object(boxes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The detections that no weightier one of any class lies on."""
    rows = np.flatnonzero(weights > _LEAST_SCORE)
    rows = rows[np.argsort(-weights[rows], kind="stable")]
    return rows[~np.tril(iou(boxes[rows, None], boxes[rows]) >= _DOUBLE, -1).any(1)]


def _at_edge(boxes: np.ndarray, sample: Sample) -> np.ndarray:
    return (np.abs(boxes - (0, 0, *sample.size_wh)) < _EDGE_PIXELS).any(1)


def _log_areas(boxes: np.ndarray) -> np.ndarray:
    return np.log(area(boxes).clip(min=1))


class _Usual:
    """What the labels are like as a rule, and from that the odds of each kind of doubt."""

    def __init__(self, every: _Labels, classes: int) -> None:
        self._every, self._counts, found = every, np.bincount(every.labels, minlength=classes), every.own_scores > 0
        self._score = max(every.own_scores[found].sum() / max(1, found.sum()), _LEAST_SCORE)
        self._class_scores = self._by_class(every.own_scores, found).clip(min=_LEAST_SCORE)
        self._log_areas = self._by_class(every.log_areas, every.labels >= 0)
        self._spread = max(every.log_areas.std(), 0.5) if len(every.labels) else 1
        self._at_edge = every.at_edge.sum() / max(1, len(every.labels))

    def missing(self, doubts: Doubts) -> np.ndarray:
        """Objects that are cut off, or of an odd size, often go unlabelled by intent."""
        crowding = 1 + _ranks(doubts.suggested, doubts.scores) / (1 + _USUAL_ERRORS * self._counts[doubts.suggested])
        oddness = np.abs(_log_areas(doubts.detected_boxes) - self._log_areas[doubts.suggested]) / self._spread
        odds = (doubts.scores / self._score) ** 1.8 / crowding**1.7 * np.exp(0.8 - 0.6 * oddness - doubts.overlaps)
        return odds * np.where(doubts.at_edge, 0.05 + self._at_edge, 1)

    def wrong_class(self, doubts: Doubts) -> np.ndarray:
        classes = len(self._counts)
        expected = _USUAL_ERRORS * self._counts[doubts.suggested] / max(1, classes - 1)
        crowding = 1 + _ranks(doubts.suggested * classes + doubts.labels, doubts.scores) / (1 + expected)
        support = 0.1 + doubts.own_scores / self._class_scores[doubts.labels]
        return (doubts.scores / self._score / support / crowding) ** 2.5 * np.exp(4.4 * doubts.overlaps - 3.3)

    def bad_box(self, doubts: Doubts) -> np.ndarray:
        """Where the model often misses or misplaces objects of a class or a size, one more says little."""
        weights = np.where(doubts.kinds == LOOSE, doubts.scores / self._class_scores[doubts.labels], doubts.scores) ** 3
        sizes = self._every.log_areas.astype(int), _log_areas(doubts.label_boxes).astype(int)
        rates = [_rate_among(*groups, weights) for groups in ((self._every.labels, doubts.labels), sizes)]
        return weights * _USUAL_ERRORS / (_USUAL_ERRORS + np.maximum(*rates))

    def _by_class(self, values: np.ndarray, counted: np.ndarray) -> np.ndarray:
        labels, values, classes = self._every.labels[counted], values[counted], len(self._counts)
        prior = _PRIOR_LABELS * values.sum() / max(1, len(values))
        return (np.bincount(labels, values, classes) + prior) / (np.bincount(labels, minlength=classes) + _PRIOR_LABELS)


def _ranks(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """How many of its group score higher."""
    order, ranks = np.lexsort((-scores, groups)), np.empty(len(groups))
    ranks[order] = ranks_in_groups(groups[order])
    return ranks


def _rate_among(every: np.ndarray, doubted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each doubt, the share of the other labels of its group that have one too."""
    prior = _PRIOR_LABELS * weights.sum() / max(1, len(every))
    return (np.bincount(doubted, weights)[doubted] - weights + prior) / (np.bincount(every)[doubted] + _PRIOR_LABELS)
