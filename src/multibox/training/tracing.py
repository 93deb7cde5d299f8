"""Learning how a network's layers connect by watching one pass through it."""

from itertools import pairwise
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn


def is_norm(layer: nn.Module) -> TypeGuard[nn.BatchNorm2d]:
    return isinstance(layer, nn.BatchNorm2d) and layer.affine


def norm_scale(norm: Any) -> Tensor:
    """What a batch norm with fixed statistics multiplies each channel by."""
    return norm.weight * (norm.running_var + norm.eps).rsqrt()


@torch.no_grad()
def trace(network: nn.Module, example: Tensor) -> tuple[dict[nn.Module, int], dict[nn.Conv2d, nn.BatchNorm2d]]:
    """The output width of each convolution and batch norm, and the norm that directly follows each convolution."""
    calls: list[tuple[nn.Module, Tensor, Tensor]] = []
    hooks = [
        layer.register_forward_hook(lambda layer, inputs, output: calls.append((layer, inputs[0], output)))
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)
    ]
    network(example)
    for hook in hooks:
        hook.remove()
    norm_of = {
        first: second
        for (first, _, output), (second, given, _) in pairwise(calls)
        if type(first) is nn.Conv2d and is_norm(second) and given is output
    }
    # Squeeze-and-excite layers work on a single cell, and belong with the map they rescale.
    widths, width = {}, example.shape[-1]
    for layer, _, output in calls:
        widths[layer] = width = output.shape[-1] if output.shape[-1] > 1 else width
    return widths, norm_of
