"""Choosing the window of a picture that a training sample shows.

A window is four corners in the picture's pixels. It may reach past the picture, where it shows padding, so
zooming out never needs a larger canvas.
"""

import numpy as np

from multibox.geometry.boxes import iou
from multibox.training.recipe import Augmentation


def original_window(
    size_wh: tuple[int, int], boxes_xyxy: np.ndarray, settings: Augmentation, rng: np.random.Generator
) -> np.ndarray:
    """SSD's expand, then one window picked evenly from those that its crop samplers find."""
    size = np.array(size_wh, np.float64)
    origin = np.zeros(2)
    if rng.random() < settings.expand_probability:
        expanded = np.floor(size * rng.uniform(*settings.expand))
        origin, size = -np.floor(rng.random(2) * (expanded - size)), expanded
    windows = [np.concatenate([origin, origin + size])]
    if len(boxes_xyxy) and settings.crop_overlaps:
        tries = _crop_tries((len(settings.crop_overlaps), settings.crop_tries), settings, rng)
        tries = tries * np.tile(size, 2) + np.tile(origin, 2)
        accepted = iou(tries[:, :, None], boxes_xyxy).max(-1) >= np.array(settings.crop_overlaps)[:, None]
        windows += [each[passed.argmax()] for each, passed in zip(tries, accepted, strict=True) if passed.any()]
    return windows[rng.integers(len(windows))]


def _crop_tries(shape: tuple[int, int], settings: Augmentation, rng: np.random.Generator) -> np.ndarray:
    """Windows as shares of the picture, for every sampler and try at once."""
    scale = rng.uniform(*settings.crop_scale, shape)
    root_aspect = np.sqrt(rng.uniform(*settings.crop_aspect, shape).clip(scale**2, scale**-2))
    size = np.stack([scale * root_aspect, scale / root_aspect], -1)
    corner = rng.random((*shape, 2)) * (1 - size)
    return np.concatenate([corner, corner + size], -1)


def jittered_window(
    size_wh: tuple[int, int],
    usual_wh: np.ndarray,
    towards: np.ndarray | None,
    settings: Augmentation,
    strength: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """A window of about `usual_wh` that lies within the picture or holds all of it, give or take the shift.

    With `towards`, it shows that point somewhere.
    """
    zoom, stretch, x, y, shift_x, shift_y = rng.random(6).tolist()
    zoom = (settings.zoom[0] * (settings.zoom[1] / settings.zoom[0]) ** zoom) ** strength
    stretch = settings.stretch ** (strength * (stretch - 0.5))
    size = usual_wh / (zoom * stretch, zoom / stretch)
    room = size_wh - size
    corner = room * (x, y)
    if towards is not None:
        corner = np.where(room > 0, (towards - size * (0.2 + 0.6 * x, 0.2 + 0.6 * y)).clip(0, np.abs(room)), corner)
    corner += size * (2 * shift_x - 1, 2 * shift_y - 1) * (strength * settings.shift)
    return np.concatenate([corner, corner + size])
