"""Several captioned pictures side by side."""

from collections.abc import Sequence
from math import ceil

import cv2
import numpy as np
from PIL import Image

from multibox.inference.drawing import font
from multibox.notices import printable

_GAP, _CAPTION, _TEXT = 8, 22, 14


def contact_sheet(panels: Sequence[tuple[str, Image.Image]]) -> Image.Image:
    columns = min(3 if len(panels) % 4 else 4, len(panels))
    width = max(picture.width for _, picture in panels) + _GAP
    height = max(picture.height for _, picture in panels) + _CAPTION + _GAP
    sheet = np.full((ceil(len(panels) / columns) * height + _GAP, columns * width + _GAP, 3), 255, np.uint8)
    for index, (caption, picture) in enumerate(panels):
        left, top = _GAP + index % columns * width, _GAP + index // columns * height
        strip = np.full((_CAPTION, width - _GAP, 3), 255, np.uint8)
        cv2.putText(strip, printable(caption), (0, _TEXT + 1), (0, 0, 0), font(caption), _TEXT)
        sheet[top : top + _CAPTION, left : left + width - _GAP] = strip
        sheet[top + _CAPTION : top + _CAPTION + picture.height, left : left + picture.width] = np.asarray(picture)
    return Image.fromarray(sheet)
