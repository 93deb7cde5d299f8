"""The network alone, through LiteRT's own converter and quantiser."""

import io
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from multibox.exchange.onnx_export import quietly
from multibox.machine import usable_cores
from multibox.network.ssd import SSD

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
with quietly(logging.getLogger()), quietly(logging.getLogger("torch")):
    import litert_torch
    from ai_edge_quantizer import quantizer, recipe

Y_FIRST = [1, 0, 3, 2]  # the order in which TensorFlow keeps a box's four numbers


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


def quantise(network: bytes, inputs: Iterable[np.ndarray]) -> bytes:
    """Every operator in int8. `inputs` are pictures as the network gets them."""
    feeds = [{"args_0": pixels[None].astype(np.float32)} for pixels in inputs]
    with _without_progress():
        job = quantizer.Quantizer(bytearray(network), recipe.static_wi8_ai8())
        ranges = job.calibrate({"serving_default": feeds}, num_threads=usable_cores())
        return bytes(job.quantize(ranges, enable_progress_report=False).quantized_model)


@contextmanager
def _without_progress() -> Iterator[None]:
    with quietly(logging.getLogger()), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield
