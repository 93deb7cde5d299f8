"""What a plan needs to know of the training pictures: how many there are, and how large they and their objects are."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from multibox.data.dataset import Id, Mark, Sample
from multibox.data.levels import measure_levels
from multibox.geometry.boxes import centres, sizes_wh
from multibox.geometry.fitting import strict_sides
from multibox.geometry.placement import seen_size
from multibox.spec import Input

_MOST_SAMPLES = 5000  # enough to know a data set's sizes
_NO_SCATTER = 1e-3  # a variance: objects that all lie in the middle have no layout


@dataclass(frozen=True)
class DataSummary:
    """The counts are of everything. The arrays are of an even sample of N pictures, which hold M objects."""

    classes: tuple[str, ...]
    category_ids: tuple[Id, ...]
    pictures: int
    objects: int
    most_objects: int  # in one picture
    picture_sizes_wh: np.ndarray  # [N, 2]
    owners: np.ndarray  # [M]: each object's picture
    boxes_xyxy: np.ndarray  # [M, 4], as fractions of that picture
    levels: tuple[float, float] | None = None  # of 16-bit or float pictures
    scatter_explained: float = 0  # the share of the variance of the objects' centres that lies between the classes

    @staticmethod
    def of(classes: Sequence[str], samples: Sequence[Sample]) -> "DataSummary":
        ids, chosen = samples[0].category_ids or {}, representative(samples)
        boxes = [each.boxes_xyxy[each.marks != Mark.CROWD] / (each.size_wh * 2) for each in chosen]
        labels = np.concatenate([each.labels[each.marks != Mark.CROWD] for each in chosen])
        return DataSummary(
            tuple(classes),
            category_ids=tuple(ids[name] for name in classes) if set(classes) <= set(ids) else (),
            pictures=len(samples),
            objects=sum(len(each.labels) for each in samples),
            most_objects=max(len(each.labels) for each in samples),
            picture_sizes_wh=np.array([each.size_wh for each in chosen]),
            owners=np.repeat(np.arange(len(chosen)), [len(each) for each in boxes]),
            boxes_xyxy=np.concatenate(boxes),
            levels=measure_levels([each.path for each in chosen if each.path]),
            scatter_explained=_variance_explained(centres(np.concatenate(boxes)), labels),
        )

    @property
    def object_shares(self) -> np.ndarray:
        """Each object's side as a share of its picture's."""
        return np.sqrt(sizes_wh(self.boxes_xyxy).prod(1))

    @property
    def strict_shares(self) -> np.ndarray:
        """Likewise, but going mostly by its shorter side."""
        pictures = self.picture_sizes_wh[self.owners]
        return strict_sides(sizes_wh(self.boxes_xyxy) * pictures) / np.sqrt(pictures.prod(1))

    def seen_sizes(self, target: Input) -> np.ndarray:
        """The pictures' widths and heights as the network will see them."""
        return np.array([seen_size(size, target) for size in self.picture_sizes_wh.tolist()], float)

    def object_sizes(self, target: Input) -> np.ndarray:
        """Likewise the objects'."""
        return sizes_wh(self.boxes_xyxy) * self.seen_sizes(target)[self.owners]


def _variance_explained(points_xy: np.ndarray, labels: np.ndarray) -> float:
    """Kelley's epsilon squared, which many small classes do not inflate."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    means = np.stack([np.bincount(classes, each) / counts for each in points_xy.T], 1)
    if len(labels) <= len(counts):
        return 0
    within = np.square(points_xy - means[classes]).sum() / (len(labels) - len(counts))
    return float(1 - (within + _NO_SCATTER) / (points_xy.var(0, ddof=1).sum() + _NO_SCATTER))


def representative(samples: Sequence[Sample]) -> Sequence[Sample]:
    """An even sample of the pictures that have objects."""
    labelled = [sample for sample in samples if sample.has_objects]
    return labelled[:: ceil(len(labelled) / _MOST_SAMPLES)]
