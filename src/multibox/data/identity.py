"""Knowing a picture's file again, under any name."""

import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from multibox.data.dataset import Sample
from multibox.spec import Experience

_PIECE = 2**13
_STORED = "<u4"


def checksums(samples: Iterable[Sample]) -> np.ndarray:
    return np.fromiter(map(_checksum, samples), _STORED)


def _checksum(sample: Sample) -> int:
    """Of its size, its start and its middle: uncompressed pictures may well begin alike."""
    assert sample.path
    with sample.path.open("rb") as file:
        start, size = file.read(_PIECE), file.seek(0, 2)
        file.seek(size // 2)
        return zlib.crc32(start + file.read(_PIECE) + str(size).encode())


def listed(experience: Experience) -> np.ndarray:
    return np.frombuffer(experience.pictures, _STORED)


def is_unseen(samples: Sequence[Sample], *experiences: Experience) -> np.ndarray:
    """For each sample, whether none of these models is known to have trained on it."""
    return ~np.isin(checksums(samples), np.concatenate([listed(each) for each in experiences]))
