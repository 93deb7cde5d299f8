"""Eight-bit weights and activations, in the QDQ form that ONNX Runtime and OpenVINO both run."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from multibox.exchange.onnx_export import quietly
from multibox.inference.engines import INPUT
from multibox.inference.engines.ort import channels_first


class _Pictures(quantization.CalibrationDataReader):
    def __init__(self, inputs: Iterable[np.ndarray]) -> None:
        self._feeds = ({INPUT: channels_first(pixels[None])} for pixels in inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantise(graph: onnx.ModelProto, inputs: Iterable[np.ndarray], for_tensorrt: bool = False) -> onnx.ModelProto:
    """Calibrate on `inputs`, which are pictures as the network gets them. Predictors and decoding stay in float.

    TensorRT takes only signed values around a zero point of 0, and biases in float.
    """
    with tempfile.TemporaryDirectory() as scratch, quietly(logging.getLogger()):
        source, target = Path(scratch, "float.onnx"), Path(scratch, "int8.onnx")
        onnx.save(graph, source)
        quantization.quantize_static(
            source,
            target,
            _Pictures(inputs),
            op_types_to_quantize=["Conv", "Relu", "Clip", "MaxPool", "Add"],
            nodes_to_exclude=_kept_in_float(graph),
            per_channel=True,
            reduce_range=not for_tensorrt,  # x86 CPUs without VNNI saturate the products of full eight-bit weights
            activation_type=quantization.QuantType.QInt8 if for_tensorrt else quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={
                "CalibMovingAverage": True,
                "ActivationSymmetric": for_tensorrt,
                "QuantizeBias": not for_tensorrt,
            },
        )
        quantised = onnx.load(target)
    onnx.helper.set_model_props(quantised, {each.key: each.value for each in graph.metadata_props})
    return quantised


def _kept_in_float(graph: onnx.ModelProto) -> list[str]:
    """Every node that no further convolution depends on: the predictors, and all that follows them."""
    feeds_a_convolution: set[str] = set()
    names = []
    for node in reversed(graph.graph.node):
        upstream = not feeds_a_convolution.isdisjoint(node.output)
        if upstream or node.op_type == "Conv":
            feeds_a_convolution.update(node.input)
        if not upstream:
            names.append(node.name)
    return names
