"""A converted network as a whole detector: bytes in, and TFLite_Detection_PostProcess for decoding and NMS."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from flatbuffers import flexbuffers

from multibox.exchange.tflite import metadata
from multibox.exchange.tflite.conversion import Y_FIRST
from multibox.geometry.default_boxes import default_boxes_cxcywh
from multibox.inference.engines.litert import MOST_THREADS
from multibox.spec import ModelSpec

_FLOAT, _UINT8 = schema.TensorType.FLOAT32, schema.TensorType.UINT8
_OPERATORS = schema.BuiltinOperator
_INT8_VERSION = 2  # of DEQUANTIZE


def assemble(network: bytes, spec: ModelSpec, least_score: float) -> bytes:
    """The outputs are boxes, classes, scores and their count. `least_score` is the operator's own threshold."""
    model = _Model(network)
    graph = model.graph
    (fed,), (offsets, scores) = graph.inputs, graph.outputs
    quantised = graph.tensors[fed].type != _FLOAT

    pictures = model.tensor("pictures", graph.tensors[fed].shape, _UINT8)
    graph.tensors[pictures].quantization = _filled(schema.QuantizationParametersT(), scale=[1.0], zeroPoint=[0])
    entry = model.operator(_OPERATORS.QUANTIZE if quantised else _OPERATORS.DEQUANTIZE, [pictures], [fed])
    graph.operators.insert(0, entry)
    if quantised:  # the post-processing takes no int8
        offsets, scores = model.dequantised(offsets, "offsets"), model.dequantised(scores, "class_scores")

    if len(set(spec.thresholds)) > 1:  # the operator has only one
        scores = model.gated(scores, spec.thresholds)
    # On T threads the operator skips class T. So empty classes come first, and are taken off the labels afterwards.
    empty = MOST_THREADS + 1 if len(spec.classes) > 2 else 0
    scores = model.padded(scores, empty) if empty else scores
    priors = (default_boxes_cxcywh(spec) / (spec.input.size_wh * 2))[:, Y_FIRST]
    inputs = [offsets, scores, model.constant("anchors", priors.astype("<f4"))]
    limit = spec.selection.max_detections
    shapes = {
        "boxes": (1, limit, 4),
        "columns" if empty else "classes": (1, limit),
        "scores": (1, limit),
        "count": (1,),
    }
    outputs = [model.tensor(name, shape) for name, shape in shapes.items()]
    last = model.operator(_OPERATORS.CUSTOM, inputs, outputs.copy(), "TFLite_Detection_PostProcess")
    last.customOptions = list(flexbuffers.Dumps(_options(spec, len(spec.classes) + empty, least_score)))
    graph.operators.append(last)
    if empty:
        outputs[1] = model.lowered(outputs[1], empty, "classes")
    graph.inputs, graph.outputs = [pictures], outputs
    return metadata.with_files(model.to_bytes(metadata.describe(spec)), spec)


def _options(spec: ModelSpec, columns: int, least_score: float) -> dict[str, Any]:
    scales = zip(("x_scale", "y_scale", "w_scale", "h_scale"), spec.coding.variances, strict=True)
    return {name: 1 / variance for name, variance in scales} | {
        "num_classes": columns,
        "use_regular_nms": True,  # class by class
        "nms_score_threshold": max(least_score, 1e-6),  # which the empty classes must not reach
        "nms_iou_threshold": float(spec.selection.nms_iou),
        "max_detections": spec.selection.max_detections,
        "detections_per_class": spec.selection.max_detections,
        "max_classes_per_detection": 1,
    }


class _Model:
    """A flatbuffer, opened for adding to. Tensors, buffers and kinds of operator are referred to by their places."""

    def __init__(self, content: bytes) -> None:
        self._model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
        (self.graph,) = self._model.subgraphs

    def tensor(self, name: str, shape: Sequence[int], kind: int = _FLOAT, content: bytes = b"") -> int:
        values = {"name": name, "shape": list(shape), "type": kind, "buffer": self._buffer(content)}
        return _appended(self.graph.tensors, _filled(schema.TensorT(), **values))

    def constant(self, name: str, values: np.ndarray) -> int:
        kind = _FLOAT if values.dtype.kind == "f" else schema.TensorType.INT32
        return self.tensor(name, values.shape, kind, values.tobytes())

    def operator(self, code: int, inputs: list[int], outputs: list[int], name: str | None = None) -> Any:
        takes_int8 = self.graph.tensors[inputs[0]].type == schema.TensorType.INT8
        kind = _filled(schema.OperatorCodeT(), builtinCode=code, deprecatedBuiltinCode=code, customCode=name)
        kind.version = _INT8_VERSION if takes_int8 else 1
        place = _appended(self._model.operatorCodes, kind)
        return _filled(schema.OperatorT(), opcodeIndex=place, inputs=inputs, outputs=outputs)

    def dequantised(self, source: int, name: str) -> int:
        target = self.tensor(name, self.graph.tensors[source].shape)
        self.graph.operators.append(self.operator(_OPERATORS.DEQUANTIZE, [source], [target]))
        return target

    def gated(self, source: int, thresholds: Sequence[float]) -> int:
        """With zeros in place of the values that do not exceed their column's threshold."""
        shape, limits = self.graph.tensors[source].shape, self.constant("thresholds", np.array(thresholds, "<f4"))
        passes, target = self.tensor("passes", shape, schema.TensorType.BOOL), self.tensor("passing", shape)
        zero = self.constant("zero", np.zeros(1, "<f4"))
        self.graph.operators.append(self.operator(_OPERATORS.GREATER, [source, limits], [passes]))
        self.graph.operators.append(self.operator(_OPERATORS.SELECT_V2, [passes, source, zero], [target]))
        return target

    def padded(self, source: int, count: int) -> int:
        """With zeros at the start of its last axis."""
        pictures, rows, columns = self.graph.tensors[source].shape
        margins = self.constant("margins", np.array([[0, 0], [0, 0], [count, 0]], "<i4"))
        target = self.tensor("padded", (pictures, rows, count + columns))
        self.graph.operators.append(self.operator(_OPERATORS.PAD, [source, margins], [target]))
        return target

    def lowered(self, source: int, amount: int, name: str) -> int:
        """But not below zero."""
        target = self.tensor(name, self.graph.tensors[source].shape)
        operator = self.operator(_OPERATORS.SUB, [source, self.constant("amount", np.array([amount], "<f4"))], [target])
        options = _filled(schema.SubOptionsT(), fusedActivationFunction=schema.ActivationFunctionType.RELU)
        kind = schema.BuiltinOptions.SubOptions
        self.graph.operators.append(_filled(operator, builtinOptionsType=kind, builtinOptions=options))
        return target

    def to_bytes(self, description: bytes) -> bytes:
        entry = _filled(schema.MetadataT(), name="TFLITE_METADATA", buffer=self._buffer(description))
        self._model.metadata = [*(self._model.metadata or ()), entry]
        self._model.signatureDefs = None  # they name the bare network's ends
        return bytes(flatbuffer_utils.convert_object_to_bytearray(self._model))

    def _buffer(self, content: bytes) -> int:
        data = np.frombuffer(content, np.uint8) if content else None
        return _appended(self._model.buffers, _filled(schema.BufferT(), data=data))


def _filled(table: Any, **fields: Any) -> Any:
    vars(table).update(fields)
    return table


def _appended(items: list[Any], item: Any) -> int:
    items.append(item)
    return len(items) - 1
