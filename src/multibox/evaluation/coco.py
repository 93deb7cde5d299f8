"""COCO's average precision, in a form that takes little memory and lets pictures be weighted."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from multibox.data.dataset import Mark
from multibox.evaluation.pairs import Pairs, close_pairs
from multibox.evaluation.tables import Results, Truth, ranks_in_groups
from multibox.geometry.boxes import intersection, xywh_to_xyxy, xyxy_to_xywh

MAX_DETECTIONS = 100  # of each class in each picture
_IOUS, _RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
_AREAS = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])  # all, small, medium and large
_FALSE_ALARM, _HIT, _IGNORED = range(3)
_AT_ONCE = 2**17

# Where each score lies among the ten IoU thresholds and the four size ranges.
_SLICES = {
    "ap": (slice(None), 0),
    "ap50": (slice(0, 1), 0),
    "ap75": (slice(5, 6), 0),
    "ap_small": (slice(None), 1),
    "ap_medium": (slice(None), 2),
    "ap_large": (slice(None), 3),
}
NAMES = tuple(_SLICES)


class Ranking(NamedTuple):
    """One class's N detections, best first, of which M match an object somewhere. Only those need more than a count."""

    pictures: np.ndarray  # [N]
    in_range: np.ndarray  # [sizes, N]
    matched: np.ndarray  # [M]: places among the N
    outcomes: np.ndarray  # [sizes, IoUs, M]
    object_pictures: np.ndarray  # [G]
    wanted: np.ndarray  # [sizes, G]: the objects that are to be found

    def average_precisions(self, weights: np.ndarray, size: int = 0) -> np.ndarray:
        """[R, IoUs], where each picture counts as often as `weights` [R, pictures] says. NaN without objects."""
        objects = weights[:, self.object_pictures[self.wanted[size]]].sum(1)[:, None]
        each = weights[:, self.pictures]
        plain, outcomes, own = self.in_range[size], self.outcomes[size], each[:, None, self.matched]
        hits = np.cumsum(own * (outcomes == _HIT), 2, np.int32)
        # All are first counted as false alarms, and the matched ones are then put right.
        counted = np.cumsum(each * plain, 1, np.int32)[:, None, self.matched]
        counted = counted + np.cumsum(own * ((outcomes != _IGNORED).astype(np.int8) - plain[self.matched]), 2, np.int32)
        envelope = np.maximum.accumulate((hits / counted.clip(min=1))[..., ::-1], 2)[..., ::-1]
        reached = np.searchsorted(_RECALLS, hits / objects.clip(min=1)[..., None], "right")
        return np.where(objects > 0, (envelope * np.diff(reached, prepend=0)).sum(2) / len(_RECALLS), np.nan)

    def scores(self, pictures: int) -> dict[str, float]:
        table = [self.average_precisions(np.ones((1, pictures), np.int8), size)[0] for size in range(len(_AREAS))]
        return {name: float(table[size][ious].mean()) for name, (ious, size) in _SLICES.items()}


