"""Time and memory of each command on data that is extreme in one way, and the time of its Python function.

python benchmarks/scaling.py [CASE...] [--jobs JOB...]

`train` takes ten steps, so its time is what it needs around the steps. Its model has learned nothing and passes many
boxes to NMS, which is the worst case for `eval`. `predict` uses mobile-voc. Linux only.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import cv2
import numpy as np

import multibox
from multibox.data.formats import writers


class Case(NamedTuple):
    pictures: int = 20
    size_wh: tuple[int, int] = (640, 480)
    classes: int = 1
    objects: int = 1


CASES = {
    "20 pictures, 1 class, 1 object": Case(),
    "200 classes": Case(classes=200, objects=20),
    "500 objects": Case(objects=500),
    "24 megapixels": Case(size_wh=(6000, 4000)),
    "2,000 thumbnails": Case(2_000, (96, 72)),
    "20,000 thumbnails": Case(20_000, (96, 72)),
}
# A fork's peak memory begins at its parent's, so each command is started by a process that has imported nothing.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def write_data(folder, case):
    rng, names = np.random.default_rng(0), [f"class {label}" for label in range(case.classes)]
    folder.mkdir()
    (folder / "classes.txt").write_bytes(writers.class_list_file(names))
    for number in range(case.pictures):
        pixels = cv2.resize(rng.integers(0, 255, (24, 32, 3), np.uint8), case.size_wh)
        sides = rng.uniform(0.2, 0.5, (case.objects, 2)) / case.objects**0.4
        corners = rng.random((case.objects, 2)) * (1 - sides)
        boxes = np.hstack([corners, corners + sides]) * (case.size_wh * 2)
        labels = (number * case.objects + np.arange(case.objects)) % case.classes
        picture = writers.PictureLabels(PurePosixPath(f"{number}.jpg"), case.size_wh, boxes, labels)
        cv2.imwrite(str(folder / picture.name), pixels)
        (folder / f"{number}.txt").write_bytes(writers.yolo_file(picture, names))


def jobs(data, out):
    """Each job's arguments on the command line, and the same as a call."""
    run, page, graph, labels = out / "run", out / "a.html", out / "a.onnx", out / "labels"
    steps, anew = {"recipe.iterations": 10}, {"overwrite": True}
    return {
        "check --out": (["check", data, "--out", page], lambda: multibox.check(data, out=page, **anew)),
        "train": (
            ["train", data, "--out", run, "--set", "recipe.iterations=10"],
            lambda: multibox.train(data, run, settings=steps, **anew),
        ),
        "eval --out": (["eval", run, data, "--out", out], lambda: multibox.evaluate(run, data, out=out, **anew)),
        "eval --precision --against": (
            ["eval", run, data, "--precision", "0.9", "--against", run / "model.onnx"],
            lambda: multibox.evaluate(run, data, precision=0.9, against=run / "model.onnx"),
        ),
        "review --out": (["review", run, data, "--out", out], lambda: multibox.review(run, data, out=out, **anew)),
        "predict": (["predict", "mobile-voc", data], lambda: deque(multibox.predict("mobile-voc", data), 0)),
        "predict to COCO": (
            ["predict", run, data, "--out", labels, "--format", "coco", "--threshold", "0.01"],
            lambda: deque(multibox.predict(run, data, out=labels, format="coco", threshold=0.01, **anew), 0),
        ),
        "score": (
            ["score", labels / "annotations.json", data],
            lambda: multibox.score(labels / "annotations.json", data),
        ),
        "export": (["export", run, "--out", graph], lambda: multibox.export(run, graph, **anew)),
        "explain --data": (
            ["explain", run, "--data", data, "--out", out],
            lambda: multibox.explain(run, data=data, out=out, **anew),
        ),
    }


def measure(arguments, call):
    command = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "multibox", *map(os.fspath, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    seconds, megabytes = map(float, done.stdout.split())
    start = time.perf_counter()
    call()
    return f"{seconds:.1f} s, {megabytes:,.0f} MB; {time.perf_counter() - start:.1f} s"


if __name__ == "__main__":
    logging.getLogger("multibox").setLevel("ERROR")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--jobs", nargs="+", default=list(jobs(Path(), Path())), help="most need `train` before them")
    options = parser.parse_args()
    names = options.jobs
    print("| Command's time and memory; function's time |", " | ".join(names), "|\n" + "|---" * (1 + len(names)) + "|")
    for title in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            write_data(Path(scratch, "data"), CASES[title])
            every = jobs(Path(scratch, "data"), Path(scratch, "out"))
            cells = [measure(*every[name]) for name in names]
        print(f"| {title} |", " | ".join(cells), "|", flush=True)
