"""COCO: one JSON file of images, categories and annotations, joined by id."""

import re
from array import array
from collections.abc import Iterator
from itertools import accumulate, chain
from math import nan
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from multibox.data.dataset import Id, Mark
from multibox.data.formats import enclosing
from multibox.data.formats.label_file import LabelFile
from multibox.data.formats.syntax import decode, number
from multibox.data.labels import Entry, Labels, class_name
from multibox.errors import DataError
from multibox.geometry.boxes import xywh_to_xyxy

_CHUNK = 10_000  # annotations decoded at a time
_DENSE_IDS = 5_000_000
_NO_BOX = (nan,) * 4


class Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str = ""
    coco_url: str | None = None  # LVIS names its pictures only here
    width: float | None = None
    height: float | None = None


class Category(msgspec.Struct):
    id: Id
    name: Id
    supercategory: str | None = None


class Annotation(msgspec.Struct, gc=False):
    image_id: Id | None = None
    category_id: Id | None = None
    bbox: tuple[float | None, ...] | None = None
    area: float | None = None
    iscrowd: bool | None = False
    score: float | None = None


class RunLengths(msgspec.Struct):
    size: tuple[int, int]  # height, width
    counts: str | list[int]


class Outline(msgspec.Struct):
    """The parts of an annotation that are decoded only where `bbox` does not say it all."""

    segmentation: list[list[float] | float] | RunLengths | None = None
    attributes: Any = None


class IdIndex:
    """From ids to places, or -1. Some tools write an id as 7 in one list and "7" in another."""

    def __init__(self, places: dict[Id, int]) -> None:
        self._places = {_plain(key): place for key, place in places.items()}
        # Looking up a million numbers in an array spares as many cache misses in a large dict.
        numbers = {key: place for key, place in self._places.items() if isinstance(key, int) and 0 <= key < _DENSE_IDS}
        self._table = np.full(max(numbers, default=0) + 1, -1, np.int32)
        self._table[list(numbers)] = list(numbers.values())

    def find(self, ids: list[Id | None]) -> np.ndarray:
        values = np.array(ids)
        if values.dtype.kind == "i" and 0 <= values.min() <= values.max() < len(self._table):
            return self._table[values].astype(np.int64)
        return np.array([self._places.get(_plain(each), -1) for each in ids], np.int64)


def _plain(value: Id | None) -> Id | None:
    return int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 100 else value


def recognises(file: LabelFile) -> bool:
    if not isinstance(top := file.json, dict) or not {"images", "categories", "annotations"} <= set(top):
        return False
    return b'"segments_info"' not in bytes(memoryview(top["annotations"])[:1000])  # the panoptic format


def read(file: LabelFile, labels: Labels) -> None:
    top, path = file.json, file.path
    assert isinstance(top, dict)
    images = decode(top["images"], list[Image], path, "images")
    categories = decode(top["categories"], list[Category], path, "categories")
    labels.place_word, labels.declares_classes = "annotation", True
    labels.entries = [
        Entry((each.file_name or each.coco_url or str(each.id),), path, (each.width or 0, each.height or 0), each.id)
        for each in images
    ]
    pictures = IdIndex(_places([each.id for each in images], path, "image"))
    kinds = IdIndex(_places([each.id for each in categories], path, "category"))
    unlisted = set()
    items = decode(top["annotations"], list[msgspec.Raw], path, "annotations")
    may_turn = re.search(b'"rotation"', memoryview(top["annotations"])) is not None
    for start, chunk in in_chunks(items, path):
        boxes, readable = _enclosing_boxes(chunk, items[start : start + len(chunk)], may_turn)
        unlisted |= _add(chunk, boxes, readable, start, pictures, kinds, labels)
    counts = np.bincount(labels.labels, minlength=len(categories))
    if 0 in unlisted and categories and categories[0].id == 1 and not counts[-1]:
        raise DataError(f"{path}: its annotations seem to count classes from 0, and its categories from 1.")
    labels.labels = array("q", _declare(categories, counts, labels)[np.asarray(labels.labels)].tobytes())


def in_chunks(items: list[msgspec.Raw], path: Path) -> Iterator[tuple[int, list[Annotation]]]:
    """Annotations a few at a time, with the place of each chunk's first. All at once would take far more memory."""
    for start in range(0, len(items), _CHUNK):
        chunk = msgspec.Raw(b"[" + b",".join(items[start : start + _CHUNK]) + b"]")
        yield start, decode(chunk, list[Annotation], path, f"annotations, counting from number {start + 1}")


