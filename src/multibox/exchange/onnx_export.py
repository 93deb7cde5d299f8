"""A model's graph as one self-describing ONNX file."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import onnx
import torch

from multibox.files import write_atomically
from multibox.inference.engines import INPUT, OUTPUTS
from multibox.inference.loading import GRAPH_FILE, WEIGHTS_FILE
from multibox.network.ssd import SSD, DetectionGraph
from multibox.network.storage import save_weights
from multibox.spec import METADATA_KEY

OPSET = 18


def save_model(model: SSD, folder: Path | str) -> None:
    """Write `model.safetensors` and `model.onnx`, which make `folder` a model for every command."""
    save_weights(model, Path(folder, WEIGHTS_FILE))
    # Should the export fail, an older graph must not go on standing for the new weights.
    Path(folder, GRAPH_FILE).unlink(missing_ok=True)
    write_atomically(Path(folder, GRAPH_FILE), to_onnx(model).SerializeToString())


def to_onnx(model: SSD) -> onnx.ModelProto:
    """Float RGB [N, 3, H, W] on the 0..255 scale, to corners [N, P, 4] in input pixels and scores [N, P, classes]."""
    graph = DetectionGraph(deepcopy(model)).cpu().to(memory_format=torch.contiguous_format).eval()
    example = torch.zeros(2, 3, model.spec.input.height, model.spec.input.width)
    with quietly(logging.getLogger("torch.onnx")):
        program = torch.onnx.export(
            graph,
            (example,),
            input_names=[INPUT],
            output_names=OUTPUTS,
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    proto = program.model_proto
    # The exporter's notes hold stack traces, and so the user's file paths.
    for part in (proto.graph, *proto.graph.node, *proto.graph.input, *proto.graph.output, *proto.graph.value_info):
        part.ClearField("metadata_props")
    onnx.helper.set_model_props(proto, {METADATA_KEY: model.spec.to_json()})
    return proto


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
