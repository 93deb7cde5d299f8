"""The MobileNetV3 of torchvision's SSDlite: tapped inside the first block of its last stage."""

from functools import partial

import torch
from torch import Tensor, nn
from torchvision.models import mobilenet_v3_large

IMAGENET_SOURCE = "mobilenetv3_large_100.ra_in1k"
_LAST_STAGE = 13


class LiteMobileNet(nn.Module):
    """Gives maps at strides 16 and 32. torchvision's last stage is `wide` when it starts from ImageNet weights."""

    def __init__(self, wide: bool) -> None:
        super().__init__()
        norm = partial(nn.BatchNorm2d, eps=1e-3, momentum=0.03)
        features = mobilenet_v3_large(reduced_tail=not wide, norm_layer=norm).features
        expansion, *rest = features[_LAST_STAGE].block
        self.head = nn.Sequential(*features[:_LAST_STAGE], expansion)
        self.tail = nn.Sequential(*rest, *features[_LAST_STAGE + 1 :])

    def forward(self, pictures: Tensor) -> list[Tensor]:
        first = self.head(pictures)
        return [first, self.tail(first)]

    @torch.no_grad()
    def copy_classifier(self, classifier: nn.Module) -> None:
        """Take timm's ImageNet weights, which lie in the same order. The last stage keeps the leading channels."""
        for ours, theirs in zip(self.state_dict().values(), classifier.state_dict().values(), strict=False):
            ours.copy_(theirs[tuple(slice(length) for length in ours.shape)])
