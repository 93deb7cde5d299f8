"""The page that `check --out` writes."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from multibox.data.audit import class_counts
from multibox.data.dataset import Dataset
from multibox.data.levels import measure_levels
from multibox.errors import PictureError
from multibox.report.pages import BLUE, LABEL_COLOUR, ORANGE, embed_crop, embed_figure, write_page

_CROPS_A_CLASS, _CROPS_IN_ALL, _CROP_SIDE = 8, 600, 124


def write_check_page(
    path: Path, title: str, report: object, dataset: Dataset, sizes_wh: np.ndarray, shapes_wh: np.ndarray
) -> None:
    """`sizes_wh` are the objects and `shapes_wh` the default boxes, both in the network's pixels."""
    counts = class_counts(dataset.samples, len(dataset.classes))
    plots = embed_figure(_plots(dataset, sizes_wh, shapes_wh)) if len(sizes_wh) else ""
    shares = (counts / counts.max(initial=1)).tolist()
    write_page(path, "check.html", title=title, report=report, shares=shares, plots=plots, crops=_crops(dataset))


def _plots(dataset: Dataset, sizes_wh: np.ndarray, shapes_wh: np.ndarray) -> Figure:
    figure = Figure(figsize=(10.8, 3.3), layout="constrained")
    sides, shapes, crowding = figure.subplots(1, 3)
    side = np.sqrt(sizes_wh.prod(1))
    sides.hist(side, np.geomspace(side.min() / 1.5, side.max() * 1.5, 30).tolist(), color=BLUE)
    sides.set(xscale="log", xlabel="side at the network's input (px)", ylabel="objects")
    shapes.scatter(
        *sizes_wh[:: 1 + len(sizes_wh) // 5000].T, s=5, alpha=0.35, color=BLUE, linewidths=0, label="objects"
    )
    shapes.scatter(*shapes_wh.T, marker="x", color=ORANGE, label="default boxes")
    shapes.set(xscale="log", yscale="log", xlabel="width (px)", ylabel="height (px)")
    shapes.legend(frameon=False)
    for axis in (sides.xaxis, shapes.xaxis, shapes.yaxis):
        axis.set(major_locator=LogLocator(2), major_formatter="{x:g}", minor_formatter=NullFormatter())
    objects = [len(sample.labels) for sample in dataset.samples]
    crowding.hist(objects, min(40, max(objects) + 1), range=(-0.5, max(objects) + 0.5), color=BLUE)
    crowding.set(xlabel="objects in a picture", ylabel="pictures")
    crowding.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _crops(dataset: Dataset) -> dict[str, list[tuple[str, str]]]:
    most = max(1, min(_CROPS_A_CLASS, _CROPS_IN_ALL // max(1, len(dataset.classes))))
    crops: dict[int, list[tuple[str, str]]] = defaultdict(list)
    samples = [sample for sample in dataset.samples if sample.path]
    levels = measure_levels([sample.path for sample in samples if sample.path])
    for index in np.random.default_rng(0).permutation(len(samples)).tolist():
        sample = samples[index]
        for label, row in {label: row for row, label in enumerate(sample.labels.tolist())}.items():
            if len(crops[label]) < most:
                with suppress(PictureError):
                    crop = embed_crop(sample, {LABEL_COLOUR: sample.boxes_xyxy[row]}, _CROP_SIDE, levels)
                    crops[label].append((sample.name, crop))
    return {dataset.classes[label]: crops[label] for label in sorted(crops)}
