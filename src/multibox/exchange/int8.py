"""Eight-bit weights and activations, in the QDQ form that ONNX Runtime and OpenVINO both run."""

import logging
import tempfile
from collections.abc import Sequence
from copy import deepcopy
from math import ceil
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime import quantization

from multibox.exchange.equalising import equalise
from multibox.exchange.gptq import round_filters
from multibox.exchange.onnx_export import quietly, to_onnx
from multibox.inference.engines import INPUT
from multibox.inference.engines.ort import channels_first
from multibox.network.ssd import SSD
from multibox.network.storage import model_metadata

STEPS, REDUCED_STEPS = 127, 64  # from 0 to a filter's largest weight
_PICTURES_TO_PREPARE, _GROUP = 32, 8


def prepared(model: SSD, inputs: Sequence[np.ndarray], steps: int) -> SSD:
    """A copy in float that loses less to any int8 quantiser. `inputs` are pictures as the network gets them."""
    model, some = deepcopy(model).eval().requires_grad_(), inputs[:: ceil(len(inputs) / _PICTURES_TO_PREPARE)]
    pictures = [torch.from_numpy(each)[None].permute(0, 3, 1, 2) for each in some]
    equalise(model, pictures)
    round_filters(model, pictures, steps)
    return model


def in_groups(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A tensor's range is the mean of these batches' ranges.

    That of single pictures would clip the brightest and the darkest, and that of all would follow one outlier.
    """
    count = ceil(len(inputs) / _GROUP)
    return [np.stack(inputs[first::count]) for first in range(count)]


class _Pictures(quantization.CalibrationDataReader):
    def __init__(self, inputs: Sequence[np.ndarray]) -> None:
        self._feeds = ({INPUT: channels_first(group)} for group in in_groups(inputs))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantise(model: SSD, inputs: Sequence[np.ndarray], for_tensorrt: bool = False) -> onnx.ModelProto:
    """The default graph, calibrated on `inputs`. Predictors and decoding stay in float.

    TensorRT takes only signed values around a zero point of 0, and biases in float.
    """
    graph = to_onnx(prepared(model, inputs, STEPS if for_tensorrt else REDUCED_STEPS))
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
    onnx.helper.set_model_props(quantised, model_metadata(model))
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
