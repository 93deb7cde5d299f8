"""Asking the training pictures what an augmentation would do to their labels.

Objects are cut out, changed, and described by mobile-voc's features, their colour and their place in the picture.
Linear probes (Alain and Bengio 2016) on those descriptions are always scored on pictures they were not fitted to.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, permutations
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from multibox.data.dataset import Sample
from multibox.data.pictures import reorient
from multibox.data.specimens import SIDE, Specimens, cut_specimens
from multibox.data.summary import representative
from multibox.geometry import boxes
from multibox.inference.loading import PACKAGED_FOLDER, WEIGHTS_FILE
from multibox.network.ssd import SSD
from multibox.network.storage import load_weights
from multibox.runs.evidence import Effect, Evidence, Swap
from multibox.training.recipe import Recipe
from multibox.training.threads import cpu_threads

_LEAST_PICTURES, _LEAST_OF_A_CLASS = 10, 4
_FOLDS, _RIDGE = 5, 0.3
_BATCH, _MOST_CELLS = 64, 4
_WAVES, _PLACE_SCALES = 256, (0.1, 0.1, 0.7)  # differences that count, in an object's x, y and log aspect
_GREY = 10  # a colour this near to grey has no hue
_AS_IS = False, False, False  # transpose, mirror x, mirror y
_MOVES = (False, True, False), (False, False, True), (True, True, False)


class _Description(NamedTuple):
    """Rows [M, D] whose dot products say how alike two objects are."""

    maps: list[Tensor]
    colour: Tensor
    place: Tensor  # with its proportions
    centre: Tensor

    @property
    def parts(self) -> list[Tensor]:
        return [*self.maps, self.colour, self.place]


def probe(
    samples: Sequence[Sample], levels: tuple[float, float] | None, recipe: Recipe, threads: int
) -> Evidence | None:
    """Too few pictures give no evidence."""
    objects = cut_specimens(representative(samples), levels, threads) if len(samples) >= _LEAST_PICTURES else None
    if objects is None:
        return None
    hue = recipe.augmentation.colour.hue if np.ptp(objects.labels) else 0
    views = [_moved(objects, move) for move in (_AS_IS, *_MOVES)]
    views += [(_hue_shifted(objects.pixels, each), objects.boxes_xyxy) for each in (-hue, hue) if hue]
    # A view to a thread: threads that share each of these small operators stall on a busy machine.
    with cpu_threads(1), torch.random.fork_rng([]), ThreadPoolExecutor(threads) as pool:
        network = load_weights(PACKAGED_FOLDER / WEIGHTS_FILE).to(memory_format=torch.channels_last)
        plain, *changed = pool.map(lambda view: _describe(network, *view), views)
        before, *after = map(_fit_classifier(plain, objects), [plain, *changed])
        flip_x, flip_y, quarter_turn = (
            Effect(_swaps(before, scores, scores, objects.labels), *_novelties(plain, described, objects))
            for described, scores in zip(changed[: len(_MOVES)], after, strict=False)
        )
    shifts = permutations(after[len(_MOVES) :], 2)  # one class's hue goes up and the other's down
    by_hue = tuple(swap for pair in shifts for swap in _swaps(before, pair[0], pair[1], objects.labels))
    return Evidence(objects.pictures, len(objects.labels), flip_x, flip_y, quarter_turn, by_hue)


def _moved(objects: Specimens, move: tuple[bool, bool, bool]) -> tuple[np.ndarray, np.ndarray]:
    pixels = np.stack([reorient(each, *move) for each in objects.pixels])
    return pixels, boxes.reorient(objects.boxes_xyxy, (1, 1), *move)


@torch.no_grad()
def _describe(network: SSD, pixels: np.ndarray, boxes_xyxy: np.ndarray) -> _Description:
    pictures = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    batches = [network.backbone(network.normalise(each)) for each in pictures.split(_BATCH)]
    maps = [torch.cat(each) for each in zip(*batches, strict=True)]
    pooled = [functional.adaptive_avg_pool2d(each, min(_MOST_CELLS, each.shape[2])).flatten(1) for each in maps]
    middle = pictures[:, :, SIDE // 3 : -SIDE // 3, SIDE // 3 : -SIDE // 3].float().mean((2, 3))
    colour = functional.normalize(middle - middle.mean(1, keepdim=True), eps=_GREY)
    return _Description(pooled, colour, _waves(boxes_xyxy, aspect=True), _waves(boxes_xyxy, aspect=False))


def _waves(boxes_xyxy: np.ndarray, aspect: bool) -> Tensor:
    """Random Fourier features (Rahimi and Recht 2007) of the centres, and perhaps of the proportions."""
    rng = np.random.default_rng(0)
    frequencies = rng.normal(size=(_WAVES, 3)) / _PLACE_SCALES
    width, height = boxes.sizes_wh(boxes_xyxy).T
    places = np.c_[boxes.centres(boxes_xyxy), aspect * np.log(width / height)]
    return torch.from_numpy(np.cos(places @ frequencies.T + rng.uniform(0, 2 * np.pi, _WAVES))).float()


def _joined(parts: list[Tensor], plain: list[Tensor]) -> Tensor:
    """Side by side, scaled so that each part of the `plain` objects counts equally."""
    scaled = [(each - usual.mean(0)) / (_spread(usual) + 1e-2) for each, usual in zip(parts, plain, strict=True)]
    return torch.cat(scaled, 1) / len(scaled) ** 0.5


def _spread(rows: Tensor) -> Tensor:
    return rows.var(0, correction=0).sum().sqrt()


def _fit_classifier(plain: _Description, objects: Specimens) -> Callable[[_Description], np.ndarray]:
    """Ridge regressions. Each object's scores [M, classes] come from the one that left its fold out."""
    rows, folds = _joined(plain.parts, plain.parts), objects.originals % _FOLDS
    kernel, aims, weights = rows @ rows.T, functional.one_hot(torch.from_numpy(objects.labels).long()).float(), []
    for fold in range(_FOLDS):
        others = torch.from_numpy(folds != fold)
        system = kernel[others][:, others] + _RIDGE * torch.eye(int(others.sum()))
        weights.append(rows[others].T @ torch.linalg.solve(system, aims[others]))

    def classify(described: _Description) -> np.ndarray:
        changed = _joined(described.parts, plain.parts)
        return torch.stack([changed @ each for each in weights]).numpy()[folds, np.arange(len(folds))]

    return classify


