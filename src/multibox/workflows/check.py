"""What is in a data set, and what is wrong with it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import ceil
from typing import Any, Unpack

import numpy as np
from msgspec.structs import replace

from multibox.data.audit import class_counts
from multibox.data.copies import Comparison
from multibox.data.dataset import Dataset, Problem, Sample
from multibox.data.grouping import groups
from multibox.data.loading import load_dataset
from multibox.data.opening import Data, data_title
from multibox.data.options import DataOptions
from multibox.data.splits import separate_splits, training_split_name
from multibox.data.summary import DataSummary
from multibox.files import StrPath, page_to_write
from multibox.geometry.boxes import cxcywh_to_xyxy, from_centres, iou
from multibox.geometry.default_boxes import default_boxes_cxcywh, lay_out_maps
from multibox.geometry.fitting import fit_shapes
from multibox.notices import log
from multibox.runs.presets import DEFAULT, preset
from multibox.runs.rules import Situation, input_size
from multibox.spec import ModelSpec

_OBJECTS_MATCHED = 1500
_TINY = 8
_GIGABYTES_COMPARED = 8  # twice what `train` waits for


@dataclass(frozen=True)
class SplitSummary:
    images: int
    boxes: int
    empty: int  # pictures without objects; the report's notes say how many of them have no label file
    classes: dict[str, int]


@dataclass(frozen=True)
class ObjectSizes:
    """The objects as the default model would see them."""

    input_size: tuple[int, int]
    sides: tuple[float, ...]  # the 10th, 50th and 90th percentile of the square root of the area
    tiny: float  # share whose side is under 8 pixels
    fitted: float  # share that a default box overlaps by at least half

    def __str__(self) -> str:
        (width, height), (low, middle, high) = self.input_size, self.sides
        return (
            f"At the default model's input of {width}x{height}, the median object is {middle:.0f} px across, most are "
            f"{low:.0f} to {high:.0f} px, and {self.tiny:.0%} are under {_TINY} px. "
            f"A default box fits {self.fitted:.0%} of them (IoU of 0.5 or more)."
        )


@dataclass(frozen=True)
class NearCopies:
    """In the pictures from which `train` would cut its validation."""

    pictures: int
    groups: int

    def __str__(self) -> str:
        return (
            f"Near-copies and frames of one clip: {self.pictures:,} pictures. Groups of them: {self.groups:,}. "
            "`train` keeps each group on one side when it cuts a validation split."
        )


@dataclass(frozen=True)
class CheckReport:
    format: str
    classes: tuple[str, ...]
    splits: dict[str, SplitSummary]
    problems: list[Problem]
    objects: ObjectSizes | None
    near_copies: NearCopies | None
    notes: list[str]

    @property
    def usable(self) -> bool:
        """Whether there are boxes, and pictures for them."""
        return self.objects is not None and all(problem.kind != "no_pictures" for problem in self.problems)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"problems": [problem._asdict() for problem in self.problems]}


def check(
    data: Data, *, out: StrPath | None = None, overwrite: bool = False, **data_options: Unpack[DataOptions]
) -> CheckReport:
    """Read a data set as `train` and `eval` would. `out` is an HTML file to write, or a folder for `check.html`."""
    page = page_to_write(out, "check.html", overwrite)
    dataset = load_dataset(data, data_options)
    splits = {name: _summary(samples, dataset.classes) for name, samples in dataset.splits.items()}
    objects, sizes, shapes = None, np.empty((0, 2)), np.empty((0, 2))
    if any(sample.has_objects for sample in dataset.samples):
        summary = DataSummary.of(dataset.classes, dataset.samples)
        spec = _default_model(summary)
        sizes, shapes = summary.object_sizes(spec.input), np.concatenate([each.shapes_wh for each in spec.maps])
        sides = np.sqrt(sizes.prod(1))
        percentiles = tuple(np.percentile(sides, [10, 50, 90]).round(1).tolist())
        objects = ObjectSizes(
            spec.input.size_wh, percentiles, float(np.mean(sides < _TINY)), _fitted_share(sizes, spec)
        )
    found, near_copies = _compare_pictures(dataset)
    problems = dataset.problems + found
    report = CheckReport(dataset.format, dataset.classes, splits, problems, objects, near_copies, dataset.notes)
    if page:
        from multibox.report.check_page import write_check_page

        write_check_page(page, f"Data check: {data_title(data)}", report, dataset, sizes, shapes)
        log.info("Wrote %s", page)
    return report


def _compare_pictures(dataset: Dataset) -> tuple[list[Problem], NearCopies | None]:
    comparison = Comparison(dataset.samples, _GIGABYTES_COMPARED)
    to_cut = dataset.splits.get(training_split_name(dataset.splits) or "", []) if "val" not in dataset.splits else []
    sizes = [len(group) for group in groups(to_cut, comparison.links(to_cut)) if len(group) > 1]
    problems = comparison.unreadable() + comparison.crossings(separate_splits(dataset))
    return problems, NearCopies(sum(sizes), len(sizes)) if sizes else None


def _summary(samples: Sequence[Sample], classes: Sequence[str]) -> SplitSummary:
    counts = class_counts(samples, len(classes)).tolist()
    empty = sum(not len(sample.labels) for sample in samples)
    return SplitSummary(len(samples), sum(counts), empty, dict(zip(classes, counts, strict=True)))


def _default_model(data: DataSummary) -> ModelSpec:
    """The default preset, fitted to the data. Its maps are reckoned from its strides, as checking needs no PyTorch."""
    spec, recipe, *_ = preset(DEFAULT)
    target = replace(spec.input, **input_size(Situation(spec, recipe, data))["model.input"])
    strides = list(spec.network.strides)
    for layer in spec.network.extras:
        strides.append(strides[-1] * layer.stride)
    rule = replace(spec.default_boxes, shapes=fit_shapes(data.object_sizes(target), strides))
    maps = lay_out_maps(rule, target.size_wh, [(1, ceil(target.height / s), ceil(target.width / s)) for s in strides])
    return replace(spec, input=target, default_boxes=rule, maps=maps)


def _fitted_share(sizes: np.ndarray, spec: ModelSpec) -> float:
    """Each object is set down at a random place in the input, as augmentation and tiling would."""
    centres = spec.input.size_wh * np.random.default_rng(0).uniform(0.25, 0.75, sizes.shape)
    objects = from_centres(centres, sizes).astype(np.float32)
    priors = np.asfortranarray(cxcywh_to_xyxy(default_boxes_cxcywh(spec)))
    return float(np.mean([iou(priors, box).max() >= 0.5 for box in objects[:: ceil(len(objects) / _OBJECTS_MATCHED)]]))
