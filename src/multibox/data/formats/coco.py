"""COCO: one JSON file of images, categories and annotations, joined by id."""

from array import array
from itertools import chain
from math import nan
from pathlib import Path

import msgspec
import numpy as np

from multibox.data.dataset import Id, Mark
from multibox.data.formats.syntax import NO_BOX, JsonTop, decode
from multibox.data.labels import Entry, Labels, class_name
from multibox.errors import DataError
from multibox.geometry.boxes import xywh_to_xyxy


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


def recognises(top: JsonTop) -> bool:
    return isinstance(top, dict) and "images" in top and "categories" in top


def read(top: JsonTop, path: Path) -> Labels:
    assert isinstance(top, dict)
    images = decode(top["images"], list[Image], path, "images")
    categories = decode(top["categories"], list[Category], path, "categories")
    annotations = decode(top.get("annotations", msgspec.Raw(b"[]")), list[Annotation], path, "annotations")
    labels = Labels("coco", path, place_word="annotation", declares_classes=True)
    labels.entries = [
        Entry((each.file_name or each.coco_url or str(each.id),), path, (each.width or 0, each.height or 0), each.id)
        for each in images
    ]
    owners = look_up([each.image_id for each in annotations], _places([each.id for each in images], path, "image"))
    kinds = look_up(
        [each.category_id for each in annotations], _places([each.id for each in categories], path, "category")
    )
    for field, found in (("image_id", owners), ("category_id", kinds)):
        for row in np.flatnonzero(found < 0).tolist():
            value = getattr(annotations[row], field)
            labels.report(path, "unknown_id", f"annotation {row + 1} has the unlisted {field} {value!r}; dropped")
    keep = (owners >= 0) & (kinds >= 0)
    if (kinds < 0).any() and len(categories) - 1 not in kinds and _unlisted_neighbour(annotations, categories):
        raise DataError(f"{path}: the category ids of its annotations look shifted by one against its categories.")
    label_of = _declare(categories, np.bincount(kinds[keep], minlength=len(categories)), labels)

    labels.owners = array("q", owners[keep].tobytes())
    labels.labels = array("q", label_of[kinds[keep]].tobytes())
    labels.places = array("q", (np.flatnonzero(keep) + 1).tobytes())
    crowds = np.array([bool(each.iscrowd) for each in annotations], bool)
    labels.marks = array("b", np.where(crowds, Mark.CROWD, Mark.PLAIN).astype(np.int8)[keep].tobytes())
    labels.areas = array("d", np.array([each.area or nan for each in annotations], np.float64)[keep].tobytes())
    labels.corners = array("d", corners(annotations)[keep].tobytes())
    return labels


def corners(annotations: list[Annotation]) -> np.ndarray:
    boxes = (each.bbox if each.bbox and len(each.bbox) == 4 else NO_BOX for each in annotations)
    return xywh_to_xyxy(np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(annotations)).reshape(-1, 4))


def look_up(ids: list[Id | None], places: dict[Id, int]) -> np.ndarray:
    """The place of each id, or -1. Some tools write an id as 7 in one list and "7" in another."""
    either: dict[Id | None, int] = {str(key): place for key, place in places.items()}
    either.update((int(key), place) for key, place in places.items() if isinstance(key, str) and key.isdecimal())
    either.update(places.items())
    return np.array([either.get(each, -1) for each in ids], np.int64)


def _places(ids: list[Id], path: Path, what: str) -> dict[Id, int]:
    places = {each: place for place, each in enumerate(ids)}
    if len(places) < len(ids):
        repeated = next(each for place, each in enumerate(ids) if places[each] != place)
        raise DataError(f"{path} gives the {what} id {repeated!r} twice, so its annotations are ambiguous.")
    return places


def _unlisted_neighbour(annotations: list[Annotation], categories: list[Category]) -> bool:
    """Whether annotations count classes from 0 while the categories count from 1."""
    return [each.id for each in categories][:1] == [1] and any(each.category_id == 0 for each in annotations)


def _declare(categories: list[Category], counts: np.ndarray, labels: Labels) -> np.ndarray:
    """Declare the real classes, leaving out an unused parent or background. Returns each category's label."""
    labels.category_ids = {}
    label_of = np.full(len(categories), -1, np.int64)
    for place, category in enumerate(categories):
        is_parent = any(other.supercategory == category.name for other in categories if other is not category)
        is_filler = str(category.id) == "0" and (category.supercategory == "none" or "background" in str(category.name))
        if counts[place] or not (is_parent or is_filler):
            label_of[place] = labels.label_of(str(category.name))
            labels.category_ids.setdefault(class_name(str(category.name)), category.id)
    return label_of
