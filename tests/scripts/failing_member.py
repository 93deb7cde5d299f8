"""Under torchrun: the command, with a second process that has a slow clock and dies once. LOGS gets their doings."""

import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from multibox.cli.app import main
from multibox.runs import validation
from multibox.runs.folder import RunFolder
from multibox.training import budget, loop
from multibox.training.distributed import restarts
from multibox.training.trainer import Trainer

rank, logs = int(os.environ["RANK"]), Path(sys.argv.pop(1))
step, detect_each, save_checkpoint = Trainer.step, validation.detect_each, RunFolder.save_checkpoint
start, steps = time.monotonic(), 0


def note(kind, words):
    with (logs / f"{kind}-{restarts()}-{rank}").open("a") as file:
        print(*words, file=file)


def noted_step(trainer, batches, progress):
    global steps
    if trainer.group.size > 1:
        steps += 1
        note("steps", [trainer.steps])
        if (rank, restarts(), trainer.steps) == (1, 0, 4):
            os._exit(1)
    return step(trainer, batches, progress)


def noted_detections(detector, samples, classes):
    note("scored", [each.name for each in samples])
    return detect_each(detector, samples, classes)


def noted_checkpoint(*arguments):
    note("wrote", [])
    save_checkpoint(*arguments)


Trainer.step, validation.detect_each, RunFolder.save_checkpoint = noted_step, noted_detections, noted_checkpoint
loop._LEAST_SECONDS_TO_CHECKPOINT, loop._CHORE_SHARE = 0, 1e9
budget.time = SimpleNamespace(monotonic=lambda: start + steps * (300 if rank else 600))
main()
