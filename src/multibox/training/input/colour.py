"""Photometric augmentation on 8-bit pixels, saturating after each step.

Steps are look-up tables in RGB or HSV, and neighbours in one colour space join into a single pass.
"""

from itertools import groupby

import cv2
import numpy as np

from multibox.training.recipe import UNCHANGED, Colour

_HSV_STEPS = ("saturation", "hue")
_LEVELS = np.repeat(np.arange(256, dtype=np.float32)[:, None], 3, 1)
_HUE_LEVELS = 180  # OpenCV counts hue in units of two degrees
# ImageNet's principal colours (columns), each times its eigenvalue, on the 0..255 scale.
_PRINCIPAL_COLOURS = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
) * np.array([55.46, 4.794, 1.148])


def distort(pixels: np.ndarray, colour: Colour, rng: np.random.Generator) -> np.ndarray:
    """A randomly recoloured version of RGB `pixels`, which are left as they are."""
    for in_hsv, steps in groupby(_draw_steps(colour, rng), key=_HSV_STEPS.__contains__):
        table = _LEVELS.copy()
        for step in steps:
            _apply(step, table, pixels, colour, rng)
            table = table.round().clip(0, 255)
        lookup = table.astype(np.uint8)[None]
        if in_hsv:
            pixels = cv2.cvtColor(cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), lookup), cv2.COLOR_HSV2RGB)
        else:
            pixels = cv2.LUT(pixels, lookup)
    return pixels


def _draw_steps(colour: Colour, rng: np.random.Generator) -> list[str]:
    steps = ["brightness", "gain", "contrast", "saturation", "hue"]
    if colour.order == "random":
        rng.shuffle(steps)
    elif rng.random() < 0.5:
        steps.append(steps.pop(2))
    active = [step for step in [*steps, "lighting"] if getattr(colour, step) not in (0, UNCHANGED)]
    return [step for step in active if rng.random() < colour.probability]


def _apply(step: str, table: np.ndarray, pixels: np.ndarray, colour: Colour, rng: np.random.Generator) -> None:
    match step:
        case "brightness":
            table += rng.uniform(-colour.brightness, colour.brightness)
        case "gain":
            table *= rng.uniform(*colour.gain)
        case "contrast":
            pivot = table[round(float(pixels[::4, ::4].mean()))].mean() if colour.contrast_about == "mean" else 0
            table[:] = (table - pivot) * rng.uniform(*colour.contrast) + pivot
        case "saturation":
            table[:, 1] *= rng.uniform(*colour.saturation)
        case "hue":  # as in Caffe, a hue pushed below zero stays there
            table[:, 0] = (table[:, 0] + rng.uniform(-colour.hue, colour.hue) / 2).round().clip(min=0) % _HUE_LEVELS
        case "lighting":
            table += _PRINCIPAL_COLOURS @ rng.normal(0, colour.lighting, 3)
