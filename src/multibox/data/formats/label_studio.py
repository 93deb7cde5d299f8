"""Label Studio's JSON and JSON-MIN exports: a list of tasks, with regions in percent of the picture."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from math import nan
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from multibox.data.formats import enclosing
from multibox.data.formats.label_file import LabelFile
from multibox.data.formats.syntax import UnreadableError, decode
from multibox.data.labels import PROVENANCE, Entry, Labels
from multibox.data.pictures import SUFFIXES

Fields = dict[str, Any]


class Shape(msgspec.Struct):
    """A region. JSON-MIN writes it like this; the full export has the size outside its `value`."""

    original_width: float | None = None
    original_height: float | None = None
    x: float = nan
    y: float = nan
    width: float | None = None
    height: float | None = None
    radius_x: float | None = msgspec.field(default=None, name="radiusX")
    radius_y: float = msgspec.field(default=nan, name="radiusY")
    rotation: float | None = None
    points: list[tuple[float, float]] = []
    rle: list[int] = []


class Result(msgspec.Struct):
    id: str | int | None = None
    value: Fields = {}
    original_width: float | None = None
    original_height: float | None = None


class Annotation(msgspec.Struct):
    result: list[Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    model_version: str | None = None  # of a prediction


class Task(msgspec.Struct):
    data: Fields
    annotations: list[Annotation] | None = None


class Predicted(msgspec.Struct):
    predictions: list[Annotation] = []


def recognises(file: LabelFile) -> bool:
    if not isinstance(top := file.json, list) or not top:
        return False
    return _is_full(top[0]) or any(re.search(b'"(original_width|rectanglelabels)"', memoryview(each)) for each in top)


def _is_full(task: msgspec.Raw) -> bool:
    keys = rb'"annotations"\s*:|"model_version": "' + PROVENANCE.encode(), rb'"data"\s*:'
    return all(re.search(key, memoryview(task)) for key in keys)


def read(file: LabelFile, labels: Labels) -> None:
    top = file.json
    assert isinstance(top, list)
    labels.place_word, labels.in_fractions = "task", True
    read_task = _full_task if _is_full(top[0]) else _short_task
    tasks = {}  # JSON-MIN has a record for each person who labelled a task, of which the last counts
    for place, raw in enumerate(top, 1):
        data, regions = read_task(raw, file.path, f"fields in task {place}")
        key = _picture_name(data), str(data.get("id", place))
        if regions is not None or key not in tasks:
            tasks[key] = place, regions
    for (name, _), (place, regions) in tasks.items():
        if regions is None:
            labels.report(file.path, "unlabelled_task", f"task {place} was cancelled or never labelled; left out")
            labels.left_out.append(Entry((name,), file.path))
        else:
            _add(Entry((name,), file.path), regions, place, labels)


def _full_task(raw: msgspec.Raw, path: Path, what: str) -> tuple[Fields, list[Fields] | None]:
    task = decode(raw, Task, path, what)
    if task.annotations is None:  # as `predict` wrote it. In an export, predictions are what nobody has accepted
        task.annotations = [
            each for each in decode(raw, Predicted, path, what).predictions if each.model_version == PROVENANCE
        ]
    if not (done := [each for each in task.annotations if not each.was_cancelled]):
        return task.data, None
    # Several people may have labelled one picture. Their boxes must not be added together.
    results = next((each for each in done if each.ground_truth), done[-1]).result
    merged: dict[object, Fields] = {}  # a shape and its label may be two results that share an id
    for index, each in enumerate(results):
        size = {"original_width": each.original_width, "original_height": each.original_height}
        merged.setdefault(each.id or index, size).update(each.value)
    return task.data, list(merged.values())


def _short_task(raw: msgspec.Raw, path: Path, what: str) -> tuple[Fields, list[Fields] | None]:
    record = decode(raw, Fields, path, what)
    if "data" in record and isinstance(record["data"], dict):
        raise UnreadableError(f"{path} holds Label Studio tasks without annotations. Export them as JSON or JSON-MIN.")
    merged: dict[object, Fields] = {}  # without ids, a shape and its label are known by lying in one place
    for field, regions in record.items():
        for each in regions if isinstance(regions, list) else ():
            if isinstance(each, dict):
                where = repr([each.get(key) for key in Shape.__struct_encode_fields__])
                is_second_object = where in merged and _class_of(merged[where]) and _class_of(each)
                merged.setdefault((field, len(merged)) if is_second_object else where, {}).update(each)
    was_labelled = merged or record.get("annotation_id") or [] in record.values()
    return record, list(merged.values()) if was_labelled else None


def _add(entry: Entry, regions: list[Fields], place: int, labels: Labels) -> None:
    owner = labels.add_picture(entry)
    for region in regions:
        name = _class_of(region)
        if not name and region.keys().isdisjoint(("x", "points", "rle", "sequence")):
            continue  # a choice or a text about the whole picture
        try:
            shape = msgspec.convert(region, Shape, strict=False)
        except ValueError:
            labels.add_box(owner, name, None, place)
            continue
        if shape.original_width and shape.original_height:
            entry.size_wh = shape.original_width, shape.original_height
        if "keypointlabels" in region or ("x" in region and region.keys().isdisjoint(("height", "radiusX"))):
            labels.skip(owner, name, place, "not_a_box", "has a key point, which has no area")
        else:
            labels.add_box(owner, name, _fractions(shape, entry.size_wh), place)


def _class_of(region: Fields) -> str:
    lists = (value for key, value in region.items() if key.endswith("labels") and isinstance(value, list))
    return next((str(name) for names in lists for name in names), "")


def _picture_name(data: Fields) -> str:
    texts = [value for value in data.values() if isinstance(value, str)]
    addresses = [unquote(text.rpartition("?d=")[2].partition("?")[0]) for text in texts]
    return next((each for each in addresses if Path(each).suffix.lower() in SUFFIXES), "".join(addresses[:1]))


def _fractions(shape: Shape, size_wh: tuple[float, float]) -> enclosing.Box | None:
    if (shape.rotation or shape.rle) and not all(size_wh):
        return None
    width, height = (side or 100 for side in size_wh)
    across, down = width / 100, height / 100
    x, y, degrees, box = shape.x * across, shape.y * down, shape.rotation or 0, None
    if shape.points:
        box = enclosing.scaled(enclosing.points([value for point in shape.points for value in point]), across, down)
    elif shape.rle:
        with suppress(ValueError):
            box = enclosing.mask(_painted_runs(shape.rle), round(width))
    elif shape.radius_x is not None:
        box = enclosing.ellipse(x, y, shape.radius_x * across, shape.radius_y * down, degrees)
    elif shape.width is not None and shape.height is not None:  # a rectangle turns about its first corner
        box = enclosing.points(
            enclosing.rectangle((x, y, x + shape.width * across, y + shape.height * down), degrees, (x, y))
        )
    return enclosing.scaled(box, 1 / width, 1 / height)


def _painted_runs(rle: list[int]) -> Iterator[tuple[int, int]]:
    """A brush is an RGBA picture in the bit stream of thi.ng/rle-pack. Raises ValueError where that is cut short."""
    stream = io.StringIO("".join(f"{byte:08b}" for byte in bytes(rle)))

    def take(bits: int) -> int:
        return int(stream.read(bits), 2)

    total, word_size = take(32), take(5) + 1
    length_sizes = [take(4) + 1 for _ in range(4)]
    at = 0
    while at < total:
        repeats, length = take(1), 1 + take(length_sizes[take(2)])
        for count in [length] if repeats else [1] * length:
            if take(word_size):
                yield at // 4, (at + count) // 4  # the pixels whose alpha lies in this run
            at += count
