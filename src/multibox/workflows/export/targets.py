"""What each profile's files are, and the steps that make them. A converter is imported when it is asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from msgspec.structs import replace

from multibox.data.formats.writers import class_list_file
from multibox.data.shapes import draw_picture
from multibox.errors import UsageError
from multibox.exchange import frigate, int8
from multibox.exchange import verification as checks
from multibox.exchange.onnx_export import to_onnx, with_batch
from multibox.exchange.profiles import PROFILES, wrap
from multibox.files import LABELS_FILE
from multibox.geometry.placement import place
from multibox.inference.detector import fit_to_input
from multibox.inference.engines.pytorch import TorchEngine
from multibox.inference.options import with_threshold
from multibox.network.ssd import SSD
from multibox.spec import ModelSpec
from multibox.workflows.export.int8 import Calibration


@dataclass(frozen=True)
class Job:
    network: SSD
    profile: str
    path: Path
    threshold_given: bool
    batch: int | None
    calibration: Calibration | None = None

    @property
    def spec(self) -> ModelSpec:
        return self.network.spec

    @cached_property
    def picture(self) -> np.ndarray:
        """To verify with. That is done in float, where rounding cannot be mistaken for a fault."""
        drawn = draw_picture(512, np.random.default_rng(0))[0]
        return fit_to_input(drawn, place((512, 512), self.spec.input), self.spec.input)[None]

    @cached_property
    def expected(self) -> checks.Outputs:
        return TorchEngine(self.network).run(self.picture)


def _onnx(job: Job) -> list[bytes]:
    graph, profile = to_onnx(job.network), PROFILES.get(job.profile)
    checks.verify_outputs(checks.run_graph(graph, job.picture), job.expected)
    if profile:
        checks.verify_profile(graph, job.spec, job.profile, job.picture)
    if job.calibration:
        inputs = job.calibration.inputs(job.spec.input)
        quantised = int8.quantise(job.network, inputs, for_tensorrt=TARGETS[job.profile].for_tensorrt)
        job.calibration.check(graph.SerializeToString(), quantised.SerializeToString(), ".onnx")
        graph = quantised
    if profile:
        graph = wrap(graph, job.spec, job.profile)
    elif job.batch:
        graph = with_batch(graph, job.batch)
    onnx.checker.check_model(graph)
    return [graph.SerializeToString()]


def _tflite(job: Job) -> list[bytes]:
    if job.spec.coding.kind != "centre_size":
        raise UsageError(f"TFLite decodes only centre_size offsets, and this model has {job.spec.coding.kind} ones.")
    from multibox.exchange.tflite import conversion
    from multibox.exchange.tflite.detector import assemble
    from multibox.inference.engines.litert import LiteRtEngine

    # The description is of the file as its consumers run it, so that `eval` scores what ships.
    selection = replace(job.spec.selection, vote_above=1, clip_before_nms=False)
    spec = replace(job.spec, input=replace(job.spec.input, max_stretch=0), selection=selection)
    network, low = conversion.convert(job.network), checks.least_candidate(job.expected)
    actual = LiteRtEngine(job.path, None, assemble(network, with_threshold(spec, low), low)).run(job.picture)
    checks.verify_picked(actual, job.expected, "tflite")
    # These consumers have a threshold of their own, which could not go below the file's.
    least = min(*spec.thresholds, 1 if job.threshold_given else selection.scoring_threshold)
    whole = assemble(network, spec, least)
    if not job.calibration:
        return [whole]
    inputs = job.calibration.inputs(spec.input)
    network = conversion.convert(int8.prepared(job.network, inputs, int8.STEPS))
    quantised = assemble(conversion.quantise(network, inputs, spec.scores == "sigmoid"), spec, least)
    job.calibration.check(whole, quantised, ".tflite")
    return [quantised]


def _ncnn(job: Job) -> list[bytes]:
    from multibox.exchange.ncnn import to_ncnn

    layers, weights, outputs = to_ncnn(to_onnx(job.network), job.picture)
    checks.verify_outputs(outputs, job.expected)
    return [layers, weights]


def _labels(*first: str) -> Callable[[Job], dict[Path, bytes]]:
    return lambda job: {job.path.with_name(LABELS_FILE): class_list_file((*first, *job.spec.classes))}


def _frigate_config(job: Job) -> dict[Path, bytes]:
    thresholds = PROFILES[job.profile].raised(np.array(job.spec.thresholds), job.spec).tolist()
    return {job.path.with_suffix(".yml"): frigate.config_file(job.spec, job.path.name, thresholds)}


class Target(NamedTuple):
    convert: Callable[[Job], list[bytes]] = _onnx
    suffixes: tuple[str, ...] = (".onnx",)  # of the files that `convert` makes
    beside: Callable[[Job], dict[Path, bytes]] = lambda _: {}
    has_threshold: bool = True  # in its NMS, or in the model's description
    has_int8: bool = True
    for_tensorrt: bool = False
    square: bool = False  # Frigate passes square regions


TARGETS = {
    "default": Target(),
    "nms": Target(),
    "tflite": Target(_tflite, (".tflite",), _labels()),
    "ncnn": Target(_ncnn, (".param", ".bin"), _labels(), has_threshold=False, has_int8=False),
    "frigate": Target(beside=_frigate_config, square=True),
    "jetson": Target(beside=_labels("BACKGROUND"), has_threshold=False, for_tensorrt=True),
    "detection-output": Target(beside=_labels("BACKGROUND"), square=True),
}
