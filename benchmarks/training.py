"""Pictures a second in training and in augmentation, beside torchvision.

python benchmarks/training.py DATA

Steps run on batches that are already loaded. multibox has its default recipes; torchvision has float32, as shipped.
"""

import sys

import common
import cv2
import numpy as np
import torch
from msgspec.structs import replace

from multibox.data.loading import load_dataset
from multibox.data.pictures import read_picture
from multibox.network.presets import preset
from multibox.network.ssd import SSD
from multibox.runs.start import build_trainer
from multibox.training.acceleration import reusing_memory
from multibox.training.augmentation import Augmenter, Example
from multibox.training.input.batches import Batches
from multibox.training.recipe import RECIPES


def step_speeds(dataset, ours, theirs, batch_size):
    recipe, model = replace(RECIPES[ours], batch=batch_size), SSD(preset(ours, dataset.classes), pretrained=True)
    trainer = build_trainer(model, recipe, torch.device("cpu"))
    batch = Batches(dataset.samples, model.spec.input, recipe).batch(0)

    peer = common.TORCHVISION[theirs](weights=None, weights_backbone=None, num_classes=len(dataset.classes) + 1)
    optimiser = torch.optim.SGD(peer.parameters(), 1e-6, 0.9)
    pictures = list(batch.pixels.permute(0, 3, 1, 2).contiguous() / 255)
    targets = [{"boxes": b[c >= 0], "labels": c[c >= 0] + 1} for b, c in zip(*batch.targets, strict=True)]

    def peer_step():
        optimiser.zero_grad()
        sum(peer(pictures, targets).values()).backward()
        optimiser.step()

    # One after the other: keeping freed memory is a setting of the whole process, and the peer does not make it.
    peer_seconds = common.median_seconds({"": peer_step}, 2, 3)[""]
    with reusing_memory():
        our_seconds = common.median_seconds({"": lambda: trainer.step([batch], 0)}, 2, 3)[""]
    return batch_size / peer_seconds, batch_size / our_seconds


def augmentation_speeds(dataset):
    torch.set_num_threads(1), cv2.setNumThreads(1)
    samples = [sample for sample in dataset.samples if len(sample.labels)][:50]
    examples = [Example(read_picture(each.path).pixels, each.boxes_xyxy, each.labels) for each in samples]
    augment, rng = Augmenter(RECIPES["ssd300"].augmentation, preset("ssd300").input), np.random.default_rng(0)
    transform = common.original_augmentation()
    inputs = [
        common.torchvision_example(torch.from_numpy(pixels).permute(2, 0, 1).contiguous(), boxes, labels)
        for pixels, boxes, labels, _ in examples
    ]
    jobs = {
        "peer": lambda: [transform(each) for each in inputs],
        "ours": lambda: [augment(each, rng) for each in examples],
    }
    return [len(examples) / seconds for seconds in common.median_seconds(jobs, 3).values()]


if __name__ == "__main__":
    data = load_dataset(sys.argv[1])
    speeds = {
        "`mobile` against SSDlite, 320x320, batch 16": step_speeds(data, "mobile", "ssdlite320", 16),
        "`ssd300`, batch 4": step_speeds(data, "ssd300", "ssd300", 4),
        "The original augmentation, one core": augmentation_speeds(data),
    }
    rows = [[name, f"{peer:.3g}", f"{ours:.3g}", f"{ours / peer:.1f}"] for name, (peer, ours) in speeds.items()]
    common.print_table(["Pictures a second", "torchvision", "multibox", "Speed"], rows)
