"""How much better one set of results is than another on the same pictures, and how much of that may be chance."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from multibox.evaluation import coco
from multibox.evaluation.tables import Results, Truth

_DEVIATIONS = NormalDist().inv_cdf(0.975)
_RESAMPLES, _VALUES_IN_ALL, _VALUES_AT_ONCE = (100, 1000), 2e8, 2**19
FEWEST_PICTURES = 5  # with a class's objects; resampling fewer says nothing about chance


@dataclass(frozen=True)
class Difference:
    """In COCO AP. `interval` holds the true difference with a confidence of 95%."""

    ap: float | None
    against_ap: float | None
    difference: float | None
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Comparison(Difference):
    pictures: int
    classes: dict[str, Difference]


def compare(
    truth: Truth, both: tuple[Results, Results], pictures: np.ndarray, classes: Sequence[str], limit: int
) -> Comparison:
    """A paired bootstrap over the `pictures` that are marked True. Each gets a Poisson weight in each resample."""
    size = len(both[0].scores) + len(both[1].scores) + 50 * len(truth.labels)
    weights = np.tile(pictures.astype(np.int8), (1 + int(np.clip(_VALUES_IN_ALL / max(size, 1), *_RESAMPLES)), 1))
    rng = np.random.default_rng(0)
    for row in weights[1:]:
        row *= rng.poisson(1, len(row))
    ours, theirs = (
        np.array([_resampled(ranking, weights) for ranking in coco.rankings(truth, results, len(classes), limit)])
        for results in both
    )
    owners = [np.unique(truth.pictures[pictures[truth.pictures] & (truth.labels == each)]) for each in range(len(ours))]
    by_class = dict(zip(classes, map(_difference, ours, theirs, map(len, owners)), strict=True))
    whole = _difference(_mean(ours), _mean(theirs), len(np.unique(np.concatenate(owners))))
    return Comparison(**vars(whole), pictures=int(pictures.sum()), classes=by_class)


def _resampled(ranking: coco.Ranking, weights: np.ndarray) -> np.ndarray:
    at_once = max(1, _VALUES_AT_ONCE // (1 + len(ranking.pictures) + ranking.outcomes[0].size))
    parts = (weights[first : first + at_once] for first in range(0, len(weights), at_once))
    return np.concatenate([ranking.average_precisions(part).mean(1) for part in parts])


def _mean(by_class: np.ndarray) -> np.ndarray:
    return np.ma.masked_invalid(by_class).mean(0).filled(np.nan)


def _difference(ours: np.ndarray, theirs: np.ndarray, pictures: int) -> Difference:
    """The first of each is of the pictures as they are."""
    if np.isnan(ours[0]):
        return Difference(None, None, None, None)
    difference, interval = float(ours[0] - theirs[0]), None
    if pictures >= FEWEST_PICTURES:
        margin = _DEVIATIONS * float(np.nanstd((ours - theirs)[1:], ddof=1))
        interval = difference - margin, difference + margin
    return Difference(float(ours[0]), float(theirs[0]), difference, interval)
