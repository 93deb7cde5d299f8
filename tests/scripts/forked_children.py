"""Forks before a detector's first use, after a call and after a stream. Each child detects in every way, and exits."""

import json
import os
import signal
import sys

from matplotlib import cbook

import multibox
from multibox.data.pictures import read_picture, resize


def load():
    return multibox.load("mobile-voc", engine=sys.argv[1], device="cpu", threads=2)


def report(**values):
    print(json.dumps(values), flush=True)


# Large enough for OpenCV to use its own threads too.
pixels = resize(read_picture(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)).pixels, (2048, 2400))
detector = load()
for use in (None, "call", "stream"):
    if use:
        (found,) = [detector(pixels)] if use == "call" else detector.stream([pixels])
    if not (child := os.fork()):
        signal.alarm(60)  # a hang ends as a status
        results = [detector(pixels), *detector.stream([pixels] * 2), load()(pixels)]
        report(scores=[float(each.scores[0]) for each in results])
        sys.exit()
    report(status=os.waitpid(child, 0)[1])
report(scores=[float(found.scores[0])])
