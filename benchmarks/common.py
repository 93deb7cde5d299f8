"""What the benchmarks share: a timer, pictures, and models with random weights that behave like trained ones."""

import os
import statistics
import time

os.environ["YOLO_OFFLINE"] = "true"
os.environ["YOLO_AUTOINSTALL"] = "false"
ENVIRONMENT = dict(os.environ)  # for new processes, before multibox adds to it

# PyTorch first, so that the peers run with its own thread settings and not with multibox's.
import torch  # isort: skip

import cv2
import numpy as np
from torchvision import tv_tensors
from torchvision.models import detection
from torchvision.transforms import v2

from multibox.data.shapes import draw_picture

THRESHOLD = 0.5
CANDIDATES = 40  # scores above the threshold in the benchmark's picture, for every model alike
TORCHVISION = {"ssd300": detection.ssd300_vgg16, "ssdlite320": detection.ssdlite320_mobilenet_v3_large}


def median_seconds(jobs, rounds=5, seconds_a_turn=0.4):
    """Each job's median time. They take turns, so that a slow spell of the machine hits them all."""
    times = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            job()
            end = time.perf_counter() + seconds_a_turn
            while (start := time.perf_counter()) < end:
                job()
                times[name].append(time.perf_counter() - start)
            time.sleep(0.05)  # lets the last job's threads stop spinning
    return {name: statistics.median(each) for name, each in times.items()}


def write_photo(path, size_wh, source=None):
    """`source`, or drawn shapes, at the given size and with a photo's grain."""
    rng = np.random.default_rng(0)
    pixels = cv2.resize(cv2.imread(str(source)) if source else draw_picture(640, rng)[0], size_wh)
    cv2.imwrite(str(path), cv2.add(pixels, rng.integers(0, 8, pixels.shape, np.uint8)), [cv2.IMWRITE_JPEG_QUALITY, 90])
    return path


@torch.no_grad()
def settle_norms(model, run):
    """Random weights under fresh batch norms give activations that vanish, which no trained model has."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1
    run()
    model.eval()


@torch.no_grad()
def make_sparse(biases, count_candidates):
    """Shift the class biases until about CANDIDATES scores pass the threshold."""
    step = 16.0
    for _ in range(20):
        found = count_candidates()
        if CANDIDATES / 2 <= found <= CANDIDATES * 2:
            return
        for bias in biases:
            bias += step if found < CANDIDATES else -step
        step /= 2


def torchvision_detector(name, pixels, classes=20):
    """`pixels` is a float batch that the model is tuned to find a few things in."""
    model = TORCHVISION[name](
        weights=None, weights_backbone=None, num_classes=classes + 1, score_thresh=THRESHOLD
    ).eval()
    batch = model.transform(pixels)[0].tensors

    def logits(pictures):
        return model.head(list(model.backbone(pictures).values()))["cls_logits"]

    settle_norms(model, lambda: logits(torch.cat([batch, batch.flip(2), batch.flip(3)])))
    with torch.no_grad():
        maps = list(model.backbone(batch).values())
        for head, spread in ((model.head.classification_head, 2), (model.head.regression_head, 0.5)):
            for layers, features in zip(head.module_list, maps, strict=True):
                last_layer(layers).weight *= spread / layers(features).std()
        head = model.head.classification_head
        biases = [last_layer(layers).bias.view(-1, classes + 1)[:, 1:] for layers in head.module_list]
        make_sparse(biases, lambda: (head(maps).softmax(-1)[..., 1:] > THRESHOLD).sum())
    return model


def original_augmentation():
    """As near as torchvision's transforms come to it."""
    zoom_out = v2.RandomZoomOut(fill={tv_tensors.Image: (123, 117, 104), "others": 0})
    framing = [zoom_out, v2.RandomIoUCrop(), v2.RandomHorizontalFlip(), v2.Resize((300, 300))]
    return v2.Compose([v2.RandomPhotometricDistort(), *framing, v2.SanitizeBoundingBoxes()])


def torchvision_example(pixels, boxes_xyxy, labels):
    boxes = tv_tensors.BoundingBoxes(boxes_xyxy.astype("f"), format="XYXY", canvas_size=pixels.shape[1:])
    return {"image": tv_tensors.Image(pixels), "boxes": boxes, "labels": torch.from_numpy(labels)}


def last_layer(layers):
    return layers[-1] if isinstance(layers, torch.nn.Sequential) else layers


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
