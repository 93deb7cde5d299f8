"""Convolutional predictors: a few numbers for every default box of every map."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from multibox.network.layers import caffe_convolution, depthwise
from multibox.spec import FeatureMap


class Predictors(nn.Module):
    """Maps N pictures' feature maps to [N, P, width], with P in the order of the default boxes."""

    def __init__(self, maps: Sequence[FeatureMap], width: int, style: str, bias: float = 0.0) -> None:
        super().__init__()
        self.width = width
        self.layers = nn.ModuleList(
            _predictor(each.channels, len(each.shapes_wh) * width, style, bias) for each in maps
        )

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        outputs = [layer(features) for layer, features in zip(self.layers, maps, strict=True)]
        return torch.cat([self._by_box(output) for output in outputs], 1)

    def _by_box(self, output: Tensor) -> Tensor:
        _, channels, rows, columns = output.shape
        boxes = int(channels * rows * columns) // self.width  # a plain number, so that exports compute no shapes
        return output.permute(0, 2, 3, 1).reshape(-1, boxes, self.width)


def _predictor(inputs: int, outputs: int, style: str, bias: float) -> nn.Sequential:
    if style == "plain":
        last = caffe_convolution(inputs, outputs, 3, padding=1)
    else:
        last = nn.Conv2d(inputs, outputs, 1)
        nn.init.normal_(last.weight, std=0.01)
    assert last.bias is not None
    nn.init.constant_(last.bias, bias)
    return nn.Sequential(depthwise(inputs), last) if style == "separable" else nn.Sequential(last)
