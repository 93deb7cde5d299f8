"""The network alone, through LiteRT's own converter and quantiser."""

import io
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from multibox.exchange.int8 import in_groups
from multibox.exchange.onnx_export import quietly
from multibox.machine import usable_cores
from multibox.network.ssd import SSD

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
with quietly(logging.getLogger()), quietly(logging.getLogger("torch")):
    import litert_torch
    from ai_edge_litert.tools import flatbuffer_utils
    from ai_edge_quantizer import calibrator, quantizer, recipe, recipe_manager
    from ai_edge_quantizer.utils import qsv_utils

Y_FIRST = [1, 0, 3, 2]  # the order in which TensorFlow keeps a box's four numbers
_USEFUL_LOGITS = (-5.5, 4.6)  # scores of 0.004 to 0.99
_HEADROOM = 1.25


class _Network(nn.Module):
    """Float RGB [1, H, W, 3] on the 0..255 scale, to offsets [1, P, 4] with y first and scores [1, P, classes]."""

    def __init__(self, model: SSD) -> None:
        super().__init__()
        self.model = deepcopy(model).cpu().requires_grad_(False)
        for layers in self.model.box_predictors.layers:
            *_, last = layers.children()
            for parameter in last.parameters():
                parameter.copy_(parameter.unflatten(0, (-1, 4))[:, Y_FIRST].flatten(0, 1))
        self.mean, self.gain = model.mean.flatten().cpu(), 1 / model.std.flatten().cpu()

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        # NPUs can neither divide nor, as a rule, transpose.
        offsets, logits = self.model.from_normalised(((pictures - self.mean) * self.gain).permute(0, 3, 1, 2))
        return offsets, self.model.class_scores(logits)


def convert(model: SSD) -> bytes:
    example = torch.zeros(1, model.spec.input.height, model.spec.input.width, 3)
    with _without_progress():
        return litert_torch.convert(_Network(model).eval(), (example,)).model_content()


def quantise(network: bytes, inputs: Sequence[np.ndarray], sigmoid: bool) -> bytes:
    """Every operator in int8. `inputs` are pictures as the network gets them."""
    with _without_progress():
        rules = recipe_manager.RecipeManager()
        rules.load_quantization_recipe(recipe.static_wi8_ai8())
        meter, found = calibrator.Calibrator(network, usable_cores(), qsv_update_func=qsv_utils.min_max_update), []
        for group in in_groups(inputs):
            meter.calibrate({"serving_default": [{"args_0": each[None]} for each in group.astype(np.float32)]}, rules)
            found.append(meter.get_model_qsvs())
            meter.reset_model_qsvs()
        ranges = {
            name: {end: np.mean([each[name][end] for each in found], 0) for end in ends}
            for name, ends in found[0].items()
        }
        job = quantizer.Quantizer(bytearray(network), rules.get_quantization_recipe())
        _widen_predictions(network, ranges, sigmoid)
        return bytes(job.quantize(ranges, enable_progress_report=False).quantized_model)


def _widen_predictions(network: bytes, ranges: dict[str, Any], sigmoid: bool) -> None:
    """Measured ranges would cut off just the surest detections, and spend most steps on the background."""
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(network))
    (graph,) = model.subgraphs
    makers = {output: each for each in graph.operators for output in each.outputs}

    def since_the_predictors(tensor: int) -> Iterator[str]:
        yield graph.tensors[tensor].name.decode()
        if "CONV" not in flatbuffer_utils.opcode_to_name(model, makers[tensor].opcodeIndex):
            for source in makers.keys() & makers[tensor].inputs:
                yield from since_the_predictors(source)

    for output, are_logits in zip(graph.outputs, (False, sigmoid), strict=True):
        tail = [ranges[name] for name in since_the_predictors(output)]
        reach = _HEADROOM * max(np.abs(end).max() for each in tail for end in each.values())
        for each in tail:
            for key, end in zip(("min", "max"), _USEFUL_LOGITS if are_logits else (-reach, reach), strict=True):
                each[key] = np.full_like(each[key], end)


@contextmanager
def _without_progress() -> Iterator[None]:
    with quietly(logging.getLogger()), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield
