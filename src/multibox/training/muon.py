"""Muon: momentum whose update is orthogonalised, so that every direction of a layer learns at the same pace.

PyTorch's own takes only two-dimensional weights, one at a time. This one takes convolutions, and works on all the
layers of one shape together. Where it is told of a layer's inputs, the directions are those of the whitened inputs.
"""

from collections import defaultdict
from math import sqrt
from typing import Any

import torch
from torch import Tensor

from multibox.training.whitening import whitener

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ROUNDS = 5
_NEW_MOMENTS_SHARE = 0.3
_WHITENED_PACE = 0.5  # whitening alone moves the weak directions too far for a learned backbone
_ADAMW_RMS = 0.2  # updates are scaled to AdamW's usual size, so that the two share one learning rate


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], momentum: float, precision: torch.dtype) -> None:
        super().__init__(groups, {"momentum": momentum})
        self.precision = precision

    def whiten(self, weight: Tensor, moments: Tensor, damping: float) -> None:
        """Take in the `input_moments` of one more batch."""
        state, moments = self.state[weight], moments.to(weight.device)
        state["inputs"] = state.get("inputs", moments).lerp(moments, _NEW_MOMENTS_SHARE)
        state["whitener"] = _WHITENED_PACE * whitener(state["inputs"], damping)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            for weight in weights:
                if "velocity" not in self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
                self.state[weight]["velocity"].lerp_(weight.grad, 1 - group["momentum"])
            by_shape = defaultdict(list)
            for weight in weights if group["lr"] else ():  # orthogonalising is the dear part
                ahead = weight.grad.lerp(self.state[weight]["velocity"], group["momentum"]).flatten(1)
                white = self.state[weight].get("whitener")
                ahead = ahead if white is None else ahead @ white.T
                tall = ahead.shape[0] > ahead.shape[1]
                wide = ahead.T if tall else ahead
                by_shape[wide.shape].append((weight, wide, tall, white))
            for (_, columns), layers in by_shape.items():
                updates = orthogonalise(torch.stack([wide for _, wide, *_ in layers]), self.precision)
                rate = group["lr"] * _ADAMW_RMS * sqrt(columns)
                for (weight, _, tall, white), update in zip(layers, updates.float(), strict=True):
                    update = update.T if tall else update
                    update = update if white is None else update @ white
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.reshape(weight.shape), alpha=rate)


def orthogonalise(matrices: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
    """Wide matrices [N, rows, columns] with their singular values all brought near to 1."""
    a, b, c = _NEWTON_SCHULZ
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(precision)
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
