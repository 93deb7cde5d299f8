"""How many planted label errors `review` finds, beside cleanlab's scores of the same detections.

python benchmarks/review.py FOLDER... --keep DIR [--minutes 5 | --set recipe.iterations=1000]

One box in 25 of each folder's `train` is removed or renamed, and a model is trained on those labels. Models that are
already in --keep are used again. cleanlab is not a dependency: install it to get its column.
"""

import argparse
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from arrange import write

import multibox
from multibox.cli.options import settings
from multibox.data.formats.writers import class_list_file
from multibox.data.loading import load_dataset
from multibox.evaluation.findings import Review
from multibox.evaluation.label_errors import find_doubts
from multibox.geometry.boxes import iou
from multibox.workflows.review import twice_seen

ONE_IN = 25
CLEANLAB_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7)


def plant(dataset):
    """The spoilt training samples, and the name and box of each error."""
    rng, spoilt, errors, count = np.random.default_rng(0), [], [], len(dataset.classes)
    for each in dataset.splits["train"]:
        wrong = rng.random(len(each.labels)) < 1 / ONE_IN
        removed = wrong & ((rng.random(len(wrong)) < 0.5) | (count == 1))
        labels = (each.labels + wrong * rng.integers(1, max(2, count), len(wrong))) % count
        spoilt.append(replace(each, boxes_xyxy=each.boxes_xyxy[~removed], labels=labels[~removed]))
        errors += [(each.path.name, box) for box in each.boxes_xyxy[wrong]]
    return spoilt, errors


def prepare(folder, options):
    dataset, place = load_dataset(folder), options.keep / folder.name
    spoilt, errors = plant(dataset)
    if not (place / "data").exists():
        write(place / "data/train", dataset.classes, spoilt)
        (place / "data/classes.txt").write_bytes(class_list_file(dataset.classes))
    if not (place / "run/model.onnx").exists():
        multibox.train(place / "data", place / "run", minutes=options.minutes, settings=settings(options.set))
    return place / "run", place / "data", errors


def share_found(ranked, errors):
    """Among as many findings as there are errors."""
    best = ranked[: len(errors)]
    return np.mean(
        [any(file == name and iou(np.array(found), box) >= 0.5 for file, found in best) for name, box in errors]
    )


def by_review(pictures, classes):
    review = Review.of(find_doubts(pictures, len(classes)), [sample for sample, _ in pictures], classes, 0)
    return [(Path(each.source).name, each.box) for each in review.findings]


def by_cleanlab(pictures, classes, threshold):
    """Its scores of overlooked and of swapped boxes. It heeds only detections above `threshold`."""
    from cleanlab.object_detection import rank

    labels = [{"bboxes": each.boxes_xyxy.astype(np.float32), "labels": each.labels} for each, _ in pictures]
    predictions = [
        [np.c_[boxes, scores][(found == label) & (scores > threshold)] for label in range(len(classes))]
        for _, (found, boxes, scores) in pictures
    ]
    given, rows = {"labels": labels, "predictions": predictions, "high_probability_threshold": threshold}, []
    overlooked, swapped = rank.compute_overlooked_box_scores(**given), rank.compute_swap_box_scores(**given)
    for (sample, _), detections, *qualities in zip(pictures, predictions, overlooked, swapped, strict=True):
        boxes = np.concatenate([np.concatenate(detections)[:, :4], sample.boxes_xyxy])
        pairs = zip(np.concatenate(qualities), boxes, strict=True)
        rows += [(quality, sample.path.name, box) for quality, box in pairs if quality < 1]
    return [row[1:] for row in sorted(rows, key=lambda row: row[0])]


def measure(run, data, errors):
    """cleanlab's default threshold of 0.95 is above nearly every score, so it gets the best of several."""
    dataset = load_dataset(data)
    given = list(twice_seen(multibox.load(run), dataset.samples, dataset.classes, None)), dataset.classes
    shares = [share_found(by_review(*given), errors)]
    if find_spec("cleanlab"):
        shares.append(max(share_found(by_cleanlab(*given, each), errors) for each in CLEANLAB_THRESHOLDS))
    return [str(len(errors)), *(f"{share:.0%}" for share in shares)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--keep", type=Path, required=True, help="a folder for the spoilt labels and their models")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--set", action="append", default=[], help="a setting of multibox's")
    arguments = parser.parse_args()
    print("| Set | Planted errors | Found by `review` | By cleanlab |\n" + "|---" * 4 + "|")
    for each in arguments.folders:
        print(f"| `{each.name}` |", " | ".join(measure(*prepare(each, arguments))), "|", flush=True)
