"""Detections as label files, for a labelling tool, for `score`, or for the next training."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec
import numpy as np
from lxml import etree

from multibox.data.dataset import Id
from multibox.data.formats.table import FORMULA_STARTS
from multibox.data.labels import PROVENANCE
from multibox.geometry.boxes import xyxy_to_cxcywh, xyxy_to_xywh


class PictureLabels(NamedTuple):
    name: PurePosixPath  # relative to the output folder
    size_wh: tuple[int, int]
    boxes_xyxy: np.ndarray
    labels: np.ndarray
    scores: np.ndarray | None = None
    image_id: Id | None = None

    def rows(self, boxes: np.ndarray, digits: int) -> Iterator[tuple[int, list[float], float | None]]:
        scores = [None] * len(boxes) if self.scores is None else self.scores.astype(float).round(5).tolist()
        return zip(self.labels.tolist(), boxes.astype(float).round(digits).tolist(), scores, strict=True)


def xml_text(value: object) -> str:
    """XML has no way to hold control characters."""
    return re.sub("[\x00-\x08\x0b-\x1f\ud800-\udfff]", "\ufffd", str(value))


def voc_file(picture: PictureLabels, classes: Sequence[str]) -> bytes:
    def add(parent: etree._Element, **fields: object) -> None:
        for name, value in fields.items():
            etree.SubElement(parent, name).text = xml_text(value)

    root = etree.Element("annotation")
    add(root, filename=picture.name.name)
    if picture.scores is not None:
        add(etree.SubElement(root, "source"), annotation=PROVENANCE)
    add(etree.SubElement(root, "size"), width=picture.size_wh[0], height=picture.size_wh[1], depth=3)
    for label, box, score in picture.rows(picture.boxes_xyxy, 2):
        element = etree.SubElement(root, "object")
        add(element, name=classes[label], difficult=0, **({} if score is None else {"score": score}))
        corners = (f"{value:.2f}".rstrip("0").rstrip(".") for value in box)
        add(etree.SubElement(element, "bndbox"), **dict(zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)))
    return etree.tostring(root, encoding="utf-8", pretty_print=True)


def yolo_file(picture: PictureLabels, classes: Sequence[str]) -> bytes:
    """Without scores, as labelling tools refuse a sixth column."""
    fractions = xyxy_to_cxcywh(picture.boxes_xyxy.astype(float)) / (picture.size_wh * 2)
    rows = (f"{label} {' '.join(f'{value:.7f}' for value in box)}\n" for label, box, _ in picture.rows(fractions, 7))
    return "".join(rows).encode()


def class_list_file(classes: Sequence[str]) -> bytes:
    """A name's line is its label, so none may take two."""
    return "".join(f"{' '.join(name.splitlines())}\n" for name in classes).encode()


def coco_file(pictures: Sequence[PictureLabels], classes: Sequence[str], category_ids: Sequence[Id] = ()) -> bytes:
    category_ids = category_ids or range(1, len(classes) + 1)
    taken = {picture.image_id for picture in pictures}
    free_ids = (number for number in range(1, 2 * len(pictures) + 1) if number not in taken)
    images, count = [], 0
    annotations = bytearray()  # encoded at once, as a dict takes five times the memory
    for picture in pictures:
        image_id = next(free_ids) if picture.image_id is None else picture.image_id
        width, height = picture.size_wh
        images.append({"id": image_id, "file_name": str(picture.name), "width": width, "height": height})
        for label, box, score in picture.rows(xyxy_to_xywh(picture.boxes_xyxy), 2):
            count += 1
            row: dict[str, object] = {"id": count, "image_id": image_id, "category_id": category_ids[label]}
            row |= {"bbox": box, "area": round(box[2] * box[3], 2), "iscrowd": 0}
            annotations += b"," * (count > 1) + msgspec.json.encode(row if score is None else row | {"score": score})
    categories = [{"id": each, "name": name} for each, name in zip(category_ids, classes, strict=True)]
    info = {"description": PROVENANCE} if any(picture.scores is not None for picture in pictures) else {}
    # Names go through `json`, which can spell the bytes of a file name that is not UTF-8.
    parts = {"info": info, "images": images, "categories": categories}
    encoded = {key: msgspec.Raw(json.dumps(part)) for key, part in parts.items()}
    return msgspec.json.encode({**encoded, "annotations": [msgspec.Raw(annotations)]})


def csv_file(pictures: Sequence[PictureLabels], classes: Sequence[str]) -> bytes:
    """TensorFlow's columns, then score and source. A picture without objects has a row with no class."""
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax", "score", "source"])
    for picture in pictures:
        start = [as_text_cell(str(picture.name)), *picture.size_wh]
        source = "" if picture.scores is None else PROVENANCE
        for label, box, score in picture.rows(picture.boxes_xyxy, 2):
            table.writerow([*start, as_text_cell(classes[label]), *box, score, source])
        if not len(picture.labels):
            table.writerow([*start, *[""] * 6, source])
    return text.getvalue().encode(errors="replace")


def as_text_cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text
