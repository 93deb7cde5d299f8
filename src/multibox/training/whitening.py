"""Whitening what pointwise layers are given.

A learned network's features lie mostly along a few directions. A rate that is safe for those leaves the others, which
tell new classes apart, nearly still.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

_MOST_CELLS = 4000
_LEAST_DAMPING = 1e-3  # below it, rounding could leave the moments without a root
_EARLY_STEPS, _MEASURED_EVERY = (4, 16), 64  # the features change most at first


def is_due(step: int) -> bool:
    return step in _EARLY_STEPS or step % _MEASURED_EVERY == 0


@torch.no_grad()
def input_moments(network: nn.Module, run: Callable[[], object]) -> dict[str, Tensor]:
    """By the name of each learning pointwise filter, the mean products [C, C] of the channels that `run` gives it."""
    moments = {}

    def measure(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        cells = inputs[0].permute(0, 2, 3, 1).flatten(0, 2)
        cells = cells[:: max(1, len(cells) // _MOST_CELLS)].float()
        with torch.autocast(cells.device.type, enabled=False):
            moments[f"{name}.weight"] = (cells.T @ cells / len(cells)).cpu()

    hooks = [
        layer.register_forward_pre_hook(partial(measure, name))
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Conv2d) and (layer.kernel_size, layer.groups) == ((1, 1), 1)
        if layer.weight.requires_grad
    ]
    try:
        run()
    finally:
        for hook in hooks:
            hook.remove()
    return moments


def whitener(moments: Tensor, damping: float) -> Tensor:
    """A matrix that gives inputs with these moments the same strength in every direction.

    Directions weaker than `damping` times the mean stay weak, as what they hold is mostly chance.
    """
    identity, damping = torch.eye(len(moments), device=moments.device), max(damping, _LEAST_DAMPING)
    relative = moments / moments.diagonal().mean().clamp(min=torch.finfo().tiny)
    root = torch.linalg.cholesky((relative + damping * identity) / (1 + damping))
    return torch.linalg.solve_triangular(root, identity, upper=False).contiguous()
