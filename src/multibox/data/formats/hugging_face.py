"""Hugging Face's image folders: `metadata.jsonl` has a line for each picture, with boxes as in COCO."""

import re
from pathlib import Path
from typing import Any

import msgspec

from multibox.data.dataset import Mark
from multibox.data.formats.label_file import LabelFile, Surroundings
from multibox.data.formats.syntax import UnreadableError, decode, glimpse, number, numbers, parse_json, read_text
from multibox.data.formats.yolo_config import class_names, parse_yaml
from multibox.data.labels import Entry, Labels

_CLASS_KEYS = ("category_name", "category", "categories", "label", "labels", "category_id")


def recognises(file: LabelFile) -> bool:
    return '"file_name"' in file.glimpse and '"objects"' in file.glimpse and '"bbox' in file.glimpse


def read(file: LabelFile, labels: Labels) -> None:
    labels.place_word = "line"
    rows = [(place, *_row(line, place, file.path)) for place, line in file.lines]
    is_numbered = any(isinstance(_class_of(each), int) for _, _, objects in rows for each in objects)
    names = _names(file) if is_numbered else {}
    labels.declare(names.values())
    if is_numbered and not names:
        labels.report(file.path, "no_class_names", "no classes.txt, nor names in a README.md; classes are numbers")
    for place, picture, objects in rows:
        owner = labels.add_picture(Entry((picture,), file.path))
        for each in objects:
            kind, box = _class_of(each), each.get("bbox", each.get("bboxes"))
            values = numbers(map(str, box)) if isinstance(box, list) and len(box) == 4 else None
            if values:
                values[2:] = values[0] + values[2], values[1] + values[3]
            if isinstance(kind, int) and names and kind not in names:
                labels.skip(owner, "", place, "unknown_class", f"has class {kind}, which has no name")
            else:
                name = names.get(kind, str(kind)) if isinstance(kind, int) else kind
                labels.add_box(owner, name, values, place, Mark.CROWD if each.get("iscrowd") else Mark.PLAIN)


def _row(line: str, place: int, path: Path) -> tuple[str, list[dict[str, Any]]]:
    """A picture's name and its objects, which are written as a list of records or as a record of lists."""
    top = parse_json(line.encode(), f"{path}, line {place},")
    if not isinstance(top, dict) or "file_name" not in top:
        raise UnreadableError(f"{path}, line {place}, has no file_name.")
    what = f"fields in line {place}"
    shape: Any = dict[str, list[Any]] | list[dict[str, Any]] | None
    objects = decode(top.get("objects", msgspec.Raw(b"null")), shape, path, what) or []
    if isinstance(objects, dict):
        count = max(len(objects.get(key, ())) for key in ("bbox", "bboxes", *_CLASS_KEYS))
        objects = [{key: column[at] for key, column in objects.items() if len(column) == count} for at in range(count)]
    return decode(top["file_name"], str, path, what), objects


def _class_of(record: dict[str, Any]) -> int | str:
    text = next((str(record[key]) for key in _CLASS_KEYS if isinstance(record.get(key), int | float | str)), "")
    return int(number(text)) if number(text).is_integer() else text


def _names(file: LabelFile) -> dict[int, str]:
    """From a class list, or else from the features in the header of the data set's card."""
    if class_list := file.around.once(Surroundings.class_list, file.folder):
        return class_list.names
    for card in (folder / "README.md" for folder in file.path.parents[:3]):
        if card.is_file() and "class_label" in glimpse(card):
            header = re.match(r"---\s(.*?)\n---", read_text(card, file.encoding), re.DOTALL)
            if header and (names := _class_label(parse_yaml(header[1], card))):
                return class_names(names, card)
    return {}


def _class_label(node: Any, within_objects: bool = False, depth: int = 12) -> Any:
    if isinstance(node, dict):
        within_objects |= node.get("name") == "objects"
        if within_objects and isinstance(node.get("class_label"), dict):
            return node["class_label"].get("names")
        node = list(node.values())
    found = (_class_label(each, within_objects, depth - 1) for each in node) if isinstance(node, list) and depth else ()
    return next(filter(None, found), None)
