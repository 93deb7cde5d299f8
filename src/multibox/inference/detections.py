"""What a detector found in one picture."""

import io
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from multibox.errors import UsageError, naming_missing_extras
from multibox.inference.drawing import draw_boxes

if TYPE_CHECKING:
    import supervision


@dataclass(frozen=True, eq=False)
class Detections:
    """Boxes in the pixels of the upright source picture, best first. Index it like an array to filter it."""

    xyxy: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...] = field(repr=False)
    width: int
    height: int
    source: str | None
    pixels: Callable[[], np.ndarray] = field(repr=False)  # read again when needed, so that results stay small
    best_score: float = 0.0  # of any box, whether or not it passed the threshold
    capped: bool = False  # the limit on detections cut some off
    frame: int | None = None  # in a video: its number, from 0
    time: float | None = None  # and its seconds from the first frame

    @property
    def names(self) -> np.ndarray:
        """The labels as text. An array of objects, so that each is a plain `str`."""
        return np.array([self.classes[label] for label in self.labels.tolist()], object)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> "Detections":
        if isinstance(index, bool | np.bool_):  # NumPy would give all or nothing
            raise UsageError(f'The index is a single {index}. Compare an array, as in found[found.names == "cat"].')
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, xyxy=self.xyxy[rows], scores=self.scores[rows], labels=self.labels[rows])

    def __str__(self) -> str:
        found = ", ".join(f"{count} {name}" for name, count in self.counts().items())
        found = found or f"nothing passes the threshold; the best score is {self.best_score:.2f}"
        where = "" if self.time is None else f" frame {self.frame} ({self.time:.2f} s)"
        return f"{self.source}{where}: {found}" if self.source else found

    def counts(self) -> dict[str, int]:
        """How many of each class, commonest first."""
        return dict(Counter(self.names).most_common())

    def crops(self) -> list[Image.Image]:
        """Each detected object, cut out at the source's full resolution."""
        picture = Image.fromarray(self.pixels())
        corners = np.concatenate([np.floor(self.xyxy[:, :2]), np.ceil(self.xyxy[:, 2:])], 1).astype(int)
        return [picture.crop(tuple(box)) for box in corners.tolist()]

    def draw(self) -> Image.Image:
        """A copy of the picture with the boxes, names and scores on it."""
        return Image.fromarray(self.drawn_pixels())

    def drawn_pixels(self) -> np.ndarray:
        captions = [f"{name} {score:.2f}" for name, score in zip(self.names, self.scores.tolist(), strict=True)]
        return draw_boxes(self.pixels(), self.xyxy, self.labels, captions)

    def to_supervision(self) -> "supervision.Detections":
        """For supervision's annotators, zones and trackers. `pixels()` is the picture to draw on, in RGB."""
        with naming_missing_extras("to_supervision"):
            import supervision
        names = {"class_name": np.array(self.names, str)}
        return supervision.Detections(
            self.xyxy.copy(), confidence=self.scores.copy(), class_id=self.labels.astype(int), data=names
        )

    def to_dict(self) -> dict[str, Any]:
        """The line that `predict --json` prints."""
        found = zip(self.names, self.scores.tolist(), self.xyxy.astype(float).round(2).tolist(), strict=True)
        return {
            "source": self.source,
            **({} if self.time is None else {"frame": self.frame, "time": round(self.time, 4)}),
            "width": self.width,
            "height": self.height,
            "detections": [{"label": name, "score": round(score, 5), "box": box} for name, score, box in found],
        }

    def _repr_jpeg_(self) -> bytes:
        encoded = io.BytesIO()
        self.draw().save(encoded, "JPEG", quality=90)
        return encoded.getvalue()
