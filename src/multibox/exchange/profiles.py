"""The forms in which other programs expect an SSD. Each is a few ONNX nodes before and after the default graph."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
from onnx import compose, numpy_helper, parser

from multibox.exchange import frigate
from multibox.exchange.onnx_export import OPSET
from multibox.exchange.onnx_selection import selection_nodes
from multibox.inference.engines import INPUT, OUTPUTS
from multibox.inference.engines.ort import channels_first
from multibox.spec import ModelSpec

PROFILE_KEY = "multibox_profile"

# Boxes in input pixels, scores, and labels counted from 0.
Rows = tuple[np.ndarray, np.ndarray, np.ndarray]


class Profile(NamedTuple):
    before: str  # graphs in ONNX's text form
    after: str
    feed: Callable[[np.ndarray], np.ndarray]  # one RGB picture [1, H, W, 3] as the consumer passes it
    read: Callable[[list[np.ndarray], np.ndarray], Rows]  # its outputs, given the input's (w, h, w, h)
    has_nms: bool
    least_score: float = 0  # that the consumer lets through

    def score_squeeze(self, spec: ModelSpec) -> float:
        """What each score's distance from 1 is multiplied by, so that no threshold is below the least score."""
        lowest = min(spec.thresholds)
        return (1 - self.least_score) / (1 - lowest) if lowest < self.least_score else 1.0

    def raised(self, scores: np.ndarray, spec: ModelSpec) -> np.ndarray:
        return 1 - (1 - scores) * self.score_squeeze(spec)


_FLOAT_INPUT = """before (float[1, 3, {height}, {width}] pictures) => (float[1, 3, {height}, {width}] fed) {{
    fed = Identity(pictures)
}}"""
_AFTER = "after (float[1, {boxes}, 4] all_boxes, float[1, {boxes}, {classes}] all_scores) => "
_SIZE = "size = Constant <value_floats = [{width}.0, {height}.0, {width}.0, {height}.0]> ()\n"

_WITH_NMS = Profile(
    _FLOAT_INPUT,
    _AFTER
    + "(float[1, {limit}, 4] boxes, float[1, {limit}] scores, int64[1, {limit}] labels) {{"
    + _SIZE
    + """{selection}
    boxes = Unsqueeze(best_boxes, axis0)
    scores = Unsqueeze(best_scores, axis0)
    labels = Unsqueeze(best_labels, axis0)
}}""",
    channels_first,
    lambda outputs, _: (outputs[0][0], outputs[1][0], outputs[2][0]),
    has_nms=True,
)

_DETECTION_OUTPUT = Profile(
    """before (uint8[1, {height}, {width}, 3] pictures) => (float[1, 3, {height}, {width}] fed) {{
    floats = Cast <to = 1> (pictures)
    fed = Transpose <perm = [0, 3, 1, 2]> (floats)
}}""",
    _AFTER
    + "(float[1, 1, {limit}, 7] detection_out) {{"
    + _SIZE
    + """{selection}
    whole = Constant <value_float = 1.0> ()
    shape = Constant <value_ints = [1, 1, {limit}, 7]> ()
    label_column = Unsqueeze(best_labels, axis1)
    from_zero = Cast <to = 1> (label_column)
    picture_column = Min(from_zero, zero)
    from_one = Add(from_zero, whole)
    score_column = Unsqueeze(best_scores, axis1)
    fractions = Div(best_boxes, size)
    table = Concat <axis = 1> (picture_column, from_one, score_column, fractions)
    detection_out = Reshape(table, shape)
}}""",
    lambda pixels: pixels,
    lambda outputs, size: (outputs[0][0, 0, :, 3:] * size, outputs[0][0, 0, :, 2], outputs[0][0, 0, :, 1] - 1),
    has_nms=True,
)

