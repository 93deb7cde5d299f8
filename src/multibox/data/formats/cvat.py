"""CVAT for images: one XML file for a whole task. Each shape gives its enclosing box."""

from math import cos, hypot, isfinite, radians, sin
from pathlib import Path
from typing import Any

from multibox.data.formats.syntax import NO_BOX, UnreadableError, children, enclose, enclose_turned, number, tag
from multibox.data.labels import Entry, Labels
from multibox.data.split_names import exact_split


def recognises(root: Any) -> bool:
    return tag(root) == "annotations"


def read(root: Any, path: Path) -> Labels:
    if next(children(root, "track"), None) is not None:
        raise UnreadableError(f'{path} holds video tracks. Export the task as "CVAT for images".')
    labels = Labels("cvat", path, place_word="line")
    labels.declare(name.text for name in root.iterfind("meta/*/labels/label/name") if name.text)
    for image in children(root, "image"):
        size = number(image.get("width")), number(image.get("height"))
        owner = labels.add_picture(
            Entry((image.get("name", ""),), path, size, split=exact_split(image.get("subset", "")))
        )
        for shape in image:
            if box := _enclosing_box(shape):
                labels.add_box(owner, shape.get("label", ""), box, shape.sourceline)
            elif tag(shape) != "tag":
                labels.report(path, "not_a_box", f"line {shape.sourceline} is a {tag(shape)}, not an area; skipped")
    return labels


def _enclosing_box(shape: Any) -> tuple[float, ...] | None:
    def values(*keys: str) -> list[float]:
        return [number(shape.get(key)) for key in keys]

    degrees = number(shape.get("rotation", "0"))
    match tag(shape):
        case "box":
            x0, y0, x1, y1 = box = values("xtl", "ytl", "xbr", "ybr")
            return enclose_turned(box, degrees, ((x0 + x1) / 2, (y0 + y1) / 2)) if degrees else tuple(box)
        case "polygon":
            flat = [number(value) for value in shape.get("points", "").replace(";", ",").split(",")]
            return enclose(flat[::2], flat[1::2])
        case "ellipse":
            if not isfinite(degrees):
                return NO_BOX
            x, y, a, b = values("cx", "cy", "rx", "ry")
            c, s = cos(radians(degrees)), sin(radians(degrees))
            across, down = hypot(a * c, b * s), hypot(a * s, b * c)
            return x - across, y - down, x + across, y + down
        case "mask":
            left, top, width, height = values("left", "top", "width", "height")
            return left, top, left + width, top + height
    return None
