"""Saving the weights that training in bfloat16 really computed with.

Frozen filters are rounded the same way in every step, and the layers after them learn to expect that. With the
rounding made part of the model, engines in float32 and in bfloat16 use the same filters and score alike.
"""

import torch
from torch import nn

from multibox.network.ssd import SSD
from multibox.training.tracing import norm_scale, trace


@torch.no_grad()
def round_to_bfloat16(model: SSD) -> None:
    """Make every filter a bfloat16 number once its batch norm is folded in, as engines fold it."""
    _, norm_of = trace(model.eval(), model.mean.expand(1, 3, model.spec.input.height, model.spec.input.width))
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            scale = norm_scale(norm_of[layer]).view(-1, 1, 1, 1) if layer in norm_of else 1
            rounded = (layer.weight * scale).bfloat16().float() / scale
            layer.weight.copy_(rounded.where(rounded.isfinite(), layer.weight))  # a dead channel has no scale
