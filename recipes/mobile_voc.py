"""Train the model that comes in the package, on a GPU. docs/mobile-voc.md has its sources and the command.

python recipes/mobile_voc.py VOC COCO OTHER... --out FOLDER

The same command goes on after an interruption. A picture is judged only on the classes that its own data set labels,
and the network also learns to give DINOv2's features, which tell apart much that no label does.
"""

import argparse
import time
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import timm
import torch
from msgspec.structs import replace
from torch import nn
from torch.nn import functional

from multibox.data.dataset import label_map
from multibox.data.loading import load_dataset
from multibox.data.summary import DataSummary
from multibox.exchange.onnx_export import save_model
from multibox.geometry.fitting import fit_shapes
from multibox.network.devices import choose_device
from multibox.network.presets import VOC_CLASSES, preset, resized
from multibox.network.ssd import SSD
from multibox.network.storage import read_tensors, write_tensors
from multibox.network.transfer import transfer
from multibox.runs.validation import choose_threshold, headline, validate
from multibox.training.acceleration import fastest_convolutions
from multibox.training.budget import Budget
from multibox.training.input.batches import Batch, Batches
from multibox.training.input.feeding import feed
from multibox.training.losses import Losses, MultiBoxLoss
from multibox.training.recipe import RECIPES
from multibox.training.rounding import round_to_bfloat16
from multibox.training.targets import Targets
from multibox.training.trainer import Trainer

PART = 8  # pictures from one data set, which share their mosaics
SHARES, CALM_SHARES = (0.22, 0.56, 0.22), (0.45, 0.35, 0.2)  # of VOC, COCO and the others together
TEACHER, TEACHER_WEIGHT = "vit_small_patch14_dinov2.lvd142m", 3
TAUGHT_EVERY = 2  # pictures, as the teacher costs more than the detector
GREY_SHARE = 0.08
STRIDES = (8, 16, 32, 64)
STAGES = (256, 0.6), (320, 1)  # the side of the input, up to a share of the time
CHECKPOINT, CHECKPOINT_EVERY = "checkpoint.safetensors", 1000  # steps
NO_SCORE = -30  # a logit
_MOBILE = RECIPES["mobile"]
RECIPE = replace(
    _MOBILE,
    cache_megabytes=32768,
    frozen_stride=4,
    frozen_norms=False,
    frozen_depthwise=False,
    augmentation=replace(
        _MOBILE.augmentation, zoom=(0.5, 1.7), mosaic_probability=0.5, focus=0.4, mixup_probability=0.1, calm_share=0.08
    ),
    matching=replace(_MOBILE.matching, candidates=27, positives=12),
    solver=replace(
        _MOBILE.solver,
        rate=0.004,
        backbone_rate=0.3,
        neck_rate=0.5,
        class_rate=1,
        box_rate=0.25,
        backbone_every=2,
        whitening=0,
        weight_decay=0.05,
        warm_up=0.04,
        average=0.03,
    ),
)


class Source(NamedTuple):
    samples: list
    classes: tuple
    first_column: int  # of its class logits


def read_sources(options):
    """The sources, VOC first; the classes of them all, VOC's first; and VOC's validation pictures."""

    def relabelled(samples, old, new):
        labels = label_map(old, new)
        return [each.relabelled(labels) for each in samples]

    voc, coco = load_dataset(options.voc), load_dataset(options.coco)
    classes = (*VOC_CLASSES, *(name for name in coco.classes if name not in VOC_CLASSES))
    sources = [
        Source(relabelled(voc.splits["train"], voc.classes, VOC_CLASSES), VOC_CLASSES, 0),
        Source(relabelled(coco.samples, coco.classes, classes), classes, 0),
    ]
    for folder in options.others:
        other = load_dataset(folder)
        sources.append(Source(other.samples, other.classes, len(classes)))
        classes += tuple(f"{folder.name}/{name}" for name in other.classes)
    return sources, classes, relabelled(voc.splits["val"], voc.classes, VOC_CLASSES)