# The layout of YOLO-NAS, which Frigate reads on ONNX Runtime and on OpenVINO.
_FRIGATE = Profile(
    """before (uint8[1, 3, {height}, {width}] pictures) => (float[1, 3, {height}, {width}] fed) {{
    fed = Cast <to = 1> (pictures)
}}""",
    _AFTER
    + "(float[{limit}, 7] detections) {{"
    + _SIZE
    + """{selection}
    whole = Constant <value_float = 1.0> ()
    squeeze = Constant <value_float = {squeeze:.9f}> ()
    doubts = Sub(whole, best_scores)
    smaller_doubts = Mul(doubts, squeeze)
    raised_scores = Sub(whole, smaller_doubts)
    score_column = Unsqueeze(raised_scores, axis1)
    whole_labels = Unsqueeze(best_labels, axis1)
    label_column = Cast <to = 1> (whole_labels)
    picture_column = Min(label_column, zero)
    detections = Concat <axis = 1> (picture_column, best_boxes, score_column, label_column)
}}""",
    lambda pixels: pixels.transpose(0, 3, 1, 2),
    lambda outputs, _: (outputs[0][:, 1:5], outputs[0][:, 5], outputs[0][:, 6]),
    has_nms=True,
    least_score=frigate.LEAST_SCORE,
)

_JETSON = Profile(
    """before (float[1, 3, {height}, {width}] input_0) => (float[1, 3, {height}, {width}] fed) {{
    half = Constant <value_float = 127.5> ()
    spread = Mul(input_0, half)
    fed = Add(spread, half)
}}""",
    _AFTER
    + "(float[1, {boxes}, {columns}] scores, float[1, {boxes}, 4] boxes) {{"
    + _SIZE
    + """
    whole = Constant <value_float = 1.0> ()
    best = ReduceMax <axes = [2]> (all_scores)
    background = Sub(whole, best)
    scores = Concat <axis = 2> (background, all_scores)
    boxes = Div(all_boxes, size)
}}""",
    lambda pixels: channels_first(pixels) / 127.5 - 1,
    lambda outputs, size: (outputs[1][0] * size, outputs[0][0, :, 1:].max(1), outputs[0][0, :, 1:].argmax(1)),
    has_nms=False,
)

PROFILES = {"nms": _WITH_NMS, "detection-output": _DETECTION_OUTPUT, "frigate": _FRIGATE, "jetson": _JETSON}


def wrap(graph: onnx.ModelProto, spec: ModelSpec, name: str) -> onnx.ModelProto:
    """The default `graph` in the form of the profile `name`, for one picture at a time."""
    limit = min(spec.selection.max_detections, 1000)
    values = {
        "width": spec.input.width,
        "height": spec.input.height,
        "boxes": sum(each.box_count for each in spec.maps),
        "classes": len(spec.classes),
        "columns": len(spec.classes) + 1,
        "limit": limit,
        "squeeze": PROFILES[name].score_squeeze(spec),
        "selection": selection_nodes(spec, limit),
    }
    before, after = (_parsed(text.format(**values)) for text in PROFILES[name][:2])
    core = compose.add_prefix_graph(graph.graph, "ssd/")
    joined = compose.merge_graphs(before, core, [("fed", f"ssd/{INPUT}")])
    joined = compose.merge_graphs(joined, after, [(f"ssd/{each}", f"all_{each}") for each in OUTPUTS])
    joined.ClearField("value_info")  # their batch size was left open
    model = onnx.helper.make_model(
        joined, opset_imports=[onnx.helper.make_opsetid("", OPSET)], ir_version=graph.ir_version
    )
    onnx.helper.set_model_props(model, {PROFILE_KEY: name, "multibox_spec": spec.to_json()})
    return model


def _parsed(text: str) -> onnx.GraphProto:
    """With its constants as initializers: TensorRT 8 reads no Constant node that holds a plain number or list."""
    graph = parser.parse_graph(text)
    for node in [each for each in graph.node if each.op_type == "Constant"]:
        (value,) = node.attribute
        array = np.array(onnx.helper.get_attribute_value(value), np.float32 if "float" in value.name else np.int64)
        graph.initializer.append(numpy_helper.from_array(array, node.output[0]))
        graph.node.remove(node)
    return graph
