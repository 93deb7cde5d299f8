"""From samples of any depth, with or without transparency, to 8-bit RGB."""

import cv2
import numpy as np

Levels = tuple[float, float]

_BIT_DEPTH_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_FAINT = 224  # nothing lighter stands out from white


def to_rgb(samples: np.ndarray, levels: Levels | None) -> np.ndarray:
    """`samples` are grey or RGB, then any transparency. `levels` apply to all but 8-bit samples."""
    if samples.dtype == np.uint8 and samples.shape[2:] == (3,):
        return np.ascontiguousarray(samples)
    colour, alpha = split_alpha(samples)
    if colour.dtype != np.uint8:
        colour = _by_levels(colour, levels) if levels else _by_bit_depth(colour)
    pixels = cv2.cvtColor(colour, cv2.COLOR_GRAY2RGB) if colour.shape[2] == 1 else np.ascontiguousarray(colour)
    if alpha is None or alpha.min() >= _opaque(alpha):
        return pixels
    cover = cv2.cvtColor(_by_levels(alpha, (0, _opaque(alpha))), cv2.COLOR_GRAY2RGB)
    on_black = cv2.multiply(pixels, cover, scale=1 / 255)
    on_white = cv2.add(on_black, cv2.bitwise_not(cover))
    return on_black if on_white.min() >= _FAINT and cover.any() else on_white


def split_alpha(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    samples = np.atleast_3d(samples)
    return (samples[..., :-1], samples[..., -1]) if samples.shape[2] in (2, 4) else (samples, None)


def drop_unless_mask(samples: np.ndarray) -> np.ndarray:
    """Keep the last band only if it looks like transparency: programs also tag a near-infrared band as alpha."""
    last = samples[..., -1]
    solid = np.count_nonzero(last == _opaque(last))
    return samples if 4 * solid > np.count_nonzero(last) else samples[..., :-1]


def _opaque(alpha: np.ndarray) -> int:
    return 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max


def _by_levels(samples: np.ndarray, levels: Levels) -> np.ndarray:
    low, high = levels
    with np.errstate(over="ignore"):
        scaled = (samples.astype(np.float32) - np.float32(low)) * np.float32(255 / (high - low)) + 0.5
    return np.fmin(np.fmax(scaled, 0), 255).astype(np.uint8)  # unlike clip, fmax makes NaN black


def _by_bit_depth(samples: np.ndarray) -> np.ndarray:
    """Scale by the bit depth in use: cameras often put 10, 12 or 14 bits into a 16-bit file."""
    samples = np.nan_to_num(samples, posinf=0).clip(min=0)
    peak = float(samples.max())
    white = next((level for level in _BIT_DEPTH_WHITES if peak <= level), peak)
    return (samples * np.float32(255 / white) + 0.5).astype(np.uint8)


def value_range(samples: np.ndarray) -> np.ndarray | None:
    """The darkest value, the 5th and 95th percentiles and the brightest, without the sensor's faulty pixels."""
    colour = split_alpha(samples)[0]
    step = 1 + max(colour.shape[:2]) // 1024
    values = colour[::step, ::step].astype(np.float32)
    valid = np.isfinite(values)
    # Borders, dead pixels and glare sit at the ends of the scale. Where much of a picture does, that is its content.
    at_an_end = (values == 0) | (values == 65535)
    if at_an_end.mean() < 0.25:
        valid &= ~at_an_end
    if not valid.any():
        return None
    values[~valid] = np.median(values[valid])
    return np.percentile(cv2.medianBlur(values, 5), [0, 5, 95, 100])
