"""Several captioned pictures side by side."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from PIL import Image

from multibox.inference.captions import caption

_GAP, _CAPTION, _TEXT = 8, 22, 13


def contact_sheet(panels: Sequence[tuple[str, Image.Image]]) -> Image.Image:
    columns = min(3 if len(panels) % 4 else 4, len(panels))
    width = max(picture.width for _, picture in panels) + _GAP
    height = max(picture.height for _, picture in panels) + _CAPTION + _GAP
    sheet = np.full((ceil(len(panels) / columns) * height + _GAP, columns * width + _GAP, 3), 255, np.uint8)
    for index, (text, picture) in enumerate(panels):
        left, top = _GAP + index % columns * width, _GAP + index // columns * height
        strip = caption(text, _TEXT, (255, 255, 255))[:, : width - _GAP]
        sheet[top : top + strip.shape[0], left : left + strip.shape[1]] = strip
        sheet[top + _CAPTION : top + _CAPTION + picture.height, left : left + picture.width] = np.asarray(picture)
    return Image.fromarray(sheet)
