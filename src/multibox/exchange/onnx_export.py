"""A model's graph as one self-describing ONNX file. It is plain enough for OpenCV 4 and TensorRT 8."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import onnx
import onnxscript.optimizer
import torch
from torch import Tensor, nn

from multibox.files import write_together
from multibox.inference.engines import INPUT, OUTPUTS
from multibox.inference.loading import GRAPH_FILE, WEIGHTS_FILE
from multibox.network.ssd import SSD, DetectionGraph
from multibox.network.storage import model_metadata, weights_file

OPSET = 13


def save_model(model: SSD, folder: Path | str) -> None:
    """Write `model.safetensors` and `model.onnx`, which make `folder` a model for every command."""
    graph = to_onnx(model).SerializeToString()
    write_together({Path(folder, WEIGHTS_FILE): weights_file(model), Path(folder, GRAPH_FILE): graph})


def to_onnx(model: SSD) -> onnx.ModelProto:
    """Float RGB [N, 3, H, W] on the 0..255 scale, to corners [N, P, 4] in input pixels and scores [N, P, classes]."""
    graph = DetectionGraph(deepcopy(model)).cpu().to(memory_format=torch.contiguous_format).eval()
    example, file = torch.zeros(1, 3, model.spec.input.height, model.spec.input.width), io.BytesIO()
    if any(1 in (each.rows, each.columns) for each in model.spec.maps):
        _drop_taps_on_padding(graph, example)
    with quietly(logging.getLogger("torch.onnx")):
        # The tracing exporter takes a tenth of the newer one's time, which every training run would pay.
        torch.onnx.export(
            graph,
            (example,),
            file,  # type: ignore[arg-type]
            input_names=[INPUT],
            output_names=list(OUTPUTS),
            dynamic_axes={name: {0: "batch"} for name in (INPUT, *OUTPUTS)},
            opset_version=OPSET,
            dynamo=False,
        )
        proto = onnxscript.optimizer.optimize(onnx.load_from_string(file.getvalue()))
    boxes = sum(each.box_count for each in model.spec.maps)
    for output, width in zip(proto.graph.output, (4, len(model.spec.classes)), strict=True):
        output.CopyFrom(
            onnx.helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, ["batch", boxes, width])
        )
    onnx.helper.set_model_props(proto, model_metadata(model))
    return proto


@torch.no_grad()
def _drop_taps_on_padding(graph: nn.Module, example: Tensor) -> None:
    """On a map one cell wide or high, only a filter's middle meets it. OpenCV 4 gets such depthwise filters wrong."""

    def trim(layer: Any, features: tuple[Tensor, ...]) -> None:
        for axis in (0, 1):
            margin = layer.padding[axis]
            if features[0].shape[2 + axis] == 1 and layer.kernel_size[axis] == 2 * margin + 1:
                layer.weight = nn.Parameter(layer.weight.narrow(2 + axis, margin, 1).clone())
                layer.padding = (layer.padding[0], 0) if axis else (0, layer.padding[1])

    with ExitStack() as hooks:
        for layer in graph.modules():
            if type(layer) is nn.Conv2d and layer.groups > 1:
                hooks.enter_context(layer.register_forward_pre_hook(trim))
        graph(example)


def with_batch(graph: onnx.ModelProto, batch: int) -> onnx.ModelProto:
    """A copy in which every shape is fixed. No node asks for the batch's size, so only the ends change."""
    fixed = deepcopy(graph)
    fixed.graph.ClearField("value_info")
    for end in (*fixed.graph.input, *fixed.graph.output):
        end.type.tensor_type.shape.dim[0].dim_value = batch
    return fixed


@contextmanager
def quietly(logger: logging.Logger) -> Iterator[None]:
    """Without a converter's warnings, which are addressed to us and not to users."""
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
