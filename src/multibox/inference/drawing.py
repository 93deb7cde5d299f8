"""Boxes and captions on a picture."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

_GOLDEN_TURN = 0.381966  # neighbouring classes get hues far apart, however many there are


def class_colour(label: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + label * _GOLDEN_TURN) % 1, 0.65, 1))


@lru_cache(maxsize=1)
def font() -> cv2.FontFace:
    return cv2.FontFace("sans")  # OpenCV's own, which falls back to its CJK font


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
    for (x0, y0, _, _), label, caption in reversed(list(zip(corners, labels, captions, strict=False))):
        width = cv2.getTextSize((0, 0), caption, (0, 0), font(), text_size)[2] + 4
        height = round(text_size * 1.3)
        left, top = max(0, min(x0, canvas.shape[1] - width)), max(0, y0 - height)
        cv2.rectangle(canvas, (left, top), (left + width, top + height), class_colour(label), cv2.FILLED)
        cv2.putText(canvas, caption, (left + 2, top + text_size), (0, 0, 0), font(), text_size)
    return canvas
