"""Boxes and captions on a picture."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

from multibox.inference.captions import caption

_GOLDEN_TURN = 0.381966  # neighbouring classes get hues far apart, however many there are
_PADDING = 2


def class_colour(label: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + label * _GOLDEN_TURN) % 1, 0.55, 1))


def draw_boxes(
    pixels: np.ndarray,
    boxes_xyxy: np.ndarray,
    labels: Sequence[int] | np.ndarray,
    captions: Sequence[str] = (),
    thickness: int | None = None,
) -> np.ndarray:
    """Draw on a copy of RGB `pixels`. The first box ends up on top."""
    canvas = pixels.copy()
    longer_side = max(canvas.shape[:2])
    thickness = thickness or max(1, round(longer_side / 400))
    text_size = max(11, round(longer_side / 55))
    corners = np.round(boxes_xyxy).astype(int).tolist()
    for (x0, y0, x1, y1), label in reversed(list(zip(corners, labels, strict=True))):
        cv2.rectangle(canvas, (x0, y0), (x1 - 1, y1 - 1), class_colour(label), thickness)
    for (x0, y0, _, _), label, text in reversed(list(zip(corners, labels, captions, strict=False))):
        colour = class_colour(label)
        strip = caption(text, text_size, colour)
        height, width = strip.shape[0], strip.shape[1] + 2 * _PADDING
        left, top = max(0, min(x0, canvas.shape[1] - width)), max(0, y0 - height)
        cv2.rectangle(canvas, (left, top), (left + width - 1, top + height - 1), colour, cv2.FILLED)
        place = canvas[top : top + height, left + _PADDING : left + width - _PADDING]
        place[:] = strip[: place.shape[0], : place.shape[1]]
    return canvas
