"""Runtimes that execute a model's graph."""

from pathlib import Path
from typing import Protocol

import numpy as np

from multibox.spec import ModelSpec

INPUT, OUTPUTS = "pictures", ("boxes", "scores")


def is_light(graph: Path) -> bool:
    """Whether a model is of the kind that takes milliseconds on a CPU, going by the size of its file."""
    return graph.stat().st_size < 30e6


class Engine(Protocol):
    """Safe to call from several threads."""

    name: str
    spec: ModelSpec
    batch: int  # how many pictures at once suit a stream
    streams: int  # how many batches run at once, where many follow

    def run(self, pixels: np.ndarray, streaming: bool = False, floor: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """RGB uint8 [N, H, W, 3] to float32 corners [N, P, 4] in input pixels and scores [N, P, classes].

        An engine may leave out boxes with no score above `floor`, though never a picture's best.
        """
        ...
