"""True and detected boxes of a whole split, as flat columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from multibox.data.dataset import Sample

Found = tuple[np.ndarray, np.ndarray, np.ndarray]  # one picture's labels, boxes and scores


def ranks_in_groups(groups: np.ndarray) -> np.ndarray:
    """Each row's place among those of its group, from 0. `groups` are sorted."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


class Truth(NamedTuple):
    pictures: np.ndarray  # index of each box's sample
    labels: np.ndarray
    boxes_xyxy: np.ndarray
    marks: np.ndarray
    areas: np.ndarray

    @staticmethod
    def of(samples: Sequence[Sample]) -> "Truth":
        pictures = np.repeat(np.arange(len(samples)), [len(sample.labels) for sample in samples])
        columns = zip(*((each.labels, each.boxes_xyxy, each.marks, each.areas) for each in samples), strict=True)
        labels, boxes, marks, areas = map(np.concatenate, columns)
        return Truth(pictures, labels, boxes, marks, areas)


class Results(NamedTuple):
    pictures: np.ndarray
    labels: np.ndarray
    boxes_xyxy: np.ndarray
    scores: np.ndarray

    def where(self, index: np.ndarray | slice) -> "Results":
        return Results(*(column[index] for column in self))
