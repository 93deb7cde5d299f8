"""Ways around the slow parts of a training step. None changes the saved model's layers."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn import functional

from multibox.network.ssd import SSD
from multibox.training.recipe import Recipe
from multibox.training.tracing import is_norm, norm_scale, trace

_PROBE_SIDE = 128
# glibc's mallopt parameters: number, value while training, default.
_MALLOC_SETTINGS = ((-1, 2**31 - 1, 128 * 1024), (-4, 0, 65536))  # M_TRIM_THRESHOLD, M_MMAP_MAX


@contextmanager
def reusing_memory(device: torch.device) -> Iterator[None]:
    """Keep freed memory in the process. glibc returns each large tensor to the system, and faults it in again."""
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for parameter, value, _ in _MALLOC_SETTINGS:
        libc.mallopt(parameter, value)
    try:
        yield
    finally:
        for parameter, _, default in _MALLOC_SETTINGS:
            libc.mallopt(parameter, default)
        libc.malloc_trim(0)


@contextmanager
def fastest_convolutions() -> Iterator[None]:
    """Let cuDNN time its algorithms, which pays as every batch has the same shape."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def prepare_for_training(model: SSD, recipe: Recipe, precision: torch.dtype) -> None:
    """Freeze what the recipe freezes, and reroute slow layers. The model then serves for training only."""
    example = torch.linspace(-1, 1, 3 * _PROBE_SIDE**2, device=model.mean.device).view(1, 3, _PROBE_SIDE, -1)
    widths, norm_of = trace(model.backbone.eval(), example)
    early = {layer for layer, width in widths.items() if width * recipe.frozen_stride >= _PROBE_SIDE}
    fixed_norms = {each for each in widths if is_norm(each) and (recipe.frozen_norms or each in early)}
    for layer in widths:
        if layer in early or (recipe.frozen_depthwise and _is_depthwise(layer)):
            layer.requires_grad_(False)
    _fold(model.backbone, example, {layer: norm for layer, norm in norm_of.items() if norm in fixed_norms})
    model.train()
    for norm in fixed_norms:
        norm.eval().weight.requires_grad_(False)
    in_bfloat16 = precision == torch.bfloat16
    for layer in model.modules() if example.is_cpu else ():
        if _is_depthwise(layer) or (in_bfloat16 and type(layer) is nn.Conv2d and layer.stride != (1, 1)):
            vars(layer)["_conv_forward"] = partial(_cpu_forward, layer)


def _is_depthwise(layer: nn.Module) -> TypeGuard[nn.Conv2d]:
    if type(layer) is not nn.Conv2d or layer.dilation != (1, 1) or isinstance(layer.padding, str):
        return False
    return 1 < layer.groups == layer.in_channels == layer.out_channels and layer.padding_mode == "zeros"


@torch.no_grad()
def _fold(backbone: nn.Module, example: Tensor, norm_of: dict[nn.Conv2d, nn.BatchNorm2d]) -> None:
    """Apply fixed norms to the convolutions' small weights, in place of their large outputs."""
    expected = backbone(example)
    for convolution, norm in norm_of.items():
        vars(convolution)["forward"] = partial(_folded_forward, convolution, norm)
        vars(norm)["forward"] = getattr(norm, "act", nn.Identity()).forward  # timm's norms hold the activation
    if any((a - b).norm() > 0.02 * b.norm() for a, b in zip(backbone(example), expected, strict=True)):
        # Some convolution's output also bypasses its norm.
        for layer in (*norm_of, *norm_of.values()):
            del vars(layer)["forward"]


def _folded_forward(convolution: nn.Conv2d, norm: Any, features: Tensor) -> Tensor:
    scale = norm_scale(norm)
    centre = norm.running_mean if convolution.bias is None else norm.running_mean - convolution.bias
    return convolution._conv_forward(features, convolution.weight * scale.view(-1, 1, 1, 1), norm.bias - centre * scale)


def _cpu_forward(layer: nn.Conv2d, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if features.shape[3] == 1:  # on a map one cell wide, oneDNN's strided weight gradient reads unset memory
        with torch.autocast("cpu", enabled=False):
            return nn.Conv2d._conv_forward(layer, features.float(), weight, bias).to(features.dtype)
    if not _is_depthwise(layer):
        return nn.Conv2d._conv_forward(layer, features, weight, bias)
    return Depthwise.apply(features, weight.to(features.dtype), bias, layer.stride, layer.padding)


class Depthwise(torch.autograd.Function):
    """A depthwise convolution whose input gradient is itself a forward convolution.

    In bfloat16, oneDNN's own gradient is some forty times slower wherever the stride is 2. In any precision it
    computes the weights' gradient even when only the bias needs one.
    """

    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any) -> Any:
        context.save_for_backward(features, weight)
        context.geometry = stride, padding
        return functional.conv2d(features, weight, bias, stride, padding, groups=len(weight))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (features, weight), (stride, padding) = context.saved_tensors, context.geometry
        gradient = gradients[0].contiguous(memory_format=torch.channels_last)
        by_features = by_weight = by_bias = None
        if context.needs_input_grad[0]:
            spread, kernel = gradient, weight.shape[2:]
            if stride != (1, 1):
                size = [side + 2 * p - k + 1 for side, p, k in zip(features.shape[2:], padding, kernel, strict=True)]
                spread = gradient.new_zeros(len(gradient), *size, len(weight)).permute(0, 3, 1, 2)
                spread[:, :, :: stride[0], :: stride[1]] = gradient
            margin = [k - 1 - p for k, p in zip(kernel, padding, strict=True)]
            by_features = functional.conv2d(spread, weight.flip(2, 3), None, 1, margin, groups=len(weight))
        if context.needs_input_grad[1]:
            by_weight = torch.ops.aten.convolution_backward(
                gradient, features, weight, None, stride, padding, (1, 1), False, (0, 0), len(weight), (0, 1, 0)
            )[1]
        if context.needs_input_grad[2]:
            by_bias = gradient.sum((0, 2, 3))
        return by_features, by_weight, by_bias, None, None
