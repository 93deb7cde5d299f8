"""Running an exported file against its original before it is handed over."""

import numpy as np
import onnx

from multibox.errors import ModelError
from multibox.exchange.profiles import PROFILES, Rows, wrap
from multibox.geometry.placement import Placement
from multibox.inference.engines import INPUT, OUTPUTS
from multibox.inference.engines.ort import channels_first, open_session
from multibox.inference.options import Options
from multibox.inference.selection import select
from multibox.machine import usable_cores
from multibox.spec import ModelSpec

_PIXELS, _SCORE = 0.5, 2e-3
_CANDIDATES = 30


def run_graph(graph: onnx.ModelProto, pixels: np.ndarray) -> list[np.ndarray]:
    return open_session(graph.SerializeToString(), usable_cores()).run(OUTPUTS, {INPUT: channels_first(pixels)})


def verify_graph(graph: onnx.ModelProto, pixels: np.ndarray, expected: tuple[np.ndarray, np.ndarray]) -> None:
    boxes, scores = run_graph(graph, pixels)
    if not (np.allclose(boxes, expected[0], 1e-2, _PIXELS) and np.allclose(scores, expected[1], 0, _SCORE)):
        raise ModelError("The exported graph does not give the model's own outputs, so nothing was written.")


def verify_profile(graph: onnx.ModelProto, spec: ModelSpec, name: str, pixels: np.ndarray) -> None:
    """Read the profile as its consumer does. The threshold is lowered until the test picture has detections."""
    profile, size = PROFILES[name], spec.input.size_wh
    (boxes,), (scores,) = run_graph(graph, pixels)
    levels = np.unique(scores)[-_CANDIDATES:]
    threshold = float(levels[:2].mean()) if len(levels) > 1 else 0.0
    expected: Rows = boxes, scores.max(1), scores.argmax(1)
    if profile.has_nms:
        expected = select(boxes, scores, Placement(0, 0, *size), size, spec, Options(threshold))[:3]
    session = open_session(wrap(graph, spec, name, threshold).SerializeToString(), usable_cores())
    actual = profile.read(session.run(None, {session.get_inputs()[0].name: profile.feed(pixels)}), np.array(size * 2))
    # Equal scores may swap places, so each of the best is looked for among all.
    for row in np.argsort(-expected[1])[:5]:
        same_box = np.abs(actual[0] - expected[0][row]).max(1) <= _PIXELS
        if not (same_box & (np.abs(actual[1] - expected[1][row]) <= _SCORE) & (actual[2] == expected[2][row])).any():
            raise ModelError(f"The {name} graph does not give the model's own detections, so nothing was written.")
