"""Rescaling a network's channels so that eight bits serve them all. Its outputs stay as they are.

A tensor has one scale in int8, so a quiet channel beside a loud one gets few of its steps. The quiet one is turned up
in the layer that makes it, and down in the filters that read it (Nagel et al. 2019; Xiao et al. 2023).
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from multibox.network.ssd import SSD

_QUIETEST = 1 / 30  # of the loudest channel: one that these pictures hardly wake may be louder on others


def equalise(model: SSD, pictures: Sequence[Tensor]) -> None:
    """`pictures` are batches for the model."""
    readers = _readers(model, pictures[0])
    peaks: dict[nn.Module, Tensor] = {}

    def note_peak(maker: nn.Module, layer: nn.Module, features: tuple[Tensor, ...]) -> None:
        peaks[maker] = features[0].abs().amax((0, 2, 3)).maximum(peaks.get(maker, torch.tensor(1e-6)))

    with torch.no_grad(), ExitStack() as hooks:
        for maker, layers in readers.items():
            hooks.enter_context(layers[0].register_forward_pre_hook(partial(note_peak, maker)))
        for picture in pictures:
            model(picture)
        for maker, layers in readers.items():
            gain = (peaks[maker].max() / peaks[maker]).clamp(max=1 / _QUIETEST)
            if any(layer.groups == 1 for layer in layers):  # such filters have one scale for all that they read
                gain = gain.sqrt()
            for parameter in maker.parameters(recurse=False):
                parameter *= gain.view(-1, *[1] * (parameter.ndim - 1))
            for layer in layers:
                layer.weight /= gain.view(1, -1, 1, 1) if layer.groups == 1 else gain.view(-1, 1, 1, 1)


@torch.enable_grad()
def _readers(model: SSD, picture: Tensor) -> dict[Any, list[nn.Conv2d]]:
    """The batch norms and convolutions whose output, perhaps after a ReLU, only convolutions read."""
    made_by: dict[Any, Any] = {}
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d | nn.Conv2d):
                hook = layer.register_forward_hook(lambda layer, _, output: made_by.update({output.grad_fn: layer}))
                hooks.enter_context(hook)
        waiting: list[Any] = [output.grad_fn for output in model(picture)]
    # Hooks see no additions, and autograd's graph does.
    followers: dict[Any, list[Any]] = defaultdict(list)
    while waiting:
        node = waiting.pop()
        for source in filter(None, (each for each, _ in node.next_functions)):
            if source not in followers:
                waiting.append(source)
            followers[source].append(node)

    found = {}
    for node, maker in made_by.items():
        if any(
            kind in node.name() for kind in ("Convolution", "BatchNorm", "Relu")
        ):  # timm's norms hold the activation
            after = followers[node]
            if len(after) == 1 and "Relu" in after[0].name():
                after = followers[after[0]]
            if after and all(_reads_by_channel(made_by.get(each)) for each in after):
                found[maker] = [made_by[each] for each in after]
    return found


def _reads_by_channel(layer: nn.Module | None) -> bool:
    return isinstance(layer, nn.Conv2d) and (
        layer.groups == 1 or layer.groups == layer.out_channels == layer.in_channels
    )
