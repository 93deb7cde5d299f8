"""What a model is made of, and pictures of what it does with some data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from PIL import Image
from torch import nn

from multibox.data.dataset import Dataset, Sample, label_map
from multibox.data.opening import Data, open_dataset
from multibox.data.options import DataOptions
from multibox.data.summary import DataSummary, representative
from multibox.errors import DataError, UsageError
from multibox.files import StrPath, refuse_existing
from multibox.inference.loading import model_files
from multibox.machine import usable_cores
from multibox.network.presets import PRESETS
from multibox.network.ssd import SSD
from multibox.notices import log
from multibox.runs.folder import load_network
from multibox.runs.plan import plan_model
from multibox.runs.probe import probe
from multibox.runs.rules import Hardware
from multibox.runs.settings import gather, resolve, size_settings
from multibox.training.recipe import Recipe
from multibox.workflows.explain import pictures
from multibox.workflows.models import load, locate


@dataclass(frozen=True)
class MapSummary:
    size: tuple[int, int]  # columns, rows
    channels: int
    boxes_per_cell: int
    default_boxes: int
    predictor_channels: int  # of the box and class predictors together
    parameters: int  # of this map's tower and predictors
    step: tuple[float, float]
    shapes: tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Explanation:
    preset: str
    backbone: str
    input_size: tuple[int, int]
    classes: tuple[str, ...]
    default_boxes: int
    parameters: int
    maps: list[MapSummary]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def explain(
    model: StrPath | None = None,
    *,
    data: Data | None = None,
    out: StrPath | None = None,
    backbone: str | None = None,
    size: int | tuple[int, int] | str | None = None,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    **data_options: Unpack[DataOptions],
) -> Explanation:
    """Describe a saved model or a preset. The folder `out` gets its default boxes, and with `data` every step."""
    names = pictures.NAMES if data else pictures.NAMES[:1] if out else ()
    targets = [Path(out or "multibox-explain", f"{name}.png") for name in names]
    refuse_existing(targets, overwrite)
    is_preset = model is None or model in PRESETS
    values = {"preset": model if is_preset else None, "model.network.backbone": backbone, **size_settings(size)}
    given = gather(Path(config) if config else None, {**values, **(settings or {})})
    saved = None
    if model is not None and not is_preset:
        if given:
            raise UsageError("A saved model's design is fixed. Settings apply to a preset only.")
        # An .onnx file alone says what the layers are, which is enough without data.
        saved = load_network(locate(model)) if data or model_files(locate(model))[0] else SSD(load(model).spec)
    chosen, samples = resolve(given, saved.spec if saved else None), []
    if data:
        dataset = open_dataset(data, data_options)
        classes = saved.spec.classes if saved else dataset.classes
        samples = _labelled_samples(dataset, classes)
        summary = DataSummary.of(classes, samples)
        evidence = probe(samples, summary.levels, chosen.recipe, usable_cores())
        chosen = plan_model(chosen, summary, Hardware(), saved.spec if saved else None, evidence).settings
        if not saved:
            log.info("A preset is untrained, so its negatives and detections are those of random weights.")
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = saved or SSD(chosen.spec)
    for path, picture in zip(targets, _pictures(network, chosen.recipe, samples), strict=False):
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path)
        log.info("Wrote %s", path)
    return _summarise(network)


def _labelled_samples(dataset: Dataset, classes: Sequence[str]) -> list[Sample]:
    labels = label_map(dataset.classes, classes)
    samples = [sample.relabelled(labels) for sample in dataset.splits.get("train", dataset.samples)]
    if not any(sample.has_objects for sample in samples):
        raise DataError("The data has no box of a class that the model knows. --rename OLD=NEW matches their names.")
    return list(representative(samples))


def _pictures(network: SSD, recipe: Recipe, samples: Sequence[Sample]) -> Iterator[Image.Image]:
    """In the order of their names."""
    if not samples:
        yield pictures.default_boxes(network, np.zeros((*network.spec.input.size_wh[::-1], 3), np.uint8))
        return
    scene = pictures.Scene(network, recipe, min(samples, key=lambda sample: abs(len(sample.labels) - 3)))
    yield from (pictures.default_boxes(network, scene.pixels), scene.matches(), scene.negatives())
    yield from (pictures.augmented(network, recipe, samples), scene.nms())


def _summarise(network: SSD) -> Explanation:
    spec, maps = network.spec, []
    for index, each in enumerate(spec.maps):
        layers = network.towers[index], network.box_predictors.layers[index], network.class_predictors.layers[index]
        shapes = len(each.shapes_wh)
        maps.append(
            MapSummary(
                size=(each.columns, each.rows),
                channels=each.channels,
                boxes_per_cell=shapes,
                default_boxes=each.box_count,
                predictor_channels=shapes * (4 + spec.logit_count),
                parameters=sum(map(_parameters, layers)),
                step=each.step_xy,
                shapes=each.shapes_wh,
            )
        )
    total = sum(each.default_boxes for each in maps)
    return Explanation(
        spec.preset, spec.network.backbone, spec.input.size_wh, spec.classes, total, _parameters(network), maps
    )


def _parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
