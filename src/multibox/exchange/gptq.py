"""Rounding filters to a few bits so that their outputs change little: GPTQ (Frantar et al. 2023).

A filter's weights are rounded one by one, and those that are left make up for each error, as far as their inputs are
correlated. The quantiser that follows finds every weight on its grid already.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_PLACES = 400  # of each map of each picture
_DAMPING = 0.01
_MOST_INPUTS = 2304  # of a filter: the work grows with their cube, and so many errors cancel anyway


@torch.no_grad()
def round_filters(model: nn.Module, pictures: Sequence[Tensor], steps: int) -> None:
    """Each filter gets `steps` equal steps from 0 to its largest weight. `pictures` are batches for the model."""
    moments: dict[nn.Conv2d, Tensor] = {}
    generator = torch.Generator().manual_seed(0)

    def note_inputs(layer: Any, features: tuple[Tensor, ...]) -> None:
        windows = functional.unfold(features[0], layer.kernel_size, layer.dilation, layer.padding, layer.stride)[0]
        places = torch.randperm(windows.shape[1], generator=generator)[:_PLACES]
        rows = windows[:, places].unflatten(0, (layer.groups, -1))
        moments[layer] = rows @ rows.mT + moments.get(layer, 0)

    with ExitStack() as hooks:
        for layer in model.modules():
            if type(layer) is nn.Conv2d and layer.weight[0].numel() <= _MOST_INPUTS:
                hooks.enter_context(layer.register_forward_pre_hook(note_inputs))
        for picture in pictures:
            model(picture)
    for layer, moment in moments.items():
        filters = layer.weight.reshape(layer.groups, -1, moment.shape[1])
        layer.weight.copy_(_rounded(filters, moment, steps).view_as(layer.weight))


def _rounded(filters: Tensor, moments: Tensor, steps: int) -> Tensor:
    """For G groups of F filters [G, F, D], whose D inputs have the second moments [G, D, D]."""
    size, moments = filters.shape[2], moments.double()
    damping = _DAMPING * moments.diagonal(0, 1, 2).mean(1) + 1e-8
    inverse = torch.linalg.inv(moments + damping[:, None, None] * torch.eye(size))
    spread = torch.linalg.cholesky(inverse, upper=True).float()
    spread = spread / spread.diagonal(0, 1, 2)[..., None]
    largest, place = filters.abs().max(2, keepdim=True)
    unit = largest.clamp(min=1e-12) / steps
    left = filters / unit
    # The largest weight must stay as it is, because the quantiser takes its grid from it.
    pinned = left.gather(2, place).round()
    low, high = (torch.full_like(left, limit).scatter_(2, place, pinned) for limit in (-steps, steps))
    for column in range(size):
        values = left[..., column]
        error = values - values.round().clamp(low[..., column], high[..., column])
        left[..., column:].addcmul_(error[..., None], spread[:, None, column, column:], value=-1)
    return left.round() * unit
