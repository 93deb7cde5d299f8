"""VGG as SSD uses it: the classifier's fc6 and fc7 become convolutions."""

import torch
from torch import Tensor, nn

CONVOLUTIONS_PER_STAGE = {
    "vgg11": (1, 1, 2, 2, 2),
    "vgg13": (2,) * 5,
    "vgg16": (2, 2, 3, 3, 3),
    "vgg19": (2, 2, 4, 4, 4),
}
_WIDTHS = (64, 128, 256, 512, 512)
_FULL_FC_WIDTH = 4096


class VGG(nn.Module):
    """Gives the maps of conv4_3 and fc7; without the atrous fc6, of conv4_3, conv5_3 and a full-size fc7."""

    def __init__(self, name: str, atrous: bool) -> None:
        super().__init__()
        self.atrous = atrous
        stages: list[nn.Module] = []
        channels = 3
        for count, width in zip(CONVOLUTIONS_PER_STAGE[name], _WIDTHS, strict=True):
            # Caffe's pools round up, which is what turns 75 into 38 at pool3.
            layers: list[nn.Module] = [nn.MaxPool2d(2, ceil_mode=True)] if stages else []
            for _ in range(count):
                layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)]
                channels = width
            stages.append(nn.Sequential(*layers))
        if atrous:
            pool5, fc6 = nn.MaxPool2d(3, stride=1, padding=1), nn.Conv2d(512, 1024, 3, padding=6, dilation=6)
        else:
            pool5, fc6 = nn.MaxPool2d(2, ceil_mode=True), nn.Conv2d(512, _FULL_FC_WIDTH, 7, padding=3)
        fc7 = nn.Conv2d(fc6.out_channels, fc6.out_channels, 1)
        self.to_conv4 = nn.Sequential(*stages[:4])
        self.conv5 = stages[4]
        self.fc = nn.Sequential(pool5, fc6, nn.ReLU(inplace=True), fc7, nn.ReLU(inplace=True))
        for layer in self._convolutions(self):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, pictures: Tensor) -> list[Tensor]:
        conv4 = self.to_conv4(pictures)
        conv5 = self.conv5(conv4)
        return [conv4, self.fc(conv5)] if self.atrous else [conv4, conv5, self.fc(conv5)]

    @torch.no_grad()
    def copy_classifier(self, classifier: nn.Module) -> None:
        """Take timm's ImageNet weights. The atrous fc6 keeps every 4th filter, and every 3rd tap of its 7x7."""
        for ours, theirs in zip(self._convolutions(self), self._convolutions(classifier), strict=True):
            assert ours.bias is not None and theirs.bias is not None
            filters = theirs.out_channels // ours.out_channels
            inputs = theirs.in_channels // ours.in_channels
            taps = 1 if theirs.kernel_size == ours.kernel_size else 3
            ours.weight.copy_(theirs.weight[::filters, ::inputs, ::taps, ::taps])
            ours.bias.copy_(theirs.bias[::filters])

    @staticmethod
    def _convolutions(module: nn.Module) -> list[nn.Conv2d]:
        return [layer for layer in module.modules() if isinstance(layer, nn.Conv2d)]
