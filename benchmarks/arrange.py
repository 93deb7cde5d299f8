"""Turn the benchmark's public data sets into folders that each hold `train` and `test`, in the YOLO format.

python benchmarks/arrange.py CLONES OUT [--held-out]

CLONES has a folder for each set, by the names below. docs/benchmarks.md says where they come from. With --held-out,
`test` is a quarter of the training pictures and the real test pictures are left out: choose settings on those folders.
"""

import argparse
import re
import shutil
from functools import partial
from itertools import groupby
from pathlib import Path, PurePosixPath

import cv2
import numpy as np
from lxml import etree

from multibox.data.copies import Comparison
from multibox.data.dataset import Sample
from multibox.data.formats import writers
from multibox.data.grouping import groups
from multibox.data.loading import load_dataset
from multibox.data.pictures import read_picture, resize
from multibox.data.splits import named_split

LONGEST_SIDE = 2000  # of a scanned page
ZONES = ("MainZone", "MarginTextZone", "DropCapitalZone", "GraphicZone", "NumberingZone", "RunningTitleZone")
LINES = ("DefaultLine",)


def with_own_splits(folder, inside=".", train="train", test="val"):
    dataset = load_dataset(folder / inside)
    return dataset.classes, named_split(dataset, train), named_split(dataset, test)


def sample(path, size_wh, rows):
    """`rows` are x0, y0, x1, y1 and a label."""
    rows = np.reshape(rows, (-1, 5)).astype(float)
    zeros = np.zeros(len(rows), int)
    return Sample(path.name, path, *size_wh, rows[:, :4], rows[:, 4].astype(int), marks=zeros, areas=zeros)


def boards(folder):
    def listed(name):
        for line in (folder / "PCBData" / name).read_text().splitlines():
            picture, labels = (folder / "PCBData" / each for each in line.split())
            rows = np.loadtxt(labels) - (0, 0, 0, 0, 1)
            yield sample(picture.with_stem(f"{picture.stem}_test"), (640, 640), rows)

    return (
        ("open", "short", "mousebite", "spur", "copper", "pin-hole"),
        [*listed("trainval.txt")],
        [*listed("test.txt")],
    )


def pages(folder, element="TextBlock", classes=ZONES):
    """The zones or the lines of ALTO files. Every fourth page is a test page."""
    samples = []
    for path in sorted(each for each in folder.glob("data/*/*") if each.suffix in (".jpg", ".png")):
        alto = etree.parse(path.with_suffix(".xml"))
        names = {tag.get("ID"): re.split("[:#]", tag.get("LABEL"))[0] for tag in alto.iter("{*}OtherTag")}
        page, rows = next(alto.iter("{*}Page")), []
        for block in alto.iter(f"{{*}}{element}"):
            if (name := names.get(block.get("TAGREFS"))) in classes and block.get("HPOS"):
                x, y, width, height = (float(block.get(key)) for key in ("HPOS", "VPOS", "WIDTH", "HEIGHT"))
                rows.append((x, y, x + width, y + height, classes.index(name)))
        samples.append(sample(path, (int(page.get("WIDTH")), int(page.get("HEIGHT"))), rows))
    return classes, [each for place, each in enumerate(samples) if place % 4 != 3], samples[3::4]


def aerial(folder):
    """The last quarter of each sequence is for testing."""
    dataset, train, test = load_dataset(folder), [], []
    in_order = sorted((each for each in dataset.samples if each.has_objects), key=lambda each: each.path.name)
    for _, frames in groupby(in_order, lambda each: each.path.stem.rstrip("0123456789")):
        frames = list(frames)
        train += frames[: round(0.75 * len(frames))]
        test += frames[round(0.75 * len(frames)) :]
    return dataset.classes, train, test


def parts(folder):
    train, test = (load_dataset(folder / name) for name in ("trainingset", "testset"))
    assert train.classes == test.classes
    return train.classes, train.samples, test.samples


SETS = {
    "aquarium": with_own_splits,
    "bccd": partial(with_own_splits, train="trainval", test="test"),
    "raccoon": partial(with_own_splits, test="test"),
    "signs": partial(with_own_splits, inside="road-signs-2"),
    "cable": partial(with_own_splits, inside="cable-damage-2"),
    "letters": partial(with_own_splits, inside="American-Sign-Language-Letters-1"),
    "plants": with_own_splits,
    "steel": partial(with_own_splits, inside="data/NEU-DET", test="test"),
    "spine": partial(with_own_splits, inside="Dataset"),
    "boards": boards,
    "pages": pages,
    "lines": partial(pages, element="TextLine", classes=LINES),
    "aerial": aerial,
    "parts": parts,
}


def hold_out(samples):
    """Near-copies stay on one side."""
    together = groups(samples, Comparison(samples, 4).links(samples))
    np.random.default_rng(0).shuffle(together)
    held = set()
    for group in together:
        if len(held) + len(group) <= len(samples) / 4:
            held.update(group)
    return [each for each in samples if each not in held], [each for each in samples if each in held]


def write(folder, classes, samples):
    folder.mkdir(parents=True)
    for each in samples:
        target = folder / each.path.name
        if target.exists():
            target = target.with_stem(f"{each.path.parent.name}-{target.stem}")
        if (scale := LONGEST_SIDE / max(each.size_wh)) < 1 and classes in (ZONES, LINES):
            size = round(scale * each.width), round(scale * each.height)
            pixels = resize(read_picture(each.path, at_least_wh=size).pixels, size)
            cv2.imwrite(str(target := target.with_suffix(".jpg")), pixels[..., ::-1])
        else:
            shutil.copyfile(each.path, target)
        labels = writers.PictureLabels(PurePosixPath(target.name), each.size_wh, each.boxes_xyxy, each.labels)
        target.with_suffix(".txt").write_bytes(writers.yolo_file(labels, classes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clones", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--held-out", action="store_true")
    options = parser.parse_args()
    for name, read in SETS.items():
        if (options.clones / name).is_dir() and not (options.out / name).exists():
            classes, train, test = read(options.clones / name)
            if options.held_out:
                train, test = hold_out(train)
            write(options.out / name / "train", classes, train)
            write(options.out / name / "test", classes, test)
            (options.out / name / "classes.txt").write_bytes(writers.class_list_file(classes))
            print(f"{name}: {len(train)} to train, {len(test)} to test, {len(classes)} classes", flush=True)
