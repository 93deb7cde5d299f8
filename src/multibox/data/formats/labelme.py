"""LabelMe: one JSON file for each picture."""

from math import dist, nan

import msgspec

from multibox.data.formats import enclosing
from multibox.data.formats.label_file import LabelFile
from multibox.data.formats.syntax import decode
from multibox.data.labels import Entry, Labels

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class Shape(msgspec.Struct):
    label: str | int | None = None
    points: list[tuple[float | None, float | None]] = []
    shape_type: str | None = None
    group_id: int | str | None = None


def recognises(file: LabelFile) -> bool:
    return isinstance(file.json, dict) and "shapes" in file.json


def read(file: LabelFile, labels: Labels) -> None:
    top, path = file.json, file.path
    assert isinstance(top, dict)
    shapes = decode(top["shapes"], list[Shape], path, "shapes")
    picture = decode(top["imagePath"], str, path, "imagePath") if "imagePath" in top else ""
    width, height = (
        decode(top.get(key, msgspec.Raw(b"0")), float | None, path, key) or 0  # type: ignore[arg-type]
        for key in ("imageWidth", "imageHeight")
    )
    owner = labels.add_picture(Entry((path.stem, picture), path, (width, height)))
    objects: dict[object, tuple[str, int, list[enclosing.Box | None]]] = {}
    for place, shape in enumerate(shapes, 1):
        name = "" if shape.label is None else str(shape.label)
        if shape.shape_type in _WITHOUT_AREA:
            labels.skip(owner, name, place, "not_a_box", f"is a {shape.shape_type}, which has no area")
        elif name == "__ignore__":
            labels.ignore(owner, _enclosing_box(shape), place)
        elif name == "_background_":
            labels.report(path, "not_a_box", f"object {place} marks background; dropped")
        else:
            key = place if shape.group_id in (None, "") else (name, shape.group_id)
            objects.setdefault(key, (name, place, []))[2].append(_enclosing_box(shape))
    for name, place, pieces in objects.values():
        labels.add_box(owner, name, enclosing.group(pieces), place)


def _enclosing_box(shape: Shape) -> enclosing.Box | None:
    flat = [nan if value is None else value for point in shape.points for value in point]
    if shape.shape_type == "circle" and len(flat) == 4:  # the centre, then a point on the rim
        radius = dist(flat[:2], flat[2:])
        return enclosing.ellipse(flat[0], flat[1], radius, radius)
    if shape.shape_type == "mask" and len(flat) == 4:  # its first and last pixel
        flat[2:] = flat[2] + 1, flat[3] + 1
    return enclosing.points(flat)
