"""How a model is trained, as plain values. The defaults of each group are the original SSD's."""

from math import ceil
from typing import Literal

from msgspec.structs import replace

from multibox.spec import Count, Fraction, Natural, NonNegative, Positive, Record, Side

Range = tuple[Positive, Positive]
UNCHANGED = (1.0, 1.0)
LEAST_SHARD = 2  # pictures of a batch for each process, which batch norms need


class Colour(Record, frozen=True):
    """Photometric steps, each taken with `probability`. A step at its neutral value is left out."""

    probability: Fraction = 0.5
    brightness: NonNegative = 32  # adds up to this much, either way
    gain: Range = UNCHANGED  # multiplies
    contrast: Range = (0.5, 1.5)
    contrast_about: Literal["zero", "mean"] = "zero"
    saturation: Range = (0.5, 1.5)
    hue: NonNegative = 36  # degrees either way
    lighting: NonNegative = 0  # spread of AlexNet's noise along ImageNet's principal colours
    order: Literal["original", "random"] = "original"


class Augmentation(Record, frozen=True):
    framing: Literal["original", "jitter"] = "original"
    # The original framing: expand, then one of the crop samplers.
    expand_probability: Fraction = 0.5
    expand: Range = (1.0, 4.0)
    crop_overlaps: tuple[Fraction, ...] = (0.1, 0.3, 0.5, 0.7, 0.9, 0.0)  # one sampler each, beside the whole picture
    crop_scale: Range = (0.3, 1.0)
    crop_aspect: Range = (0.5, 2.0)
    crop_tries: Count = 50
    # The jitter framing: near to how the picture is placed for predicting.
    zoom: Range = (0.5, 1.5)
    stretch: Positive = 1.45
    shift: Fraction = 0.1
    mosaic_probability: Fraction = 0.0
    focus: Fraction = 0.0  # the chance that a window is put over an object, of a class picked evenly
    crop: tuple[Side, Side] | None = None  # train on windows of this size, in place of the whole input
    min_visible: Fraction = 0.3
    calm_share: Fraction = 0.0  # "close mosaic": the run ends without mosaic or mixup, at half the zoom and stretch

    mixup_probability: Fraction = 0.0  # two samples shine through each other, and the objects of both count
    flip_x: Fraction = 0.5
    flip_y: Fraction = 0.0
    quarter_turn: Fraction = 0.0
    interpolation: Literal["random", "linear"] = "random"
    colour: Colour = Colour()

    def describe(self) -> str:
        """Each step in use, by its key, with its chance."""
        steps = ["expand_probability"] if self.framing == "original" else ["mosaic_probability", "focus"]
        steps += ["mixup_probability", "flip_x", "flip_y", "quarter_turn"]
        chances = {name: getattr(self, name) for name in steps}
        chances["colour.probability"] = self.colour.probability
        framing = f"{self.framing} framing" + (" on {}x{} crops".format(*self.crop) if self.crop else "")
        if self.framing == "jitter":
            framing += ", zoom {:g} to {:g}".format(*self.zoom)
        return ", ".join([framing, *(f"{name} {chance:g}" for name, chance in chances.items())])


class Matching(Record, frozen=True):
    kind: Literal["overlap", "aligned"] = "overlap"  # the original's, or task-aligned assignment
    threshold: Fraction = 0.5  # overlap: the IoU that makes a default box positive
    candidates: Count = 27  # aligned: default boxes considered for each object
    positives: Count = 9  # aligned: how many of them are kept


class Loss(Record, frozen=True):
    classes: Literal["softmax", "focal", "quality_focal"] = "softmax"
    negative_ratio: Positive = 3
    min_negatives: Natural = 0  # softmax: mined in a picture even if it has no objects
    focal_alpha: Fraction = 0.25
    focal_gamma: NonNegative = 2
    boxes: Literal["smooth_l1", "giou"] = "smooth_l1"
    box_weight: NonNegative = 1
    box_focus: NonNegative = 0  # a box counts by its IoU to this power, which polishes those that will be kept


