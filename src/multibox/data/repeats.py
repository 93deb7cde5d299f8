"""Counting a picture once, however often it is labelled."""

import filecmp
from pathlib import Path

import numpy as np

from multibox.data.dataset import Sample
from multibox.data.folders import RealPaths
from multibox.data.joining import Labelled
from multibox.errors import DataError

_AGREEMENT = 1.5  # pixels: converters round, and some count from 1


class CountedOnce:
    def __init__(self) -> None:
        self._real = RealPaths()
        self._by_file: dict[str, Labelled] = {}
        self._by_name: dict[str, Labelled] = {}
        self._backgrounds: set[str] = set()

    def first(self, each: Labelled) -> Sample:
        """The sample that stands for this picture. Labels that differ stop the reading."""
        sample = each.sample
        key = self._real(sample.path) if sample.path else f"{each.split}/{sample.name}"
        if (first := self._by_file.get(key)) is None:
            namesake = self._by_name.setdefault(sample.name, each)
            first = self._by_file[key] = namesake if _is_filed_again(namesake, each) else each
        elif not _agree(first.sample, sample):
            raise DataError(_disagreement(first, each))
        return first.sample

    def is_new(self, path: Path) -> bool:
        """Whether neither labels nor an earlier call have laid claim to this picture."""
        key = self._real(path)
        new = key not in self._by_file and key not in self._backgrounds
        self._backgrounds.add(key)
        return new


def _is_filed_again(first: Labelled, second: Labelled) -> bool:
    """Converting a data set, or sorting it into split folders, often copies the pictures too."""
    a, b = first.sample, second.sample
    if first.split and second.split and first.split != second.split:
        return False
    refiled = first.source.format != second.source.format or first.split != second.split
    return bool(refiled and a.path and b.path and _agree(a, b) and filecmp.cmp(a.path, b.path, shallow=False))


def _agree(a: Sample, b: Sample) -> bool:
    same = (np.abs(a.boxes_xyxy[:, None] - b.boxes_xyxy) <= _AGREEMENT).all(2) & (a.labels[:, None] == b.labels)
    return bool(same.any(0).all() and same.any(1).all())


def _disagreement(first: Labelled, second: Labelled) -> str:
    name = first.sample.name
    if first.entry.file == second.entry.file:
        return f"{first.entry.file} lists {name} twice with different boxes. Remove one, or give each its folder."
    remedy = "Pass the one to use as DATA"
    if first.source.format != second.source.format:
        remedy += f", or choose with --format {first.source.format} or --format {second.source.format}"
    return (
        f"Two sources give different labels for {name}: {first.source.origin} ({first.entry.file.name}) and "
        f"{second.source.origin} ({second.entry.file.name}). {remedy}."
    )
