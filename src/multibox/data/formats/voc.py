"""PASCAL VOC: one XML file for each picture. roLabelImg and the LabelMe web tool write other shapes into the same."""

from math import degrees
from typing import Any

from multibox.data.dataset import Mark
from multibox.data.formats import enclosing
from multibox.data.formats.label_file import LabelFile
from multibox.data.formats.syntax import child_texts, children, is_yes, number, numbers, tag
from multibox.data.labels import Entry, Labels

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TURNED = ("cx", "cy", "w", "h", "angle")


def recognises(file: LabelFile) -> bool:
    # Other data sets use the same root, with their objects a level further down.
    return tag(file.xml) == "annotation" and file.xml.find("objects/object") is None


def read(file: LabelFile, labels: Labels) -> None:
    root, path = file.xml, file.path
    size = child_texts(next(children(root, "size"), ())) or child_texts(next(children(root, "imagesize"), ()))
    size_wh = number(size.get("width", size.get("ncols"))), number(size.get("height", size.get("nrows")))
    # <filename> is often stale, so the file's own name comes first.
    owner = labels.add_picture(Entry((path.stem, child_texts(root).get("filename", "")), path, size_wh))
    for place, element in enumerate(children(root, "object"), 1):
        fields = child_texts(element)
        name = fields.get("name", "")
        if is_yes(fields.get("deleted", "")):
            labels.report(path, "not_a_box", f"object {place} is marked as deleted; dropped")
        else:
            mark = Mark.DIFFICULT if is_yes(fields.get("difficult", "")) else Mark.PLAIN
            labels.add_box(owner, name, _enclosing_box(element), place, mark)


def _enclosing_box(element: Any) -> enclosing.Box | None:
    shapes = {tag(child): child for child in element}
    if "bndbox" in shapes and (box := _box(shapes["bndbox"])):
        return box
    parts = [child for child in element if tag(child) in ("robndbox", "polygon", "segm")]
    return enclosing.group(_box(next(children(part, "box"), part)) for part in parts)


def _box(shape: Any) -> enclosing.Box | None:
    fields = child_texts(shape)
    if "xmin" in fields:
        return numbers(map(fields.get, _CORNERS))
    if "cx" in fields:
        x, y, width, height, angle = (number(fields.get(key)) for key in _TURNED)
        return enclosing.points(enclosing.centred(x, y, width, height, degrees(angle)))
    if "pt" in fields:
        return enclosing.points(
            numbers(child_texts(point).get(axis) for point in children(shape, "pt") for axis in "xy")
        )
    # Corners with names such as x1 or x_left_top.
    pairs = [(text, fields.get(f"y{key[1:]}")) for key, text in fields.items() if key.startswith("x")]
    return enclosing.points(numbers(text for pair in pairs for text in pair))
