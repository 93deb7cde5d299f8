"""What a trained model gives where it is deployed: its time, its AP in int8, and its AP on 16:9 frames.

python benchmarks/deployed.py RUNS SETS [NAME...] [--frames]

RUNS and SETS each have a folder for every name, as `fields.py --keep` and arrange.py leave them.
"""

import argparse
import dataclasses
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean

import common
import cv2
from msgspec.structs import replace

import multibox
from multibox.data.loading import load_dataset
from multibox.evaluation.scores import score_results
from multibox.geometry.boxes import area, clip
from multibox.runs.scoring import detect_all
from multibox.workflows.export.int8 import Calibration

MOST_PICTURES = 200


def ap(detector, samples):
    return score_results(*detect_all(detector, samples, detector.classes), detector.classes).ap


def in_int8(run, data, samples, scratch):
    Calibration.check = lambda *_: None  # it would score both models once more
    detectors = [multibox.load(run), multibox.load(multibox.export(run, scratch / "int8.onnx", int8=data))]
    times = common.median_seconds({each: partial(each, samples[0].path) for each in detectors}, 2, 0.2)
    return [*(ap(each, samples) for each in detectors), *(1000 * each for each in times.values())]


def as_frame(sample, folder):
    """The picture's middle 16:9, with the objects that lie mostly in it."""
    height = min(sample.height, round(sample.width * 9 / 16))
    top, path = (sample.height - height) // 2, folder / f"{sample.path.stem}.jpg"
    cv2.imwrite(str(path), cv2.imread(str(sample.path))[top : top + height])
    boxes = clip(sample.boxes_xyxy - (0, top) * 2, (sample.width, height))
    keep = area(boxes) > area(sample.boxes_xyxy) / 2
    objects = {"boxes_xyxy": boxes[keep], "labels": sample.labels[keep], "marks": sample.marks[keep]}
    return dataclasses.replace(sample, path=path, height=height, areas=area(boxes[keep]), **objects)


def only_resizing(model):
    detector = multibox.load(model)
    detector.spec = replace(detector.spec, input=replace(detector.spec.input, max_stretch=0))
    return detector


def on_frames(run, data, samples, scratch):
    frames = [as_frame(each, scratch) for each in samples]
    fitted = multibox.export(run, scratch / "fitted.onnx", frame="1920x1080")
    return [ap(each, frames) for each in (multibox.load(run), only_resizing(run), only_resizing(fitted))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("sets", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--frames", action="store_true", help="the table of 16:9 frames, in place of int8's")
    options = parser.parse_args()
    measure, table = on_frames if options.frames else in_int8, {}
    for name in options.names or sorted(each.name for each in options.runs.iterdir()):
        test = load_dataset(options.sets / name).splits["test"]
        with tempfile.TemporaryDirectory() as temporary:
            chosen = test[:: -(-len(test) // MOST_PICTURES)]
            row = measure(options.runs / name, options.sets / name, chosen, Path(temporary))
        table["{}, {}x{}".format(name, *multibox.load(options.runs / name).spec.input.size_wh)] = row
    table["Mean"] = list(map(fmean, zip(*table.values(), strict=True)))
    header = ["Padded", "Stretched", "--frame"] if options.frames else ["AP", "AP, int8", "ms", "ms, int8"]
    common.print_table(["Data", *header], [[name, *(f"{each:.3f}" for each in row)] for name, row in table.items()])
