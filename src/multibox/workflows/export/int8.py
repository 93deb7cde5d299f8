"""The pictures that int8 is calibrated on, and measuring what it cost."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multibox.data.dataset import Dataset, Sample
from multibox.data.opening import Data, open_dataset
from multibox.data.options import DataOptions
from multibox.data.pairing import pictures_below
from multibox.data.pictures import read_picture, resize
from multibox.data.splits import scoring_split
from multibox.errors import DataError, ModelError, NoLabelsError, PictureError
from multibox.evaluation.scores import score_results
from multibox.files import path_list
from multibox.geometry.boxes import area
from multibox.geometry.placement import Placement, place, seen_size
from multibox.inference.detector import Detector, fit_to_input
from multibox.notices import log
from multibox.runs.scoring import detect_all
from multibox.spec import Input
from multibox.workflows.models import load

_CALIBRATION_PICTURES, _SCORED_PICTURES = 64, 300
_COLLAPSE = 0.75  # less than this share of the float model's AP


class Calibration:
    """The user's pictures. Without labels, the float model's own detections stand in for them."""

    def __init__(self, data: Data, options: DataOptions) -> None:
        self._dataset: Dataset | None = None
        try:
            self._dataset = dataset = open_dataset(data, options)
            self._paths = [sample.path for sample in dataset.splits.get("train", dataset.samples) if sample.path]
        except NoLabelsError:
            self._paths = [path for folder in path_list(data) for path in pictures_below(Path(folder))]
            if not self._paths:
                raise

    def inputs(self, target: Input) -> list[np.ndarray]:
        inputs = list(_inputs(_spread(self._paths, _CALIBRATION_PICTURES), target))
        if not inputs:
            raise DataError("None of the pictures to calibrate on could be read.")
        return inputs

    def check(self, in_float: bytes, in_int8: bytes, suffix: str) -> None:
        """Report what int8 costs and saves, and refuse a collapse."""
        with tempfile.TemporaryDirectory() as scratch:
            files = {Path(scratch, f"float{suffix}"): in_float, Path(scratch, f"int8{suffix}"): in_int8}
            for file, content in files.items():
                file.write_bytes(content)
            detectors = [load(file) for file in files]
            samples, classes, against = self._truth(detectors[0])
            before, after = (score_results(*detect_all(each, samples, classes), classes).ap or 0 for each in detectors)
            pixels = next(_inputs(self._paths, detectors[0].spec.input))
            slow, fast = (_milliseconds(each, pixels) for each in detectors)
        log.info("AP %s: %.3f in float, %.3f in int8.", against, before, after)
        log.info("The network takes %.1f ms in float and %.1f ms in int8, on %s.", slow, fast, detectors[0].engine.name)
        if after < _COLLAPSE * before and before - after > 0.02:
            raise ModelError(
                f"int8 takes AP from {before:.3f} to {after:.3f}, so nothing was written. "
                "Calibrate on pictures like those the model will see, or export in float."
            )

    def _truth(self, in_float: Detector) -> tuple[list[Sample], Sequence[str], str]:
        dataset = self._dataset
        if dataset and not set(dataset.classes).isdisjoint(in_float.classes):
            split, samples = scoring_split(dataset, "val" if "val" in dataset.splits else None)
            return _spread(samples, _SCORED_PICTURES), dataset.classes, f"on {split}"
        samples = _self_labelled(in_float, _spread(self._paths, _SCORED_PICTURES))
        return samples, in_float.classes, "against the float model's detections"


def _spread(items: Sequence[Any], most: int) -> list[Any]:
    return [items[index] for index in np.linspace(0, len(items) - 1, min(most, len(items))).astype(int)]


def _inputs(paths: Sequence[Path], target: Input) -> Iterator[np.ndarray]:
    """Each picture as predicting would pass it to the network; for a tiled model, its first tile."""
    for path in paths:
        try:
            pixels, size = read_picture(
                path, at_least_wh=None if target.tiled else target.size_wh, levels=target.levels
            )
        except PictureError as error:
            log.warning("%s", error)
            continue
        placement = place(size, target)
        if target.tiled:
            width, height = (max(1, round(side)) for side in seen_size(size, target))
            pixels = resize(pixels, (width, height))[: target.height, : target.width]
            placement = Placement(0, 0, pixels.shape[1], pixels.shape[0])
        yield fit_to_input(pixels, placement, target)


def _self_labelled(detector: Detector, paths: Sequence[Path]) -> list[Sample]:
    samples = []
    for found in detector.stream(paths, on_error=lambda _: None):
        path, boxes, marks = Path(str(found.source)), found.xyxy.astype(float), np.zeros(len(found), int)
        samples.append(Sample(path.name, path, found.width, found.height, boxes, found.labels, marks, area(boxes)))
    return samples


def _milliseconds(detector: Detector, pixels: np.ndarray) -> float:
    times = []
    for _ in range(9):
        start = time.perf_counter()
        detector.engine.run(pixels[None])
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))
