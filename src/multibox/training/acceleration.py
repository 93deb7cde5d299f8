"""Ways around the slow parts of a training step. None changes the saved model's layers."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from multibox.network.ssd import SSD
from multibox.training.convolution import ACTIVATIONS, convolve, is_depthwise, is_plain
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


def prepare_for_training(model: SSD, recipe: Recipe) -> None:
    """Freeze what the recipe freezes, and reroute slow layers. The model then serves for training only."""
    example = torch.linspace(-1, 1, 3 * _PROBE_SIDE**2, device=model.mean.device).view(1, 3, _PROBE_SIDE, -1)
    model.train()
    _freeze(model.backbone, example, recipe.frozen_stride, recipe)
    if model.second:
        _freeze(model.second.layers, example, recipe.second_frozen_stride, recipe)
    for layer in filter(is_plain, model.modules()) if example.is_cpu else ():
        vars(layer)["_conv_forward"] = partial(convolve, layer)


def _freeze(backbone: nn.Module, example: Tensor, stride: int, recipe: Recipe) -> None:
    widths, norm_of = trace(backbone.eval(), example)
    early = {layer for layer, width in widths.items() if width * stride >= _PROBE_SIDE}
    fixed_norms = {each for each in widths if is_norm(each) and (recipe.frozen_norms or each in early)}
    for layer in widths:
        if layer in early or (recipe.frozen_depthwise and is_depthwise(layer)):
            layer.requires_grad_(False)
    _fold(backbone, example, {layer: norm for layer, norm in norm_of.items() if norm in fixed_norms})
    backbone.train()
    for norm in fixed_norms:
        norm.eval().weight.requires_grad_(False)


@torch.no_grad()
def _fold(backbone: nn.Module, example: Tensor, norm_of: dict[nn.Conv2d, nn.BatchNorm2d]) -> None:
    expected = backbone(example)
    for convolution, norm in norm_of.items():
        activation = getattr(norm, "act", nn.Identity())  # timm's norms hold it
        fused = ACTIVATIONS.get(type(activation)) if example.is_cpu and is_plain(convolution) else None
        vars(convolution)["forward"] = _Folded(convolution, norm, fused)
        vars(norm)["forward"] = (nn.Identity() if fused else activation).forward
    if any((a - b).norm() > 0.02 * b.norm() for a, b in zip(backbone(example), expected, strict=True)):
        # Some convolution's output also bypasses its norm.
        for layer in (*norm_of, *norm_of.values()):
            del vars(layer)["forward"]


class _Folded:
    """A fixed norm applied to its convolution's small weights, in place of the large output."""

    def __init__(self, convolution: nn.Conv2d, norm: Any, activation: str | None) -> None:
        self._convolution, self._norm, self._activation = convolution, norm, activation
        self._is_fixed = not any(each.requires_grad for each in (*convolution.parameters(), *norm.parameters()))
        self._read_layers()
        for layer in (convolution, norm):
            layer.register_load_state_dict_post_hook(lambda *_: self._read_layers())

    @torch.no_grad()
    def _read_layers(self) -> None:
        scale = norm_scale(self._norm)
        self._scale, self._shift = scale.view(-1, 1, 1, 1), self._norm.running_mean * scale
        self._fixed = self._weight_and_bias() if self._is_fixed else None

    def _weight_and_bias(self) -> tuple[Tensor, Tensor]:
        layer, bias = self._convolution, self._norm.bias - self._shift
        return layer.weight * self._scale, bias if layer.bias is None else bias + layer.bias * self._scale.flatten()

    def __call__(self, features: Tensor) -> Tensor:
        weight, bias = self._fixed or self._weight_and_bias()
        if self._activation:
            return convolve(self._convolution, features, weight, bias, self._activation)
        return self._convolution._conv_forward(features, weight, bias)
