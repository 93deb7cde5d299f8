"""Text as pixels, in a font that has its letters."""

from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from multibox.notices import printable


def caption(text: str, size: int, background: tuple[int, ...]) -> np.ndarray:
    """An RGB strip of black text. The last word, which is usually a score, is rendered and remembered on its own."""
    name, space, last = printable(text).replace("\n", " ").rpartition(" ")
    parts = [part for part in (name, space + last) if part] or [" "]  # Pillow cannot lay out empty text
    return np.hstack([_strip(part, size, background) for part in parts])


@lru_cache(maxsize=2048)
def _strip(text: str, size: int, background: tuple[int, ...]) -> np.ndarray:
    font = _font(_font_file(frozenset(code for code in map(ord, text) if code > 0x17F)), size)
    strip = Image.new("RGB", (round(font.getlength(text)), round(size * 1.3)), background)
    ImageDraw.Draw(strip).text((0, size), text, "black", font, anchor="ls")
    return np.asarray(strip)


@lru_cache(maxsize=32)
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@lru_cache(maxsize=256)
def _font_file(codes: frozenset[int]) -> str:
    """matplotlib's own font or, for letters that it lacks, an installed one that has them."""
    package = find_spec("matplotlib")  # importing it would take longer than a prediction
    assert package and package.origin
    usual = str(Path(package.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf")
    if codes:
        from matplotlib import font_manager

        upright = [
            each for each in font_manager.fontManager.ttflist if each.style == "normal" and "Last" not in each.name
        ]
        upright.sort(key=lambda each: (each.weight != 400, "Sans" not in each.name, each.fname))
        for file in (usual, *(each.fname for each in upright)):
            with suppress(OSError, RuntimeError):  # matplotlib's list may name a font that has since gone
                if all(map(font_manager.get_font(file).get_char_index, codes)):
                    return file
    return usual
