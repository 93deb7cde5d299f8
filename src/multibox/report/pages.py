"""Self-contained HTML: every picture is embedded, and every user's word is escaped."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from multibox.data.dataset import Sample
from multibox.data.pictures import read_picture, resize
from multibox.data.tones import Levels
from multibox.files import write_atomically
from multibox.geometry.boxes import centres, clip, from_centres, sizes_wh

BLUE, ORANGE = "#3b74c9", "#e2711d"
LABEL_COLOUR, DETECTION_COLOUR = "#4be04b", "#ff4fd8"
Colour = str
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("multibox.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_page(path: Path, template: str, **values: Any) -> None:
    write_atomically(path, _TEMPLATES.get_template(template).render(**values).encode(errors="replace"))


def embed_figure(figure: Figure) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png", dpi=100)
    return _address("png", encoded)


def embed_crop(sample: Sample, boxes_xyxy: Mapping[Colour, np.ndarray], side: int, levels: Levels | None = None) -> str:
    """A square thumbnail of some boxes and their surroundings."""
    assert sample.path
    corners = np.array(list(boxes_xyxy.values()), float)
    hull = np.concatenate([corners[:, :2].min(0), corners[:, 2:].max(0)])
    window = clip(from_centres(centres(hull), np.full(2, 1.4 * sizes_wh(hull).max() + 8)), sample.size_wh)
    scale = side / sizes_wh(window).max()
    enough = round(sample.width * scale) + 1, round(sample.height * scale) + 1
    pixels = read_picture(sample.path, at_least_wh=enough, max_megapixels=np.inf, levels=levels).pixels
    x0, y0, x1, y1 = (window * pixels.shape[1] / sample.width).astype(int)
    width, height = np.maximum(1, sizes_wh(window) * scale).round().astype(int).tolist()
    crop = resize(pixels[y0 : y1 + 1, x0 : x1 + 1], (width, height))
    thumbnail = Image.new("RGB", (side, side), "#eceff4")
    drawn = Image.fromarray(crop)
    for place, (colour, box) in enumerate(zip(boxes_xyxy, (corners - np.tile(window[:2], 2)) * scale, strict=True)):
        # A box is wider than those that follow it, so that it still shows where they coincide.
        ImageDraw.Draw(drawn).rectangle(box.tolist(), outline=colour, width=2 * (len(corners) - place))
    thumbnail.paste(drawn, ((side - width) // 2, (side - height) // 2))
    encoded = io.BytesIO()
    thumbnail.save(encoded, "JPEG", quality=80, subsampling=0)
    return _address("jpeg", encoded)


def _address(kind: str, encoded: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"
