"""The keywords of a prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from multibox.data.options import MAX_MEGAPIXELS
from multibox.errors import UsageError
from multibox.spec import ModelSpec


@dataclass(frozen=True)
class Options:
    """None stands for the value stored with the model."""

    threshold: float | None = None
    max_detections: int | None = None  # for each picture, or for each tile
    classes: Sequence[str] = ()  # report only these
    agnostic_nms: bool = False  # overlapping boxes suppress each other whatever their classes
    tile: bool | None = None
    bgr: bool = False  # arrays are in OpenCV's channel order
    max_megapixels: float = MAX_MEGAPIXELS

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise UsageError(f"The threshold must lie between 0 and 1, and {self.threshold} does not.")
        if self.max_detections is not None and self.max_detections < 1:
            raise UsageError(f"The limit on detections must be at least 1, and is {self.max_detections}.")
        if isinstance(self.classes, str):
            object.__setattr__(self, "classes", (self.classes,))

    def least_score(self, spec: ModelSpec) -> float:
        return spec.selection.threshold if self.threshold is None else self.threshold

    def least_useful_score(self, spec: ModelSpec) -> float:
        """Boxes under the threshold still vote, so that the threshold moves no box."""
        return min(self.least_score(spec), spec.selection.vote_above)


CALL_KEYWORDS = tuple(each.name for each in fields(Options))
STREAM_KEYWORDS = (*CALL_KEYWORDS, "stride", "reconnect", "on_error")
