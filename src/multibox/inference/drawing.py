"""Boxes and captions on a picture."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import cv2
import numpy as np

from multibox.notices import printable

_GOLDEN_TURN = 0.381966  # neighbouring classes get hues far apart, however many there are


def class_colour(label: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + label * _GOLDEN_TURN) % 1, 0.55, 1))


def font(text: str) -> cv2.FontFace:
    """OpenCV's own font has Latin and Cyrillic. For other scripts, an installed one that has them, if there is one."""
    return _font_with(frozenset(code for code in map(ord, text) if code > 0x17F and not 0x400 <= code < 0x460))


@lru_cache(maxsize=256)
def _font_with(codes: frozenset[int]) -> cv2.FontFace:
    if codes:
        from matplotlib import font_manager

        upright = [
            each for each in font_manager.fontManager.ttflist if each.style == "normal" and "Last" not in each.name
        ]
        for each in sorted(upright, key=lambda each: (each.weight != 400, "Sans" not in each.name, each.fname)):
            with suppress(OSError, RuntimeError):  # matplotlib's list may name a font that has since gone
                if all(map(font_manager.get_font(each.fname).get_char_index, codes)):
                    return cv2.FontFace(each.fname)
    return cv2.FontFace("sans")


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
        caption = printable(caption)
        width = cv2.getTextSize((0, 0), caption, (0, 0), font(caption), text_size)[2] + 4
        height = round(text_size * 1.3)
        left, top = max(0, min(x0, canvas.shape[1] - width)), max(0, y0 - height)
        cv2.rectangle(canvas, (left, top), (left + width, top + height), class_colour(label), cv2.FILLED)
        cv2.putText(canvas, caption, (left + 2, top + text_size), (0, 0, 0), font(caption), text_size)
    return canvas
