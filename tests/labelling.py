"""Small pictures and label files, written the way other tools write them."""

import json
import zlib
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

from multibox.data.loading import load_dataset

SIZE = (100, 80)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def write_picture(path, size=SIZE, **options):
    """Noise that differs from path to path."""
    rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode()))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(0, 255, (*size[::-1], 3), np.uint8)).save(path, **options)
    return path


def write_voc(path, objects, size=SIZE, filename=""):
    parts = [
        f"<object><name>{escape(name)}</name><difficult>{len(flags)}</difficult><bndbox><xmin>{x0}</xmin>"
        f"<ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
        for name, x0, y0, x1, y1, *flags in objects
    ]
    header = f"<filename>{filename}</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return write(path, f"<annotation>{header}{''.join(parts)}</annotation>")


def write_coco(path, pictures, ids):
    """`pictures` maps file names to objects, and `ids` class names to category ids."""
    images = [{"id": i, "file_name": name, "width": SIZE[0], "height": SIZE[1]} for i, name in enumerate(pictures)]
    annotations = [
        {"id": 0, "image_id": i, "category_id": ids[name], "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for i, objects in enumerate(pictures.values())
        for name, x0, y0, x1, y1 in objects
    ]
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    return write(path, json.dumps({"images": images, "annotations": annotations, "categories": categories}))


def objects_of(dataset, split=None):
    """File names with their objects, in the form that the writers above take."""
    return {
        sample.name: [
            (dataset.classes[label], *box)
            for label, box in zip(sample.labels, sample.boxes_xyxy.round(2).tolist(), strict=True)
        ]
        for sample in (dataset.splits[split] if split else dataset.samples)
    }


def kinds(dataset):
    return sorted(problem.kind for problem in dataset.problems if problem.kind != "rare_class")


def load_files(folder, files, save=lambda text: text, **options):
    """The data set of one picture, a.jpg, and these files."""
    write_picture(folder / "a.jpg")
    for name, text in files.items():
        write(folder / name, save(text))
    return load_dataset(folder, options)
