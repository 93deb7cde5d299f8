"""One scale for a data set's 16-bit and float pictures, so that a value looks the same in every frame."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from multibox.data.pictures import read_deep_samples
from multibox.data.tones import Levels, value_range
from multibox.errors import PictureError
from multibox.notices import log

_OPENED, _MEASURED = 256, 48
_MARGIN = 0.05  # of the range, at each end


def measure_levels(paths: Sequence[Path]) -> Levels | None:
    """The values that should become 0 and 255. None for 8-bit pictures, of which only some headers are read."""
    ranges, is_float = [], []
    for samples in islice(_deep_samples(paths), _MEASURED):
        if (found := value_range(samples)) is not None:
            ranges.append(found)
            is_float.append(samples.dtype.kind == "f")
    if not ranges:
        return None
    darkest, dark, bright, brightest = np.transpose(ranges)
    fractions = np.array(is_float) & (brightest <= 1)
    if fractions.any() and (brightest[np.logical_not(is_float)] > 1).any():
        log.warning("Float pictures of 0..1 are mixed with integer ones, so each is scaled by its own bit depth.")
        return None
    # The extremes of most pictures, and the bulk of nearly all: the sun in a few frames must not flatten the rest.
    low = min(np.quantile(darkest, 0.1, method="higher"), np.quantile(dark, 0.03, method="higher"))
    high = max(np.quantile(brightest, 0.9, method="lower"), np.quantile(bright, 0.97, method="lower"))
    if high <= low:
        return None
    margin = _MARGIN * (high - low)
    return float(max(low - margin, 0) if low >= 0 else low - margin), float(high + margin)


def _deep_samples(paths: Sequence[Path]) -> Iterator[np.ndarray]:
    for index in np.random.default_rng(0).choice(len(paths), min(_OPENED, len(paths)), replace=False):
        with suppress(PictureError):  # whoever uses the picture reports it
            if (samples := read_deep_samples(paths[index])) is not None:
                yield samples
