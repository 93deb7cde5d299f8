"""One augmented training picture: each source is cropped and resized once, straight into the network's input."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from multibox.data import pictures
from multibox.geometry import boxes
from multibox.geometry.placement import seen_size
from multibox.spec import Input
from multibox.training.input.colour import distort
from multibox.training.input.framing import jittered_window, original_window
from multibox.training.recipe import Augmentation

_INTERPOLATIONS = (cv2.INTER_LINEAR, cv2.INTER_AREA, cv2.INTER_NEAREST_EXACT, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4)
_MIXUP_SHARE = (0.4, 0.6)  # near a half, so that neither picture is too faint for its labels


class Example(NamedTuple):
    """RGB uint8 pixels, with boxes in those pixels and a label for each."""

    pixels: np.ndarray
    boxes_xyxy: np.ndarray
    labels: np.ndarray
    seen_wh: tuple[float, float] | None = None  # the picture's size to the network, if `pixels` are not its own


class Augmenter:
    def __init__(self, settings: Augmentation, target: Input) -> None:
        self.settings, self.target = settings, target
        self.size_wh = settings.crop or target.size_wh
        self._blank = np.full((*self.size_wh[::-1], 3), target.fill, np.uint8)

    def __call__(
        self, example: Example, rng: np.random.Generator, others: Sequence[Example] = (), calm: bool = False
    ) -> Example:
        """Augment to the input's size. Mosaic and mixup draw on `others`; `calm` is for a run's end."""
        first = self._compose(example, rng, others, calm)
        if calm or not others or rng.random() >= self.settings.mixup_probability:
            return first
        second = self._compose(others[int(rng.integers(len(others)))], rng, others, calm)
        share = rng.uniform(*_MIXUP_SHARE)
        return Example(
            cv2.addWeighted(first.pixels, share, second.pixels, 1 - share, 0),
            np.concatenate([first.boxes_xyxy, second.boxes_xyxy]),
            np.concatenate([first.labels, second.labels]),
        )

    def _compose(self, example: Example, rng: np.random.Generator, others: Sequence[Example], calm: bool) -> Example:
        settings = self.settings
        turn, flip_x, flip_y = rng.random(3) < (settings.quarter_turn, settings.flip_x, settings.flip_y)
        if turn:  # a transpose and one mirror make a turn that mirrors nothing
            clockwise = rng.random() < 0.5
            flip_x, flip_y = flip_x != clockwise, flip_y == clockwise
        canvas = cv2.transpose(self._blank) if turn else self._blank.copy()
        height, width = canvas.shape[:2]
        tiles, sources = [(0, 0, width, height)], [example]
        if others and not calm and rng.random() < settings.mosaic_probability:
            x, y = (rng.uniform(0.25, 0.75, 2) * (width, height)).astype(int)
            tiles = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
            sources += [others[index] for index in rng.integers(len(others), size=3)]
        found, labels = [], []
        for source, (x0, y0, x1, y1) in zip(sources, tiles, strict=True):
            window = self._window(source, (x1 - x0, y1 - y0), calm, rng)
            moved, keep = self._paste(source, window, canvas[y0:y1, x0:x1], rng)
            found.append(moved[keep] + (x0, y0, x0, y0))
            labels.append(source.labels[keep])
        return Example(
            pictures.reorient(canvas, turn, flip_x, flip_y),
            boxes.reorient(np.concatenate(found), self.size_wh, turn, flip_x, flip_y).astype(np.float32),
            np.concatenate(labels),
        )

    def _window(self, source: Example, tile_wh: tuple[int, int], calm: bool, rng: np.random.Generator) -> np.ndarray:
        size = source.pixels.shape[1], source.pixels.shape[0]
        if self.settings.framing == "original":
            return original_window(size, source.boxes_xyxy, self.settings, rng)
        usual = np.multiply(tile_wh, size) / (source.seen_wh or seen_size(size, self.target))
        towards = None
        if rng.random() < self.settings.focus and len(classes := np.unique(source.labels[source.labels >= 0])):
            members = np.flatnonzero(source.labels == classes[rng.integers(len(classes))])
            towards = boxes.centres(source.boxes_xyxy[members[rng.integers(len(members))]])
        return jittered_window(size, usual, towards, self.settings, 0.5 if calm else 1.0, rng)

    def _paste(
        self, source: Example, window: np.ndarray, tile: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw the window into `tile`. Returns every box in the tile's pixels, and which of them survive."""
        x0, y0, x1, y1 = window.tolist()
        left, right, to_left, to_right = _span(x0, x1, source.pixels.shape[1], tile.shape[1])
        top, bottom, to_top, to_bottom = _span(y0, y1, source.pixels.shape[0], tile.shape[0])
        width, height = to_right - to_left, to_bottom - to_top
        if min(width, height) <= 0:
            return source.boxes_xyxy, np.zeros(len(source.labels), bool)
        method = _INTERPOLATIONS[rng.integers(5) if self.settings.interpolation == "random" else 0]
        crop = cv2.resize(source.pixels[top:bottom, left:right], (width, height), interpolation=method)
        tile[to_top:to_bottom, to_left:to_right] = distort(crop, self.settings.colour, rng)

        # Boxes follow the rounded rectangles, so they stay exactly on their pixels.
        scale = (width / (right - left), height / (bottom - top)) * 2
        whole = (source.boxes_xyxy - (left, top) * 2) * scale + (to_left, to_top) * 2
        clipped = np.minimum(np.maximum(whole, (to_left, to_top) * 2), (to_right, to_bottom) * 2)
        if self.settings.framing == "original":
            centres = boxes.centres(source.boxes_xyxy)
            keep = ((centres >= window[:2]) & (centres <= window[2:])).all(1)
        else:
            keep = boxes.area(clipped) >= self.settings.min_visible * boxes.area(whole)
        # A negative label marks a region to ignore, and any part of one still is.
        return clipped, (keep | (source.labels < 0)) & (boxes.sizes_wh(clipped).min(1) > 1e-2)


def _span(start: float, end: float, length: int, tile: int) -> tuple[int, int, int, int]:
    """Along one axis: the whole pixels of a picture that a window shows, and where they land in its tile."""
    first, last = round(min(max(start, 0), length)), round(min(max(end, 0), length))
    scale = tile / (end - start)
    return first, last, max(0, round((first - start) * scale)), min(tile, round((last - start) * scale))