class MixedBatches:
    """Batches joined from parts. In place of the pictures' names they have each part's source."""

    def __init__(self, sources, target, recipe):
        self.recipe = recipe
        upright = replace(recipe, batch=PART)
        turned = replace(upright, augmentation=replace(recipe.augmentation, flip_y=0.2, quarter_turn=0.2))
        self._parts = [Batches(each.samples, target, upright) for each in sources[:2]]
        self._parts += [Batches(each.samples, target, turned) for each in sources[2:]]
        # The loss counts objects, so a crowded set would outweigh the rest if it were drawn as often.
        objects = [np.mean([len(sample.labels) for sample in each.samples]) for each in sources[2:]]
        others = np.sqrt([len(each.samples) for each in sources[2:]]) / np.sqrt(objects)
        self._others = others / others.sum()

    def batch(self, number, calm):
        voc, coco, others = CALM_SHARES if calm else SHARES
        shares, length = np.array([voc, coco, *others * self._others]), self.recipe.batch // PART
        drawn = np.random.default_rng(number).choice(len(shares), length, p=shares / shares.sum()).tolist()
        parts = [self._parts[source].batch(place, calm) for place, source in enumerate(drawn, number * length)]
        boxes, labels = ([row for part in parts for row in part.targets[which].numpy()] for which in (0, 1))
        return Batch(torch.cat([part.pixels for part in parts]), Targets.pad(boxes, labels), drawn)


def greyed(pixels):
    """Some pictures grey, as cameras of other fields give them."""
    chosen = (torch.rand(len(pixels)) < GREY_SHARE).nonzero()[:, 0].to(pixels.device)
    pixels[chosen] = pixels[chosen].float().mean(3, keepdim=True).round().byte()
    return pixels


class Imitation(nn.Module):
    """Guesses the teacher's features at stride 16: from the backbone's last map, and from the neck's."""

    def __init__(self, model, channels):
        super().__init__()
        deep, neck = model.backbone.feature_info.channels()[-1], model.spec.network.neck_channels
        self.from_backbone = nn.Sequential(nn.Conv2d(deep, 4 * channels, 1), nn.PixelShuffle(2))
        self.from_neck = nn.Sequential(nn.Conv2d(neck, channels, 1), nn.ReLU(), nn.Conv2d(channels, channels, 1))


class PretrainingLoss:
    """The MultiBox loss on each part's own classes, and the imitation. `drawn` is set before each step."""

    def __init__(self, sources, teacher):
        self.drawn, self._teacher, self._seen = [], teacher, {}
        places = torch.arange(max(len(each.classes) for each in sources))
        self._is_own = torch.stack([places < len(each.classes) for each in sources])
        self._columns = torch.stack([places + each.first_column for each in sources]) * self._is_own

    def of(self, model):
        self._model, self._loss = model, MultiBoxLoss(model, RECIPE.matching, RECIPE.loss)
        vars(model.class_predictors)["forward"] = self._own_logits
        for layer in (model.backbone, model.neck):
            layer.register_forward_hook(lambda layer, inputs, maps: self._seen.update({layer: (inputs[0], maps)}))
        return self

    def _own_logits(self, maps):
        """Those of every data set would cost nearly as much as the rest of the network."""
        predictor = self._model.class_predictors.layers[0][0]
        columns, is_own = (each[self.drawn, None].to(maps[0].device) for each in (self._columns, self._is_own))
        firsts = torch.arange(0, predictor.out_channels, self._model.spec.logit_count, device=columns.device)
        rows = firsts[:, None] + columns  # [parts, shapes, classes]
        weights = (predictor.weight.flatten(1)[rows] * is_own[..., None]).flatten(1, 2)
        biases = predictor.bias[rows].where(is_own, NO_SCORE).flatten(1)[:, None]
        cells = torch.cat([each.flatten(2).mT for each in maps], 1)
        logits = torch.baddbmm(biases, cells.view(len(rows), -1, cells.shape[2]), weights.mT)
        return logits.view(len(cells), -1, rows.shape[2])

    def __call__(self, offsets, logits, targets):
        classes, boxes = self._loss(offsets, logits, targets)
        with torch.autocast(logits.device.type, torch.bfloat16):
            return Losses(classes + TEACHER_WEIGHT * self._imitation(), boxes)

    def _imitation(self):
        model, taught = self._model, slice(None, None, TAUGHT_EVERY)
        (pictures, maps), (_, neck) = self._seen[model.backbone], self._seen[model.neck]
        with torch.no_grad():
            # One of its patches for each cell at stride 16.
            shown = functional.interpolate(pictures[taught], scale_factor=14 / 16, mode="bilinear")
            tokens = self._teacher.forward_features(shown.bfloat16())[:, self._teacher.num_prefix_tokens :].float()
            wanted = tokens - tokens.mean(0)  # what a cell's place alone tells is not worth learning
        guesses = model.imitation.from_backbone(maps[-1][taught]), model.imitation.from_neck(neck[1][taught])
        return 1 - sum(functional.cosine_similarity(each.flatten(2).mT, wanted, 2).mean() for each in guesses) / 2


