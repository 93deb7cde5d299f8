"""The VGG Image Annotator, versions 1 and 2: a JSON export or project, or a CSV with JSON in its cells."""

import re
from collections.abc import Iterator
from itertools import islice
from math import degrees
from typing import Any

import msgspec

from multibox.data.formats import enclosing, table
from multibox.data.formats.label_file import LabelFile
from multibox.data.formats.syntax import UnreadableError, decode, number, numbers
from multibox.data.labels import Entry, Labels
from multibox.errors import DataError

_CLASS_ATTRIBUTES = ("class", "classname", "label", "category", "name", "names", "object", "objectname", "type")
_COLUMNS = ("filename", "regionshapeattributes", "regionattributes")


class Region(msgspec.Struct):
    shape_attributes: dict[str, Any] = {}
    region_attributes: dict[str, Any] = {}


class Picture(msgspec.Struct):
    filename: str
    regions: list[Region | None] | dict[str, Region | None] = []


Regions = dict[str, list[tuple[int, Region]]]  # by picture, each with its place


def recognises_json(file: LabelFile) -> bool:
    if not isinstance(top := file.json, dict):
        return False
    first = memoryview(next(iter(top.values()), b""))
    return "_via_img_metadata" in top or all(re.search(key, first) for key in (rb"\A{", b'"filename"', b'"regions"'))


def read_json(file: LabelFile, labels: Labels) -> None:
    top = file.json
    assert isinstance(top, dict)
    if "_via_img_metadata" in top:
        top = decode(top["_via_img_metadata"], dict[str, msgspec.Raw], file.path, "pictures")
    regions: Regions = {}
    for key, raw in top.items():
        picture = decode(raw, Picture, file.path, f"fields under {key}")
        listed = picture.regions.values() if isinstance(picture.regions, dict) else picture.regions
        regions.setdefault(picture.filename, []).extend(enumerate(filter(None, listed), 1))
    _add(regions, file, labels)


def recognises_table(file: LabelFile) -> bool:
    return "regionshapeattributes" in table.plain_names([file.glimpse])[0]


def read_table(file: LabelFile, labels: Labels) -> None:
    labels.place_word = "line"
    regions: Regions = {}
    for line, (picture, outline, fields) in _rows(file):
        listed = regions.setdefault(picture.strip(), [])
        try:
            shape, attributes = (msgspec.json.decode(cell, type=dict[str, Any]) for cell in (outline, fields or "{}"))
        except (ValueError, RecursionError):
            shape, attributes = {"name": "damaged"}, {}
        if shape:  # a picture without regions has a row with {}
            listed.append((line, Region(shape, attributes)))
    _add(regions, file, labels)


def _rows(file: LabelFile) -> Iterator[tuple[int, list[str]]]:
    for _, rows in table.readings(file.text, file.path):
        for _, header in islice(rows, table.HEADER_WITHIN):
            if set(_COLUMNS) <= set(names := table.plain_names(header)):
                padded = ((line, cells + [""] * len(header)) for line, cells in rows if cells != header)
                return ((line, [cells[names.index(name)] for name in _COLUMNS]) for line, cells in padded)
    raise UnreadableError(f"{file.path} lacks one of the columns filename, region_shape_attributes, region_attributes.")


def _add(regions: Regions, file: LabelFile, labels: Labels) -> None:
    attribute = _class_attribute(regions, file)
    if attribute is None and any(regions.values()):
        labels.report(file.path, "no_class_names", "its regions have no attributes, so all are of the class 'object'")
    for picture, listed in regions.items():
        owner = labels.add_picture(Entry((picture,), file.path))
        for place, region in listed:
            name = "object" if attribute is None else _text(region.region_attributes.get(attribute))
            if region.shape_attributes.get("name") == "point":
                labels.skip(owner, name, place, "not_a_box", "is a point, which has no area")
            else:
                labels.add_box(owner, name, _enclosing_box(region.shape_attributes), place)


def _class_attribute(regions: Regions, file: LabelFile) -> str | None:
    """VIA has no field for the class: its users add one, and call it what they like."""
    attributes = (region.region_attributes for listed in regions.values() for _, region in listed)
    used = list(dict.fromkeys(key for each in attributes for key, value in each.items() if _text(value)))
    if chosen := file.around.options["class_attribute"]:
        likely = [chosen] if chosen in used else []
    else:
        named = [key for key, plain in zip(used, table.plain_names(used), strict=True) if plain in _CLASS_ATTRIBUTES]
        likely = named or used
    if used and len(likely) != 1:
        raise DataError(
            f"The regions in {file.path} have the attributes {', '.join(map(repr, used))}. "
            "Say which holds the class with --class-attribute."
        )
    return likely[0] if likely else None


def _text(value: Any) -> str:
    if isinstance(value, dict):  # check boxes
        return "+".join(sorted(key for key, ticked in value.items() if ticked))
    return "" if value is None else str(value).strip()


def _enclosing_box(shape: dict[str, Any]) -> enclosing.Box | None:
    def values(*keys: str) -> list[float]:
        return [number(str(shape.get(key))) for key in keys]

    match shape:
        case {"name": "rect"}:
            x, y, width, height = values("x", "y", "width", "height")
            return enclosing.points((x, y, x + width, y + height))
        case {"name": "circle"}:
            return enclosing.ellipse(*values("cx", "cy", "r", "r"))
        case {"name": "ellipse"}:
            x, y, radius_x, radius_y = values("cx", "cy", "rx", "ry")
            return enclosing.ellipse(x, y, radius_x, radius_y, degrees(number(str(shape.get("theta", 0)))))
        # Outlines are often drawn with the polyline tool and left open.
        case {"name": "polygon" | "polyline", "all_points_x": list(xs), "all_points_y": list(ys)} if len(xs) == len(ys):
            return enclosing.points(numbers(str(value) for point in zip(xs, ys, strict=True) for value in point))
    return None
