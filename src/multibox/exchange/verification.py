"""Running an exported file against its original before it is handed over."""

from collections.abc import Sequence

import numpy as np
import onnx

from multibox.errors import ModelError
from multibox.exchange.profiles import PROFILES, Rows, wrap
from multibox.geometry.placement import Placement
from multibox.inference.engines import INPUT, OUTPUTS
from multibox.inference.engines.ort import channels_first, open_session
from multibox.inference.options import Options, with_threshold
from multibox.inference.selection import select
from multibox.machine import usable_cores
from multibox.spec import ModelSpec

_PIXELS, _SCORE = 0.5, 2e-3
_CANDIDATES = 30

Outputs = Sequence[np.ndarray]  # an engine's boxes and scores, for one picture


def run_graph(graph: onnx.ModelProto, pixels: np.ndarray) -> Outputs:
    return open_session(graph.SerializeToString(), usable_cores()).run(OUTPUTS, {INPUT: channels_first(pixels)})


def verify_outputs(actual: Outputs, expected: Outputs) -> None:
    same_shapes = [each.shape for each in actual] == [each.shape for each in expected]
    if not (
        same_shapes
        and np.allclose(actual[0], expected[0], 1e-2, _PIXELS)
        and np.allclose(actual[1], expected[1], 0, _SCORE)
    ):
        raise ModelError("The exported graph does not give the model's own outputs, so nothing was written.")


def _telling_threshold(outputs: Outputs) -> float:
    """So low that the test picture has detections."""
    levels = np.unique(outputs[1])[-_CANDIDATES:]
    return float(levels[:2].mean()) if len(levels) > 1 else 0.0


def least_candidate(outputs: Outputs) -> float:
    """Likewise for another runtime, whose rounding must not take them all below it."""
    return _telling_threshold(outputs) * (1 - _SCORE)


def verify_profile(graph: onnx.ModelProto, spec: ModelSpec, name: str, pixels: np.ndarray) -> None:
    """Read the profile as its consumer does."""
    profile, outputs = PROFILES[name], run_graph(graph, pixels)
    spec = with_threshold(spec, _telling_threshold(outputs))
    size, (boxes, scores, labels) = spec.input.size_wh, _best_of_each_box(outputs)
    if profile.has_nms:
        whole = Placement(0, 0, *size)
        boxes, scores, labels, *_ = select(outputs[0][0], outputs[1][0], whole, size, spec, Options())
    session = open_session(wrap(graph, spec, name).SerializeToString(), usable_cores())
    given = session.run(None, {session.get_inputs()[0].name: profile.feed(pixels)})
    expected = boxes, profile.raised(scores, spec), labels
    _verify_among(profile.read(given, np.array(size * 2)), expected, name)


def verify_picked(picked: Outputs, expected: Outputs, name: str) -> None:
    """For another runtime's NMS, which may pick other boxes where scores all but tie. Each must be the model's own."""
    found = _best_of_each_box(picked)
    if abs(found[1].max() - expected[1].max()) > _SCORE:
        raise ModelError(f"The {name} graph misses the model's best detection, so nothing was written.")
    rows, labels = np.nonzero(expected[1][0] > least_candidate(expected) - _SCORE)
    kept = found[0][found[1] > 0], found[1][found[1] > 0], found[2][found[1] > 0]
    _verify_among((expected[0][0, rows], expected[1][0, rows, labels], labels), kept, name)


def _best_of_each_box(outputs: Outputs) -> Rows:
    (boxes,), (scores,) = outputs
    return boxes, scores.max(1), scores.argmax(1)


def _verify_among(actual: Rows, expected: Rows, name: str) -> None:
    # Equal scores may swap places, so each of the best is looked for among all.
    for row in np.argsort(-expected[1])[:5]:
        same_box = np.abs(actual[0] - expected[0][row]).max(1) <= _PIXELS
        if not (same_box & (np.abs(actual[1] - expected[1][row]) <= _SCORE) & (actual[2] == expected[2][row])).any():
            raise ModelError(f"The {name} graph does not give the model's own detections, so nothing was written.")
