"""Trains DATA into OUT/whole unbroken, and into OUT/broken while being killed ten times. Prints where each kill fell.

Each attempt is a fork, which spares it the imports.
"""

import itertools
import multiprocessing
import random
import sys
import time
from pathlib import Path

import torch._dynamo  # noqa: F401 - the optimisers would import it in each fork

import multibox
from multibox.exchange import onnx_export
from multibox.network.storage import read_tensors, save_weights
from multibox.runs import monitor
from multibox.runs.hardware import Machine
from multibox.training import loop
from multibox.training.trainer import Trainer
from multibox.workflows import train  # noqa: F401

data, out = sys.argv[1], Path(sys.argv[2])
context, rng, step = multiprocessing.get_context("fork"), random.Random(0), Trainer.step
# A checkpoint after every step, so that many kills fall while one is being written.
loop._LEAST_SECONDS_TO_CHECKPOINT, loop._CHORE_SHARE = 0, 1e9
monitor.write_score_page = lambda *_: None
Machine.measure_speed = lambda *_: 100
onnx_export.save_model = lambda model, folder: save_weights(model, folder / "model.safetensors")


def attempt(name):
    stepped, begun = context.Event(), itertools.count()

    def announcing(trainer, batches, progress):
        if next(begun):  # the first step has its checkpoint by now, so every attempt gets further
            stepped.set()
        return step(trainer, batches, progress)

    Trainer.step = announcing
    options = {"epochs": 15, "size": 64, "device": "cpu", "settings": {"recipe.pretrained": False}, "resume": True}
    process = context.Process(target=multibox.train, args=(data, out / name), kwargs=options)
    process.start()
    assert stepped.wait(120)
    return process


whole = attempt("whole")
first_step = time.monotonic()
whole.join()
duration = time.monotonic() - first_step
for _ in range(10):
    broken = attempt("broken")
    time.sleep(rng.uniform(0, duration / 40))
    broken.kill()
    broken.join()
    print(int(read_tensors(out / "broken/checkpoint.safetensors")[0]["steps"]), flush=True)
attempt("broken").join()