def _swaps(before: np.ndarray, first: np.ndarray, second: np.ndarray, labels: np.ndarray) -> tuple[Swap, ...]:
    """Among all pairs of classes, with the one's changed scores taken from `first` and the other's from `second`."""
    members = {label: np.flatnonzero(labels == label) for label in np.unique(labels).tolist()}
    swaps = []
    for a, b in combinations((label for label, rows in members.items() if len(rows) >= _LEAST_OF_A_CLASS), 2):
        ours, theirs = members[a], members[b]
        areas = [
            _area_under_roc(of_a[ours, a] - of_a[ours, b], of_b[theirs, a] - of_b[theirs, b])
            for of_a, of_b in ((before, before), (first, second))
        ]
        by_chance = ((len(ours) + len(theirs) + 1) / (12 * len(ours) * len(theirs))) ** 0.5  # Mann and Whitney
        if areas[1] < 0.5 < areas[0]:
            swaps.append(Swap((a, b), areas[0], areas[1], (areas[0] - areas[1]) / by_chance))
    return tuple(swaps)


def _area_under_roc(positives: np.ndarray, negatives: np.ndarray) -> float:
    return float(np.mean(np.sign(positives[:, None] - negatives)) + 1) / 2


def _novelties(plain: _Description, changed: _Description, objects: Specimens) -> tuple[float, float]:
    looks = _novelty(_joined(plain.maps, plain.maps), _joined(changed.maps, plain.maps), objects)
    return looks, _novelty(plain.centre, changed.centre, objects)


def _novelty(plain: Tensor, changed: Tensor, objects: Specimens) -> float:
    """The share of the change that objects of one class, from different scenes, have in common."""
    labels, scenes, differences = objects.labels, objects.scenes, plain - changed
    pairs = torch.from_numpy((labels[:, None] == labels) & (scenes[:, None] != scenes))
    shared = (differences @ differences.T * pairs).sum(1) / pairs.sum(1).clamp(min=1)
    own = differences.square().sum(1)[pairs.any(1)].sum()
    return float(shared.sum() / own.clamp(min=1e-6)) if pairs.any() else float("nan")


def _hue_shifted(pixels: np.ndarray, degrees: float) -> np.ndarray:
    hsv = cv2.cvtColor(pixels.reshape(-1, SIDE, 3), cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0].astype(int) + round(degrees / 2)) % 180
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB).reshape(pixels.shape)
