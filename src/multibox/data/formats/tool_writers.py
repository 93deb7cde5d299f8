"""Detections as the files that labelling tools open, for a person to correct."""

import json
from collections.abc import Sequence
from urllib.parse import quote

from lxml import etree

from multibox.data.formats.writers import PictureLabels, xml_text
from multibox.data.labels import PROVENANCE
from multibox.geometry.boxes import xyxy_to_xywh


def labelme_file(picture: PictureLabels, classes: Sequence[str], picture_path: str) -> bytes:
    """`picture_path` leads from this file's folder to the picture."""
    shapes: list[dict[str, object]] = [
        {
            "label": classes[label],
            "points": [box[:2], box[2:]],
            "group_id": None,
            "shape_type": "rectangle",
            "flags": {},
        }
        | {"description": f"{PROVENANCE}, score {score}"}
        for label, box, score in picture.rows(picture.boxes_xyxy, 2)
    ]
    document = {"version": "5.0.0", "flags": {}, "description": PROVENANCE, "shapes": shapes, "imagePath": picture_path}
    width, height = picture.size_wh
    return json.dumps(document | {"imageData": None, "imageHeight": height, "imageWidth": width}, indent=1).encode()


def cvat_file(pictures: Sequence[PictureLabels], classes: Sequence[str]) -> bytes:
    """CVAT for images 1.1. Each picture's element is encoded at once, as a tree takes ten times the memory."""
    meta, names = etree.Element("meta"), list(map(xml_text, classes))
    task = etree.SubElement(meta, "task")
    etree.SubElement(task, "name").text = PROVENANCE
    labels = etree.SubElement(task, "labels")
    for name in names:
        etree.SubElement(etree.SubElement(labels, "label"), "name").text = name
    parts = [b"<annotations>\n<version>1.1</version>\n", etree.tostring(meta, encoding="utf-8", pretty_print=True)]
    for place, picture in enumerate(sorted(pictures, key=lambda each: str(each.name))):
        width, height = map(str, picture.size_wh)
        image = etree.Element("image", id=str(place), name=xml_text(picture.name), width=width, height=height)
        for label, box, _ in picture.rows(picture.boxes_xyxy, 2):
            corners = dict(zip(("xtl", "ytl", "xbr", "ybr"), map(str, box), strict=True))
            etree.SubElement(image, "box", label=names[label], source="auto", occluded="0", **corners, z_order="0")
        parts.append(etree.tostring(image, encoding="utf-8", pretty_print=True))
    return b"".join([b'<?xml version="1.0" encoding="utf-8"?>\n', *parts, b"</annotations>\n"])


def label_studio_file(pictures: Sequence[PictureLabels], classes: Sequence[str], folder_name: str) -> bytes:
    """Tasks with predictions, for pictures that Label Studio serves from the local folder of that name."""
    tasks = []
    for picture in pictures:
        (width, height), results = picture.size_wh, []
        percents = 100 * xyxy_to_xywh(picture.boxes_xyxy.astype(float)) / (picture.size_wh * 2)
        for number, (label, box, score) in enumerate(picture.rows(percents, 5)):
            value = dict(zip(("x", "y", "width", "height"), box, strict=True))
            results.append(
                {"id": f"box{number}", "type": "rectanglelabels", "from_name": "label", "to_name": "image"}
                | {"original_width": width, "original_height": height, "image_rotation": 0, "score": score}
                | {"value": value | {"rotation": 0, "rectanglelabels": [classes[label]]}}
            )
        address = f"/data/local-files/?d={quote(str(folder_name / picture.name), errors='surrogateescape')}"
        task = {"data": {"image": address}, "predictions": [{"model_version": PROVENANCE, "result": results}]}
        tasks.append(json.dumps(task).encode())
    return b"[\n" + b",\n".join(tasks) + b"\n]\n"


def label_studio_interface(classes: Sequence[str]) -> bytes:
    """The project's labelling interface, whose names the tasks refer to."""
    view = etree.Element("View")
    etree.SubElement(view, "Image", name="image", value="$image")
    labels = etree.SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in classes:
        etree.SubElement(labels, "Label", value=xml_text(name))
    return etree.tostring(view, encoding="utf-8", pretty_print=True)
