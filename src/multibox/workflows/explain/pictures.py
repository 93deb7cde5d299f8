"""Pictures of each step of SSD, made by the same code that trains and predicts."""

from collections.abc import Sequence

import numpy as np
import torch
from msgspec.structs import replace
from PIL import Image

from multibox.data.dataset import Sample
from multibox.data.pictures import read_picture, resize
from multibox.geometry.boxes import iou
from multibox.geometry.placement import place
from multibox.inference.detector import Detector, fit_to_input
from multibox.inference.drawing import draw_boxes
from multibox.inference.engines.pytorch import TorchEngine
from multibox.network.ssd import SSD
from multibox.report.sheets import contact_sheet
from multibox.training.input.batches import Batches
from multibox.training.losses import MultiBoxLoss, hard_negatives
from multibox.training.matching import labels_of
from multibox.training.recipe import Recipe
from multibox.training.targets import Targets, target_labels

NAMES = ("default-boxes", "matches", "negatives", "augmented", "nms")
_PANEL = 300
_GREEN, _VIOLET, _ORANGE, _CYAN = range(4)
_MOST_OBJECTS, _MOST_BOXES, _FEW = 6, 150, 3


class Scene:
    """One labelled picture as the network sees it."""

    def __init__(self, model: SSD, recipe: Recipe, sample: Sample) -> None:
        assert sample.path
        self.model, self.recipe, self.spec = model.eval(), recipe, model.spec
        placement = place(sample.size_wh, self.spec.input)
        picture = read_picture(sample.path, max_megapixels=np.inf, levels=self.spec.input.levels)
        self.pixels = fit_to_input(picture.pixels, placement, self.spec.input)
        self.targets = Targets.pad([placement.to_input(sample.boxes_xyxy, sample.size_wh)], [target_labels(sample)])
        self.priors = model.coder.priors_xyxy.numpy()
        with torch.no_grad():
            self.offsets, self.logits = model(torch.from_numpy(self.pixels[None]).permute(0, 3, 1, 2))
        self.owners = MultiBoxLoss(model, recipe.matching, recipe.loss).match(self.offsets, self.logits, self.targets)

    def matches(self) -> Image.Image:
        panels = []
        for index in np.flatnonzero(self.targets.labels[0] >= 0)[:_MOST_OBJECTS]:
            box, mine = self.targets.boxes_xyxy[0, index].numpy(), self.priors[self.owners[0].numpy() == index]
            name = self.spec.classes[self.targets.labels[0, index]]
            caption = f"{name}: {len(mine)} positive, best IoU {iou(mine, box).max(initial=0):.2f}"
            panels.append((caption, _panel(self.pixels, (mine, _ORANGE), (box[None], _GREEN))))
        return contact_sheet(panels)

    def negatives(self) -> Image.Image:
        labels = labels_of(self.owners, self.targets, self.model.coder.priors_xyxy)
        softmax = self.spec.scores == "softmax"
        errors = -self.logits.log_softmax(-1)[..., 0] if softmax else self.logits.sigmoid().amax(-1)
        mined = self.priors[hard_negatives(errors, labels, self.recipe.loss.negative_ratio)[0].numpy()]
        positives = self.priors[labels[0].numpy() >= 0]
        caption = (
            f"{len(mined)} {'mined' if softmax else 'hardest'} negatives, of {len(self.priors) - len(positives):,}"
        )
        return contact_sheet(
            [
                (f"{len(positives)} positives", _panel(self.pixels, (positives, _ORANGE))),
                (caption, _panel(self.pixels, (mined, _VIOLET))),
            ]
        )

    def nms(self) -> Image.Image:
        boxes = self.model.coder.decode(self.offsets)[0].numpy()
        scores = self.model.class_scores(self.logits)[0].numpy()
        threshold = max(self.spec.selection.threshold, float(np.sort(scores, None)[-_MOST_BOXES:][0]))
        rows, labels = np.nonzero(scores > threshold)
        found = Detector(TorchEngine(self.model))(self.pixels, threshold, tile=False)
        return contact_sheet(
            [
                (f"before NMS: {len(rows)} boxes above {threshold:.2f}", _panel(self.pixels, (boxes[rows], labels))),
                (
                    f"after NMS: {len(found)}",
                    _panel(self.pixels, (found.xyxy, found.labels), captions=list(found.names)),
                ),
            ]
        )


def default_boxes(model: SSD, pixels: np.ndarray) -> Image.Image:
    """For each map, a dot on every cell and the boxes of the middle one."""
    panels, start = [], 0
    for each in model.spec.maps:
        cells = model.coder.priors_xyxy.numpy()[start : start + each.box_count].reshape(each.rows, each.columns, -1, 4)
        start += each.box_count
        y, x = (np.mgrid[: each.rows, : each.columns].reshape(2, -1) + 0.5) * np.c_[list(each.step_xy[::-1])]
        dots = np.stack([x, y, x, y], 1) + np.array([-1, -1, 1, 1]) / _scale(pixels)
        picture = _panel(pixels // 2, (dots, _CYAN), (cells[each.rows // 2, each.columns // 2], _ORANGE))
        panels.append((f"{each.columns}x{each.rows} cells, {len(each.shapes_wh)} boxes each", picture))
    return contact_sheet(panels)


def augmented(model: SSD, recipe: Recipe, samples: Sequence[Sample]) -> Image.Image:
    """The start of the first batch."""
    batch = Batches(samples, model.spec.input, replace(recipe, batch=8)).batch(0)
    panels = []
    for name, pixels, boxes, labels in zip(batch.names, batch.pixels, *batch.targets, strict=True):
        panels.append((name, _panel(pixels.numpy(), (boxes[labels >= 0].numpy(), labels[labels >= 0].numpy()))))
    return contact_sheet(panels)


def _scale(pixels: np.ndarray) -> float:
    return max(1.0, _PANEL / pixels.shape[1])


def _panel(
    pixels: np.ndarray, *layers: tuple[np.ndarray, int | np.ndarray], captions: Sequence[str] = ()
) -> Image.Image:
    """The picture, enlarged if it is small, under layers of boxes with their colours."""
    scale = _scale(pixels)
    pixels = resize(pixels, (round(pixels.shape[1] * scale), round(pixels.shape[0] * scale)))
    for boxes, colours in layers:
        pixels = draw_boxes(
            pixels, boxes * scale, np.broadcast_to(colours, len(boxes)), captions, 2 if len(boxes) <= _FEW else 1
        )
    return Image.fromarray(pixels)
