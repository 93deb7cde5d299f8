"""Label Studio's JSON export: a list of tasks, with regions in percent of the picture."""

import re
from math import nan
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from multibox.data.formats.syntax import JsonTop, decode, enclose, enclose_turned
from multibox.data.labels import Entry, Labels
from multibox.data.pictures import SUFFIXES


class Value(msgspec.Struct):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    rotation: float | None = None
    points: list[tuple[float, float]] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    labels: list[str] = []


class Region(msgspec.Struct):
    id: str | int | None = None
    value: Value = msgspec.field(default_factory=Value)
    original_width: float | None = None
    original_height: float | None = None


class Annotation(msgspec.Struct):
    result: list[Region] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[Annotation] = []


def recognises(top: JsonTop) -> bool:
    return isinstance(top, list) and bool(top) and all(key in bytes(top[0]) for key in (b'"annotations"', b'"data"'))


def read(top: JsonTop, path: Path) -> Labels:
    assert isinstance(top, list)
    labels = Labels("label-studio", path, place_word="task", in_fractions=True)
    for place, raw in enumerate(top, 1):
        task = decode(raw, Task, path, f"fields in task {place}")
        done = [each for each in task.annotations if not each.was_cancelled]
        if not done:
            labels.report(path, "unlabelled_task", f"task {place} was cancelled or never labelled; left out")
            continue
        # Several people may have labelled one picture. Their boxes must not be added together.
        regions = next((each for each in done if each.ground_truth), done[-1]).result
        size = next(
            ((each.original_width, each.original_height or 0) for each in regions if each.original_width), (0, 0)
        )
        owner = labels.add_picture(Entry(_picture_names(task), path, size))
        # A shape and its label may be two results that share an id.
        merged: dict[object, list[Value]] = {}
        for index, region in enumerate(regions):
            merged.setdefault(region.id or index, []).append(region.value)
        for values in merged.values():
            names = [name for each in values for name in (*each.rectanglelabels, *each.polygonlabels, *each.labels)]
            if shape := next((each for each in values if each.points or each.height is not None), None):
                labels.add_box(owner, names[0] if names else "", _fractions(shape, size), place)
    return labels


def _picture_names(task: Task) -> tuple[str, ...]:
    texts = [value for value in task.data.values() if isinstance(value, str)]
    addresses = [unquote(text.rpartition("?d=")[2].partition("?")[0]) for text in texts]
    address = next((each for each in addresses if Path(each).suffix.lower() in SUFFIXES), "".join(addresses[:1]))
    return address, re.sub("^[0-9a-f]{8}-", "", Path(address).name)  # uploads get a hash before their name


def _fractions(value: Value, size_wh: tuple[float, float]) -> tuple[float, ...]:
    if value.points:
        return enclose([x / 100 for x, _ in value.points], [y / 100 for _, y in value.points])
    # A rectangle turns about its first corner, in pixels.
    scale = [side or 1 for side in size_wh] * 2
    percents = (value.x, value.y, value.width, value.height)
    x, y, width, height = (
        nan if each is None else each / 100 * side for each, side in zip(percents, scale, strict=True)
    )
    box = enclose_turned((x, y, x + width, y + height), value.rotation or 0, (x, y))
    return tuple(corner / side for corner, side in zip(box, scale, strict=True))