def rankings(truth: Truth, results: Results, classes: int, limit: int = MAX_DETECTIONS) -> Iterator[Ranking]:
    """One for each class."""
    order = _within_limit(results, limit)
    # The protocol ignores an object outside the size range: neither a miss, nor a false alarm when found.
    wanted = _in_ranges(truth.areas) & (truth.marks == Mark.PLAIN)
    in_range = np.empty((len(_AREAS), len(order)), bool)
    places, outcomes = _match(truth, _pairs(truth, results, order), results, order, wanted)
    for start in range(0, len(order), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        in_range[:, part] = _in_ranges(_as_written(results.boxes_xyxy[order[part]])[:, 2:].prod(1))
    outcomes[(outcomes == _FALSE_ALARM) & ~in_range[:, None, places]] = _IGNORED

    ends = np.searchsorted(results.labels[order], np.arange(classes + 1))
    for label, (first, last) in enumerate(pairwise(ends)):
        ranked = first + np.argsort(-results.scores[order[first:last]], kind="stable")
        matched = np.flatnonzero(np.isin(ranked, places[(first <= places) & (places < last)]))
        own, mine = outcomes[..., np.searchsorted(places, ranked[matched])], truth.labels == label
        yield Ranking(
            results.pictures[order[ranked]], in_range[:, ranked], matched, own, truth.pictures[mine], wanted[:, mine]
        )


def _within_limit(results: Results, limit: int) -> np.ndarray:
    """The rows that count, by class, picture and score."""
    order = np.lexsort((-results.scores, results.pictures, results.labels))
    labels, pictures = results.labels[order], results.pictures[order]
    beyond = (labels[limit:] == labels[:-limit]) & (pictures[limit:] == pictures[:-limit])
    return np.concatenate([order[:limit], order[limit:][~beyond]])


def _pairs(truth: Truth, results: Results, order: np.ndarray) -> Pairs:
    """With places in `order` as their rows."""
    true = _as_written(truth.boxes_xyxy)
    corners, areas, crowds = xywh_to_xyxy(true), true[:, 2:].prod(1), truth.marks == Mark.CROWD

    def overlap(places: np.ndarray, objects: np.ndarray) -> np.ndarray:
        detected = _as_written(results.boxes_xyxy[order[places]])
        shared, own = intersection(xywh_to_xyxy(detected), corners[objects]), detected[:, 2:].prod(1)
        return shared / np.where(crowds[objects], own, own + areas[objects] - shared).clip(min=1e-12)

    return close_pairs(truth, results.pictures[order], results.labels[order], overlap, _IOUS[0])


def _match(
    truth: Truth, pairs: Pairs, results: Results, order: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The places that match anything, and their outcomes [sizes, IoUs, M].

    In the order of its score, each detection takes the free object that it overlaps most, a wanted one if it can.
    Round k does so for the k-th detection of every picture and class at once.
    """
    places, owners = np.unique(pairs.rows, return_inverse=True)
    rows = order[places]
    groups = results.labels[rows] * (1 + np.int64(results.pictures.max(initial=0))) + results.pictures[rows]
    turns = ranks_in_groups(groups)[owners]
    by_turn = np.lexsort((pairs.objects, pairs.overlaps, owners, turns))
    outcomes = np.full((len(_AREAS), len(_IOUS), len(places)), _FALSE_ALARM, np.int8)
    free = np.ones((len(_AREAS), len(_IOUS), len(truth.labels)), bool)
    for turn in np.split(by_turn, np.flatnonzero(np.diff(turns[by_turn])) + 1) if len(places) else ():
        objects, count = pairs.objects[turn], len(turn)
        firsts = np.flatnonzero(np.diff(owners[turn], prepend=-1))
        is_open = free[..., objects] & (pairs.overlaps[turn] >= _IOUS[:, None])
        preference = (np.arange(count) + count * wanted[:, None, objects]).astype(np.int32)
        best = np.maximum.reduceat(np.where(is_open, preference, -1), firsts, 2)
        outcomes[..., owners[turn[firsts]]] = _HIT * (best >= count) + _IGNORED * ((best >= 0) & (best < count))
        for size, picks in enumerate(best):
            level, taken = np.nonzero(picks >= 0)[0], objects[picks[picks >= 0] % count]
            free[size, level, taken] = truth.marks[taken] == Mark.CROWD
    useful = outcomes.any((0, 1))
    return places[useful], outcomes[..., useful]


def _in_ranges(areas: np.ndarray) -> np.ndarray:
    return (_AREAS[:, :1] <= areas) & (areas <= _AREAS[:, 1:])


def _as_written(boxes_xyxy: np.ndarray) -> np.ndarray:
    """COCO's own form. Rounding undoes the error of (x + w) - x, which decides overlaps exactly on a threshold."""
    return xyxy_to_xywh(boxes_xyxy.astype(np.float64)).round(9)