class Solver(Record, frozen=True):
    kind: Literal["sgd", "adamw", "muon"] = "sgd"
    rate: Positive = 1e-3
    backbone_rate: NonNegative = 1  # as a multiple of `rate`
    neck_rate: NonNegative = 1  # likewise, for the extra layers, the neck and the towers
    class_rate: NonNegative = 1  # likewise, for the class predictors
    box_rate: NonNegative = 1  # likewise, for the box predictors
    bias_rate: NonNegative = 2  # likewise; biases never decay
    backbone_every: Count = 1  # muon: the backbone moves once in so many steps, and so many times as far
    whitening: NonNegative = 0  # muon: evens out a layer's input directions, down to this share of their mean strength
    momentum: Fraction = 0.9
    weight_decay: NonNegative = 5e-4
    schedule: Literal["steps", "cosine", "linear"] = "steps"
    drops: tuple[Fraction, ...] = (2 / 3, 5 / 6)  # shares of the run after which the rate falls tenfold
    warm_up: Fraction = 0
    clip_norm: NonNegative = 0  # 0 does not clip
    average: Fraction = 0.05  # the saved weights are an EMA over about this share of the steps taken


class Recipe(Record, frozen=True):
    # The budget: at most one of these three.
    minutes: Positive | None = None
    epochs: Count | None = None
    iterations: Count | None = None

    batch: Count = 32  # over all processes
    accumulate: Count = 1  # batches whose gradients make one step
    min_steps: Natural = 1000  # a budget too short for this many steps shrinks the batch...
    min_batch: Count = 2  # ...but not below this
    seed: Natural = 0
    pretrained: bool | Literal["imagenet"] = True  # true: mobile-voc's layers where they fit, else ImageNet's
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    compile: bool | Literal["auto"] = "auto"  # auto: on a GPU, where the run is long enough to repay it
    frozen_stride: Natural = 0  # pretrained layers up to this stride do not learn
    second_frozen_stride: Natural = 0  # likewise, of a second backbone
    frozen_norms: bool = False  # pretrained batch norms keep their statistics
    frozen_depthwise: bool = False  # pretrained depthwise filters do not learn
    guard: NonNegative = 0  # with --from: how much the earlier outputs count, against the labels
    workers: Natural | None = None  # that make batches; by default, the cores that training leaves free
    cache_megabytes: Natural = 2048
    augmentation: Augmentation = Augmentation()
    matching: Matching = Matching()
    loss: Loss = Loss()
    solver: Solver = Solver()

    @property
    def pictures_per_step(self) -> int:
        return self.batch * self.accumulate

    def epochs_per_step(self, pictures: int) -> float:
        return self.pictures_per_step / pictures

    def steps(self, pictures: int) -> int:
        """The length of a budget that is not in minutes."""
        return self.iterations or ceil((self.epochs or 0) * pictures / self.pictures_per_step)


_MOBILE = Recipe(
    batch=16,
    min_steps=1500,
    min_batch=8,
    frozen_stride=8,
    second_frozen_stride=32,
    frozen_norms=True,
    frozen_depthwise=True,
    augmentation=Augmentation(
        framing="jitter",
        mosaic_probability=1.0,
        focus=0.6,
        calm_share=0.15,
        interpolation="linear",
        colour=Colour(brightness=20, contrast=(0.7, 1.3), saturation=(0.7, 1.4), hue=10),
    ),
    matching=Matching("aligned", candidates=45, positives=21),
    loss=Loss("quality_focal", min_negatives=10, boxes="giou", box_weight=2, box_focus=2),
    solver=Solver(
        "muon",
        rate=6e-3,
        backbone_rate=0.12,
        neck_rate=0.3,
        class_rate=2,
        box_rate=0.25,
        bias_rate=1,
        backbone_every=4,
        whitening=0.02,
        weight_decay=0.1,
        schedule="linear",
        warm_up=0.03,
        average=0.1,
    ),
)
_SSDLITE = Recipe(
    batch=16, min_batch=8, solver=Solver("adamw", 2e-3, 0.25, 1, weight_decay=0.01, schedule="cosine", warm_up=0.05)
)

RECIPES = {
    "mobile": _MOBILE,
    "medium": _MOBILE,
    "large": replace(_MOBILE, batch=8, accumulate=2, second_frozen_stride=16),  # in halves, to save memory
    "ssd300": Recipe(),
    "ssd512": Recipe(),
    "ssdlite320": _SSDLITE,
}