def build_model(sources, classes):
    spec = preset("mobile", classes)
    sizes = [DataSummary.of(each.classes, each.samples).object_sizes(spec.input) for each in sources[:2]]
    voc = DataSummary.of(VOC_CLASSES, sources[0].samples)
    scale = np.median(np.sqrt(voc.seen_sizes(spec.input).prod(1) / voc.picture_sizes_wh.prod(1)))
    spec = replace(
        spec,
        input=replace(spec.input, trained_scale=round(float(scale), 3)),
        default_boxes=replace(spec.default_boxes, shapes=fit_shapes(np.concatenate(sizes), STRIDES)),
    )
    model = SSD(spec, pretrained=True)
    # One class predictor for all maps, so that what is learned at one size of object holds at the others.
    model.class_predictors.layers = nn.ModuleList([model.class_predictors.layers[0]] * len(STRIDES))
    return model


def train(trainer, loss, batches, checkpoint, until):
    """Goes on from the checkpoint, up to that share of the whole run."""
    state, notes = read_tensors(checkpoint) if checkpoint.exists() else (None, {"seconds": "0"})
    if state:
        trainer.restore(state)
    budget, terms = Budget(trainer.recipe, 1, time.monotonic() - float(notes["seconds"])), []
    calm_from = 1 - RECIPE.augmentation.calm_share
    orders = ((number, budget.progress(number) > calm_from) for number in count(trainer.steps))
    progress = budget.progress(trainer.steps)
    with closing(feed(batches, orders, trainer.device)) as stream, fastest_convolutions():
        while progress < until:
            batch = next(stream)
            loss.drawn = batch.names
            batch = batch._replace(pixels=greyed(batch.pixels.to(trainer.device, non_blocking=True)))
            if losses := trainer.step([batch], progress):
                terms.append(losses)
            progress = budget.progress(trainer.steps)
            if trainer.steps % CHECKPOINT_EVERY == 0 or progress >= until:
                unshared = {name: each.clone() for name, each in trainer.state().items()}
                write_tensors(checkpoint, unshared, {"seconds": str(budget.elapsed)})
                print(f"Step {trainer.steps}, {budget.elapsed:.0f} s, losses {np.mean(terms, 0).round(4)}", flush=True)
                terms.clear()


def for_voc(trainer, validation):
    model = SSD(replace(trainer.ema.spec, classes=VOC_CLASSES)).to(trainer.device)
    transfer(trainer.ema, model)
    round_to_bfloat16(model)
    scored = validate(trainer, validation, model)
    print(f"On the validation pictures: {headline(scored.scores)}")
    model.spec = replace(model.spec, selection=replace(model.spec.selection, threshold=choose_threshold(scored)))
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("voc", type=Path, help="with the splits train and val")
    parser.add_argument("coco", type=Path, help="with VOC's names for the classes that they share")
    parser.add_argument("others", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=15.5)
    parser.add_argument("--batch", type=int, default=256, help=f"a multiple of {PART}")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    recipe = replace(RECIPE, minutes=options.minutes, batch=options.batch, workers=options.workers)
    sources, classes, validation = read_sources(options)
    torch.manual_seed(0)
    model, device = build_model(sources, classes), choose_device()
    teacher = timm.create_model(TEACHER, pretrained=True, img_size=280, dynamic_img_size=True)
    model.imitation = Imitation(model, teacher.num_features)
    loss = PretrainingLoss(sources, teacher.to(device, torch.bfloat16).eval())
    for side, until in STAGES:
        sized = SSD(resized(model.spec, (side, side)))
        model.spec, model.coder = sized.spec, sized.coder
        trainer = Trainer(model, loss.of, recipe, device)
        train(trainer, loss, MixedBatches(sources, model.spec.input, recipe), options.out / CHECKPOINT, until)
    save_model(for_voc(trainer, validation), options.out)


if __name__ == "__main__":
    main()
