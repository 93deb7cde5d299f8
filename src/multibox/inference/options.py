"""The keywords of a prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from msgspec.structs import replace

from multibox.data.options import MAX_MEGAPIXELS
from multibox.errors import UsageError, refuse_unknown_classes
from multibox.spec import ModelSpec

# One for all classes, or by their names. There, None stands for the classes that are not named.
Threshold = float | Mapping[Any, float]


def with_threshold(spec: ModelSpec, threshold: Threshold | None) -> ModelSpec:
    if threshold is None:
        return spec
    named = _by_name(threshold)
    rules = replace(spec.selection, threshold=named.pop(None), class_thresholds={}) if None in named else spec.selection
    refuse_unknown_classes(named, spec.classes)
    return replace(spec, selection=replace(rules, class_thresholds=rules.class_thresholds | named))


def _by_name(threshold: Threshold) -> dict[Any, float]:
    named = threshold if isinstance(threshold, Mapping) else {None: threshold}
    for value in named.values():
        if not 0 <= value <= 1:
            raise UsageError(f"The threshold must lie between 0 and 1, and {value} does not.")
    return {name: float(value) for name, value in named.items()}


@dataclass(frozen=True)
class Options:
    """None stands for the value stored with the model."""

    threshold: Threshold | None = None
    max_detections: int | None = None  # for each picture, or for each tile
    classes: Sequence[str] = ()  # report only these
    agnostic_nms: bool = False  # overlapping boxes suppress each other whatever their classes
    tile: bool | None = None
    shrink: float = 1  # show the network the picture at this share of the usual size
    bgr: bool = False  # arrays are in OpenCV's channel order
    max_megapixels: float = MAX_MEGAPIXELS

    def __post_init__(self) -> None:
        if self.max_detections is not None and self.max_detections < 1:
            raise UsageError(f"The limit on detections must be at least 1, and is {self.max_detections}.")
        if not 0 < self.shrink <= 1:
            raise UsageError(f"shrink is a share above 0 and up to 1, and {self.shrink} is not.")
        if isinstance(self.classes, str):
            object.__setattr__(self, "classes", (self.classes,))

    def least_scores(self, spec: ModelSpec) -> np.ndarray:
        """For each class."""
        return np.array(with_threshold(spec, self.threshold).thresholds, np.float32)

    def least_useful_score(self, spec: ModelSpec) -> float:
        """Boxes under the threshold still vote, so that the threshold moves no box."""
        return min(float(self.least_scores(spec).min()), spec.selection.vote_above)


CALL_KEYWORDS = tuple(each.name for each in fields(Options))
STREAM_KEYWORDS = (*CALL_KEYWORDS, "stride", "reconnect", "on_error")
