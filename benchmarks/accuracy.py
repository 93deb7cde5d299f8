"""COCO AP after the same minutes of training, beside torchvision's SSDlite and ultralytics' YOLO11n.

python benchmarks/accuracy.py DATA --train-split train --test-split val --minutes 1 5 15 --plot accuracy.png

Each trainer gets a copy of the training split alone, and runs in a process of its own. multibox's minutes cover
its whole command; the peers' cover only their training loops. SSDlite starts from an ImageNet backbone, and YOLO11n
from random weights. Results are added to --results, so the runs can be spread over several calls.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path, PurePosixPath

import common
import numpy as np
import timm
import torch
from matplotlib.figure import Figure
from torchvision.transforms import v2

import multibox
from multibox.data.formats import writers
from multibox.data.loading import load_dataset
from multibox.data.pictures import read_picture
from multibox.data.splits import named_split
from multibox.evaluation.scores import score_results
from multibox.machine import usable_cores
from multibox.network.lite_mobilenet import IMAGENET_SOURCE
from multibox.runs.scoring import tabulate


def run_multibox(folder, classes, options):
    command = ["train", folder, "--out", folder.parent / "run", "--minutes", options.minutes[0], "--seed", options.seed]
    settings = [word for each in options.set for word in ("--set", each)]
    subprocess.run([sys.executable, "-m", "multibox", *map(str, command), *settings], check=True)
    detector = multibox.load(folder.parent / "run")
    assert detector.classes == classes

    def detect(path):
        found = detector(path, detector.spec.selection.scoring_threshold)
        return found.labels, found.xyxy, found.scores

    return detect


def run_torchvision(folder, classes, options):
    model = common.TORCHVISION["ssdlite320"](weights=None, weights_backbone=None, num_classes=len(classes) + 1)
    imagenet = timm.create_model(IMAGENET_SOURCE, pretrained=True).state_dict().values()
    for ours, theirs in zip(model.backbone.features.state_dict().values(), imagenet, strict=False):
        ours.copy_(theirs[tuple(map(slice, ours.shape))])
    model.transform.image_mean, model.transform.image_std = (
        timm.data.IMAGENET_DEFAULT_MEAN,
        timm.data.IMAGENET_DEFAULT_STD,
    )
    augment = v2.Compose([v2.RandomIoUCrop(), v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes()])
    samples = [sample for sample in load_dataset(folder).samples if len(sample.labels)]

    def tensor(path):
        return torch.from_numpy(read_picture(path).pixels).permute(2, 0, 1)

    def example(sample):
        target = augment(common.torchvision_example(tensor(sample.path), sample.boxes_xyxy, sample.labels + 1))
        return target.pop("image"), target

    optimiser, rng, start = torch.optim.AdamW(model.parameters()), np.random.default_rng(options.seed), time.monotonic()
    while (progress := (time.monotonic() - start) / (60 * options.minutes[0])) < 1:
        optimiser.param_groups[0]["lr"] = 1e-3 * min(1, 0.1 + 20 * progress) * (1 + math.cos(math.pi * progress))
        pictures, targets = zip(*map(example, rng.choice(samples, 16)), strict=True)
        optimiser.zero_grad()
        sum(model([each / 255 for each in pictures], list(targets)).values()).backward()
        optimiser.step()

    @torch.inference_mode()
    def detect(path):
        (found,) = model.eval()([tensor(path) / 255])
        return found["labels"].numpy() - 1, found["boxes"].numpy(), found["scores"].numpy()

    return detect


def run_ultralytics(folder, classes, options):
    from ultralytics import YOLO

    threads = usable_cores()
    config = folder.parent / "data.yaml"
    config.write_text(json.dumps({"train": str(folder), "val": str(folder), "names": classes}))
    model = YOLO("yolo11n.yaml")
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))  # it would leave one core idle
    budget = {"time": options.minutes[0] / 60, "seed": options.seed, "project": str(folder.parent)}
    model.train(data=config, imgsz=320, batch=8, device="cpu", val=False, plots=False, pretrained=False, **budget)

    def detect(path):
        found = model(path, imgsz=320, conf=0.001, verbose=False)[0].boxes
        return found.cls.numpy().astype(int), found.xyxy.numpy(), found.conf.numpy()

    return detect


TRAINERS = {"multibox": run_multibox, "torchvision": run_torchvision, "ultralytics": run_ultralytics}


def one_run(options):
    dataset = load_dataset(options.data)
    torch.manual_seed(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "pictures")
        folder.mkdir()
        (folder / "classes.txt").write_bytes(writers.class_list_file(dataset.classes))
        for number, sample in enumerate(named_split(dataset, options.train_split)):
            copy = Path(shutil.copyfile(sample.path, folder / f"{number:06}{sample.path.suffix}"))
            labels = writers.PictureLabels(PurePosixPath(copy.name), sample.size_wh, sample.boxes_xyxy, sample.labels)
            copy.with_suffix(".txt").write_bytes(writers.yolo_file(labels, dataset.classes))
        detect = TRAINERS[options.trainers[0]](folder, dataset.classes, options)
        samples = named_split(dataset, options.test_split)
        scores = score_results(*tabulate(samples, [detect(each.path) for each in samples]), dataset.classes)
    record = {"data": options.data.name, "trainer": options.trainers[0], "minutes": options.minutes[0]}
    record |= {"seed": options.seed, "set": options.set, "ap": round(scores.ap, 4), "ap50": round(scores.ap50, 4)}
    with options.results.open("a") as file:
        print(json.dumps(record), file=file)


def plot(records, path):
    names = sorted({each["data"] for each in records})
    figure = Figure(figsize=(3.4 * len(names) + 2.6, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for index, trainer in enumerate(TRAINERS):
            runs = [each for each in records if (each["data"], each["trainer"], each["set"]) == (name, trainer, [])]
            minutes = sorted({each["minutes"] for each in runs})
            means = [np.mean([each["ap"] for each in runs if each["minutes"] == budget]) for budget in minutes]
            axes.plot(minutes, means, f"o-C{index}", label=trainer if runs else None)
        top = 1.15 * max(each["ap"] for each in records if each["data"] == name) + 0.01
        axes.set(title=name, xlabel="minutes of training", ylabel="COCO AP", xlim=0, ylim=(-0.01, top))
        axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--train-split", default="train")
    parser.add_argument("--test-split", default="test")
    parser.add_argument("--minutes", type=float, nargs="*", default=[1, 5, 15])
    parser.add_argument("--trainers", nargs="+", choices=TRAINERS, default=list(TRAINERS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], help="a setting of multibox's, for ablations")
    parser.add_argument("--results", type=Path, default=Path("accuracy.jsonl"))
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--one-run", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one_run:
        one_run(arguments)
        sys.exit()
    for budget in arguments.minutes:
        for trainer in arguments.trainers:
            again = [sys.executable, *sys.argv, "--minutes", str(budget), "--trainers", trainer, "--one-run"]
            subprocess.run(again, check=True, env=common.ENVIRONMENT)
    results = [json.loads(line) for line in arguments.results.read_text().splitlines()]
    common.print_table(list(results[0]), [each.values() for each in results])
    if arguments.plot:
        plot(results, arguments.plot)
