"""Over generated layouts, every picture and every shape is used or reported, and none lands in the wrong place."""

import random
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest
from labelling import SIZE, write, write_coco, write_voc

from multibox.data.holdout import training_splits
from multibox.data.loading import load_dataset

pytestmark = pytest.mark.quick

ARRANGEMENTS = [
    ("images/{split}/{group}", "labels/{split}/{group}"),
    ("{split}/images/{group}", "{split}/labels/{group}"),
    ("{split}/{group}", "{split}/{group}"),
    ("{group}/{split}/JPEGImages", "{group}/{split}/Annotations"),
]
SPLITS = [{"": "all"}, {"train": "train", "valid": "val"}, {"trainval": "trainval", "test": "test"}]
GROUPS = [[""], ["cam1", "cam2"], ["test_tubes", "valid_tickets", "beakers"], ["", "more"]]
FATES = ["sound"] * 6 + ["empty", "bad box", "no labels", "no picture", "unreadable"]


class Item(NamedTuple):
    picture: Path
    labels: Path
    split: str
    fate: str
    objects: list


def generate(root, rng):
    """File names repeat from folder to folder, and each picture's boxes are its own."""
    format, (pictures, labels) = rng.choice(["voc", "yolo", "coco", "csv"]), rng.choice(ARRANGEMENTS)
    groups, prefix = rng.choice(GROUPS), rng.choice(["", "", "0a1b2c3d-"])
    items, tables = [], defaultdict(dict)
    for (split, split_name), group in ((a, b) for a in rng.choice(SPLITS).items() for b in groups):
        for number, fate in enumerate(["sound", *rng.choices(FATES, k=rng.randint(1, 5))]):
            name = f"{number}{rng.choice(['.jpg', '.PNG'])}"
            picture = root / pictures.format(split=split, group=group).lstrip("/") / name
            file = root / labels.format(split=split, group=group).lstrip("/") / f"{prefix}{number}.txt"
            objects = [(rng.choice(["cat", "dog"]), len(items), y, 90, y + 9) for y in range(rng.randint(1, 3))]
            objects = [] if fate in ("empty", "no labels") else objects
            written = objects + [("cat", 5, 5, 5, 5)] * (fate == "bad box")
            if fate != "no picture":
                write(picture, "<html>" if fate == "unreadable" else noise(picture.suffix, rng))
            if format in ("coco", "csv"):
                file = root / f"{split or 'labels'}.{'json' if format == 'coco' else 'csv'}"
                fate = "no labels" if format == "csv" and fate == "empty" else fate
                if fate != "no labels":
                    tables[file][picture.with_name(prefix + name).relative_to(root).as_posix()] = written
            elif fate != "no labels":
                file = write_voc(file.with_suffix(".xml"), written) if format == "voc" else write_yolo(file, written)
            items.append(Item(picture, file, split_name, fate, objects))
    for file, table in tables.items():
        write_coco(file, table, {"cat": 1, "dog": 2}) if format == "coco" else write_csv(file, table)
    if format == "yolo":
        write(root / "classes.txt", "cat\ndog")
    return items


def noise(suffix, rng):
    return cv2.imencode(suffix, np.frombuffer(rng.randbytes(SIZE[0] * SIZE[1]), np.uint8).reshape(SIZE[::-1]))[
        1
    ].tobytes()


def write_yolo(path, objects):
    w, h = SIZE
    rows = [
        f"{int(name == 'dog')} {(x0 + x1) / 2 / w} {(y0 + y1) / 2 / h} {(x1 - x0) / w} {(y1 - y0) / h}"
        for name, x0, y0, x1, y1 in objects
    ]
    return write(path, "\n".join(rows))


def write_csv(path, table):
    rows = [",".join(map(str, (name, *each))) for name, objects in table.items() for each in objects]
    write(path, "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))


@pytest.mark.parametrize("seed", range(120))
def test_everything_found_is_used_or_reported(tmp_path, seed):
    rng = random.Random(seed)
    roots = [tmp_path / name / "set" for name in "ab"[: rng.randint(1, 2)]]
    items = [item for root in roots for item in generate(root, rng)]
    mode = rng.choice(["auto", "background", "skip"])
    dataset = load_dataset(roots, {"unlabelled": mode})
    used = {sample.path: sample for sample in dataset.samples}
    splits = training_splits(dataset, None, None, 0)
    in_training = {sample.path for sample in splits.train + splits.validation}

    expected = Counter()
    for picture, labels, split, fate, objects in items:
        if fate == "no picture":
            expected["missing_picture", str(labels)] += 1
        elif fate == "unreadable":
            expected["unreadable_picture", str(picture)] += 1
        elif fate == "no labels" and picture not in used:
            assert mode != "background"
            expected["no_labels", str(picture)] += 1
        else:
            sample = used.pop(picture)
            boxes = zip(sample.labels, sample.boxes_xyxy.round(3).tolist(), strict=True)
            assert [(dataset.classes[label], *box) for label, box in boxes] == objects
            assert sample.unlabelled == (fate == "no labels" and mode != "skip")
            assert sample in dataset.splits[split] if split in ("val", "test") else picture in in_training
            expected["zero_size", str(labels)] += fate == "bad box"
    assert not used
    assert Counter((each.kind, each.file) for each in dataset.problems if "class" not in each.kind) == expected
