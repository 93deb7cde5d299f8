"""Where a picture lies in the network's input."""

from typing import NamedTuple

import numpy as np

from multibox.spec import Input


class Placement(NamedTuple):
    """The rectangle of the input that the whole picture is resized into."""

    left: int
    top: int
    width: int
    height: int

    def shrunk(self, share: float) -> "Placement":
        """About its middle."""
        width, height = max(1, round(share * self.width)), max(1, round(share * self.height))
        return Placement(self.left + (self.width - width) // 2, self.top + (self.height - height) // 2, width, height)

    def scale(self, source_wh: tuple[int, int]) -> float:
        return (self.width * self.height / (source_wh[0] * source_wh[1])) ** 0.5

    def to_input(self, boxes_xyxy: np.ndarray, source_wh: tuple[int, int]) -> np.ndarray:
        """The picture's own pixels to the input's."""
        return boxes_xyxy * ((self.width / source_wh[0], self.height / source_wh[1]) * 2) + (self.left, self.top) * 2

    def to_source(self, boxes_xyxy: np.ndarray, source_wh: tuple[int, int]) -> np.ndarray:
        """Input pixels back to the picture's own."""
        origin = np.array((self.left, self.top) * 2, np.float32)
        scale = np.array((source_wh[0] / self.width, source_wh[1] / self.height) * 2, np.float32)
        return (boxes_xyxy - origin) * scale


def seen_size(source_wh: tuple[int, int], target: Input) -> tuple[float, float]:
    """How large the whole picture is to the network: within the input, or for a tiled model maybe far beyond."""
    if target.tiled:
        return source_wh[0] * target.trained_scale, source_wh[1] * target.trained_scale
    return place(source_wh, target)[2:]


def place(source_wh: tuple[int, int], target: Input) -> Placement:
    """Stretch towards the input's shape as far as `target.max_stretch` allows, and centre the result."""
    width, height = target.size_wh
    if target.max_stretch:
        limit = max(target.max_stretch, 1)
        aspect = source_wh[0] / source_wh[1]
        width = max(1, min(width, round(target.height * aspect * limit)))
        height = max(1, min(height, round(target.width / aspect * limit)))
    return Placement((target.width - width) // 2, (target.height - height) // 2, width, height)
