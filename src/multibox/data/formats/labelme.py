"""LabelMe: one JSON file for each picture. Each shape gives its enclosing box."""

from math import dist, nan
from pathlib import Path

import msgspec

from multibox.data.formats.syntax import JsonTop, decode, enclose
from multibox.data.labels import Entry, Labels


class Shape(msgspec.Struct):
    label: str | int = ""
    points: list[tuple[float | None, float | None]] = []
    shape_type: str | None = None


def recognises(top: JsonTop) -> bool:
    return isinstance(top, dict) and "shapes" in top


def read(top: JsonTop, path: Path, labels: Labels) -> None:
    assert isinstance(top, dict)
    shapes = decode(top["shapes"], list[Shape], path, "shapes")
    name = decode(top["imagePath"], str, path, "imagePath") if "imagePath" in top else ""
    width, height = (
        decode(top.get(key, msgspec.Raw(b"0")), float | None, path, key) or 0  # type: ignore[arg-type]
        for key in ("imageWidth", "imageHeight")
    )
    owner = labels.add_picture(Entry((path.stem, name), path, (width, height)))
    for place, shape in enumerate(shapes, 1):
        xs = [nan if x is None else x for x, _ in shape.points]
        ys = [nan if y is None else y for _, y in shape.points]
        if shape.shape_type in ("point", "points", "line", "linestrip"):
            labels.report(path, "not_a_box", f"object {place} is a {shape.shape_type}, which has no extent; skipped")
            continue
        if shape.shape_type == "circle" and len(xs) == 2:  # the centre, then a point on the rim
            radius = dist((xs[0], ys[0]), (xs[1], ys[1]))
            xs, ys = [xs[0] - radius, xs[0] + radius], [ys[0] - radius, ys[0] + radius]
        labels.add_box(owner, str(shape.label), enclose(xs, ys), place)
