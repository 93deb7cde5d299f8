"""Labelled pictures, the same whatever format they came in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

Id = int | str


class Mark(IntEnum):
    """What a box's labeller said about it."""

    PLAIN = 0
    DIFFICULT = 1
    CROWD = 2


@dataclass(slots=True, eq=False)
class Sample:
    """One picture and its objects. Sizes and boxes are in the pixels of the upright picture."""

    name: str
    path: Path | None  # None where only labels are at hand, which is enough for scoring
    width: int
    height: int
    boxes_xyxy: np.ndarray  # float64: in float32, overlaps exactly on a score threshold fall to the other side
    labels: np.ndarray
    marks: np.ndarray
    areas: np.ndarray  # COCO's own where it gives them, as they decide what counts as small
    image_id: Id | None = None  # the user's own ids, where the format has them
    category_ids: Mapping[str, Id] | None = None
    unlabelled: bool = False  # no labels speak of it, and it is taken to have no objects

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def has_objects(self) -> bool:
        """Whether there is anything to learn but background: crowds are only ignored."""
        return bool((self.marks != Mark.CROWD).any())

    def relabelled(self, new_labels: np.ndarray) -> "Sample":
        """A copy whose label `i` is `new_labels[i]`, without the objects for which that is negative."""
        labels = new_labels[self.labels]
        keep = labels >= 0
        return replace(
            self, boxes_xyxy=self.boxes_xyxy[keep], labels=labels[keep], marks=self.marks[keep], areas=self.areas[keep]
        )


class Problem(NamedTuple):
    """Something wrong with one file. `kind` is a fixed word for programs; `message` is for people."""

    file: str
    kind: str
    message: str

    def __str__(self) -> str:
        return self.message if self.file in self.message else f"{self.file}: {self.message}"


@dataclass
class Dataset:
    """Samples by split. A data set that has no splits of its own has the one split `all`."""

    format: str
    classes: tuple[str, ...]
    splits: dict[str, list[Sample]]
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was decided for the user, where nothing is wrong

    @property
    def samples(self) -> list[Sample]:
        """Every sample once, though splits may overlap."""
        return list(dict.fromkeys(sample for samples in self.splits.values() for sample in samples))


def label_map(old: Sequence[str], new: Sequence[str]) -> np.ndarray:
    """For each of the `old` class names its place among the `new`, or -1."""
    places = {name: index for index, name in enumerate(new)}
    return np.array([places.get(name, -1) for name in old], np.int64)
