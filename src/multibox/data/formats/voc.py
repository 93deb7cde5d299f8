"""PASCAL VOC: one XML file for each picture. Coordinates are taken as written."""

from pathlib import Path
from typing import Any

from multibox.data.dataset import Mark
from multibox.data.formats.syntax import child_texts, children, is_yes, number, tag
from multibox.data.labels import Entry, Labels

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def recognises(root: Any) -> bool:
    return tag(root) == "annotation"


def read(root: Any, path: Path, labels: Labels) -> None:
    size = child_texts(next(children(root, "size"), ()))
    # <filename> is often stale, so the file's own name comes first.
    names = (path.stem, child_texts(root).get("filename", ""))
    owner = labels.add_picture(Entry(names, path, (number(size.get("width")), number(size.get("height")))))
    for place, element in enumerate(children(root, "object"), 1):
        fields = child_texts(element)
        box = child_texts(next(children(element, "bndbox"), ()))
        mark = Mark.DIFFICULT if is_yes(fields.get("difficult", "")) else Mark.PLAIN
        labels.add_box(owner, fields.get("name", ""), [number(box.get(key)) for key in _CORNERS], place, mark)