def _enclosing_boxes(
    annotations: list[Annotation], items: list[msgspec.Raw], may_turn: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The boxes, and which of them could be read. A mask or a polygon stands in for a missing or empty `bbox`."""
    boxes, readable = corners(annotations), np.ones(len(annotations), bool)
    plain = (np.abs(boxes[:, 2:] - boxes[:, :2]) > 0).all(1)
    for row in np.flatnonzero(~plain | may_turn).tolist():
        try:
            outline = msgspec.json.decode(items[row], type=Outline, strict=False)
        except ValueError:
            readable[row] = plain[row]
            continue
        box: enclosing.Box | None = boxes[row].tolist() if len(annotations[row].bbox or ()) == 4 else None
        if outline.segmentation:
            box = box if plain[row] else _segmentation_box(outline.segmentation)
        elif box and isinstance(outline.attributes, dict):  # CVAT writes a turned rectangle as it was before the turn
            box = enclosing.rectangle(box, number(str(outline.attributes.get("rotation") or 0)))
        boxes[row], readable[row] = box or _NO_BOX, box is not None
    return boxes, readable


def _segmentation_box(shape: list[list[float] | float] | RunLengths) -> enclosing.Box | None:
    if isinstance(shape, list):
        parts = [part for part in shape if isinstance(part, list)] or [[x for x in shape if isinstance(x, float)]]
        return enclosing.group(enclosing.points(part) for part in parts if part)
    counts = _unpacked(shape.counts) if isinstance(shape.counts, str) else shape.counts
    height, width = shape.size
    if min(counts, default=0) < 0 or not sum(counts) <= height * width < 2**53:
        return None
    edges = list(accumulate(counts))
    box = enclosing.mask(zip(edges[::2], edges[1::2], strict=False), height)  # COCO counts column by column
    return box and (box[1], box[0], box[3], box[2])


def _unpacked(text: str) -> list[int]:
    """Signed numbers, five bits to a letter. From the fourth on, each is a difference from the last but one."""
    counts: list[int] = []
    value = shift = 0
    for letter in text:
        bits = ord(letter) - 48
        value, shift = value | (bits & 31) << shift, shift + 5
        if not bits & 32 or shift > 60:
            value -= (1 << shift) if bits & 16 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts


def _add(
    annotations: list[Annotation],
    boxes: np.ndarray,
    readable: np.ndarray,
    start: int,
    pictures: IdIndex,
    kinds: IdIndex,
    labels: Labels,
) -> set[Id | None]:
    """Append to the columns, with each category's place as its label. Returns the category ids that are not listed."""
    owners = pictures.find([each.image_id for each in annotations])
    places = kinds.find([each.category_id for each in annotations])
    keep = (owners >= 0) & (places >= 0) & readable
    for row in np.flatnonzero(~keep).tolist():
        each, owner, place = annotations[row], int(owners[row]), start + row + 1
        if owner < 0:
            message = f"annotation {place} has the unlisted image_id {each.image_id!r}; dropped"
            labels.report(labels.origin, "unknown_id", message)
        elif places[row] < 0:
            labels.skip(owner, "", place, "unknown_id", f"has the unlisted category_id {each.category_id!r}")
        else:
            labels.add_box(owner, "", None, place)
    crowds = np.array([each.iscrowd for each in annotations], bool)
    for column, values in (
        (labels.owners, owners),
        (labels.labels, places),
        (labels.places, start + 1 + np.arange(len(annotations))),
        (labels.marks, np.where(crowds, Mark.CROWD, Mark.PLAIN)),
        (labels.areas, np.array([each.area or nan for each in annotations])),
        (labels.corners, boxes),
    ):
        column.frombytes(values[keep].astype(column.typecode).tobytes())
    return {annotations[row].category_id for row in np.flatnonzero(places < 0).tolist()}


def corners(annotations: list[Annotation]) -> np.ndarray:
    boxes = (each.bbox if each.bbox and len(each.bbox) == 4 else _NO_BOX for each in annotations)
    return xywh_to_xyxy(np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(annotations)).reshape(-1, 4))


def _places(ids: list[Id], path: Path, what: str) -> dict[Id, int]:
    places = {each: place for place, each in enumerate(ids)}
    if len(places) < len(ids):
        repeated = next(each for place, each in enumerate(ids) if places[each] != place)
        raise DataError(
            f"{path} gives the {what} id {repeated!r} twice, so its annotations are ambiguous. "
            "Correct it, or choose other labels with --format."
        )
    return places


def _declare(categories: list[Category], counts: np.ndarray, labels: Labels) -> np.ndarray:
    """Declare the real classes, leaving out an unused parent or background. Returns each category's label."""
    labels.category_ids = {}
    label_of = np.full(len(categories), -1, np.int64)
    for place, category in enumerate(categories):
        is_parent = any(other.supercategory == category.name for other in categories if other is not category)
        is_filler = str(category.id) == "0" and (category.supercategory == "none" or "background" in str(category.name))
        if counts[place] or not (is_parent or is_filler):
            name = class_name(str(category.name)) or str(category.id)
            label_of[place] = labels.label_of(name)
            labels.category_ids.setdefault(name, category.id)
    return label_of
