"""One augmented training picture: each source is cropped and resized once, straight into the network's input."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from multibox.data import pictures
from multibox.geometry import boxes
from multibox.geometry.placement import place
from multibox.spec import Input
from multibox.training.colour import distort
from multibox.training.framing import jittered_window, original_window
from multibox.training.recipe import Augmentation

_INTERPOLATIONS = (cv2.INTER_LINEAR, cv2.INTER_AREA, cv2.INTER_NEAREST_EXACT, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4)


class Example(NamedTuple):
    """RGB uint8 pixels, with boxes in those pixels and a label for each."""

    pixels: np.ndarray
    boxes_xyxy: np.ndarray
    labels: np.ndarray


class Augmenter:
    def __init__(self, settings: Augmentation, target: Input) -> None:
        self.settings, self.target = settings, target
        self._blank = np.full((target.height, target.width, 3), target.fill, np.uint8)

    def __call__(
        self, example: Example, rng: np.random.Generator, other: Callable[[], Example] | None = None, calm: bool = False
    ) -> Example:
        """Augment to the input's size. `other` draws further pictures for a mosaic; `calm` is for a run's end."""
        settings = self.settings
        turn, flip_x, flip_y = rng.random(3) < (settings.quarter_turn, settings.flip_x, settings.flip_y)
        if turn:  # a transpose and one mirror make a turn that mirrors nothing
            clockwise = rng.random() < 0.5
            flip_x, flip_y = flip_x != clockwise, flip_y == clockwise
        canvas = cv2.transpose(self._blank) if turn else self._blank.copy()
        height, width = canvas.shape[:2]
        tiles, sources = [(0, 0, width, height)], [example]
        if other and not calm and rng.random() < settings.mosaic_probability:
            x, y = (rng.uniform(0.25, 0.75, 2) * (width, height)).astype(int)
            tiles = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
            sources += [other(), other(), other()]
        found, labels = [], []
        for source, (x0, y0, x1, y1) in zip(sources, tiles, strict=True):
            window = self._window(source, (x1 - x0, y1 - y0), calm, rng)
            moved, keep = self._paste(source, window, canvas[y0:y1, x0:x1], rng)
            found.append(moved[keep] + (x0, y0, x0, y0))
            labels.append(source.labels[keep])
        return Example(
            pictures.reorient(canvas, turn, flip_x, flip_y),
            boxes.reorient(np.concatenate(found), self.target.size_wh, turn, flip_x, flip_y).astype(np.float32),
            np.concatenate(labels),
        )

    def _window(self, source: Example, tile_wh: tuple[int, int], calm: bool, rng: np.random.Generator) -> np.ndarray:
        size = source.pixels.shape[1], source.pixels.shape[0]
        if self.settings.framing == "original":
            return original_window(size, source.boxes_xyxy, self.settings, rng)
        placed = place(size, self.target)
        usual = np.multiply(tile_wh, size) / (placed.width, placed.height)
        return jittered_window(size, usual, self.settings, 0.5 if calm else 1.0, rng)

    def _paste(
        self, source: Example, window: np.ndarray, tile: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw the window into `tile`. Returns every box in the tile's pixels, and which of them survive."""
        seen = boxes.clip(window, source.pixels.shape[1::-1]).round().astype(int)
        scale = np.tile(np.divide(tile.shape[1::-1], boxes.sizes_wh(window)), 2)
        drawn = boxes.clip((seen - np.tile(window[:2], 2)) * scale, tile.shape[1::-1]).round().astype(int)
        if not (boxes.area(seen) and boxes.area(drawn)):
            return source.boxes_xyxy, np.zeros(len(source.labels), bool)
        crop = source.pixels[seen[1] : seen[3], seen[0] : seen[2]]
        method = _INTERPOLATIONS[rng.integers(5) if self.settings.interpolation == "random" else 0]
        crop = cv2.resize(crop, boxes.sizes_wh(drawn).tolist(), interpolation=method)
        tile[drawn[1] : drawn[3], drawn[0] : drawn[2]] = distort(crop, self.settings.colour, rng)

        # Boxes follow the rounded rectangles, so they stay exactly on their pixels.
        scale = np.tile(boxes.sizes_wh(drawn) / boxes.sizes_wh(seen), 2)
        whole = (source.boxes_xyxy - np.tile(seen[:2], 2)) * scale + np.tile(drawn[:2], 2)
        clipped = whole.clip(np.tile(drawn[:2], 2), np.tile(drawn[2:], 2))
        if self.settings.framing == "original":
            centres = boxes.centres(source.boxes_xyxy)
            keep = ((centres >= window[:2]) & (centres <= window[2:])).all(1)
        else:
            keep = boxes.area(clipped) >= self.settings.min_visible * boxes.area(whole)
        # A negative label marks a region to ignore, and any part of one still is.
        return clipped, (keep | (source.labels < 0)) & (boxes.sizes_wh(clipped).min(1) > 1e-2)
